"""Wall time until the built-in task reaches a fixed held-out accuracy, for etude and for TRL.

Replies stop by themselves, and both learn from rewards alone, with etude's default settings, the
same checker and the same tasks in the same order. The clock runs during training steps only.
Between steps, the same code measures both on the same held-out tasks, greedily.
"""

import argparse
import random
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from floor import machine
from trainers import run_etude, run_trl
from turns import Report, Runner, once
from workloads import MODEL

from etude.tasks import builtin

TARGET = 0.6
"""Three times the untrained model's accuracy."""
HELD_OUT = 100
STEPS, PROMPTS, SAMPLES = builtin.SETTINGS["steps"], 8, 8
MAX_TOKENS, LEARNING_RATE, WARMUP = builtin.SETTINGS["max_tokens"], 2e-5, 3
ROWS = builtin.generate(seed=4, n=HELD_OUT + STEPS * PROMPTS)
TEST, TRAIN = ROWS[:HELD_OUT], ROWS[HELD_OUT:]


def is_right(reply: str, answer: str) -> bool:
    return reply.strip().rstrip(".") == answer


def evaluator() -> Callable[[Any], float]:
    """A function from a transformers model to its held-out accuracy.

    Make and call it on the thread that trains: a second team of torch's threads slows the first.
    """
    from etude.core.messages import Message
    from etude.core.sampling import Sampling
    from etude.engine.memory.options import ComputeOptions
    from etude.engine.model import LocalModel
    from etude.engine.scheduling.drawing import SequenceState

    local, greedy = LocalModel(MODEL, ComputeOptions()), Sampling(MAX_TOKENS, temperature=0)
    chats = (tuple(Message.of(m["role"], m["content"]) for m in row["messages"]) for row in TEST)
    prompts = list(map(local.chat.encode, chats))

    def accuracy(model: Any) -> float:
        local.runner.model.load_state_dict(model.state_dict())
        sequences = [SequenceState(prompt, greedy, random.Random(0)) for prompt in prompts]
        for sequence in sequences:
            local.scheduler.add(sequence)
        while local.scheduler.busy:
            local.scheduler.step()
        local.forget()
        replies = (local.chat.decode(tuple(sequence.ids)) for sequence in sequences)
        return fmean(map(is_right, replies, (row["answer"] for row in TEST)))

    return accuracy


def with_etude(report: Report, folder: Path, seed: int) -> None:
    from etude.engine.worker import _thread as engine
    from etude.jobs.train import trainer

    accuracy, load, loaded = engine.submit(evaluator).result(), trainer.load_local, []

    async def load_and_keep(*arguments: Any) -> Any:
        loaded.append(await load(*arguments))
        return loaded[0]

    def measured(step: dict[str, Any]) -> None:
        report(step | {"accuracy": engine.submit(accuracy, loaded[0].runner.model).result()})

    trainer.load_local = load_and_keep
    run_etude(
        measured,
        folder,
        TRAIN,
        checker=lambda reply, task: is_right(reply, task.answer),
        steps=STEPS,
        save_every=STEPS,
        prompts_per_step=PROMPTS,
        samples=SAMPLES,
        max_tokens=MAX_TOKENS,
        lr=LEARNING_RATE,
        warmup_steps=WARMUP,
        learn_from_reference=False,
        score_truncated=True,  # As TRL does.
        seed=seed,
    )


def with_trl(report: Report, folder: Path, seed: int, micro_batch: int) -> None:
    from etude.training.schedule import learning_rate, task_indices

    def reward(completions: list[list[dict]], answer: list[str], **_: object) -> list[float]:
        pairs = zip(completions, answer, strict=True)
        return [float(is_right(completion[0]["content"], right)) for completion, right in pairs]

    def rate(step: int) -> float:
        """TRL's own warm-up would start at a rate of 0, and cost it a step."""
        return learning_rate(step, peak=LEARNING_RATE, steps=STEPS, warmup=WARMUP, decay="linear")

    accuracy = evaluator()
    order = task_indices(1, per_step=len(TRAIN), tasks=len(TRAIN), seed=seed)
    run_trl(
        lambda figures, model: report(figures | {"accuracy": accuracy(model)}),
        folder,
        [{"prompt": TRAIN[i]["messages"], "answer": TRAIN[i]["answer"]} for i in order],
        MODEL,
        reward,
        attempts=PROMPTS * SAMPLES,
        micro_batch=micro_batch,
        rate=rate,
        weights="float32",  # In bfloat16 weights, most updates would round away.
        num_generations=SAMPLES,
        max_completion_length=MAX_TOKENS,
        max_steps=STEPS,
        seed=seed,
    )


def race(seed: int, micro_batch: int) -> dict[str, float | None]:
    """Each trainer's seconds, or None if it never got there."""
    steps: dict[str, list[dict[str, Any]]] = {"etude": [], "TRL": []}

    def has_arrived(name: str) -> bool:
        return bool(steps[name]) and steps[name][-1]["accuracy"] >= TARGET

    with Runner(with_etude, seed) as etude, Runner(with_trl, seed, micro_batch) as trl:
        for _ in range(STEPS):
            for name, runner in (("etude", etude), ("TRL", trl)):
                if not has_arrived(name):
                    steps[name].append(runner.turn())
    seconds = {name: sum(step["seconds"] for step in taken) for name, taken in steps.items()}
    for name, taken in steps.items():
        curve = " ".join(f"{step['accuracy']:.0%}" for step in taken)
        print(f"  {name:5} {seconds[name]:6.1f} s, {len(taken)} steps: {curve}", flush=True)
    return {name: seconds[name] if has_arrived(name) else None for name in steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--trl-micro-batch", type=int, default=8)
    args = parser.parse_args()
    print(f"{once(machine)['text']}\nTo {TARGET:.0%} of {HELD_OUT} held-out tasks")
    for seed in args.seeds:
        print(f"seed {seed}", flush=True)
        seconds = race(seed, args.trl_micro_batch)
        if seconds["etude"] and seconds["TRL"]:
            print(f"  ratio {seconds['TRL'] / seconds['etude']:.2f}", flush=True)
        else:
            print(f"  no ratio: the target was not reached in {STEPS} steps")


if __name__ == "__main__":
    main()
