"""The held-out weeks of a run, under the first prompt, the evolved one, and buy-and-hold.

It counts no fees. A model may remember prices from its training, so only later weeks are a test.
"""

import json
import sqlite3
import sys
from pathlib import Path

import numpy as np

QUERY = """
SELECT coalesce(a.score, 0), t.fields
FROM attempts a JOIN tasks t ON t.split = a.split AND t.id = a.task
WHERE a.phase = ? AND a.sample = 0 AND NOT a.set_aside ORDER BY a.place
"""

store = sqlite3.connect(f"{Path(sys.argv[1], 'store.sqlite').resolve().as_uri()}?mode=ro", uri=True)
before, after = (store.execute(QUERY, [phase]).fetchall() for phase in ("before", "eval"))
weeks = [json.loads(fields) for _, fields in after]
print(f"{len(weeks)} weeks from {weeks[0]['date']}")
for name, returns in {
    "fixed prompt": [score for score, _ in before],
    "evolved prompt": [score for score, _ in after],
    "buy and hold": [week["gain"] for week in weeks],
}.items():
    wealth = np.cumprod([1, *np.add(returns, 1)])
    sharpe = np.mean(returns) / (np.std(returns, ddof=1) or np.inf) * 52**0.5
    fall = (1 - wealth / np.maximum.accumulate(wealth)).max()
    print(f"{name:<16}return {wealth[-1] - 1:+.1%}, Sharpe {sharpe:.2f}, deepest fall {fall:.1%}")
