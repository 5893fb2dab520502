"""Tokens a second from `etude serve`, for one client and for many, through the openai client.

python benchmarks/serving.py --clients 1 64
"""

import argparse
import asyncio
import re
import subprocess
import sys
import tempfile
import time

import openai

TOPICS = ["rivers", "bread", "trains", "owls", "glass", "chess", "rain", "maps"]


async def load(url: str, clients: int, requests: int, tokens: int) -> tuple[float, int]:
    """Tokens a second, and errors. Every prompt differs."""
    client = openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0)

    async def one(number: int) -> int:
        total = 0
        for turn in range(requests):
            text = f"{number}.{turn}: write a long essay on {TOPICS[(number + turn) % 8]}."
            stream = await client.chat.completions.create(
                model="any",
                messages=[{"role": "user", "content": text}],
                max_tokens=tokens,
                stream=True,
                stream_options={"include_usage": True},
            )
            total += [chunk async for chunk in stream][-1].usage.completion_tokens
        return total

    started = time.perf_counter()
    made = await asyncio.gather(*map(one, range(clients)), return_exceptions=True)
    seconds = time.perf_counter() - started
    await client.close()
    counts = [each for each in made if isinstance(each, int)]
    return sum(counts) / seconds, clients - len(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--requests", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64)
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "etude", "serve", given.model, "--port", "0", "--out", out]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = next(
                    m[1] for line in server.stderr if (m := re.search(r"(http\S+/v1)", line))
                )
                asyncio.run(load(url, 2, 1, 4))
                for clients in given.clients:
                    rate, errors = asyncio.run(load(url, clients, given.requests, given.tokens))
                    print(f"{clients} clients: {rate:.0f} tokens a second, {errors} errors")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
