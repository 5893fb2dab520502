"""Times etude and TRL on a GPU, on models with the shapes of Qwen2.5 1.5B and 7B.

The weights are random, which changes no timing, since every reply has a fixed length. All weights
are trained at 1.5B, and a LoRA adapter at 7B. TRL is also timed with vLLM where that is installed.
The sizes suit 80 GB. The trainers run one after the other, so that each has the whole GPU.
"""

import argparse
import tempfile
from importlib.util import find_spec
from pathlib import Path

from against_trl import Steps, describe, describe_floor, mean_seconds
from floor import floor, machine
from trainers import etude_steps, trl_steps
from turns import Report, Runner, once
from workloads import MODEL, Workload

SHAPES = {  # Width, MLP width, heads, key heads, vocabulary, and whether the head is tied.
    "1.5B": (1536, 8960, 12, 2, 151936, True),
    "7B": (3584, 18944, 28, 4, 152064, False),
}
LORA = {"1.5B": 0, "7B": 16}
TRL_MICRO_BATCH = {"1.5B": {"short": 32, "long": 16}, "7B": {"short": 16, "long": 4}}


def write_model(report: Report, _: Path, size: str, tokenizer: str, folder: str) -> None:
    import torch
    import transformers

    width, inner, heads, kv_heads, vocabulary, tied = SHAPES[size]
    words = transformers.AutoTokenizer.from_pretrained(tokenizer)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=28,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=tied,
        max_position_embeddings=32768,
        eos_token_id=words.eos_token_id,
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    words.save_pretrained(folder)


def timed(runner: Runner, steps: int) -> Steps:
    with runner:
        return [runner.turn() for _ in range(1 + steps)][1:]


def compare(work: Workload, micro_batch: int, steps: int) -> None:
    ours = timed(Runner(etude_steps, work, {}), steps)
    print(f"  etude {describe(ours)}")
    print(describe_floor([once(floor, work)], ours), flush=True)
    peers = {"TRL": {}}
    if find_spec("vllm"):
        peers["TRL with vLLM"] = {"use_vllm": True, "vllm_mode": "colocate"}
    for name, more in peers.items():
        theirs = timed(Runner(trl_steps, work, more | {"micro_batch": micro_batch}), steps)
        print(f"  {name} {describe(theirs)}, micro-batches of {micro_batch}")
        print(f"  ratio {mean_seconds(theirs) / mean_seconds(ours):.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path, help="GSM8K's train.jsonl, gzipped or not")
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=[*SHAPES])
    parser.add_argument("--tokenizer", default=MODEL, help="a model's name or folder")
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    if not args.gsm8k.is_file():
        parser.error(f"{args.gsm8k} does not exist")
    if (found := once(machine))["device"] != "cuda":
        parser.error("torch finds no GPU")

    print(found["text"])
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as model:
            once(write_model, size, args.tokenizer, model)
            for name, micro_batch in TRL_MICRO_BATCH[size].items():
                print(size, name, flush=True)
                work = Workload(name, str(args.gsm8k), model, LORA[size])
                compare(work, micro_batch, args.steps)


if __name__ == "__main__":
    main()
