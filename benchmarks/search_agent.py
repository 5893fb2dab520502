"""A search agent, beside no retrieval and one search, on questions of several hops.

    python benchmarks/search_agent.py HOTPOTQA.jsonl MUSIQUE.jsonl

Each file's paragraphs are pooled into one folder of documents. If it is stopped, the same command
goes on.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path

import etude

BRIEF = "Give only the answer, in a few words."
SYSTEMS = {
    "retrieve": BRIEF,
    "once": BRIEF,
    "hops": BRIEF,
    "act": "You do not know the answer, so first call search. Search again if a fact is missing. "
    f"Then: {BRIEF}",
}


def write_documents(rows: list[dict], folder: Path) -> None:
    paragraphs: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        hotpot = [(title, "".join(sentences)) for title, sentences in row.get("context", ())]
        musique = [(p["title"], p["paragraph_text"]) for p in row.get("paragraphs", ())]
        for title, text in hotpot + musique:
            paragraphs[re.sub(r"[/\\]", " ", title).lstrip(".")][text] = None
    folder.mkdir(parents=True, exist_ok=True)
    for title, texts in paragraphs.items():
        (folder / f"{title}.txt").write_text("\n\n".join(texts), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--limit", type=int, default=30)
    parser.add_argument("--skip", type=int, default=30, help="rows kept for trying prompts")
    parser.add_argument("--strategies", nargs="+", default=list(SYSTEMS))
    parser.add_argument("--out", type=Path, default=Path("runs/search-agent"))
    given = parser.parse_args()

    print("| questions | strategy | exact | F1 | gain in exact over retrieve | searches | tokens |")
    for file in given.files:
        rows = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
        out = given.out / file.parent.name
        write_documents(rows, out / "documents")
        tasks = [
            {"prompt": row["question"], "answers": [row["answer"], *row.get("answer_aliases", ())]}
            for row in rows[given.skip : given.skip + given.limit]
        ]
        for strategy in given.strategies:
            result = etude.eval(
                tasks,
                model=given.model,
                checker="f1",
                strategy=strategy,
                system=SYSTEMS.get(strategy, BRIEF),
                tools=f"search:{out / 'documents'}",
                max_tokens=64,
                max_turns=3,
                out=out / strategy,
            )
            lead = ""
            if strategy != "retrieve" and (out / "retrieve").exists():
                gain = etude.compare(out / "retrieve", result.run).gain
                lead = f"{gain.value:+.0%} ({gain.low:.0%} to {gain.high:.0%})"
            searches = result.conduct.calls if result.conduct else 0
            print(
                f"| {file.parent.name} | {strategy} | {result.accuracy:.0%} ({result.low:.0%} to "
                f"{result.high:.0%}) | {result.mean_score:.2f} | {lead} | {searches:.1f} | "
                f"{result.tokens.total / result.n:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
