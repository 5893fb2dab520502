"""Writes prices.json and weeks.jsonl from a CSV file of Date and Price, such as the EIA's.

python make_tasks.py brent-daily.csv

docs/frozen.md has the commands that follow.
"""

import csv
import itertools
import json
import sys
from pathlib import Path

WEEKS, DAYS = 66, 5

with Path(sys.argv[1]).open(newline="", encoding="utf-8-sig") as file:
    prices = sorted(
        (row["Date"], float(row["Price"])) for row in csv.DictReader(file) if row["Price"]
    )
Path("prices.json").write_text(json.dumps(prices))

# A position is taken at the close of its date. Its outcome is known at the next one's.
rows = [
    {
        "date": date,
        "prompt": f"It is {date}. Which position do you take in oil for a week: long or flat?",
        "gain": end / start - 1,
    }
    for (date, start), (_, end) in itertools.pairwise(prices[::-DAYS][WEEKS::-1])
    if start > 0  # WTI was negative once.
]
Path("weeks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
