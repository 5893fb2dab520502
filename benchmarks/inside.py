"""Latent steps, SpectralShift and the reversal probe, each beside its control.

    python benchmarks/inside.py latent|context|reversal --out FOLDER

If it is stopped, the same command goes on.
"""

import argparse
import random
import string
from pathlib import Path
from statistics import fmean
from typing import Any

import job_files
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from workloads import MODEL

import etude
from etude.core.sampling import TokenSequence
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel
from etude.probes.reversal import PROBE
from etude.stats.intervals import mean_interval
from etude.training.spectral_shift import scale_for, shifted

SHORT, LONG = 64, 512


def trained(rows: Any, out: Path, **settings: Any) -> Path:
    if not (out / "result.json").exists():
        print(etude.distill(rows, out=out, resume=out.exists(), **settings), flush=True)
    return out


def chain(chance: random.Random) -> dict[str, str]:
    """Two or three small sums and differences, each with one digit."""
    value = chance.randint(1, 9)
    question, steps = str(value), []
    for _ in range(chance.randint(2, 3)):
        after = chance.choice([each for each in range(1, 10) if each != value])
        question += f"{after - value:+}"
        steps.append(f"{value}{after - value:+}={after}")
        value = after
    return {
        "prompt": question,
        "answer": str(value),
        "reply": "\n".join([*steps, f"Answer: {value}"]),
    }


def latent(out: Path, steps: int) -> None:
    chance = random.Random(0)
    rows = list({row["prompt"]: row for row in (chain(chance) for _ in range(9000))}.values())
    bare = [row | {"reply": row["reply"].split("\n")[-1]} for row in rows]
    given = {"model": MODEL, "reply_column": "reply", "checker": "number", "steps": steps}
    given |= {"holdout": 300, "validation": 0, "constrain": False, "embedder": "none"}
    given |= {"system": "Sum."}
    runs = [
        trained(bare, out / "answer", **given),
        trained(rows, out / "written", **given | {"steps": min(steps, 60)}),
        trained(rows, out / "no-thoughts", latent_steps=3, options={"thoughts": 0}, **given),
        trained(rows, out / "thoughts", latent_steps=3, options={"thoughts": 1}, **given),
    ]
    print(etude.compare(*runs))


