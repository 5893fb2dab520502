"""Times one trainer on one workload, and writes the seconds of each step to a JSON file.

`against_trl.py` starts this in a fresh process for each measurement.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import workloads


def time_etude(work: workloads.Workload, steps: int, out: Path) -> list[float]:
    import etude

    result = etude.train(
        [{"messages": conversation} for conversation in work.conversations],
        model=workloads.MODEL,
        checker=workloads.reward,
        out=out,
        steps=steps,
        prompts_per_step=workloads.PROMPTS,
        samples=workloads.SAMPLES,
        min_tokens=work.new_tokens,
        max_tokens=work.new_tokens,
        lr=workloads.LEARNING_RATE,
        holdout=0,
    )
    expected = workloads.PROMPTS * workloads.SAMPLES * work.new_tokens
    if any(step.sampled_tokens != expected or step.signal_share < 1 for step in result.steps):
        raise SystemExit("etude skipped part of the work, so its time does not count.")
    return [step.seconds for step in result.steps]


def time_trl(work: workloads.Workload, steps: int, out: Path, micro_batch: int) -> list[float]:
    import torch
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from etude.engine.hardware import choose_device, choose_dtype

    seconds: list[float] = []

    class Clock(TrainerCallback):
        def on_step_begin(self, *args: object, **kwargs: object) -> None:
            self.start = time.perf_counter()

        def on_step_end(self, *args: object, **kwargs: object) -> None:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - self.start)

    def reward(completions: list[list[dict[str, str]]], **_: object) -> list[float]:
        return [workloads.reward(completion[0]["content"]) for completion in completions]

    device = choose_device("auto")
    dtype = choose_dtype("auto", device)
    config = GRPOConfig(
        output_dir=str(out),
        use_cpu=device == "cpu",
        bf16=dtype == "bfloat16",
        model_init_kwargs={"dtype": dtype},
        gradient_checkpointing=False,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=workloads.PROMPTS * workloads.SAMPLES // micro_batch,
        num_generations=workloads.SAMPLES,
        max_completion_length=work.new_tokens,
        generation_kwargs={"min_new_tokens": work.new_tokens},
        beta=0.0,
        learning_rate=workloads.LEARNING_RATE,
        optim="adamw_torch_fused",
        max_steps=steps,
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
    )
    dataset = Dataset.from_list([{"prompt": c} for c in work.conversations] * steps)
    GRPOTrainer(
        workloads.MODEL, reward, args=config, train_dataset=dataset, callbacks=[Clock()]
    ).train()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=["etude", "trl"])
    parser.add_argument("workload", choices=workloads.NAMES)
    parser.add_argument("gsm8k", type=Path)
    parser.add_argument("result", type=Path)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--micro-batch", type=int, default=8)
    args = parser.parse_args()
    work = workloads.load(args.workload, args.gsm8k)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "run"
        if args.trainer == "etude":
            seconds = time_etude(work, args.steps, out)
        else:
            seconds = time_trl(work, args.steps, out, args.micro_batch)
    args.result.write_text(json.dumps(seconds))


if __name__ == "__main__":
    main()
