"""Made-up support messages, and the ways in which such messages are copied."""

import itertools
import random

LABELS = ["north", "south", "east", "west"]
NAMES = ["Anna Berg", "Omar Khan", "Li Wei", "Zoë", "Marcus", "Priya Nair", "Tom", "Ines Roca"]
WORDS = ["".join(word) for word in itertools.product("bdfklmnprst", "aeiou", "lmnrs", ("o", "en"))]
THINGS = [
    "card",
    "laptop",
    "invoice",
    "parcel",
    "router",
    "printer",
    "account",
    "charger",
    "monitor",
    "refund",
]
FAULTS = ["never arrived", "stopped working", "was charged twice", "looks damaged", "went missing"]
GREETINGS = ["", "Hi, ", "Hello team,\n", "Good morning! ", "Dear Sir or Madam, "]
SIGNATURES = ["", " Thanks!", "\nBest regards,\n{}", "\n--\n{}\nSent from my phone", " Cheers, {}"]


def random_texts(n, words=14):
    draw = random.Random(0)
    return [" ".join(draw.sample(WORDS, words)).capitalize() + "." for _ in range(n)]


def patterned_texts():
    """Fifty that differ in a word or two."""
    return [
        f"My {thing} {fault} and I would like somebody to look into it today."
        for thing in THINGS
        for fault in FAULTS
    ]


def mistyped(text, draw):
    place = draw.choice([i for i in range(1, len(text) - 1) if text[i - 1 : i + 2].isalpha()])
    return text[:place] + text[place + 1 :]


def reworded(text, draw):
    words = text.split()
    words[draw.randrange(1, len(words) - 1)] = draw.choice(["really", "just", "again", "still"])
    return " ".join(words)


def dated(text, draw):
    return f"On {draw.randint(1, 28)} {draw.choice(['March', 'May', 'June'])} 2024: {text}"


CHANGES = {
    "ticket": lambda text, draw: f"Ticket #{draw.randrange(10**5)}: {text}",
    "code": lambda text, draw: f"{text} (ref ORD-{draw.randrange(16**6):06X}7)",
    "time": lambda text, draw: f"[2024-03-{draw.randint(10, 28)} {draw.randrange(24)}:15] {text}",
    "date": dated,
    "name": lambda text, draw: f"I am writing for {draw.choice(NAMES)} to say this: {text}",
    "address": lambda text, draw: f"{text} Write back to {draw.choice(WORDS)}@example.org soon.",
    "courtesies": lambda text, draw: (
        draw.choice(GREETINGS) + text + draw.choice(SIGNATURES).format(draw.choice(NAMES))
    ),
    "typo": mistyped,
}


def copies(texts, change=CHANGES["ticket"], times=4):
    """Each text has a random label. `text_number` is for the tests, and etude does not know it."""
    draw = random.Random(1)
    labels = [draw.choice(LABELS) for _ in texts]
    return [
        {"prompt": change(text, draw), "answer": label, "text_number": number}
        for number, (text, label) in enumerate(zip(texts, labels, strict=True))
        for _ in range(times)
    ]


def chat(*turns):
    roles = itertools.cycle(("user", "assistant"))
    return [{"role": role, "content": turn} for turn, role in zip(turns, roles, strict=False)]
