"""Times etude and TRL on a GPU, on models with the shapes of Qwen2.5 1.5B and 7B.

The weights and the prompts are random, which changes no timing, since every reply has a fixed
length. So it needs no network. All weights are trained at 1.5B, and a LoRA adapter at 7B. TRL is
timed where it is installed, with each way of sampling that `--trl` names. The sizes suit 80 GB,
and `--sizes tiny` tries this script on any machine. The trainers run one after the other, so that
each has the whole GPU.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import made_up
from against_trl import Steps, describe, describe_floor, mean_seconds
from floor import floor, machine
from trainers import etude_steps, trl_steps
from turns import Report, Runner, once
from workloads import Workload

SHAPES = {  # Layers, width, MLP width, heads, key heads, vocabulary, and a tied head.
    "tiny": (2, 64, 128, 4, 2, 4096, True),
    "1.5B": (28, 1536, 8960, 12, 2, 151936, True),
    "7B": (28, 3584, 18944, 28, 4, 152064, False),
}
LORA = {"tiny": 0, "1.5B": 0, "7B": 16}
TRL_MICRO_BATCH = {
    "tiny": {"short": 8, "long": 8, "wide": 8},
    "1.5B": {"short": 32, "long": 16, "wide": 32},
    "7B": {"short": 16, "long": 4, "wide": 8},
}
PROMPTS = {"short": 4, "long": 4, "wide": 32}
PEERS = {
    "generate": {},
    "compiled": {"cache_implementation": "static"},
    "continuous": {"use_transformers_continuous_batching": True},
    "vllm": {"use_vllm": True, "vllm_mode": "colocate"},
}


def write_model(report: Report, _: Path, size: str, device: str, folder: str) -> None:
    import torch
    import transformers

    layers, width, inner, heads, kv_heads, vocabulary, tied = SHAPES[size]
    words = made_up.tokenizer(vocabulary)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=tied,
        max_position_embeddings=32768,
        eos_token_id=words.eos_token_id,
    )
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    words.save_pretrained(folder)


@contextmanager
def random_model(size: str, device: str) -> Iterator[tuple[str, str]]:
    """A file of rows, and the model's folder."""
    with tempfile.TemporaryDirectory() as model:
        once(write_model, size, device, model)
        made_up.write_rows(rows := Path(model, "rows.jsonl"))
        yield str(rows), model


def timed(runner: Runner, steps: int) -> Steps:
    with runner:
        return [runner.turn() for _ in range(1 + steps)][1:]


def compare(work: Workload, peers: list[str], micro_batch: int, steps: int) -> None:
    ours = timed(Runner(etude_steps, work, {}), steps)
    print(f"  etude {describe(ours)}")
    print(describe_floor([once(floor, work)], ours), flush=True)
    for name in peers:
        try:
            theirs = timed(
                Runner(trl_steps, work, PEERS[name] | {"micro_batch": micro_batch}), steps
            )
        except RuntimeError as error:
            print(f"  TRL, {name}: {error}", flush=True)
            continue
        print(f"  TRL, {name}: {describe(theirs)}, micro-batches of {micro_batch}")
        print(f"  ratio {mean_seconds(theirs) / mean_seconds(ours):.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=["1.5B", "7B"])
    parser.add_argument("--workloads", nargs="+", choices=PROMPTS, default=[*PROMPTS])
    usual = ["generate"] if find_spec("trl") else []
    parser.add_argument("--trl", nargs="*", choices=PEERS, default=usual, help="how it samples")
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    found = once(machine)
    if found["device"] != "cuda" and args.sizes != ["tiny"]:
        parser.error("torch finds no GPU")

    print(found["text"])
    for size in args.sizes:
        with random_model(size, found["device"]) as (rows, model):
            for name in args.workloads:
                print(size, name, flush=True)
                work = Workload(name, rows, model, LORA[size], PROMPTS[name])
                compare(work, args.trl, TRL_MICRO_BATCH[size][name], args.steps)


if __name__ == "__main__":
    main()
