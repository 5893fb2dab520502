"""The model behind the `judge` checker."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from etude.config.common import CheckSettings, ComputeSettings
from etude.core.progress import Progress
from etude.core.sampling import Sampler

BRIEF_TOKENS, THINKING_TOKENS = 8, 2048


@asynccontextmanager
async def open_judge(settings: CheckSettings) -> AsyncIterator[tuple[Sampler, int]]:
    """A local judge is a model of its own, so training never changes it."""
    if settings.judge_url:
        from etude.remote.endpoint import Endpoint
        from etude.remote.sampler import RemoteSampler

        endpoint = Endpoint(settings.judge_url, settings.judge_key_env, key_flag="--judge-key-env")
        async with aclosing(RemoteSampler(endpoint, settings.judge_model)) as remote:
            await remote.settle_model()
            yield remote, THINKING_TOKENS
    else:
        from etude.policy.loading import load_sampler

        assert settings.judge_model is not None
        compute = ComputeSettings(**settings.model_dump(include={"device", "dtype"}))
        model, sampler = await load_sampler(settings.judge_model, compute, {}, Progress())
        yield sampler, THINKING_TOKENS if model.chat.thinks else BRIEF_TOKENS
