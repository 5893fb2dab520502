"""The work that both trainers are timed on."""

import gzip
import json
import random
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = 4
SAMPLES = 8
LEARNING_RATE = 1e-6
NAMES = ("short", "long")


@dataclass(frozen=True)
class Workload:
    """Every step samples the same conversations, so both trainers do the same work."""

    conversations: list[list[dict[str, str]]]
    new_tokens: int


def load(name: str, gsm8k: Path) -> Workload:
    with (gzip.open if gsm8k.suffix == ".gz" else open)(gsm8k, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    questions = random.Random(0).sample(rows[100:], PROMPTS)
    turns = [{"role": "user", "content": row["question"]} for row in questions]
    if name == "short":
        return Workload([[turn] for turn in turns], new_tokens=128)
    examples = [f"Question: {row['question']}\nAnswer: {row['answer']}" for row in rows[5:9]]
    system = re.sub(r"<<.*?>>", "", "\n\n".join(["Solve it as in these examples.", *examples]))
    return Workload([[{"role": "system", "content": system}, t] for t in turns], new_tokens=32)


def reward(reply: str, task: object = None) -> float:
    """A hash of the reply. It differs within every group, so no trainer can skip any work."""
    return zlib.crc32(reply.encode()) / 2**32
