"""TRL's SFTTrainer and then its GRPOTrainer on the GeoQuery job, within etude's minutes.

python jobs_trl.py --minutes 20 --seed 0 --out FOLDER --json

jobs.py runs it in the folder that job_files.py wrote. The model, system prompt, token cap, checker
and held-out tasks are those of `etude train`. As there, loading and evaluating count as time spent.
"""

import argparse
import json
import random
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import job_files
from job_files import Row
from trainers import run_trl
from workloads import MODEL

TRAIN, TEST, DATABASE = Path("geo.jsonl"), "geo_test.jsonl", "geography.sqlite"
SFT_EPOCHS, SFT_BATCH, SFT_LR = 6, 8, 2e-4
PROMPTS, SAMPLES, MICRO_BATCH, GRPO_LR = 8, 8, 4, 2e-5
WARMUP_STEPS, MOST_STEPS = 3, 1_000_000


class OutOfTime(Exception):
    """Ends GRPO, whose number of steps is not known beforehand."""


def prompt_of(row: Row) -> list[dict[str, str]]:
    from etude.checkers.code.sql.database import given_database
    from etude.checkers.code.sql.prompt import with_schema

    system = with_schema(None, given_database(str(Path(DATABASE).resolve())).schema)
    return [{"role": "system", "content": system}, {"role": "user", "content": row["question"]}]


def supervise(model: str, rows: list[Row], folder: Path, seed: int) -> None:
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    from etude.engine.memory.hardware import choose_device, choose_dtype

    device = choose_device("auto")
    config = SFTConfig(
        output_dir=str(folder),
        use_cpu=device == "cpu",
        bf16=choose_dtype("auto", device) == "bfloat16",
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        num_train_epochs=SFT_EPOCHS,
        per_device_train_batch_size=SFT_BATCH,
        learning_rate=SFT_LR,
        warmup_steps=WARMUP_STEPS,
        save_strategy="no",
        report_to="none",
        seed=seed,
    )
    examples = [
        {"prompt": prompt_of(row), "completion": [{"role": "assistant", "content": row["query"]}]}
        for row in rows
    ]
    trainer = SFTTrainer(model, args=config, train_dataset=Dataset.from_list(examples))
    trainer.train()
    trainer.save_model()


def reward_for(rows: list[Row], end_id: int) -> Callable[..., list[float]]:
    """As in etude, a reply that was cut off earns nothing."""
    import etude

    def reward(
        completions: list[list[Row]], completion_ids: list[list[int]], number: list[int], **_: Any
    ) -> list[float]:
        replies = [
            job_files.without_query(rows[each]) | {"reply": completion[0]["content"]}
            for each, completion in zip(number, completions, strict=True)
        ]
        graded = etude.grade(replies, database=DATABASE, answer_column="rows", progress=False)
        pairs = zip(graded.verdicts, completion_ids, strict=True)
        return [float(verdict.correct and ids[-1] == end_id) for verdict, ids in pairs]

    return reward


def reinforce(
    start: Path, rows: list[Row], folder: Path, *, max_tokens: int, deadline: float, seed: int
) -> int:
    """Saves the model in `folder`, and returns its steps. The last is the one that ends nearest to
    the deadline, and the learning rate falls linearly towards that."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(start)
    began, seconds = time.monotonic(), []

    def rate(step: int) -> float:
        time_left = max(0, deadline - time.monotonic()) / (deadline - began)
        return GRPO_LR * min(1, step / WARMUP_STEPS) * time_left

    def after_step(figures: dict[str, Any], model: Any) -> None:
        seconds.append(figures["seconds"])
        if time.monotonic() + fmean(seconds) / 2 > deadline:
            model.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            raise OutOfTime

    # Rows of mixed types fit no Arrow column, so the reward looks them up by number.
    prompts = [{"prompt": prompt_of(row), "number": number} for number, row in enumerate(rows)]
    random.Random(seed).shuffle(prompts)
    with suppress(OutOfTime):
        run_trl(
            after_step,
            folder.parent,
            prompts,
            str(start),
            reward_for(rows, tokenizer.eos_token_id),
            attempts=PROMPTS * SAMPLES,
            micro_batch=MICRO_BATCH,
            rate=rate,
            learning_rate=GRPO_LR,  # TRL's log shows this peak, and not what `rate` sets.
            weights="float32",  # In bfloat16 weights, most updates would round away.
            num_generations=SAMPLES,
            max_completion_length=max_tokens,
            max_steps=MOST_STEPS,
            logging_steps=1,
            seed=seed,
        )
    return len(seconds)


def run(model: str, minutes: float, seed: int, out: Path) -> dict[str, Any]:
    deadline = time.monotonic() + 60 * minutes
    import etude
    from etude.engine.weights.loading import load_chat

    rows = job_files.read(TRAIN)
    written = [row for row in rows if row.get("query")]
    supervise(model, written, out / "sft", seed)
    chat = load_chat(str(out / "sft"), {})
    max_tokens = max(len(chat.encode_reply(row["query"])) for row in written) * 3 // 2 + 4

    def evaluate(name: str) -> Any:
        return etude.eval(
            TEST,
            model=out / name,
            database=DATABASE,
            answer_column="rows",
            system=prompt_of(rows[0])[0]["content"],
            max_tokens=max_tokens,
            out=out / f"{name}-eval",
        )

    started = time.monotonic()
    supervised = after = evaluate("sft")
    deadline -= time.monotonic() - started  # The last evaluation will take as long.
    steps = 0
    if time.monotonic() < deadline:
        steps = reinforce(
            out / "sft", rows, out / "grpo", max_tokens=max_tokens, deadline=deadline, seed=seed
        )
        after = evaluate("grpo")
    gain = etude.compare(supervised.run, after.run).gain
    return {
        "after": {name: getattr(after, name) for name in ("accuracy", "low", "high", "n")},
        "supervised": {"accuracy": supervised.accuracy, "gain": asdict(gain)},
        "grpo_steps": steps,
        "max_tokens": max_tokens,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--json", action="store_true", help="On one line, as etude prints it.")
    given = parser.parse_args()
    if given.out.exists():
        parser.error(f"{given.out} already exists")
    with redirect_stdout(sys.stderr):  # The trainers print their logs.
        result = run(given.model, given.minutes, given.seed, given.out)
    print(json.dumps(result, indent=None if given.json else 2))


if __name__ == "__main__":
    main()
