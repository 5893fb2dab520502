"""The program of `etude train`: a supervised start if one is due, and then the method."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from etude.checkers.abstaining import ABSTENTION
from etude.config.train import FLAGS, MAX_STEPS, MOST_EPOCHS_IN_TIME, TrainSettings
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.queries import is_query
from etude.core.sampling import Sampling, TokenSequence
from etude.core.task import Task
from etude.engine.worker import compute
from etude.evaluation.solver import Solver
from etude.jobs.schemas import uses_sql
from etude.jobs.train import costs, defaults, method_lookup, stages
from etude.jobs.train.context import Builder, TrainContext, TrainProgram, new_optimiser
from etude.jobs.train.formats import as_taught
from etude.jobs.train.programs import steps_to_answers, taught_steps
from etude.policy.loading import ballot_for
from etude.strategies.table import acts, is_program, make_strategy
from etude.tasks.augmenting import MentionReplacer
from etude.tasks.given import as_message, given_of
from etude.tasks.splitting import shuffled
from etude.training.cera.stage import TeamStage
from etude.training.cera.team import Team, TeamSampler
from etude.training.credit.reference import with_references
from etude.training.credit.staying import with_allowed_mass
from etude.training.losses.supervised import CrossEntropy
from etude.training.methods.cera import TeamMethod
from etude.training.methods.table import METHODS
from etude.training.offline_stage import Item, OfflineStage
from etude.training.rl_stage import RLStage, draw_for
from etude.training.seams import Method, Setup, Stage

SUPERVISED_BATCH = 32
"""If the user planned the stages, and gave no size."""
STEPS_A_MINUTE = 6
"""What a method is told to expect under a time budget, as for the length of a critic's warm-up."""
SOLUTIONS_TIME_SHARE = 1 / 3
"""Where few tasks have a solution, most of the time goes to finding the others'."""


def choose(settings: TrainSettings, own: method_lookup.Factory | None) -> Builder:
    factory = own or method_lookup.find(settings.method, METHODS, may_be_own=True)
    flags = {name: value for name in FLAGS if (value := getattr(settings, name)) is not None}
    make = method_lookup.with_options(factory, settings.method, settings.chosen | flags)

    async def build(context: TrainContext) -> TrainProgram:
        settled = context.settings
        assert isinstance(settled, TrainSettings)
        solved: dict[str, Item] = {}
        if settled.finds_paths:
            solved = await steps_to_answers(context)
        program = await compute(_build, make, context, solved)
        if not settled.supervised_steps:
            return program
        offered = _taught_tasks(context, settled)
        if settled.finds_paths:
            offered = [task for task in offered if task.id in solved]
        tasks = offered
        if len(tasks) > (most := settled.supervised_steps * _per_step(settled)):
            tasks = shuffled(tasks, settled.seed)[:most]
        if settled.finds_paths:
            taught = [(task, solved[task.id]) for task in tasks]
        elif is_program(context.strategy):
            taught = await taught_steps(context, tasks)
        else:
            taught = await compute(_taught_replies, context, tasks)
        if settled.finds_paths and not taught:
            return program
        return await compute(_with_supervised_start, program, context, taught, len(offered))

    return build


def _build(
    make: Callable[[Setup], Method], context: TrainContext, solved: Mapping[str, Item]
) -> TrainProgram:
    settings, tasks = context.settings, context.job.splits.train
    assert isinstance(settings, TrainSettings) and settings.max_tokens and settings.lr is not None
    sampling = Sampling(
        max_tokens=settings.max_tokens,
        min_tokens=settings.min_tokens,
        temperature=settings.temperature,
        thinking_budget=settings.thinking_budget,
    )
    run = Setup(
        model=context.model,
        tasks=tasks,
        sampling=sampling,
        steps=settings.steps or math.ceil(STEPS_A_MINUTE * (settings.minutes or 1)),
        prompts_per_step=settings.prompts_per_step,
        samples=settings.samples,
        seed=settings.seed,
        strategy_context=context.strategy_context(sampling),
        demonstration=partial(_demonstration, context),
    )
    method = make(run)
    _require_usable(method, settings)
    is_search = settings.method == stages.EXPERT_ITERATION  # It teaches the references itself.
    if is_search and context.rollout_sampler is not None:
        raise InputError(f"{settings.method} searches on the local model, and takes no --vllm-url.")
    if settings.learn_from_reference is not False and not is_search:
        method = _with_references(method, context, settings, solved)
    if context.answer_format is not None and not is_search:
        method = with_allowed_mass(method, settings.prompts_per_step)
    strategy = method.strategy or context.strategy
    if method.strategy and settings.supervised_steps and is_program(context.strategy):
        raise InputError(f"{settings.method} has a strategy of its own, which no solution teaches.")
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
        return await method.review(draw_for(run.steps + 1, run, solver))

    stage = RLStage(
        method=method,
        run=run,
        solver=solver,
        learner=context.learner,
        updates=settings.updates_per_batch,
        corrects_sampler=context.rollout_sampler is not None,
    )
    rewards = Stage(
        "Training", settings.steps or MAX_STEPS, settings.lr * method.lr_scale, stage.prepare
    )
    if is_search:
        rewards = replace(rewards, validates_within=False, answers_a_step=_search_cost(run))
    return TrainProgram([rewards], parts=method.parts, strategy=method.strategy, review=review)


