"""The trained search agent beside its rivals, on films whose names are all invented.

    cd examples/search_agent && python make_tasks.py METAQA && etude recipe recipe.toml --out agent
    python ../../benchmarks/film_search.py agent/1-train

One search is trained as the agent was, and also by the lean retrieval recipe, from a teacher. The
agent is then asked as a team and as a vote.
"""

import argparse
import json
from pathlib import Path

import etude

SEARCH = {"tools": "search:films", "embedder": "none", "checker": "exact", "max_tokens": 12}
ONE_SEARCH = SEARCH | {"strategy": "retrieve", "test": "test.jsonl", "validation": 0}


def one_search(rows, out):
    """It gets the answers of the same solutions."""
    answered = [row | {"steps": row["steps"].rpartition("\n")[2]} for row in rows]
    return etude.train(answered, reply_column="steps", steps=40, out=out, **ONE_SEARCH)


def lean_retrieval(rows, out):
    return etude.distill(
        [{"question": row["question"], "answers": row["answers"]} for row in rows[:200]],
        teacher="HuggingFaceTB/SmolLM2-360M-Instruct",
        system="Give only the answer, in a few words.",
        temperature=0.7,
        prompts_per_step=2,
        out=out,
        **ONE_SEARCH,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", type=Path)
    parser.add_argument("--parts", nargs="+", default=["one_search", "lean_retrieval", "team"])
    parser.add_argument("--out", type=Path, default=Path("runs/film-search"))
    given = parser.parse_args()
    rows = list(map(json.loads, Path("train.jsonl").read_text(encoding="utf-8").splitlines()))
    for rival in (one_search, lean_retrieval):
        if rival.__name__ in given.parts:
            result = rival(rows, given.out / rival.__name__)
            print(result, etude.compare(result, given.agent), sep="\n", flush=True)
    if "team" in given.parts:
        strategies = ["hops", "team:3", "vote:3", "vote:5"]
        out = given.out / "team"
        print(etude.eval("test.jsonl", model=given.agent, strategy=strategies, limit=100, out=out))


if __name__ == "__main__":
    main()
