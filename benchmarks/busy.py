"""Seconds to sample 32 replies of 16 tokens, alone and while another program takes a core."""

import asyncio
import subprocess
import sys
import time
from statistics import median
from unittest.mock import patch

from workloads import MODEL

from etude.core.messages import Message
from etude.core.sampling import Request, Sampling
from etude.engine import omp_spin
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.worker import compute


async def main() -> None:
    sampler = LocalSampler(await compute(LocalModel, MODEL, ComputeOptions(device="cpu")))
    request = Request((Message.of("user", "Tell me a story."),), Sampling(16, 16), n=32)

    async def measure(label: str) -> None:
        times = []
        for _ in range(4):
            start = time.perf_counter()
            await sampler.sample(request)
            times.append(time.perf_counter() - start)
        print(f"{label:32} {median(times[1:]):.1f} s", flush=True)

    await measure("alone")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            with patch.object(omp_spin, "TAKEN", float("inf")):
                await measure("beside it, as torch behaves")
            await measure("beside it")
        finally:
            other.kill()
    await measure("alone again")


if __name__ == "__main__":
    asyncio.run(main())
