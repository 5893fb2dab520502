"""Times a training step of hybrid models on the prefix tree, and on the plain path.

    python benchmarks/hybrids.py GSM8K [--families lfm2 qwen3_5_text granitemoehybrid]

The models have random weights, about as many as SmolLM2-135M, and its tokenizer. The work is the
long workload of against_trl.py. Each path takes one step, with no warm-up.
"""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from trainers import etude_steps
from turns import Report, once
from workloads import MODEL, Workload

COMMON = {
    "vocab_size": 49152,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "intermediate_size": 2304,
    "tie_word_embeddings": True,
    "max_position_embeddings": 8192,
}
FAMILIES = {
    "lfm2": {
        "layer_types": ["conv", "conv", "full_attention"] * 4,
        "intermediate_size": 2560,
        "block_auto_adjust_ff_dim": False,
    },
    "qwen3_5_text": {
        "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 3,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 128,
        "linear_num_key_heads": 6,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
    },
    "granitemoehybrid": {
        "layer_types": (["mamba"] * 5 + ["attention"]) * 2,
        "num_local_experts": 0,
        "shared_intermediate_size": 2048,
        "mamba_n_heads": 48,
        "mamba_d_state": 128,
    },
}
"""Heads and states have the sizes of each family's smallest model."""


def write_model(family: str, folder: str) -> int:
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    ends = {f"{name}_token_id": tokenizer.eos_token_id for name in ("bos", "eos", "pad")}
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES[family] | ends)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.num_parameters()


def plain_steps(report: Report, folder: Path, work: Workload, more: dict) -> None:
    with patch("etude.engine.forward.selfcheck._choose_for_tree", return_value=""):
        etude_steps(report, folder, work, more)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    given = parser.parse_args()
    for family in given.families:
        with tempfile.TemporaryDirectory() as folder:
            weights = write_model(family, folder)
            work = Workload("long", given.gsm8k, model=folder)
            steps = [once(way, work, {}) for way in (etude_steps, plain_steps)]
        ours, theirs = (step["seconds"] for step in steps)
        peaks = " and ".join(f"{step['peak'] / 1e9:.1f}" for step in steps)
        print(
            f"{family}, {weights / 1e6:.0f}M: {ours:.1f} s on the tree, {theirs:.1f} s on the "
            f"plain path: {theirs / ours:.1f} times as fast. Peaks: {peaks} GB.",
            flush=True,
        )


if __name__ == "__main__":
    main()
