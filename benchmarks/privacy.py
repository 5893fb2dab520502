"""`etude make docs` on HotpotQA's Wikipedia paragraphs, with personal data planted in each.

python benchmarks/privacy.py HOTPOTQA.jsonl --documents 40
"""

import argparse
import json
import random
import re
from pathlib import Path

import etude

FIRST = ["Ilsabet", "Tomasz", "Ngozi", "Rhodri", "Meilin", "Farid", "Grace", "Joaquín"]
LAST = ["Varnholt", "Okwuosa", "Brisendine", "Nakagome", "Quillfeather", "Haddadin", "Söderling"]
PHONES = ["(202) 555-01{:02d}", "+44 20 7946 09{:02d}", "202.555.01{:02d}", "077009001{:02d}"]
SENTENCES = [
    "Questions go to {name}, at {email} or on {phone}.",
    "{name} ({email}) checked this entry; telephone {phone}.",
    "Call {phone} and ask for Dr {name}, or write to {email}.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--documents", type=int, default=40, choices=range(1, 57), metavar="N")
    given = parser.parse_args()

    rows = map(json.loads, given.file.read_text(encoding="utf-8").splitlines())
    pages = {title: sentences for row in rows for title, sentences in row["context"]}
    chance, folder, planted = random.Random(0), Path("handbook"), []
    names = chance.sample([f"{first} {last}" for first in FIRST for last in LAST], given.documents)
    folder.mkdir(exist_ok=True)
    for place, title in enumerate(chance.sample(sorted(pages), given.documents)):
        own = {"name": names[place], "email": f"{names[place][:4].lower()}{place}@example.org"}
        planted.append(own := own | {"phone": chance.choice(PHONES).format(place)})
        first, *rest = pages[title]
        text = " ".join([first, chance.choice(SENTENCES).format(**own), "".join(rest).strip()])
        (folder / f"{title.replace('/', ' ').lstrip('.')}.txt").write_text(text, encoding="utf-8")

    options = {"model": given.model, "max_tokens": 48, "search_results": 2}
    result = etude.make("docs", folder, out="questions.jsonl", **options)
    print(result.kept, "kept;", result.rejected, result.figures)
    masked = "".join(file.read_text("utf-8") for file in Path("questions.made").rglob("*.txt"))
    for where, text in (("masked documents", masked), ("tasks", result.out.read_text("utf-8"))):
        for kind in planted[0]:
            parts = (own[kind].split() if kind == "name" else [own[kind]] for own in planted)
            left = sum(any(re.search(re.escape(part), text) for part in each) for each in parts)
            print(f"{kind}s left in the {where}: {left} of {len(planted)}")


if __name__ == "__main__":
    main()
