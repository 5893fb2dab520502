"""Smaller KV caches: their error against their bytes, their speed, and a planted fact.

    python benchmarks/kv_cache.py HOTPOTQA error --plot docs/kv_cache.png
    python benchmarks/kv_cache.py HOTPOTQA engine
    python benchmarks/kv_cache.py HOTPOTQA fact

HOTPOTQA is its questions.jsonl, whose Wikipedia paragraphs are the text. `error` compares the
ways in kv_references.py, and `engine` times etude's own as a user runs them.
"""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median

import job_files
import kv_references as ways
import torch
from matplotlib.figure import Figure
from torch import Tensor
from workloads import MODEL

import etude
from etude.engine.cache.rounded import FIRST_TOKENS, round_channels
from etude.engine.fathom.decoding import LAST_KEYS, best_keys
from etude.engine.fathom.index import KeyIndex, planes_to_read
from etude.engine.forward.attention import AttentionVariant
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel

TEXTS, PROMPT, SCORED, KEYS, TIMED_PROMPT = 3, 2048, 128, 128, 4000
Rounding = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def paragraphs(path: Path) -> list[str]:
    found = ("".join(text) for row in job_files.read(path) for _, text in row["context"])
    return list(dict.fromkeys(found))


def texts(model: LocalModel, path: Path, length: int) -> list[tuple[int, ...]]:
    every = paragraphs(path)
    parts = ("\n\n".join(every[100 * place :][:100]) for place in range(TEXTS))
    return [model.chat.encode_text(part)[:length] for part in parts]


def divergence(exact: Tensor, own: Tensor) -> tuple[float, float]:
    """The mean KL a token, and the share with the same likeliest token."""
    exact, own = exact.log_softmax(-1), own.log_softmax(-1)
    same = (exact.argmax(-1) == own.argmax(-1)).float().mean()
    return float((exact.exp() * (exact - own)).sum(-1).mean()), float(same)


class Attending:
    """A pass after `earlier` keys and values, by layer. It keeps what each layer saw."""

    def __init__(self, earlier: list[tuple[Tensor, Tensor]]) -> None:
        self._earlier, self.seen, self.queries = earlier, [], []

    def attend(self, query: Tensor, key: Tensor, value: Tensor, how: AttentionVariant) -> Tensor:
        query, key, value = (each.transpose(0, 1) for each in (query, key, value))
        if self._earlier:
            pairs = zip(self._earlier[len(self.seen)], (key, value), strict=True)
            key, value = (torch.cat(pair, 1) for pair in pairs)
        self.seen.append((key, value))
        self.queries.append(query[:, -1].unflatten(0, (len(key), -1)) * how.scale)
        mask = torch.ones(query.shape[1], key.shape[1]).tril(key.shape[1] - query.shape[1]).bool()
        attend = torch.nn.functional.scaled_dot_product_attention
        output = attend(query[None], key[None], value[None], mask, scale=how.scale, enable_gqa=True)
        return output[0].transpose(0, 1)


