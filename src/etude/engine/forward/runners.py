"""Sets a model up for some fast paths, and makes the runner that uses them."""

from dataclasses import replace
from typing import Any

from transformers import PreTrainedModel

from etude.engine.cpu.runner import KernelRunner
from etude.engine.forward.adapters import fuse_adapters, unfuse_adapters
from etude.engine.forward.attention import TREE_ATTENTION
from etude.engine.forward.fast_paths import FastPath, Paths
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.forward.norms import fuse_norms, unfuse_norms
from etude.engine.forward.plain_runner import PlainRunner
from etude.engine.forward.tree_runner import TreeRunner
from etude.engine.memory.plan import ComputePlan


def attention_of(model: Any) -> str:
    return str(model.config.get_text_config()._attn_implementation)


def set_attention(model: Any, name: str) -> None:
    """Of the language model alone, since a tower for sound or pictures may refuse it."""
    decoder = model.get_decoder()
    owner = decoder if isinstance(decoder, PreTrainedModel) else model
    owner.set_attn_implementation(name)


def build_runner(model: Any, plan: ComputePlan, paths: Paths, stock_attention: str) -> ModelRunner:
    """Any earlier runner of `model` must no longer be used."""
    if FastPath.NORMS in paths:
        fuse_norms(model)
    else:
        unfuse_norms(model)
    if FastPath.ADAPTERS in paths:
        fuse_adapters(model)
    else:
        unfuse_adapters(model)
    if FastPath.TREE not in paths:
        set_attention(model, stock_attention)
        return PlainRunner(model, plan, paths)
    set_attention(model, TREE_ATTENTION)
    if FastPath.TRITON in paths:  # Importing it needs Triton, which Windows lacks.
        from etude.engine.cuda.runner import TritonRunner

        return TritonRunner(model, plan, paths)
    if FastPath.KERNELS not in paths:
        return TreeRunner(model, plan, paths)
    if FastPath.INTEGERS not in paths:
        plan = replace(plan, int16=False)
    if FastPath.REUSE not in paths:
        plan = replace(plan, reuse_bytes=0)
    return KernelRunner(model, plan, paths)
