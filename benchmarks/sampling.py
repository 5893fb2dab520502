"""Sampled tokens a second for one prompt, beside transformers' `generate` and llama.cpp.

Each figure includes reading the prompt, and is the better of two runs. llama.cpp is timed by its
own `llama-batched-bench`, which shares the prompt, and leaves out drawing the tokens.
"""

import argparse
import asyncio
import json
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from workloads import MODEL, Workload

from etude.core.extras import quietly
from etude.core.messages import Message
from etude.core.sampling import Request, Sampling
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.weights.loading import load_model
from etude.engine.worker import compute

REPEATS = 2
WAYS = ["etude", "int8", "generate"]


def llama_cpp(gguf: Path, prompt: int, new: int, samples: int) -> float:
    sizes = {"-npp": prompt, "-ntg": new, "-npl": samples, "-c": samples * (prompt + new)}
    options = {"-m": gguf, "-t": torch.get_num_threads(), "--output-format": "jsonl", **sizes}
    command = ["llama-batched-bench", "-pps", *(str(x) for pair in options.items() for x in pair)]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    (line,) = (line for line in (ran.stdout + ran.stderr).splitlines() if line.startswith("{"))
    return json.loads(line)["t"]


async def measure(
    work: Workload, new: int, counts: list[int], names: list[str], ggufs: list[Path]
) -> None:
    options = {"etude": ComputeOptions(), "int8": ComputeOptions(int8=True)}
    models = {
        name: await compute(LocalModel, work.model, options[name])
        for name in names
        if name in options
    }
    local = next(iter(models.values()))
    if "generate" in names:
        with quietly():
            stock = await compute(load_model, work.model, local.plan.device, local.plan.dtype)
    messages = tuple(Message.of(m["role"], m["content"]) for m in work.conversations()[0])
    ids = torch.tensor([local.chat.encode(messages)], device=local.plan.device)

    async def sample(model: LocalModel, samples: int) -> None:
        """As a server has it: the weights stay packed, and the prompt is new."""
        await compute(model.runner.rows.clear)
        await LocalSampler(model).sample(Request(messages, Sampling(new, new), n=samples))

    async def generate(samples: int) -> None:
        lengths = {"min_new_tokens": new, "max_new_tokens": new, "num_return_sequences": samples}
        await compute(stock.generate, ids, do_sample=True, top_k=0, **lengths)

    async def seconds(function: Callable, samples: int) -> float:
        start = time.perf_counter()
        await function(samples)
        return time.perf_counter() - start

    ways = {name: partial(sample, model) for name, model in models.items()} | {"generate": generate}
    print(f"{ids.shape[1]} + {new} tokens, {local.plan.dtype} on {local.plan.device}")
    for samples in counts:
        times: dict[str, list[float]] = {}
        for _ in range(REPEATS):
            for name in names:
                times.setdefault(name, []).append(await seconds(ways[name], samples))
            for gguf in ggufs:
                times.setdefault(gguf.name, []).append(llama_cpp(gguf, ids.shape[1], new, samples))
        rates = (f"{name} {samples * new / min(each):,.0f}" for name, each in times.items())
        print(f"{samples:3} samples: {', '.join(rates)} tokens/s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path, help="GSM8K's train.jsonl, gzipped or not")
    parser.add_argument("--samples", type=int, nargs="+", default=[1, 8, 64])
    parser.add_argument("--gguf", type=Path, nargs="+", default=[], help="the model, for llama.cpp")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tokens", type=int, default=128, help="in each reply")
    args = parser.parse_args()
    for path in (args.gsm8k, *args.gguf):
        if not path.is_file():
            parser.error(f"{path} does not exist")
    if set(args.ways) == {"generate"}:
        parser.error("--ways needs etude or int8")
    if args.gguf and not shutil.which("llama-batched-bench"):
        parser.error("llama.cpp's llama-batched-bench is not on the PATH")
    work = Workload("short", str(args.gsm8k), args.model)
    asyncio.run(measure(work, args.tokens, args.samples, args.ways, args.gguf))


if __name__ == "__main__":
    main()
