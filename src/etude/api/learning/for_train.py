"""The programme of `etude train`: a supervised pass if one is due, and then the method."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from etude.api.learning import choosing, defaults
from etude.api.learning.programme import Programme, Workshop
from etude.api.learning.settings import FLAGS, TrainSettings
from etude.api.local import ballot_for
from etude.checkers.abstaining import ABSTENTION
from etude.core.errors import InputError
from etude.core.sampling import Sampling, TokenSequence
from etude.core.task import Task
from etude.engine.worker import compute
from etude.evaluation.solver import Solver
from etude.strategies.once import once
from etude.strategies.table import replies_in
from etude.training.cera.practice import TeamPractice
from etude.training.cera.team import Team, TeamSampler
from etude.training.credit.reference import with_references
from etude.training.losses.supervised import CrossEntropy
from etude.training.methods.cera import TeamMethod
from etude.training.methods.table import METHODS
from etude.training.optimiser import Optimiser
from etude.training.practice import Practice, draw_for
from etude.training.seams import Method, Setup, Stage
from etude.training.study import Study


def choose(
    settings: TrainSettings, own: choosing.Factory | None
) -> Callable[[Workshop], Programme]:
    factory = own or choosing.find(settings.method, METHODS, may_be_own=True)
    flags = {name: value for name in FLAGS if (value := getattr(settings, name))}
    return partial(_build, choosing.with_options(factory, settings.method, settings.chosen | flags))


def _build(make: Callable[[Setup], Method], shop: Workshop) -> Programme:
    settings, tasks = shop.settings, shop.assignment.material.train
    assert isinstance(settings, TrainSettings) and settings.max_tokens and settings.lr is not None
    sampling = Sampling(settings.max_tokens, settings.min_tokens, settings.temperature)
    shape = settings.steps, settings.prompts_per_step, settings.samples, settings.seed
    run = Setup(shop.model, tasks, sampling, *shape)
    method = _method(make(run), shop, settings)
    solver = Solver(once(sampling), shop.sampler, shop.checker)
    if isinstance(method, TeamMethod):
        return _for_team(method, run, solver, shop, settings)

    findings: dict[str, Any] = {}

    async def review() -> None:
        if method.review is not None:
            findings.update(await method.review(draw_for(settings.steps + 1, run, solver)))

    practice = Practice(method, run, solver, shop.optimiser, settings.updates_per_batch)
    stages = [Stage("Training", settings.steps, settings.lr, practice.prepare, review)]
    if settings.supervised_steps:
        stages.insert(0, _supervised_pass(shop, settings))
    return Programme(
        stages, method.parts, method.strategy, findings=findings, warm_start=len(stages) > 1
    )


def _method(method: Method, shop: Workshop, settings: TrainSettings) -> Method:
    if not isinstance(method, Method):
        raise InputError(f"The method {settings.method} must return a Method, not {method!r:.60}.")
    replies_in(method.strategy)
    if settings.confidence is not None and not method.keeps_scale:
        raise InputError(
            f"{settings.method} rescales the rewards, which would erase the penalty that "
            "--confidence sets. Use --method dr-grpo or rloo."
        )
    if settings.learn_from_reference is False:
        return method

    def reference(task: Task) -> TokenSequence | None:
        if settings.confidence is not None:
            return _sequence(shop, task, ABSTENTION)
        wanted = settings.learn_from_reference or defaults.is_teachable(task, shop.assignment.specs)
        return _sequence(shop, task, task.answer) if wanted else None

    return replace(method, credit=with_references(method.credit, reference))


def _sequence(shop: Workshop, task: Task, reply: str | None) -> TokenSequence | None:
    if reply is None:
        return None
    chat = shop.model.chat
    sequence = TokenSequence.of_reply(chat.encode(task.messages), chat.encode_reply(reply))
    return sequence if shop.fits(sequence) else None


def _supervised_pass(shop: Workshop, settings: TrainSettings) -> Stage:
    found = (_sequence(shop, task, task.answer) for task in shop.assignment.material.train)
    if not (items := [(sequence,) for sequence in found if sequence]):
        raise InputError("--supervised-steps needs tasks with answers.")
    per_step, lr = (
        defaults.SUPERVISED_BATCH,
        defaults.learning_rate("distill", settings, shop.model),
    )
    study = Study(items, CrossEntropy(), shop.model, shop.optimiser, per_step, 1, settings.seed)
    return Stage("Learning the references", settings.supervised_steps or 0, lr, study.prepare)


def _for_team(
    method: TeamMethod, run: Setup, solver: Solver, shop: Workshop, settings: TrainSettings
) -> Programme:
    if settings.supervised_steps or not settings.lora:
        raise InputError(
            f"{settings.method} needs --lora above 0, and takes no --supervised-steps. For a "
            "supervised start, give a run of etude distill as --model."
        )
    assert settings.lr is not None
    team, material = Team(shop.model, method.agents, settings.seed), shop.assignment.material
    limits = settings.model_dump(include={"max_grad_norm", "weight_decay"})
    optimisers = [Optimiser(shop.model, **limits) for _ in range(method.agents)]
    practice = TeamPractice(team, method, run, solver, optimisers, settings.updates_per_batch)

    async def review() -> dict[str, Any]:
        await compute(shop.model.forget)
        return {"routing": await practice.routing(material.test)} if material.test else {}

    return Programme(
        [Stage("Training", settings.steps, settings.lr, practice.prepare)],
        {"team": practice},
        sampler=TeamSampler(team, shop.sampler, ballot_for(shop.assignment.specs)),
        save=team.save,
        review=review,
    )
