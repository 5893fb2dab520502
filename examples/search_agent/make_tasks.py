"""python make_tasks.py METAQA writes a document for each film of MetaQA's graph, and its questions
of two hops. Every name is replaced by an invented one, so no model can know an answer.

METAQA is a folder with graph.tsv.gz, train.jsonl and test.jsonl. Fifty training questions get a
written solution. Of the others, only the answers are kept.
"""

import gzip
import json
import random
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

SENTENCES = {
    "directed_by": "It was directed by {}.",
    "written_by": "It was written by {}.",
    "starred_actors": "It stars {}.",
    "release_year": "It came out in {}.",
    "has_genre": "Its genre is {}.",
    "in_language": "Its language is {}.",
    "has_tags": "Its tags are {}.",
}
RELATIONS = {"director": "directed_by", "writer": "written_by", "actor": "starred_actors"}
SOLUTIONS = 50

source, chance = Path(sys.argv[1]), random.Random(0)
lines = gzip.decompress((source / "graph.tsv.gz").read_bytes()).decode().splitlines()
triples = [line.split("\t") for line in lines[1:]]
facts = defaultdict(lambda: defaultdict(list))
for film, relation, value in triples:
    facts[film][relation].append(value)

names = sorted({*facts, *(value for _, relation, value in triples if relation != "release_year")})
syllables = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou")]
words = ["".join(parts).title() for parts in product(syllables, repeat=3)]
invented = dict(zip(names, chance.sample(words, len(names)), strict=True))


def renamed(name: str) -> str:
    return invented.get(name, name)


def solution(row: dict) -> str:
    """It looks up what links the question's name to an answer."""
    first, second, _ = row["path"].split("_to_")
    entity = row["entity"]
    if first == "movie":
        links = ((p, f) for p in facts[entity][RELATIONS[second]] for f in row["answers"])
        link, answer = next((p, f) for p, f in links if p in facts[f][RELATIONS[second]])
    else:
        films = [film for film, own in facts.items() if entity in own[RELATIONS[first]]]
        links = ((f, a) for f in films for a in row["answers"])
        link, answer = next((f, a) for f, a in links if any(a in own for own in facts[f].values()))
    return f"Search: {renamed(link)}\n{renamed(answer)}"


Path("films").mkdir(exist_ok=True)
for film, own in facts.items():
    sentences = (SENTENCES[r].format(", ".join(map(renamed, own[r]))) for r in SENTENCES if own[r])
    Path("films", f"{renamed(film)}.txt").write_text(" ".join(sentences))

for split in ("train", "test"):
    rows = map(json.loads, (source / f"{split}.jsonl").read_text(encoding="utf-8").splitlines())
    rows = [row for row in rows if row["hops"] == 2]
    solved = chance.sample(range(len(rows)), SOLUTIONS) if split == "train" else []
    with Path(f"{split}.jsonl").open("w") as file:
        for place, row in enumerate(rows):
            before, _, after = row["question"].rpartition(row["entity"])
            task = {
                "question": before + renamed(row["entity"]) + after,
                "answers": list(map(renamed, row["answers"])),
                "steps": solution(row) if place in solved else "",
            }
            file.write(json.dumps(task) + "\n")
