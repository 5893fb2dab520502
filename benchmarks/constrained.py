"""Sampling JSON under a constraint, with jump-forward decoding and with a pass for every token.

Each prompt has its own grammar, which holds the values to spans of it. Times are processor time,
include reading the prompts, and are the better of two runs.
"""

import argparse
import asyncio
import json
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

from etude.core.constraint import Constraint
from etude.core.messages import Message
from etude.core.sampling import Request, Sampling
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.scheduling import scheduler
from etude.engine.worker import compute

REPEATS, MAX_TOKENS = 2, 96
SYSTEM = Message.of("system", "Give the request's intent and slots as JSON.")


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def constraint_for(row: dict, intents: list[str]) -> Constraint:
    """Any intent, and then the row's own slots in order."""
    slots = ' ", " '.join(f"{literal(f'{literal(name)}: ')} value" for name in row["slots"])
    rules = [
        rf'start: "{{\"intent\": \"" INTENT "\", \"slots\": {{" {slots} "}}}}"',
        f"INTENT: {' | '.join(map(literal, intents))}",
        r'value: "\"" SPAN "\""',
        f'SPAN: %regex {json.dumps({"substring_words": row["text"]})} & /[^"]+/',
    ]
    return Constraint("\n".join(rules))


async def measure(name: str, rows: list[dict], shapes: list[tuple[int, int]]) -> None:
    local = await compute(LocalModel, name, ComputeOptions())
    started = time.process_time()
    await compute(getattr, local.grammars, "vocabulary")
    print(f"{local.plan.dtype}; the vocabulary took {time.process_time() - started:.1f} s")
    intents, passes = sorted({row["intent"] for row in rows}), []
    embedding = local.runner.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0].numel()))

    async def run(requests: list[Request], jumps: bool) -> tuple[float, str]:
        await compute(local.forget)
        passes.clear()
        started = time.process_time()
        # A forced token is then drawn like any other, from a mask that holds it alone.
        with nullcontext() if jumps else patch.object(scheduler, "only_token", lambda mask: None):
            answers = await asyncio.gather(*map(LocalSampler(local).sample, requests))
        seconds = time.process_time() - started
        logprobs = [p for replies in answers for made in replies for p in made.logprobs]
        return seconds, (
            f"{len(logprobs) / seconds:,.0f} tokens/s, {len(passes)} passes, "
            f"{logprobs.count(0) / len(logprobs):.0%} of {len(logprobs):,} tokens forced"
        )

    for prompts, samples in shapes:
        requests = [
            Request(
                (SYSTEM, Message.of("user", row["text"])),
                Sampling(MAX_TOKENS, temperature=0 if samples == 1 else 1),
                n=samples,
                constraint=constraint_for(row, intents),
            )
            for row in rows[:prompts]
        ]
        for jumps in (True, False):
            _, figures = min([await run(requests, jumps) for _ in range(REPEATS)])
            way = "jump-forward" if jumps else "a pass a token"
            print(f"{prompts} prompts x {samples}, {way}: {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, help="JSON lines with text, intent and slots, as SNIPS")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args = parser.parse_args()
    if not args.rows.is_file():
        parser.error(f"{args.rows} does not exist")
    rows = [json.loads(line) for line in args.rows.read_text().splitlines()]
    asyncio.run(measure(args.model, rows, [(1, 1), (8, 4)]))


if __name__ == "__main__":
    main()
