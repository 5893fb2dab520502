"""Streamed experts on granite-3.1-1b-a400m-instruct: memory and speed, and what each lossy part
costs.

    python benchmarks/experts.py GSM8K speed [--out FOLDER]
    python benchmarks/experts.py GSM8K quality --out FOLDER [--gguf Q4_K_M.gguf]

GSM8K is the folder with train.jsonl.gz and test.jsonl. `quality` first trains a prerouter and an
adapter, and goes on if it is stopped. With --gguf, which needs the gguf package, that file's
weights are widened and measured in the same way.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import job_files
import psutil
import torch
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.torch import load_file, save_file
from turns import Report, once

import etude
from etude.core.attached import PREROUTER_FILE
from etude.core.messages import Message
from etude.core.sampling import Request, Sampling, TokenSequence
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.streaming.experts import streamed_layers
from etude.engine.worker import compute
from etude.stats.intervals import mean_interval

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
TIMED_PROMPTS, NEW_TOKENS, SCORED_ROWS, TASKS = 3, 48, 12, 150
SYSTEM = "Reply with the equation and its result alone."
POOL = {"expert_memory": "800MB"}
ROUNDED = POOL | {"expert_bits": 4}
PREDICTED = ROUNDED | {"expert_routing": "predicted"}


def keep_cold() -> None:
    """Drops the model's file from the system's cache, twenty times a second."""
    file = os.open(hf_hub_download(MODEL, "model.safetensors"), os.O_RDONLY)
    while True:
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        time.sleep(0.05)


def timed(
    report: Report, _: Path, name: str, options: ComputeOptions, questions: list, is_cold: bool
) -> None:
    async def main() -> dict[str, Any]:
        model = await compute(LocalModel, name, options)
        pools = [each.pool for each in streamed_layers(model.runner.model).values()]
        if is_cold:
            threading.Thread(target=keep_cold, daemon=True).start()
        sampler, replies, decoding = LocalSampler(model), [], 0.0
        counts = torch.zeros(3)
        started = time.perf_counter()

        def count() -> torch.Tensor:
            return torch.tensor([[p.asked, p.misses, p.bytes_read] for p in pools] or [[0] * 3])

        for question in questions:
            messages = (Message.of("user", question),)
            await sampler.sample(Request(messages, Sampling(1, 1, temperature=0)))
            start, before = time.perf_counter(), count()
            greedy = Sampling(NEW_TOKENS, NEW_TOKENS, temperature=0)
            replies.append((await sampler.sample(Request(messages, greedy)))[0].ids)
            decoding += time.perf_counter() - start
            counts += (count() - before).sum(0)
        asked, misses, read = counts.tolist()
        tokens = NEW_TOKENS * len(questions)
        return {
            "replies": replies,
            "decoding": tokens / decoding,
            "with prompts": tokens / (time.perf_counter() - started),
            "missed": misses / max(1, asked),
            "MB read a token": read / tokens / 1e6,
            "GB at the end": psutil.Process().memory_info().rss / 1e9,
        }

    report(asyncio.run(main()))


def speed(rows: list[job_files.Row], out: Path | None) -> None:
    questions = [row["question"] for row in rows[:TIMED_PROMPTS]]
    pool = ComputeOptions(expert_bytes=800 * 10**6)
    ways = {
        "in memory": (MODEL, ComputeOptions()),
        "16 bits, 800 MB": (MODEL, pool),
        "16 bits, 80 MB": (MODEL, replace(pool, expert_bytes=80 * 10**6)),
        "4 bits, 300 MB": (MODEL, replace(pool, expert_bytes=300 * 10**6, expert_bits=4)),
    }
    if out is not None:
        trained = str(out / "prerouter")
        ways["800 MB, prefetched"] = trained, pool
        ways["800 MB, cold"] = MODEL, pool
        ways["800 MB, cold, prefetched"] = trained, pool
        ways["800 MB, cold, predicted"] = trained, replace(pool, predicts_routing=True)
    usual = None
    for name, way in ways.items():
        found = once(timed, *way, questions, "cold" in name)
        usual = usual or found["replies"]
        found |= {"same replies": found.pop("replies") == usual, "peak": found["peak"] / 1e9}
        print(name, {key: round(value, 2) for key, value in found.items()}, flush=True)


def with_files(folder: Path, own: dict[str, Path]) -> Path:
    """The model, with some other files."""
    if not folder.exists():
        folder.mkdir()
        published = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
        for name, file in ({each.name: each for each in published.iterdir()} | own).items():
            (folder / name).symlink_to(file.resolve())
    return folder


def widened(gguf_file: Path, out: Path) -> Path:
    import gguf

    if (out / "gguf").exists():
        return out / "gguf"
    published = with_files(out / "published", {})
    config = json.loads((published / "config.json").read_bytes())
    stored = {each.name: each for each in gguf.GGUFReader(gguf_file).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE_MOE, config["num_hidden_layers"])

    def read(name: str) -> torch.Tensor:
        tensor = stored[f"{name}.weight"]
        return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type)).bfloat16()

    weights = load_file(published / "model.safetensors")
    for key, exact in weights.items():
        if "input_linear" in key:
            block = f"blk.{key.split('.')[2]}"
            own = torch.cat([read(f"{block}.ffn_gate_exps"), read(f"{block}.ffn_up_exps")], 1)
        else:
            own = read(names.get_name(key.removesuffix(".weight")))
        if "q_proj" in key or "k_proj" in key:  # llama.cpp pairs the rotated channels.
            half = config["hidden_size"] // config["num_attention_heads"] // 2
            own = own.unflatten(0, (-1, half, 2)).transpose(1, 2).flatten(0, 2)
        assert (own - exact).float().norm() < 0.2 * exact.float().norm(), key
        weights[key] = own.contiguous()
    save_file(weights, out / "widened.safetensors", {"format": "pt"})
    shutil.rmtree(published)
    return with_files(out / "gguf", {"model.safetensors": out / "widened.safetensors"})


@torch.no_grad()
def logprobs(name: str, settings: dict[str, Any], rows: list[job_files.Row]) -> list[torch.Tensor]:
    options = ComputeOptions(
        expert_bytes=800 * 10**6,
        expert_bits=settings.get("expert_bits", 16),
        predicts_routing="expert_routing" in settings,
    )
    model = LocalModel(name, options)
    chat, runner = model.chat, model.runner
    sequences = [
        TokenSequence.of_reply(
            chat.encode((Message.of("user", row["question"]),)), chat.encode_reply(row["answer"])
        )
        for row in rows
    ]
    if model.prerouter is None:
        states = runner.each(runner.states, sequences)
    else:
        with model.prerouter.recording():
            states = runner.states(sequences).split([len(each.targets) for each in sequences])
        print({name: float(each.mean()) for name, each in model.prerouter.loss()[1].items()})
    return [runner.head.logits(each).log_softmax(-1) for each in states]


def quality(
    data: Path, test: list[job_files.Row], out: Path, gguf: Path | None, steps: int
) -> None:
    out.mkdir(exist_ok=True)
    run = out / "recovered"
    if not (run / "result.json").exists():
        train = random.Random(0).sample(job_files.read(data / "train.jsonl.gz"), 4 * steps)
        # On other people's solutions it never sees the model stop, and then does not stop itself.
        asked = {"model": MODEL, "system": "Answer briefly.", "max_tokens": 160, **POOL}
        etude.eval(train, checker="number", out=out / "own", **asked)
        own = (row for row in etude.attempts(out / "own") if row["outcome"] != "truncated")
        rows = [{"prompt": row["prompt"], "reply": row["reply"]} for row in own]
        given = {"model": MODEL, "system": asked["system"], "steps": steps, "holdout": 0}
        given |= {"reply_column": "reply"}
        print(etude.distill(rows, out=run, resume=run.exists(), **given, **PREDICTED))
    heads = with_files(out / "prerouter", {PREROUTER_FILE: run / "model" / PREROUTER_FILE})
    ways = {
        "exact": (MODEL, POOL),
        "4 bits": (MODEL, ROUNDED),
        "and predicted": (str(heads), PREDICTED),
        "and the adapter": (str(run / "model"), PREDICTED),
    }
    if gguf is not None:
        ways["llama.cpp"] = str(widened(gguf, out)), POOL
    tasks = out / "sums.jsonl"
    if not tasks.exists():
        etude.make("puzzles", "arithmetic", difficulty=1, limit=TASKS, out=tasks)
    exact, runs = None, []
    for name, (model, settings) in ways.items():
        own = logprobs(model, settings, test[:SCORED_ROWS])
        exact = exact or own
        pairs = list(zip(exact, own, strict=True))
        kl = mean_interval([float((a.exp() * (a - b)).sum(1).mean()) for a, b in pairs])
        same = torch.cat([a.argmax(1) == b.argmax(1) for a, b in pairs])
        print(f"{name}: KL {kl}, the same token {same.float().mean():.1%} of {len(same)}")
        runs.append(out / name.replace(" ", "-"))
        asked = {"model": model, "system": SYSTEM, "max_tokens": 64, "progress": False}
        print(etude.eval(tasks, checker="number", out=runs[-1], **asked, **settings))
    print(etude.compare(*runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path)
    parser.add_argument("part", choices=["speed", "quality"])
    parser.add_argument("--out", type=Path)
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--steps", type=int, default=24)
    given = parser.parse_args()
    test = job_files.read(given.gsm8k / "test.jsonl")
    if given.part == "speed":
        speed(test, given.out)
    else:
        quality(given.gsm8k, test, given.out, given.gguf, given.steps)


if __name__ == "__main__":
    main()
