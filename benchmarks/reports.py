"""Whether `etude research` answers questions on this project's manual, beside plain RAG.

    python benchmarks/reports.py docs

The questions in manual_questions.jsonl are model-written. Each has a pattern that a right answer
matches, which is lenient: a reply may say false things too. The plans were settled on the split
`dev`. If it is stopped, the same command goes on.
"""

import argparse
import json
import re
from pathlib import Path

import etude
from etude.stats.intervals import wilson

QUESTIONS = Path(__file__).with_name("manual_questions.jsonl")
MAX_TOKENS = 96


def share(marks: list[bool]) -> str:
    interval = wilson(sum(marks), len(marks))
    return f"{sum(marks) / len(marks):.0%} ({interval.low:.0%} to {interval.high:.0%})"


def matches(row: dict, text: str) -> bool:
    return re.search(row["pattern"], text, re.IGNORECASE | re.MULTILINE) is not None


def report_on(question: str, plan: str, url: str, given: argparse.Namespace, out: Path) -> str:
    """Without its title and its sources."""
    if not (out / "report.md").exists():
        (out / "program.py").unlink(missing_ok=True)
        etude.research(
            question,
            documents=given.documents,
            plan=plan,
            base_url=url,
            max_tokens=MAX_TOKENS,
            out=out,
            progress=False,
        )
    report = (out / "report.md").read_text(encoding="utf-8")
    return report.partition("\n\n")[2].partition("\n## Sources")[0]


def plain_rag(rows: list[dict], given: argparse.Namespace, out: Path) -> list[str]:
    result = etude.eval(
        [{"prompt": row["question"], "answer": "unused"} for row in rows],
        model=given.model,
        checker="f1",
        strategy="retrieve",
        tools=f"search:{given.documents}",
        system="Answer briefly, from the text that you are given.",
        max_tokens=MAX_TOKENS,
        out=out,
    )
    replies = {each["prompt"]: each["reply"] for each in etude.attempts(result.run)}
    return [replies[row["question"]] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--plans", nargs="+", default=["quotes", "retrieve"])
    parser.add_argument("--out", type=Path, default=Path("runs/reports"))
    given = parser.parse_args()
    rows = [json.loads(line) for line in QUESTIONS.read_text(encoding="utf-8").splitlines()]
    rows = [row for row in rows if row["split"] == given.split][: given.limit]
    folder = given.out / Path(given.model).name / given.split
    folder.mkdir(parents=True, exist_ok=True)

    print("| plan | the model's answer is right | it, or a quotation, is | cites a passage |")
    for plan in given.plans:
        if plan == "retrieve":
            reports = plain_rag(rows, given, folder / plan)
        else:
            server = etude.serve(given.model, port=0, background=True, out=folder / "server")
            try:
                reports = [
                    report_on(row["question"], plan, server.url, given, folder / plan / str(place))
                    for place, row in enumerate(rows)
                ]
            finally:
                server.close()
        cited = [re.search(r"\[\d+\]", report) is not None for report in reports]
        whole = [re.sub(r"\[\d+\]", "", report) for report in reports]
        answers = [report.partition("## Evidence")[0] for report in whole]
        columns = [list(map(matches, rows, answers)), list(map(matches, rows, whole)), cited]
        print(f"| {plan} | {' | '.join(map(share, columns))} |", flush=True)


if __name__ == "__main__":
    main()
