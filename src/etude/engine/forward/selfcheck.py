"""Chooses the fast path only for a model on which it equals the stock forward pass."""

import random
from typing import Any

import torch

from etude.core.sampling import TokenSequence
from etude.core.text import describe
from etude.engine.forward.attention import TREE_ATTENTION
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.forward.norms import fuse_norms
from etude.engine.forward.plain_runner import PlainRunner
from etude.engine.forward.tree import Ids
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.memory.plan import ComputePlan

TOLERANCE = {torch.float32: 2e-3, torch.bfloat16: 0.15}
"""The error of a token's logits, as a share of their standard deviation."""


def choose_runner(model: Any, plan: ComputePlan) -> tuple[ModelRunner, str | None]:
    """The runner for `model` and, if that is the plain one, the reason."""
    stock = model.config._attn_implementation
    fuse_norms(model)
    try:
        with torch.inference_mode():
            reason = _objection(model, plan)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # An unknown architecture can fail in any way.
        reason = f"its layers do not take a tree ({describe(error)})"
    if reason is None:
        return TreeRunner(model, plan), None
    model.set_attn_implementation(stock)
    return PlainRunner(model, plan), reason


def _objection(model: Any, plan: ComputePlan) -> str | None:
    config = model.config.get_text_config()
    kinds = getattr(config, "layer_types", None)
    if unknown := set(kinds or ()) - {"full_attention", "sliding_attention"}:
        return f"it has {' and '.join(sorted(unknown))} layers"

    draw = random.Random(0)
    a, b, c, d = (tuple(draw.choices(range(config.vocab_size), k=k)) for k in (5, 2, 2, 7))
    prompts: list[Ids] = [a + b, a + c, d]  # Two that share a prefix, and one apart.
    model.set_attn_implementation("eager")
    ids = torch.tensor([prompt + b for prompt in prompts], device=model.device)
    expected = model(ids).logits[:, -3:].float()

    model.set_attn_implementation(TREE_ATTENTION)
    runner = TreeRunner(model, plan)
    windows = runner.kv_layout.windows
    if len(windows) < config.num_hidden_layers:
        return "not all of its layers use transformers' attention interface"
    # A small tree cannot show a window that exists only in the stock mask.
    windowed = "sliding_attention" in kinds if kinds else getattr(config, "sliding_window", None)
    if windowed and not any(windows):
        return "it does not pass its sliding window to the attention function"

    logits = [runner.rows.join(prompts, [len(b)] * len(prompts), plan.cache_tokens)]
    logits += [runner.rows.advance([(token,)] * len(prompts)).clone() for token in b]
    scored = runner([TokenSequence.of_reply(prompt, b) for prompt in prompts], 1.0).logprobs
    wanted = expected[:, :-1].log_softmax(-1).gather(2, ids[:, -2:, None]).flatten()
    spread = expected.std(-1)
    sampling = (torch.stack(logits, 1) - expected).std(-1) / spread
    learning = (scored - wanted).abs() / spread[:, :-1].flatten()
    # In bfloat16, rounding alone can send a token to another expert, so the typical row decides.
    summary = torch.amax if model.dtype == torch.float32 else torch.median
    error = float(torch.stack([summary(each.flatten()) for each in (sampling, learning)]).max())
    if not error <= TOLERANCE[model.dtype]:  # NaN fails too.
        return f"its logits on a tree differ from the stock ones by {error:.1%}"
    return None
