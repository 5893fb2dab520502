"""Ways in which one text or one chat recurs in a file."""

import random
import string

import pytest
from helpers import Recorder

from etude.tasks.loading import Reading, load_tasks
from etude.tasks.splitting import cluster_ids

LABELS = ("red", "green", "blue", "grey")


def texts(n):
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=4)) + "e" for _ in range(6 * n)]
    return [" ".join(words[start : start + 6]) for start in range(0, len(words), 6)]


def clusters(pairs):
    rows = [{"prompt": prompt, "answer": answer} for prompt, answer in pairs]
    return cluster_ids(load_tasks(rows, Reading(), Recorder()).tasks)


@pytest.mark.parametrize(
    "copy",
    [
        lambda text: f"[QXZW] {text}",
        lambda text: f"please {text} thanks",
        lambda text: f"<p>{text}</p>",
        lambda text: text.replace("e", "é"),
        lambda text: text.replace("e", "\u200be"),
        lambda text: f"{text} this message is confidential and meant only for you",
        lambda text: " ".join(reversed(text.split())),
        lambda text: text[:2] + text[3:8] + text[9:],
    ],
    ids=["tag", "courtesy", "markup", "accent", "invisible", "footer", "order", "typos"],
)
def test_a_copy_stays_with_its_text(copy):
    labelled = [(text, LABELS[place % 4]) for place, text in enumerate(texts(20))]
    ids = clusters([*labelled, *((copy(text), label) for text, label in labelled)])
    assert ids[:20] == ids[20:] and len(set(ids)) == 20


def test_words_that_change_the_answer_make_another_task():
    labelled = [(text, LABELS[place % 4]) for place, text in enumerate(texts(20))]
    ids = clusters([*labelled, *((f"{text} or not at all", "none") for text, _ in labelled)])
    assert len(set(ids)) == 40


def test_a_chat_written_out_as_text_is_one_conversation():
    first = [(f"User: {text}\nAssistant:", LABELS[i % 4]) for i, text in enumerate(texts(20))]
    later = [
        (f"{prompt} {reply}\nUser: {text}\nAssistant:", LABELS[place // 5])
        for place, ((prompt, reply), text) in enumerate(zip(first, texts(40)[20:], strict=True))
    ]
    ids = clusters(first + later)
    assert ids[:20] == ids[20:] and len(set(ids)) == 20


def test_a_worked_example_in_text_makes_no_conversation():
    example = ("Q: What colour is the sky today?\nA:", "blue")
    asked = [
        (f"{' '.join(example)}\nQ: {text}\nA:", LABELS[place % 4])
        for place, text in enumerate(texts(20))
    ]
    assert len(set(clusters([example, *asked]))) == 21
