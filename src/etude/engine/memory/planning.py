"""Fits a run into the memory that there is, or refuses it before the weights are loaded."""

import math
from dataclasses import replace
from importlib.util import find_spec

from etude.core.errors import InputError
from etude.engine.memory.estimate import MemoryEstimate
from etude.engine.memory.footprint import Footprint
from etude.engine.memory.hardware import device_memory, host_memory
from etude.engine.memory.options import ComputeOptions
from etude.engine.memory.plan import ComputePlan
from etude.engine.memory.reservations import reserved

SHORTEST = 256
"""A plan that cannot take a sequence of so many tokens is of no use."""


def budget_for(options: ComputeOptions) -> float:
    """The bytes that are left beside any judge or reward model."""
    device = options.device
    budget = options.memory * 1e9 if options.memory else device_memory(device)
    if device != "cuda" and not options.memory:  # The host's processes share its memory.
        budget /= options.neighbours
    is_what_is_free = device == "cuda" and not options.memory
    return max(0, budget - reserved(device, with_loaded=not is_what_is_free))


def make_plan(
    model: Footprint, options: ComputeOptions, budget: float | None = None
) -> ComputePlan:
    """The fastest plan that fits. The device and dtype of `options` must be settled."""
    device = options.device
    if budget is None:
        budget = budget_for(options)
    exact = MemoryEstimate(model, options, budget, four_bit=bool(options.four_bit))
    estimates = [exact]  # The ways to run, the fastest first.
    if device == "cuda" and options.learns:
        if not model.adapter_weights and 12 * model.weights * options.neighbours < host_memory():
            estimates.append(replace(exact, streamed=True))
            # Passes so small that the GPU idles would cost more time than streaming does.
            if exact.least(4 * SHORTEST) > budget:
                estimates.reverse()
        if model.adapter_weights and options.four_bit is None and find_spec("bitsandbytes"):
            estimates.append(replace(exact, four_bit=True))
    if options.processes > 1 and options.shard is not False and not model.adapter_weights:
        sharded = replace(exact, shards=options.processes)
        if options.shard:
            estimates = [sharded]
        elif exact.least(4 * SHORTEST) > budget:
            estimates.insert(0, sharded)
    for estimate in estimates:
        if estimate.least(SHORTEST) <= budget:
            return estimate.plan()
    least = math.ceil(min(estimate.least(SHORTEST) for estimate in estimates) / 1e8) / 10
    beside = f", beside {reserved(device) / 1e9:,.1f} GB for the checker's model"
    raise InputError(
        f"{'Training' if options.learns else 'Running'} this model needs at least {least:,} GB on "
        f"{device}, and the budget is {budget / 1e9:,.1f} GB{beside if reserved(device) else ''}. "
        f"Try {_advice(exact)}. --memory GB sets the budget."
    )


def estimate_of(model: Footprint, options: ComputeOptions, plan: ComputePlan) -> MemoryEstimate:
    """The one that `plan` was made from."""
    shards = options.processes if plan.sharded else 1
    return MemoryEstimate(model, options, plan.memory or 0, plan.streamed, plan.four_bit, shards)


def _streaming(failed: MemoryEstimate) -> dict[str, MemoryEstimate]:
    """With a pool of half the memory that the rest of the model leaves."""
    model = failed.model
    options = replace(failed.options, device="cpu")
    rest = replace(failed, model=replace(model, weights=model.weights - model.expert_weights))
    budget = failed.budget if failed.options.device == "cpu" else device_memory("cpu")
    rest = replace(rest, options=options, budget=budget)
    megabytes = int(min((budget - rest.least(SHORTEST)) / 2, 2 * model.expert_weights) / 1e6)
    if megabytes * 1e6 < 2 * model.expert_weights / model.experts:
        return {}
    pooled = replace(rest, options=replace(options, expert_bytes=megabytes * 10**6))
    return {f"--expert-memory {megabytes}MB": pooled}


def _advice(failed: MemoryEstimate) -> str:
    """Names only changes that would be enough."""
    model, options = failed.model, failed.options
    changes: dict[str, MemoryEstimate] = {}
    adapted, prefix = failed, ""
    if options.learns and not model.adapter_weights:
        changes["--kl 0"] = replace(failed, options=replace(options, needs_start=False))
        adapter = replace(model, adapter_weights=model.weights_of_adapter(16))
        changes["--lora 16"] = adapted = replace(failed, model=adapter)
        prefix = "--lora 16 "
    halved = replace(adapted, options=replace(options, dtype="bfloat16"))
    changes[f"{prefix}--dtype bfloat16"] = halved
    if options.learns:
        changes[f"{prefix}--four-bit (with bitsandbytes)"] = replace(adapted, four_bit=True)
    elif options.may_stream and model.experts and not model.is_quantised:
        changes = _streaming(failed) | changes
    enough = [
        flags for flags, estimate in changes.items() if estimate.least(SHORTEST) <= estimate.budget
    ]
    if "--lora 16" in enough:  # The rest only add to it.
        enough = enough[: enough.index("--lora 16") + 1]
    return ", or ".join([*enough[:2], "a smaller --model"])
