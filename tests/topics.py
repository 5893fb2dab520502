"""Made-up messages whose words tell their label."""

import random

from tickets import WORDS

from etude.core.messages import Message
from etude.core.task import Task

TOPICS = {
    "PlayMusic": ["song", "album", "tune", "guitar", "singer", "radio"],
    "GetWeather": ["rain", "snow", "sunny", "forecast", "wind", "cloud"],
    "BookTable": ["dinner", "table", "pizza", "lunch", "menu", "waiter"],
}


def messages(n, seed=0):
    """Pairs of text and label."""
    draw = random.Random(seed)
    labels = [list(TOPICS)[row % 3] for row in range(n)]
    return [
        (" ".join(draw.sample(TOPICS[label], 3) + draw.sample(WORDS, 3)), label) for label in labels
    ]


def as_tasks(pairs):
    return [
        Task(str(row), (Message.of("user", text),), (answer,) if answer else ())
        for row, (text, answer) in enumerate(pairs)
    ]
