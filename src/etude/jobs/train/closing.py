"""The program of `etude distill --thinking-budget`."""

from etude.config.train import DistillSettings
from etude.core.errors import InputError
from etude.core.sampling import Sampling
from etude.evaluation.solver import Solver
from etude.jobs.train.context import TrainContext, TrainProgram
from etude.strategies.table import make_strategy
from etude.training.closing import close_thinking
from etude.training.rl_stage import RLStage
from etude.training.seams import Setup, Stage


async def own_traces(context: TrainContext) -> TrainProgram:
    settings, tasks, chat = context.settings, context.job.splits.train, context.model.chat
    assert isinstance(settings, DistillSettings) and settings.max_tokens and settings.lr is not None
    if not chat.thinks:
        raise InputError(
            "The model does not think before it answers, so --thinking-budget has nothing to "
            "teach it. Choose a --model that does, or see to its --chat-template-kwargs."
        )
    sampling = Sampling(
        max_tokens=settings.max_tokens,
        temperature=settings.temperature,
        thinking_budget=settings.thinking_budget,
    )
    run = Setup(
        model=context.model,
        tasks=tasks,
        sampling=sampling,
        steps=settings.steps_for(len(tasks)),
        prompts_per_step=min(settings.prompts_per_step, len(tasks)),
        samples=settings.samples,
        seed=settings.seed,
        strategy_context=context.strategy_context(sampling),
    )
    strategy = make_strategy(context.strategy, run.strategy_context)
    stage = RLStage(
        method=close_thinking(chat.stop_ids),
        run=run,
        solver=Solver(strategy, context.sampler, context.checker),
        learner=context.learner,
        updates=settings.updates_per_batch,
    )
    return TrainProgram([Stage("Training", run.steps, settings.lr, stage.prepare)])
