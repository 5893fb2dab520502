"""What a run samples and learns with: this process, all that torchrun started, or vLLM."""

import tempfile
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from etude.checkers.specs import Conditions
from etude.config.train import TrainSettings
from etude.core.errors import InputError
from etude.core.files import nearest_existing, remove, writing
from etude.core.progress import Progress
from etude.core.sampling import Sampler
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.worker import compute
from etude.jobs.train.context import new_optimiser
from etude.jobs.train.launch import link_to_workers
from etude.jobs.train.plan import TrainJob
from etude.training.learner import Learner
from etude.training.vllm import VllmSampler

if TYPE_CHECKING:
    from etude.training.distributed.waves import Waves


def waves_to_workers() -> "Waves | None":
    """None without torchrun."""
    if (link := link_to_workers()) is None:
        return None
    from etude.training.distributed.waves import Waves

    return Waves(link)


def shared_out(conditions: Conditions, waves: "Waves | None", progress: Progress) -> Conditions:
    """Under these, every process checks its own share of the attempts."""
    if waves is None:
        return conditions
    from etude.training.distributed.checking import DistributedChecker

    return replace(conditions, distribute=partial(DistributedChecker, waves, progress))


async def learner_for(
    job: TrainJob, model: LocalModel, waves: "Waves | None", progress: Progress
) -> tuple[Learner, Sampler]:
    settings = job.settings
    if waves is None:
        return Learner(model, await compute(new_optimiser, model, settings)), LocalSampler(model)
    from etude.training.distributed.learner import DistributedLearner, DistributedSampler

    options = settings.model_dump(include={"max_grad_norm", "weight_decay"})
    if settings.vocabulary_ring and model.plan.sharded:
        if not model.has_known_head:
            raise InputError("etude does not know this model's head. Give --no-vocabulary-ring.")
        options["has_ring"] = True
    learner = await compute(DistributedLearner, waves, model, options)
    state = "share out the optimiser's state" if model.plan.sharded else "each hold a replica"
    progress.note(f"{learner.size} processes {state}.")
    if model.plan.sharded:
        place = nearest_existing(Path(settings.checkpoint_folder or job.folder.path).resolve())
        with writing(place), tempfile.NamedTemporaryFile(dir=place, prefix=".") as marker:
            if not all(await compute(learner.call_all, "sees", Path(marker.name))):
                raise InputError(
                    f"Every process writes its own shards, and not all can see {place}. Give "
                    "a --checkpoint-folder that the hosts share."
                )
    return learner, DistributedSampler(learner)


async def rollout_sampler_for(
    job: TrainJob, model: LocalModel, stack: AsyncExitStack
) -> Sampler | None:
    settings = job.settings
    if not (isinstance(settings, TrainSettings) and settings.vllm_url):
        return None
    folder = job.folder.checkpoint_folder.absolute() / "vllm"
    sampler = await stack.enter_async_context(
        aclosing(VllmSampler(settings.vllm_url, model, folder))
    )
    await sampler.connect()
    stack.callback(remove, folder)
    return sampler
