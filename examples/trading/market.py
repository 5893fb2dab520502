"""The agent's view of the market. etude gives `as_of`, and the model can neither see nor set it."""

import json
from datetime import datetime
from pathlib import Path

_PRICES = json.loads(Path(__file__).with_name("prices.json").read_text())


def prices(as_of: datetime, days: int = 10) -> list[float]:
    """The closing prices of oil on the latest trading days, oldest first."""
    if not 1 <= days <= 250:
        raise ValueError("days must be from 1 to 250")
    return [price for date, price in _PRICES if date <= as_of.date().isoformat()][-days:]
