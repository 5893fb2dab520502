"""How a plan has the prefix cache keep its segments."""

from functools import partial
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.engine.cache.kv_layout import KVLayout
from etude.engine.cache.prefix_cache import Keeping
from etude.engine.cache.rounded import in_blocks, rounded_share
from etude.engine.fathom.segments import INDEX_SHARE, on_disk
from etude.engine.memory.options import ComputeOptions
from etude.engine.memory.plan import ComputePlan

HEAD_MULTIPLE = 32
"""The kernel reads half a rounded head in whole vectors."""


def prompt_share(plan: ComputePlan | ComputeOptions) -> float:
    """The memory of a long prompt's token in the cache, where an exact one takes 1."""
    if plan.kv_disk:
        return INDEX_SHARE
    return rounded_share(plan.kv_bits) if plan.kv_bits else 1


def keeping_for(plan: ComputePlan, kv_layout: KVLayout, model: Any) -> Keeping | None:
    if plan.kv_disk:
        has_norms = any(name.endswith(".k_norm") for name, _ in model.named_modules())
        return partial(on_disk, kv_layout, Path(plan.kv_disk), rotates=not has_norms)
    if not plan.kv_bits:
        return None
    return partial(in_blocks, kv_layout, plan.kv_bits)


def smaller_cache(plan: ComputePlan, tokens: int, reply: int) -> str:
    """The least lossy flag under which so many tokens would fit, if any."""
    room = (plan.longest or 0) * prompt_share(plan) - reply
    shares = {f"--kv-bits {bits}": rounded_share(bits) for bits in (8, 4)}
    shares["--kv-disk FOLDER"] = INDEX_SHARE
    fitting = (flag for flag, share in shares.items() if (tokens - reply) * share <= room)
    return "" if plan.learns else next(fitting, "")


def require_keepable(plan: ComputePlan, runner: Any, plain_reason: str | None) -> None:
    if plan.kv_disk and plain_reason:
        raise InputError(f"--kv-disk cannot run this model, because {plain_reason}.")
    if plan.kv_disk and not Path(plan.kv_disk).is_dir():
        raise InputError(f"--kv-disk must be a folder that exists, and {plan.kv_disk} is none.")
    if plan.kv_bits and runner.kv_layout.layers[0].key[1] % HEAD_MULTIPLE:
        raise InputError(f"--kv-bits needs heads whose size is a multiple of {HEAD_MULTIPLE}.")
