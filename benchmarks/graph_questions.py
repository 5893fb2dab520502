"""Trains on MetaQA's answers, beside rivals that need no language model.

    python benchmarks/graph_questions.py METAQA --minutes 28
    python benchmarks/graph_questions.py METAQA --solutions 50 --steps 100

METAQA is a folder with graph.tsv.gz, train.jsonl and test.jsonl. The figures are hits@1.
"""

import argparse
import json
import random
from itertools import pairwise
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import etude
from etude.core.messages import Message
from etude.stats.intervals import wilson
from etude.stats.paired import paired_interval
from etude.strategies.chains import Chain, settle
from etude.strategies.path_search import fitting_paths, likeliest_paths
from etude.tasks.triples import read_triples
from etude.tools.graph import REVERSE, Graph
from etude.tools.index import Index

RELATIONS = {
    "actor": "starred_actors",
    "director": "directed_by",
    "writer": "written_by",
    "genre": "has_genre",
    "language": "in_language",
    "year": "release_year",
    "tag": "has_tags",
    "tags": "has_tags",
}


def path_of(row):
    steps = pairwise(row["path"].split("_to_"))
    relations = [RELATIONS[b] if a == "movie" else REVERSE + RELATIONS[a] for a, b in steps]
    return " > ".join([row["entity"], *relations])


def by_bm25(triples, graph, rows):
    """The end of the best triple that the question does not name."""
    index = Index([" ".join(triple).replace("_", " ") for triple in triples], None)
    for row in rows:
        subject, _, target = triples[index.ranked(row["question"])[0]]
        yield target if subject in row["question"] else subject


def chains_from(graph, question, hops):
    """All of up to so many hops, from the longest name in the question."""
    chains = latest = [Chain.at(name) for name in graph.names.mentions(question)[:1]]
    for _ in range(hops):
        latest = [chain.following(r, graph) for chain in latest for r in chain.relations(graph)]
        chains = chains + latest
    return chains[1:]


def by_classifier(graph, train, rows, hops):
    """Logistic regression from a question's words to a path. Its labels are the paths that etude
    finds from the training answers."""

    def masked(question):
        return question.replace(next(iter(graph.names.mentions(question)), "\0"), "NAME")

    tasks = [
        etude.Task("", (Message.of("user", row["question"]),), tuple(row["answers"]))
        for row in train
    ]
    paths = likeliest_paths(tasks, [fitting_paths(graph, task, hops) for task in tasks])
    labelled = [
        (masked(task.prompt), "|".join(path[1:]))
        for task, path in zip(tasks, paths, strict=True)
        if path
    ]
    texts, labels = zip(*labelled, strict=True)
    words = TfidfVectorizer(ngram_range=(1, 3))
    model = LogisticRegression(C=100, max_iter=1000).fit(words.fit_transform(texts), labels)
    for row in rows:
        (shares,) = model.predict_proba(words.transform([masked(row["question"])]))
        share = dict(zip(model.classes_, shares, strict=True))
        chains = chains_from(graph, row["question"], hops)
        best = max(chains, key=lambda chain: share.get("|".join(chain.path[1:]), 0), default=None)
        yield best and next(iter(settle([best])[1]))


def show(name, rows, hits):
    cells = []
    for hops in (1, 2, 3):
        own = [hit for row, hit in zip(rows, hits, strict=True) if row["hops"] == hops]
        share = wilson(sum(own), len(own))
        cells.append(f"{share.value:.1%} ({100 * share.low:.0f} to {100 * share.high:.0f})")
    print(f"| {name} | {' | '.join(cells)} | {sum(hits) / len(hits):.1%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--solutions", type=int, default=0)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--only-rewards", action="store_true", help="find no paths from answers")
    parser.add_argument("--out", type=Path, default=Path("runs/graph-questions"))
    given = parser.parse_args()
    train, test = (
        list(map(json.loads, (given.data / name).read_text(encoding="utf-8").splitlines()))
        for name in ("train.jsonl", "test.jsonl")
    )
    solved = {row["id"] for row in random.Random(0).sample(train, given.solutions)}

    def as_task(row):
        shown = {name: row[name] for name in ("id", "question", "answers")}
        return shown | ({"path": path_of(row)} if row["id"] in solved else {})

    settings = {
        "reply_column": "path" if solved else None,
        "steps": given.steps,
        "minutes": given.minutes,
        "learn_from_reference": False if given.only_rewards else None,
    }
    result = etude.train(
        list(map(as_task, train)),
        test=list(map(as_task, test)),
        graph=given.data / "graph.tsv.gz",
        validation=0,
        out=given.out,
        resume=given.out.exists(),
        **{name: value for name, value in settings.items() if value is not None},
    )
    print(result)
    print("| | 1 hop | 2 hops | 3 hops | All |")
    hits = {}
    for phase in ("after", "supervised", "before"):
        replies = {row["task"]: row["reply"] for row in etude.attempts(result, phase)}
        asked = [row for row in test if row["id"] in replies]
        firsts = [replies[row["id"]].rpartition("Answer: ")[2].split("; ")[0] for row in asked]
        hits[phase] = [first in row["answers"] for first, row in zip(firsts, asked, strict=True)]
        show(phase, asked, hits[phase])
    triples = read_triples(str(given.data / "graph.tsv.gz"), etude.Progress())
    graph = Graph(triples)
    for name, answers in {
        "BM25": by_bm25(triples, graph, test),
        "a single lookup": by_classifier(graph, train, test, hops=1),
        "a classifier of paths": by_classifier(graph, train, test, hops=3),
    }.items():
        hits[name] = [a in row["answers"] for a, row in zip(answers, test, strict=True)]
        show(name, test, hits[name])
    for name in ("supervised", "a classifier of paths"):
        gain = paired_interval([a - b for a, b in zip(hits["after"], hits[name], strict=True)])
        print(f"Gain over {name}: {gain.value:+.1%} ({gain.low:.1%} to {gain.high:.1%})")


if __name__ == "__main__":
    main()
