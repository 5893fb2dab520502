"""The program of `etude train`: a supervised pass if one is due, and then the method."""

from collections.abc import Callable
from typing import Any

from etude.checkers.abstaining import ABSTENTION
from etude.config.train import FLAGS, TrainSettings
from etude.core.errors import InputError
from etude.core.sampling import Sampling, TokenSequence
from etude.core.task import Task
from etude.engine.worker import compute
from etude.evaluation.solver import Solver
from etude.jobs.train import defaults, method_lookup
from etude.jobs.train.context import Builder, TrainContext, TrainProgram, new_optimiser
from etude.policy.loading import ballot_for
from etude.strategies.table import acts, make_strategy
from etude.tasks.splitting import shuffled
from etude.training.cera.stage import TeamStage
from etude.training.cera.team import Team, TeamSampler
from etude.training.credit.reference import with_references
from etude.training.losses.supervised import CrossEntropy
from etude.training.methods.cera import TeamMethod
from etude.training.methods.table import METHODS
from etude.training.offline_stage import OfflineStage
from etude.training.rl_stage import RLStage, draw_for
from etude.training.seams import Method, Setup, Stage


def choose(settings: TrainSettings, own: method_lookup.Factory | None) -> Builder:
    factory = own or method_lookup.find(settings.method, METHODS, may_be_own=True)
    flags = {name: value for name in FLAGS if (value := getattr(settings, name)) is not None}
    make = method_lookup.with_options(factory, settings.method, settings.chosen | flags)
    return lambda context: compute(_build, make, context)


def _build(make: Callable[[Setup], Method], context: TrainContext) -> TrainProgram:
    settings, tasks = context.settings, context.job.splits.train
    assert isinstance(settings, TrainSettings) and settings.max_tokens and settings.lr is not None
    sampling = Sampling(settings.max_tokens, settings.min_tokens, settings.temperature)
    run = Setup(
        model=context.model,
        tasks=tasks,
        sampling=sampling,
        steps=settings.steps,
        prompts_per_step=settings.prompts_per_step,
        samples=settings.samples,
        seed=settings.seed,
        strategy_context=context.strategy_context(sampling),
    )
    method = make(run)
    _require_usable(method, settings)
    if settings.learn_from_reference is not False:
        method = _with_references(method, context, settings)
    strategy = method.strategy or settings.usual_strategy
    if settings.is_interactive and (isinstance(method, TeamMethod) or not acts(strategy)):
        raise InputError(
            f"{settings.method} answers in one turn, with no tools, environment or agent."
        )
    solver = Solver(
        make_strategy(strategy, run.strategy_context),
        context.rollout_sampler or context.sampler,
        context.checker,
    )
    if isinstance(method, TeamMethod):
        return _for_team(method, run, solver, context, settings)

    async def review() -> dict[str, Any]:
        if method.review is None:
            return {}
        return await method.review(draw_for(settings.steps + 1, run, solver))

    stage = RLStage(
        method=method,
        run=run,
        solver=solver,
        learner=context.learner,
        updates=settings.updates_per_batch,
        corrects_sampler=context.rollout_sampler is not None,
    )
    stages = [Stage("Training", settings.steps, settings.lr, stage.prepare)]
    if settings.supervised_steps:
        stages.insert(0, _supervised_pass(context, settings))
    return TrainProgram(
        stages,
        parts=method.parts,
        strategy=method.strategy,
        review=review,
        warm_start=len(stages) > 1,
    )


def _require_usable(method: object, settings: TrainSettings) -> None:
    if not isinstance(method, Method):
        raise InputError(f"The method {settings.method} must return a Method, not {method!r:.60}.")
    if settings.confidence is not None and not method.keeps_scale:
        raise InputError(
            f"{settings.method} rescales the rewards, which would erase the penalty that "
            "--confidence sets. Use --method dr-grpo or rloo."
        )


def _with_references(method: Method, context: TrainContext, settings: TrainSettings) -> Method:
    def reference(task: Task) -> TokenSequence | None:
        if settings.confidence is not None:
            return _sequence(context, task, ABSTENTION)
        wanted = settings.learn_from_reference or defaults.is_teachable(task, context.job.specs)
        return _sequence(context, task, task.answer) if wanted else None

    score = 1.0 if settings.confidence is None else 0.0
    return with_references(method, reference, score, settings.prompts_per_step)


def _sequence(context: TrainContext, task: Task, reply: str | None) -> TokenSequence | None:
    sequence = None if reply is None else context.sequence(task.messages, reply)
    return sequence if sequence and context.fits(sequence) else None


def _supervised_pass(context: TrainContext, settings: TrainSettings) -> Stage:
    assert settings.supervised_steps and settings.lr is not None
    steps, per_step = settings.supervised_steps, defaults.SUPERVISED_BATCH
    tasks = [task for task in context.job.splits.train if task.answers]
    if len(tasks) > steps * per_step:
        tasks = shuffled(tasks, settings.seed)[: steps * per_step]
    sequences = (_sequence(context, task, task.answer) for task in tasks)
    items = [(sequence,) for sequence in sequences if sequence]
    if not items:
        raise InputError("--supervised-steps needs tasks with answers.")
    if settings.kl:
        context.progress.warn("--kl pulls towards the model from before the supervised pass.")
    # The rate that distill would take, where --lr is the one that train would.
    lr = (
        settings.lr
        * defaults.lr_factor("distill", settings)
        / defaults.lr_factor("train", settings)
    )
    stage = OfflineStage(
        items=items,
        loss=CrossEntropy(),
        learner=context.learner,
        per_step=per_step,
        updates=1,
        seed=settings.seed,
    )
    return Stage("Learning the references", steps, lr, stage.prepare)


def _for_team(
    method: TeamMethod, run: Setup, solver: Solver, context: TrainContext, settings: TrainSettings
) -> TrainProgram:
    context.require_one_process()
    if settings.supervised_steps or not settings.lora:
        raise InputError(
            f"{settings.method} needs --lora above 0, and takes no --supervised-steps. For a "
            "supervised start, give a run of etude distill as --model."
        )
    assert settings.lr is not None
    splits = context.job.splits
    team = Team(context.model, method.agents, settings.seed)
    optimisers = [new_optimiser(context.model, settings) for _ in range(method.agents)]
    stage = TeamStage(team, method, run, solver, optimisers, settings.updates_per_batch)

    async def review() -> dict[str, Any]:
        return {"routing": await stage.routing(splits.test)} if splits.test else {}

    return TrainProgram(
        [Stage("Training", settings.steps, settings.lr, stage.prepare)],
        parts={"team": stage},
        sampler=TeamSampler(team, context.sampler, ballot_for(context.job.specs)),
        save=team.save,
        review=review,
    )