def _search_cost(run: Setup) -> float:
    """Of a step, in greedy answers. Learning takes as long as the greedy replies, and a search
    about a third of the answers that it may try."""
    sample = run.tasks[:: max(1, len(run.tasks) // 64)]
    searched_share = fmean(run.demonstration(task) is None for task in sample)
    return run.prompts_per_step * (2 + searched_share * run.samples / 3)


def _require_usable(method: object, settings: TrainSettings) -> None:
    if not isinstance(method, Method):
        raise InputError(f"The method {settings.method} must return a Method, not {method!r:.60}.")
    if settings.confidence is not None and not method.keeps_scale:
        raise InputError(
            f"{settings.method} rescales the rewards, which would erase the penalty that "
            "--confidence sets. Use --method dr-grpo or rloo."
        )


def _with_references(
    method: Method, context: TrainContext, settings: TrainSettings, solved: Mapping[str, Item]
) -> Method:
    """`solved` has the steps of a program, by task."""

    def reference(task: Task) -> Item:
        if settings.finds_paths:
            return solved.get(task.id, ())
        if settings.confidence is not None:
            sequence = _sequence(context, task, ABSTENTION)
        else:
            sequence = _demonstration(context, task)
        return (sequence,) if sequence else ()

    score = 1.0 if settings.confidence is None else 0.0
    return with_references(method, reference, score, settings.prompts_per_step)


def _demonstration(context: TrainContext, task: Task) -> TokenSequence | None:
    settings = context.settings
    assert isinstance(settings, TrainSettings)
    teaches = settings.learn_from_reference
    if teaches is None:
        teaches = defaults.is_teachable(task, context.job.specs)
    return _taught_sequence(context, task) if teaches or given_of(task) else None


def _taught_sequence(context: TrainContext, task: Task) -> TokenSequence | None:
    """Of its written solution, or else of its answer."""
    if given_of(task):
        return _sequence(context, task, as_message(given_of(task)[0][-1]))
    if task.answer is None or (
        uses_sql(context.job.specs, task.kind) and not is_query(task.answer)
    ):
        return None
    return _sequence(context, task, as_taught(task.answer, task, context.answer_format))


def _sequence(context: TrainContext, task: Task, reply: str | Message) -> TokenSequence | None:
    sequence = context.sequence(task.messages, reply)
    return sequence if context.fits(sequence) else None


def _taught_tasks(context: TrainContext, settings: TrainSettings) -> list[Task]:
    every = context.job.splits.train
    is_planned = settings.finds_paths and context.job.record.is_planned
    wants_no_answers = settings.learn_from_reference is False or settings.confidence or is_planned
    if settings.reply_column and wants_no_answers:
        return [task for task in every if given_of(task)]
    return [task for task in every if task.answers or given_of(task)]


def _per_step(settings: TrainSettings) -> int:
    return settings.supervised_batch_size or SUPERVISED_BATCH


def _taught_replies(context: TrainContext, tasks: list[Task]) -> list[tuple[Task, Item]]:
    pairs = ((task, _taught_sequence(context, task)) for task in tasks)
    return [(task, (sequence,)) for task, sequence in pairs if sequence]


def _with_supervised_start(
    program: TrainProgram, context: TrainContext, taught: list[tuple[Task, Item]], offered: int
) -> TrainProgram:
    """`offered` counts the tasks that had something to teach, of which these may be a sample."""
    settings = context.settings
    assert isinstance(settings, TrainSettings) and settings.supervised_steps
    assert settings.lr is not None
    is_mostly_taught = stages.is_mostly_taught(offered, len(context.job.splits.train))
    if not taught:
        raise InputError("--supervised-steps needs tasks with answers.")
    if settings.kl:
        context.progress.warn("--kl pulls towards the model from before the supervised pass.")
    # The rate that distill would take, where --lr is the one that train would.
    lr = (
        settings.lr
        * defaults.lr_factor("distill", settings)
        / defaults.lr_factor("train", settings)
    )
    items = [item for _, item in taught]
    replacer = MentionReplacer([task for task, _ in taught] if settings.augment else [])

    def vary(index: int, seed: int) -> Item | None:
        sequence = _taught_sequence(context, replacer.variant(taught[index][0], seed))
        return None if sequence is None else (sequence,)

    offline = OfflineStage(
        items=items,
        loss=CrossEntropy(),
        learner=context.learner,
        per_step=_per_step(settings),
        updates=1,
        seed=settings.seed,
        vary=vary if replacer else None,
    )
    steps = settings.supervised_steps
    if settings.finds_paths and "supervised_steps" not in (context.job.record.given or ()):
        # It was sized before the search, which may have found few.
        steps = min(
            steps, math.ceil(MOST_EPOCHS_IN_TIME * offered / min(offered, _per_step(settings)))
        )
    supervised = Stage(
        label="Learning the solutions" if settings.reply_column else "Learning the references",
        steps=steps,
        lr=lr,
        prepare=offline.prepare,
        time_share=1.0 if is_mostly_taught else SOLUTIONS_TIME_SHARE,
        validates_within=False,
    )
    (rewards,) = program.stages
    return replace(
        program,
        stages=[supervised, replace(rewards, must_gain=True)],
        warm_start=True,
        reply_tokens=costs.mean_reply_tokens(items),
    )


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
        [Stage("Training", settings.steps or MAX_STEPS, settings.lr, stage.prepare)],
        parts={"team": stage},
        sampler=TeamSampler(team, context.sampler, ballot_for(context.job.specs)),
        save=team.save,
        review=review,
    )
