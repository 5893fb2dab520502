"""The work that the benchmarks time."""

import gzip
import json
import random
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEARNING_RATE = 1e-6
NEW_TOKENS = {"short": 128, "long": 32, "huge": 32, "wide": 256}
EXAMPLES = {"short": 0, "long": 4, "huge": 23, "wide": 0}
"""Worked examples in the system prompt. With 23 it has over 4,000 tokens."""


@dataclass(frozen=True)
class Workload:
    """Every step samples the same conversations, so all trainers do the same work."""

    name: str
    gsm8k: str
    model: str = MODEL
    lora: int = 0
    prompts: int = 4
    samples: int = 8

    @property
    def new_tokens(self) -> int:
        return NEW_TOKENS[self.name]

    def conversations(self) -> list[list[dict[str, str]]]:
        path = Path(self.gsm8k)
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            rows = [json.loads(line) for line in file]
        questions = random.Random(0).sample(rows[100:], self.prompts)
        turns = [{"role": "user", "content": row["question"]} for row in questions]
        if not (shown := rows[5:][: EXAMPLES[self.name]]):
            return [[turn] for turn in turns]
        examples = [f"Question: {row['question']}\nAnswer: {row['answer']}" for row in shown]
        system = re.sub(r"<<.*?>>", "", "\n\n".join(["Solve it as in these examples.", *examples]))
        return [[{"role": "system", "content": system}, turn] for turn in turns]


def reward(reply: str, task: object = None) -> float:
    """A hash of the reply. It differs within every group, so no trainer can skip any work."""
    return zlib.crc32(reply.encode()) / 2**32
