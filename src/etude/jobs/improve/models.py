"""The models that write and that judge. Each may be the solver, or another."""

from pathlib import Path

from etude.checkers.pairwise import CRITERIA, PairwiseJudge
from etude.config.common import AskSettings, ComputeSettings, PaceSettings
from etude.config.improve import EvolveSettings
from etude.core.sampling import Sampling
from etude.core.text import shortened
from etude.experience.evolving.lineage import Version
from etude.experience.evolving.writer import TEMPERATURE, Writer
from etude.jobs.improve.execute import ImproveContext
from etude.policy.environments import means_of
from etude.policy.judge import BRIEF_TOKENS, THINKING_TOKENS, open_judge
from etude.policy.policy import connect
from etude.remote.budget import estimate_text
from etude.strategies.context import StrategyContext

FOR_TEXTS = "It is specific, well supported, and can be put to a test."


def _subject(sitting: ImproveContext[EvolveSettings]) -> str:
    job, goal = sitting.job, sitting.job.settings.goal
    if not job.tasks["train"]:
        return f"We are looking for the best text for this:\n{goal}"
    lines = ["We are looking for the best system prompt for a language model."]
    lines += [f"Its job: {goal}"] if goal else []
    if world := sitting.answerer.means.world:
        lines += [f"It has the tool {tool.name}." for tool in world.tools]
    if fixed := job.record["fixed"]:
        lines += [f"This always follows the prompt, so leave it out:\n{shortened(fixed, 2000)}"]
    if job.settings.method == "genetic":
        lines += [f"One of its tasks:\n{shortened(job.tasks['train'][-1].prompt, 600)}"]
    return "\n".join(lines)


async def writer_for(sitting: ImproveContext[EvolveSettings], lineage: list[Version]) -> Writer:
    job, answerer = sitting.job, sitting.answerer
    settings, sampler, model = job.settings, answerer.sampler, answerer.model
    if settings.writer or settings.writer_url:
        shared = {*ComputeSettings.model_fields, *PaceSettings.model_fields}
        own = settings.model_dump(include=shared) | {"model": settings.writer or ""}
        if settings.writer_url:
            own |= {"base_url": settings.writer_url, "api_key_env": settings.writer_key_env}
        elif not Path(own["model"]).is_dir():
            own["base_url"] = settings.base_url
        key_flag = "--writer-key-env" if settings.writer_url else "--api-key-env"
        opening = connect(AskSettings(**own), sitting.progress, key_flag=key_flag)
        sampler, model, _ = await sitting.stack.enter_async_context(opening)
    may_think = model is None or model.chat.thinks
    tokens = settings.max_prompt_tokens + THINKING_TOKENS * may_think
    sampling = Sampling(tokens, 0, 1.0 if model is None else TEMPERATURE)
    means = means_of(StrategyContext(sampling, count=estimate_text), sampling, model)
    sampler, subject = sitting.metered(sampler, "writer"), _subject(sitting)
    return Writer(sampler, means, subject, settings.max_prompt_tokens, settings.seed, lineage)


async def umpire_for(sitting: ImproveContext[EvolveSettings], writer: Writer) -> PairwiseJudge:
    settings = sitting.job.settings
    criteria = settings.criteria or (CRITERIA if sitting.job.tasks["train"] else FOR_TEXTS)
    if settings.judge_model or settings.judge_url:
        sampler, tokens = await sitting.stack.enter_async_context(open_judge(settings))
        return PairwiseJudge(sitting.metered(sampler, "judge"), tokens, criteria)
    may_think = writer.means.sampling.max_tokens > settings.max_prompt_tokens
    tokens = THINKING_TOKENS if may_think else BRIEF_TOKENS
    return PairwiseJudge(writer.sampler, tokens, criteria, writer.means.inert)
