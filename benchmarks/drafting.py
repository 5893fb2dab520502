"""The time of one served answer, with tokens drafted from the prompt and without.

python benchmarks/drafting.py RUN FILE.jsonl COLUMN
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean

import openai

import etude
from etude.engine.scheduling import drafting


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("file", type=Path)
    parser.add_argument("column", help="that has the prompts")
    parser.add_argument("--prompts", type=int, default=30)
    parser.add_argument("--quantization", default="none")
    given = parser.parse_args()
    lines = given.file.read_text(encoding="utf-8").splitlines()[: given.prompts + 1]
    first, *prompts = (json.loads(line)[given.column] for line in lines)

    ways = {"with drafts": drafting.PASS_TOKENS, "without": 1}
    replies = {}
    for name, drafting.PASS_TOKENS in ways.items():  # A server each, so that neither has a cache.
        server = etude.serve(
            given.run, port=0, background=True, quantization=given.quantization, progress=False
        )
        client, seconds, replies[name] = openai.OpenAI(base_url=server.url, api_key="none"), [], []
        for prompt in [first, *prompts]:
            started = time.perf_counter()
            messages = [{"role": "user", "content": prompt}]
            reply = client.chat.completions.create(model="any", messages=messages, temperature=0)
            seconds.append(time.perf_counter() - started)
            replies[name].append(reply.choices[0].message.content)
        server.close()
        print(f"{name}: {1000 * fmean(seconds[1:]):.0f} ms an answer", flush=True)
    changed = sum(one != other for one, other in zip(*replies.values(), strict=True))
    print(f"{changed} of {len(prompts) + 1} replies differ")


if __name__ == "__main__":
    main()
