"""Loads a local model to answer with. Importing this imports torch."""

import gc
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from etude.checkers.base import AnswerChecker
from etude.checkers.code.base import CodeChecker
from etude.checkers.exact import ExactChecker
from etude.checkers.reading import answer_part
from etude.checkers.specs import (
    Spec,
    bare_checker,
    is_users,
    parse_specs,
)
from etude.config.common import KV_KEYS, AskSettings, ComputeSettings, ExpertSettings
from etude.config.train import COCONUT, PANORAMA, PARATHINKER, LearnSettings
from etude.core.errors import InputError
from etude.core.images import USUAL_SIZE
from etude.core.launch import launch
from etude.core.progress import Progress
from etude.core.sampling import Sampler, derive_seed
from etude.engine.forward.fast_paths import FastPath
from etude.engine.forward.selfcheck import ModelFailed
from etude.engine.latent.sampler import latent_sampler
from etude.engine.memory.hardware import passed_over
from etude.engine.memory.options import ComputeOptions
from etude.engine.memory.plan import ComputePlan
from etude.engine.memory.reservations import reserving
from etude.engine.model import LocalModel
from etude.engine.parallel.sampler import PathSampler
from etude.engine.sampler import LocalSampler
from etude.engine.weights.loading import Lora
from etude.engine.worker import compute
from etude.policy.thinking import find_thinking_as_trained
from etude.runs.run import open_trained_run, run_at, run_in_model
from etude.runs.weights import attached_method, weights_of
from etude.training.cera.team import Ballot, Team, TeamSampler
from etude.training.methods.cera import AGENTS
from etude.training.parallel import load_runner
from etude.training.selection import selecting_sampler


def options_of(settings: ComputeSettings) -> ComputeOptions:
    options = ComputeOptions(
        device=settings.device,
        dtype=settings.dtype,
        memory=settings.memory,
        batch_tokens=settings.batch_tokens,
        int8=isinstance(settings, AskSettings) and settings.quantization == "int8",
    )
    if isinstance(settings, ExpertSettings):
        options = _with_experts(options, settings)
    if isinstance(settings, AskSettings):
        if settings.kv_keys != KV_KEYS and not settings.kv_disk:
            raise InputError("--kv-keys needs --kv-disk.")
        options = replace(
            options,
            kv_bits=settings.roundings.get("kv_bits", 0),
            kv_disk=settings.kv_disk or "",
            kv_keys=settings.kv_keys,
        )
    return options


def _with_experts(options: ComputeOptions, settings: ExpertSettings) -> ComputeOptions:
    if settings.changes_experts and not settings.expert_memory:
        raise InputError("--expert-bits and --expert-routing need --expert-memory.")
    return replace(
        options,
        may_stream=True,
        expert_bytes=math.ceil((settings.expert_memory or 0) * 1e9),
        expert_bits=settings.expert_bits,
        predicts_routing=settings.expert_routing == "predicted",
    )


def lora_of(settings: LearnSettings) -> Lora | None:
    if not settings.lora:
        return None
    return Lora(
        rank=settings.lora,
        alpha=settings.lora_alpha or 2 * settings.lora,
        targets=tuple(settings.lora_targets),
        seed=derive_seed(settings.seed, "lora"),
    )


def needs_float32(name: str) -> bool:
    run = run_in_model(name)
    return run is not None and run.needs_float32


def agents_of(settings: LearnSettings) -> int:
    return int(settings.chosen.get("agents", AGENTS)) if settings.method == "cera-moa" else 0


def ballot_for(specs: Sequence[Spec]) -> Ballot | None:
    """How agents' replies are compared. A user's own checker gives no way to, nor does code."""
    if any(is_users(str(spec)) for spec in specs):
        return None
    is_single = len(specs) == 1 and not specs[0].kind
    checker = bare_checker(specs[0]) if is_single else ExactChecker()
    if isinstance(checker, CodeChecker):
        return None
    reader = checker if isinstance(checker, AnswerChecker) else ExactChecker()
    return lambda reply, prompt: reader.extract(answer_part(reply, prompt), prompt)


@asynccontextmanager
async def open_companion(
    name: str, settings: ComputeSettings, progress: Progress
) -> AsyncIterator[tuple[LocalModel, Sampler]]:
    """A model that serves another, as a judge does. Later plans leave it its memory."""
    model, sampler = await load_sampler(name, settings, {}, progress, is_companion=True)
    with reserving(model.reservation()):
        yield model, sampler


