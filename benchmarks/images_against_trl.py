"""Times a training step on 4 images with 8 samples each, in etude and in TRL's GRPOTrainer.

    python benchmarks/images_against_trl.py PARQUET

PARQUET has a column `image`. Both train the language model alone, on one tile an image, and on
replies of equal length. Every step has new images. Run it with nothing else on the machine.
"""

import argparse
import io
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import PIL.Image
import pyarrow.parquet
import workloads

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Which fruit is this?"
IMAGES, SAMPLES, TOKENS = 4, 8, 16
ETUDE_STEPS, TRL_STEPS = 4, 2


def etude_seconds(files: list[bytes], folder: Path) -> tuple[float, float]:
    """Of a step, and of encoding its images. The first step only warms up."""
    import etude
    from etude.core.progress import Progress
    from etude.engine.vision import feature_cache

    feature_cache.cache_home = lambda: folder  # Where no features are.

    class Encoding(Progress):
        stage, started, seconds = "", 0.0, 0.0

        def begin(self, label: str, total: int | None = None, done: int = 0) -> None:
            self.stage, self.started = label, time.perf_counter()

        def advance(self, status: str = "") -> None:
            if self.stage == "Encoding the images":
                self.seconds = time.perf_counter() - self.started

    result = etude.train(
        [{"image": file} for file in files[: IMAGES * ETUDE_STEPS]],
        prompt_template=QUESTION,
        model=MODEL,
        checker=workloads.reward,
        steps=ETUDE_STEPS,
        prompts_per_step=IMAGES,
        samples=SAMPLES,
        min_tokens=TOKENS,
        max_tokens=TOKENS,
        score_truncated=True,
        lr=workloads.LEARNING_RATE,
        holdout=0,
        audit=False,
        out=folder / "etude",
        progress=(encoding := Encoding()),
    )
    if any(step.signal_share < 1 for step in result.steps):
        raise RuntimeError("etude skipped part of the work, so its time does not count.")
    return fmean(step.seconds for step in result.steps[1:]), encoding.seconds / ETUDE_STEPS


def trl_seconds(files: list[bytes], folder: Path, *, bfloat16: bool) -> float:
    """Of its quickest step."""
    import datasets
    import transformers
    from trl import GRPOConfig, GRPOTrainer

    seconds = []

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
            self.start = time.perf_counter()

        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            seconds.append(time.perf_counter() - self.start)

    def reward(completions: list[list[dict[str, str]]], **_: object) -> list[float]:
        return [workloads.reward(completion[0]["content"]) for completion in completions]

    dtype = "bfloat16" if bfloat16 else "float32"
    model = transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=dtype)
    for frozen in (model.model.vision_model, model.model.connector):
        frozen.requires_grad_(False)
    processor = transformers.AutoProcessor.from_pretrained(
        MODEL, do_image_splitting=False, size={"longest_edge": 512}
    )
    prompt = [{"role": "user", "content": QUESTION}]
    rows = [{"prompt": prompt, "image": PIL.Image.open(io.BytesIO(file))} for file in files]
    config = GRPOConfig(
        output_dir=str(folder / "trl"),
        use_cpu=True,
        bf16=bfloat16,
        gradient_checkpointing=False,
        per_device_train_batch_size=SAMPLES,
        gradient_accumulation_steps=IMAGES,
        num_generations=SAMPLES,
        max_completion_length=TOKENS,
        generation_kwargs={"min_new_tokens": TOKENS},
        learning_rate=workloads.LEARNING_RATE,
        beta=0.0,
        optim="adamw_torch_fused",
        max_steps=TRL_STEPS,
        save_strategy="no",
        report_to="none",
    )
    dataset = datasets.Dataset.from_list(rows[: IMAGES * TRL_STEPS])
    GRPOTrainer(
        model,
        reward,
        args=config,
        train_dataset=dataset,
        processing_class=processor,
        callbacks=[Clock()],
    ).train()
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parquet", type=Path)
    parser.add_argument("--trl-dtype", choices=("bfloat16", "float32"), default="bfloat16")
    given = parser.parse_args()
    cells = pyarrow.parquet.read_table(given.parquet)["image"].to_pylist()
    files = [cell["bytes"] for cell in cells[: IMAGES * ETUDE_STEPS]]
    with tempfile.TemporaryDirectory() as folder:
        warm, encoding = etude_seconds(files, Path(folder))
        cold = warm + encoding
        print(f"etude: {cold:.2f} s with cold features, and {warm:.2f} s with warm", flush=True)
        trl = trl_seconds(files, Path(folder), bfloat16=given.trl_dtype == "bfloat16")
        ratios = f"{trl / cold:.1f} and {trl / warm:.1f} times as long"
        print(f"TRL in {given.trl_dtype}: {trl:.1f} s, {ratios}")


if __name__ == "__main__":
    main()