def delta_net(folder: Path) -> None:
    """With a token for each character, and no attention."""
    words = ["<end>", *string.ascii_letters, *string.digits, *" .\n"]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<end>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    core.decoder = decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    config = transformers.AutoConfig.for_model(
        "qwen3_5_text",
        vocab_size=len(words),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        layer_types=["linear_attention"] * 2,
        linear_num_key_heads=4,
        linear_num_value_heads=4,
        linear_key_head_dim=32,
        linear_value_head_dim=16,
        max_position_embeddings=SHORT,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for layer in model.model.layers:  # Its heads begin by remembering 10 to 1,000 tokens.
        layer.linear_attn.A_log.data.zero_()
        layer.linear_attn.dt_bias.data = torch.logspace(-3, -1, 4).expm1().log()
    for name, weight in model.named_parameters():  # From the usual 0.02, it never learns to recall.
        if "embed" in name or "proj" in name:
            weight.data.normal_(0, 1 if "embed" in name else weight.shape[1] ** -0.5)
        if "conv" in name:
            weight.data.uniform_(-0.5, 0.5)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def passage(chance: random.Random, length: int) -> str:
    """Four capitals with their digits, then the alphabet over and over, and the four again."""
    pairs = [key + chance.choice(string.digits) for key in "ABCD"]
    filler = (string.ascii_lowercase * length)[: int(chance.random() ** 3 * (length - 17))]
    return "".join([*chance.sample(pairs, 4), filler, *chance.sample(pairs, 4)])


def recall(run: Path, length: int) -> list[float]:
    """For each of 100 passages, the mean probability of its last four digits."""
    model, chance = LocalModel(str(run / "model"), ComputeOptions()), random.Random("test")
    passages = (passage(chance, length) for _ in range(5000))
    texts = [text for text in passages if len(text) > 0.75 * length][:100]
    encoded = (model.chat.encode_text(text) for text in texts)
    sequences = [
        TokenSequence(ids, range(len(text) - 7, len(text), 2))
        for ids, text in zip(encoded, texts, strict=True)
    ]
    found = model.runner.each(lambda some: model.runner(some, 1).logprobs, sequences)
    return [float(each.exp().mean()) for each in found]


@torch.no_grad()
def gates(start: Path, out: Path) -> Path:
    """Prints each head's decay on the filler before and after the shift, and saves it untrained."""
    model = transformers.AutoModelForCausalLM.from_pretrained(start / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(start / "model")
    ids = tokenizer("A1B2C3D4" + string.ascii_lowercase * 4, return_tensors="pt").input_ids
    for name in ("before", "after"):
        states = model(ids, output_hidden_states=True, use_cache=False).hidden_states
        for layer, inputs in zip(model.model.layers, states, strict=False):
            own = layer.linear_attn
            logits = own.in_proj_a(layer.input_layernorm(inputs))[0, 8:] + own.dt_bias
            decay = own.A_log.exp() * torch.nn.functional.softplus(logits).mean(0)
            print(
                f"{name} the shift, the filler halves a memory in", (0.693 / decay).round().tolist()
            )
            if name == "before":
                own.in_proj_a.weight.copy_(shifted(own.in_proj_a.weight, scale_for(SHORT, LONG)))
    model.save_pretrained(out / "model")
    tokenizer.save_pretrained(out / "model")
    return out


def context(out: Path, steps: int) -> None:
    def rows(length: int, count: int, seed: int) -> list[dict[str, str]]:
        chance = random.Random(seed)
        return [{"text": passage(chance, length)} for _ in range(count)]

    delta_net(out / "random")
    given = {"holdout": 0, "dtype": "float32", "save_every": 10**6, "progress": False}
    start = trained(
        rows(SHORT, 16 * 20 * steps, 0),
        out / "short",
        model=str(out / "random"),
        method="text",
        steps=20 * steps,
        lr=3e-3,
        schedule="constant",
        **given,
    )
    for run in (start, gates(start, out / "only-shifted")):
        print(run.name, {n: round(fmean(recall(run, n)), 3) for n in (SHORT, LONG, 2 * LONG)})
    for seed in range(3):
        long = given | {"model": str(start / "model"), "extend_context": LONG, "seed": seed}
        long |= {"steps": steps, "prompts_per_step": 8, "lr": 1e-3}
        runs = [
            trained(rows(LONG, 8 * steps, 1 + seed), out / f"{name}-{seed}", options=own, **long)
            for name, own in (("plain", {"shift": False}), ("shifted", {}))
        ]
        for length in (SHORT, LONG, 2 * LONG):
            plain, ours = (recall(run, length) for run in runs)
            gain = mean_interval([b - a for a, b in zip(plain, ours, strict=True)])
            print(f"seed {seed}, {length}: {fmean(plain):.3f} to {fmean(ours):.3f}, {gain}")


def reversal(out: Path, steps: int) -> None:
    def probe(model: object, name: str, before: object = "none") -> None:
        given = {"model": str(model), "before": str(before), "limit": 40}
        print(name, etude.probe("reversal", out=out / f"probe-{name}", **given), flush=True)

    probe(MODEL, "start")
    if not (tasks := out / "reversal.jsonl").exists():
        etude.make("puzzles", "reversal", difficulty=1, limit=3000, out=tasks)
    asked = {task.prompt for task in PROBE.tasks(40, 0)}
    rows = [row for row in job_files.read(tasks) if row["prompt"] not in asked]
    # With as many switches as not, no cue alone says anything. So a third have one.
    plain = [row for row in rows if "lost" not in row["prompt"]]
    mixed = plain + [row for row in rows if "lost" in row["prompt"]][: len(plain) // 2]
    given = {"holdout": 0, "embedder": "none", "system": "Play."}
    start = trained(plain, out / "no-switch", model=MODEL, steps=50, lr=1e-4, **given)
    given |= {"model": str(start), "method": "parallelism", "steps": steps, "lr": 2e-5}
    for weight in (0, 0.5):
        run = trained(mixed, out / f"weight-{weight}", options={"weight": weight}, **given)
        probe(run, str(weight), out / "weight-0" if weight else "none")


def main() -> None:
    parts = {"latent": (latent, 200), "context": (context, 120), "reversal": (reversal, 100)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    run, steps = parts[given.part]
    run(given.out, given.steps or steps)


if __name__ == "__main__":
    main()
