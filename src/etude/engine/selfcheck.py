"""Chooses the fast path only for a model on which it equals the stock forward pass."""

import random
from typing import Any

import torch
from torch import Tensor

from etude.core.text import describe
from etude.engine.attention import TREE_ATTENTION, TreeLayout, Variant
from etude.engine.fast import TreeNetwork
from etude.engine.network import Network
from etude.engine.plain import PlainNetwork
from etude.engine.tree import Ids, PrefixTree

TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
"""The root mean square error of the logits, as a share of their standard deviation."""


class _Recorder(TreeLayout):
    """Notes the window that each layer asks for."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        super().__init__(tree, device)
        self.windows: list[int | None] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor, variant: Variant) -> Tensor:
        self.windows.append(variant.window)
        return super().attend(query, key, value, variant)


def choose_network(model: Any) -> tuple[Network, str | None]:
    """The network to run `model` with and, if that is the plain one, the reason."""
    stock = model.config._attn_implementation
    try:
        with torch.no_grad():
            reason = _objection(model)
    except Exception as error:  # An unknown architecture can fail in any way.
        reason = f"its layers do not take a tree ({describe(error)})"
    if reason is None:
        return TreeNetwork(model), None
    model.set_attn_implementation(stock)
    return PlainNetwork(model), reason


def _objection(model: Any) -> str | None:
    config = model.config.get_text_config()
    kinds = getattr(config, "layer_types", None)
    if unknown := set(kinds or ()) - {"full_attention", "sliding_attention"}:
        return f"it has {' and '.join(sorted(unknown))} layers"

    draw = random.Random(0)
    a, b, c, d = (tuple(draw.choices(range(config.vocab_size), k=k)) for k in (5, 3, 4, 3))
    prompts: list[Ids] = [a + b, a + c, d]
    model.set_attn_implementation("eager")
    expected = torch.cat(
        [model(torch.tensor([p + b], device=model.device)).logits[0, -4:] for p in prompts]
    ).float()

    model.set_attn_implementation(TREE_ATTENTION)
    network = TreeNetwork(model)
    tree = PrefixTree.of(prompts)
    recorder = _Recorder(tree, model.device)
    network.hidden(network.tensor(tree.tokens), network.tensor(tree.positions), recorder)
    if len(recorder.windows) < config.num_hidden_layers:
        return "not all of its layers use transformers' attention interface"
    # A small tree cannot show a window that exists only in the stock mask.
    windowed = "sliding_attention" in kinds if kinds else getattr(config, "sliding_window", None)
    if windowed and not any(recorder.windows):
        return "it does not pass its sliding window to the attention function"

    rows = network.prefill(prompts)
    logits = [rows.logits]
    for token in b:
        rows.advance(list(range(len(prompts))), [token] * len(prompts))
        logits.append(rows.logits)
    difference = torch.stack(logits, 1).flatten(0, 1).float() - expected
    error = float(difference.square().mean().sqrt() / expected.std(-1).mean())
    if error > TOLERANCE[model.dtype]:
        return f"its logits on a tree differ from the stock ones by {error:.1%}"
    return None