def roundings(bits: int) -> dict[str, tuple[float, Rounding]]:
    """With their bits a number, counting each scale and mean as 16."""

    def both(function: Callable[[Tensor], Tensor]) -> Rounding:
        return lambda keys, values: (function(keys), function(values))

    def own(states: Tensor) -> Tensor:
        codes, minimum, scale = round_channels(states.unflatten(1, (-1, ways.BLOCK)), bits)
        return (minimum + scale * codes).flatten(1, 2)

    def v_smooth(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        order = ways.cluster_order(values)
        return with_means(ways.in_order(keys, order), ways.in_order(values, order))

    with_means = both(partial(ways.by_block, bits=bits, means=True))
    return {
        "blocks": (bits + 0.125, both(partial(ways.by_block, bits=bits, means=False))),
        "blocks less their means": (bits + 0.25, with_means),
        "V-Smooth": (bits + 0.25, v_smooth),
        "a range for each token": (bits + 0.5, both(partial(ways.by_token, bits=bits))),
        "a range for each block (etude)": (bits + 0.25, both(own)),
    }


def selections(query: Tensor, keys: Tensor, values: Tensor) -> dict[tuple[str, int], tuple]:
    """For the last token: the bits read for each key, and the error of attention's output."""
    scores = query @ keys.mT
    dense = scores.softmax(-1) @ values

    def error(ranking: Tensor) -> float:
        chosen = best_keys(ranking, KEYS)
        kept = torch.full_like(scores, -torch.inf).scatter(2, chosen, scores.gather(2, chosen))
        return float(((kept.softmax(-1) @ values - dense).norm(dim=2) / dense.norm(dim=2)).mean())

    latest = torch.arange(keys.shape[1]).float().expand_as(scores)
    found = {("the latest keys", 0): (0, error(latest))}
    found["the exact top k", 0] = (0, error(scores))
    index = KeyIndex.of(keys.transpose(0, 1), rotates=True)
    gains = (query @ index.axes).square().sum(1) * index.variance
    for budget in (8, 16, 24, 48, 96):
        used = fmean(len((each // 4).unique()) for each in planes_to_read(gains, budget))
        ranking = index.scores(query, budget)[..., : keys.shape[1]]
        found["Fathom (etude)", budget] = (budget + used / 4, error(ranking))
        ranking = ways.sparq_scores(query, keys, budget // 4)
        found["SparQ", budget] = (budget + budget / 16, error(ranking))
    return found


@torch.inference_mode()
def error(text: Path, plot: Path | None) -> None:
    model = LocalModel(MODEL, ComputeOptions(dtype="float32"))
    stop, rounded, selected, others = FIRST_TOKENS + PROMPT, *(defaultdict(list) for _ in range(3))
    start = stop + LAST_KEYS

    def logits(ids: tuple[int, ...], first: int, layout: Attending) -> Tensor:
        positions = torch.arange(first, first + len(ids))
        return model.runner.logits(torch.tensor(ids), positions, layout, torch.arange(-SCORED, 0))

    for ids in texts(model, text, start + SCORED):
        logits(ids[:start], 0, prompt := Attending([]))
        exact = logits(ids[start:], start, Attending(prompt.seen))
        for bits in (3, 4, 8):
            for name, (cost, rounding) in roundings(bits).items():
                earlier = [(keys.clone(), values.clone()) for keys, values in prompt.seen]
                for keys, values in earlier:
                    middle = (slice(None), slice(FIRST_TOKENS, stop))
                    keys[middle], values[middle] = rounding(keys[middle], values[middle])
                own = logits(ids[start:], start, Attending(earlier))
                rounded[name, bits].append((cost, divergence(exact, own)[0]))
        for _, values in prompt.seen:
            values = values[:, -PROMPT:]
            ordered = ways.in_order(values, ways.cluster_order(values))
            others["energy in the means"].append(ways.removed_energy(values))
            others["after sorting"].append(ways.removed_energy(ordered))
        for query, (keys, values) in zip(prompt.queries, prompt.seen, strict=True):
            whole = start // 64 * 64
            keys, values = (torch.cat([s[:, :4], s[:, 4 - whole :]], 1) for s in (keys, values))
            for key, point in selections(query, keys, values).items():
                selected[key].append(point)
            weights = ways.decoded(ways.exp_cast(scores := query @ keys.mT))
            gaps = weights / weights.sum(2, keepdim=True) - scores.softmax(2)
            others["ExpCast's total variation"] += (gaps.abs().sum(2) / 2).flatten().tolist()
    for name, values in others.items():
        print(f"{name}: {fmean(values):.4f} on average, {max(values):.4f} at most")
    curves = [_curves(each) for each in (rounded, selected)]
    if plot is not None:
        draw(*curves, plot)


def _curves(points: dict[tuple[str, int], list]) -> dict[str, list[tuple[float, float]]]:
    curves = defaultdict(list)
    for (name, _), own in points.items():
        curves[name].append(tuple(map(fmean, zip(*own, strict=True))))
    for name, curve in curves.items():
        print(f"{name}: " + ", ".join(f"{value:.3g} at {bits:.2f} bits" for bits, value in curve))
    return curves


def draw(rounded: dict, selected: dict, path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, curves, per_bit in ((left, rounded, 2 * 64 / 8), (right, selected, 1 / 8)):
        for place, (name, curve) in enumerate(curves.items()):
            bits, errors = zip(*curve, strict=True)
            style = {"label": name, "color": f"C{place}", "lw": 2.2 if "etude" in name else 1}
            if len(curve) == 1:
                axes.axhline(errors[0], linestyle=":", **style)
            else:
                axes.plot([per_bit * each for each in bits], errors, ".-", **style)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8)
    left.set_yscale("log")
    right.set_ylim(bottom=0)
    left.set(
        title="Rounding", xlabel="bytes stored for a head's key and value", ylabel="KL a token"
    )
    right.set(title=f"Choosing {KEYS} keys", xlabel="bytes of the index read for a head's key")
    right.set_ylabel("relative error of attention's output")
    figure.savefig(path, dpi=110)


@torch.inference_mode()
def engine(text: Path, name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        changes = {"exact": {}, "8 bits": {"kv_bits": 8}, "4 bits": {"kv_bits": 4}}
        changes["the disk"] = {"kv_disk": folder, "kv_keys": 256}
        models = {
            way: LocalModel(name, ComputeOptions(dtype="float32", **own))
            for way, own in changes.items()
        }
        seconds, logits, sizes, prefills = (defaultdict(list) for _ in range(4))
        for ids in texts(models["exact"], text, TIMED_PROMPT + SCORED // 2):
            for way, model in models.items():
                model.runner.rows.clear()
                start = time.perf_counter()
                model.runner.rows.join([ids[:TIMED_PROMPT]], [SCORED], 10**6)
                prefills[way].append(time.perf_counter() - start)
                model.runner.pack()
                size = 4 * model.runner.kv_layout.width * model.runner.rows.cache.size
                sizes[way].append(size / 1e6)
            for token in ids[TIMED_PROMPT:]:  # In turns, so that all see the same machine.
                for way, model in models.items():
                    start = time.perf_counter()
                    logits[way].append(model.runner.rows.advance([(token,)]).clone())
                    seconds[way].append(time.perf_counter() - start)
    for way in models:
        kl, same = divergence(torch.cat(logits["exact"]), torch.cat(logits[way]))
        print(
            f"{way}: {fmean(sizes[way]):.0f} MB, a prompt in {median(prefills[way]):.1f} s, "
            f"{1 / median(seconds[way]):.1f} tokens/s, KL {kl:.5f}, the same token {same:.1%}"
        )


def fact(text: Path, name: str) -> None:
    """Each text of about 3,000 tokens has eight codes in it, and each is asked for."""
    chance, every, rows = random.Random(0), paragraphs(text), []
    things = ("garden", "cellar", "library", "stable", "tower", "kitchen", "attic", "bridge")
    for place in range(5):
        parts = [each for each in every[100 * place :][:100] if len(each) < 700][:26]
        codes = {thing: str(chance.randrange(10**5, 10**6)) for thing in things}
        for thing, code in codes.items():
            parts.insert(chance.randrange(len(parts)), f"The code of the {thing} is {code}.")
        for thing, code in codes.items():
            prompt = "\n\n".join([*parts, f"What is the code of the {thing}?"])
            rows.append({"prompt": prompt, "answer": code})
    with tempfile.TemporaryDirectory() as folder:
        changes = {"exact": {}, "8": {"kv_bits": 8}, "4": {"kv_bits": 4}}
        changes |= {f"disk-{k}": {"kv_disk": folder, "kv_keys": k} for k in (256, 64)}
        asked = {"model": name, "checker": "number", "max_tokens": 20, "progress": False}
        for way, own in changes.items():
            result = etude.eval(rows, out=Path(folder, way), score_truncated=True, **asked, **own)
            print(way, result.accuracy, result.tokens, flush=True)
        print(etude.compare(*(Path(folder, way) for way in changes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("part", choices=["error", "engine", "fact"])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    if given.part == "error":
        error(given.text, given.plot)
    else:
        {"engine": engine, "fact": fact}[given.part](given.text, given.model)


if __name__ == "__main__":
    main()