async def load_sampler(
    name: str,
    settings: ComputeSettings,
    template_arguments: Mapping[str, Any] | str,
    progress: Progress,
    *,
    is_companion: bool = False,
) -> tuple[LocalModel, Sampler]:
    """For a model or a run, which may be a team of agents."""
    run = open_trained_run(name) if run_at(name) else None
    options = replace(options_of(settings), is_companion=is_companion)
    if is_companion:  # A model that answers has had its dtype settled with its other settings.
        options = replace(options, needs_float32=needs_float32(name))
    if run is not None and not options.may_stream:  # A probe or a judge asks it as it was trained.
        trained = run.training_settings
        if isinstance(trained, ExpertSettings) and trained.expert_memory:
            options = _with_experts(options, trained)
    load = partial(load_local, image_size=getattr(settings, "image_size", USUAL_SIZE))
    if run is None or not run.is_team:
        model = await load(weights_of(name), options, template_arguments, progress)
        if run is not None:
            await compute(find_thinking_as_trained, model, run)
        attached = attached_method(model.name)
        if attached == PANORAMA:
            return model, await compute(selecting_sampler, model, LocalSampler(model))
        if attached == COCONUT:
            return model, await compute(latent_sampler, model)
        if attached == PARATHINKER:
            runner = await compute(load_runner, model, Path(model.name))
            return model, PathSampler(model, runner, LocalSampler(model))
        return model, LocalSampler(model)

    # A team is its base model, loaded as it was in training, and an adapter for each agent.
    record, base = run.record, run.training_settings.model
    agents = agents_of(run.training_settings)
    options = replace(options, four_bit=record.plan["four_bit"], agents=agents)
    lora = lora_of(run.training_settings)
    model = await load(weights_of(base), options, template_arguments, progress, lora)
    is_comparable = model.plan.dtype == record.plan["dtype"]
    if is_comparable and not await compute(model.has_fingerprint, record.fingerprint):
        raise InputError(f"The weights of {base} have changed since {name} was trained on them.")
    await compute(find_thinking_as_trained, model, run)
    team = await compute(Team.load, model, run.folder.model)
    has_own_checker = any(map(is_users, record.checker))  # Its file may be gone by now.
    ballot = None if has_own_checker else ballot_for(parse_specs(record.checker))
    return model, TeamSampler(team, LocalSampler(model), ballot)


async def load_local(
    name: str,
    plan: ComputePlan | ComputeOptions,
    template_arguments: Mapping[str, Any] | str,
    progress: Progress,
    lora: Lora | None = None,
    *,
    image_size: int = USUAL_SIZE,
) -> LocalModel:
    assert not isinstance(template_arguments, str)
    is_automatic = isinstance(plan, ComputeOptions) and plan.device == "auto"
    if isinstance(plan, ComputeOptions) and not plan.cpu_only:
        for line in await compute(passed_over, plan.device, plan.dtype):
            progress.warn(line)
    load = partial(
        LocalModel, name, lora=lora, template_arguments=template_arguments, image_size=image_size
    )
    model = None
    try:
        model = await compute(load, plan)
    except ModelFailed as error:
        if not is_automatic or error.device == "cpu" or launch().processes > 1:
            raise
        progress.warn(error.passed_over)
    if model is None:
        gc.collect()  # The model that failed is held by cycles.
        model = await compute(load, replace(plan, device="cpu"))
    await compute(model.find_thinking)
    progress.note(f"Computing on {model.plan.device}, in {model.plan.dtype}.")
    if FastPath.INTEGERS in model.runner.paths:
        progress.note("Training multiplies on 16-bit integers. --dtype float32 turns that off.")
    if model.plan.int8:
        progress.note("The weights are rounded to 8 bits, which may change replies.")
    if model.plan.expert_bytes:
        how = "as they are" if model.plan.expert_bits == 16 else "in 4 bits, which changes replies"
        progress.note(f"The experts are read from the disk {how}.")
    if model.plan.kv_bits or model.plan.kv_disk:
        progress.note("Long prompts are not attended to exactly, which may change replies.")
    for path, reason in model.runner.lacks.items():
        if path is FastPath.DETERMINISM:
            progress.note(f"The same seed may not give the same weights, because {reason}.")
        else:
            progress.note(f"This runs more slowly without {path.value}, because {reason}.")
    if model.plan.streamed:
        progress.note("The optimiser's state does not fit the GPU, so it stays in host memory.")
    if model.plan.four_bit:
        progress.note("The frozen weights are rounded to 4 bits. --no-four-bit forbids that.")
    if model.plain_reason:
        progress.note(f"This model takes the slower, plain path, because {model.plain_reason}.")
    if not model.chat.had_template:
        progress.note("The model has no chat template, so it gets a plain User/Assistant one.")
    return model
