"""What a run samples and learns with: this process, all that torchrun started, or vLLM."""

import tempfile
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

from etude.config.train import TrainSettings
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Sampler
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.worker import compute
from etude.jobs.train.context import new_optimiser
from etude.jobs.train.launch import link_to_workers
from etude.jobs.train.plan import TrainJob
from etude.store.files import nearest_existing, remove, writing
from etude.training.learner import Learner
from etude.training.vllm import VllmSampler


async def learner_for(
    job: TrainJob, model: LocalModel, progress: Progress
) -> tuple[Learner, Sampler]:
    settings = job.settings
    if (link := link_to_workers()) is None:
        return Learner(model, await compute(new_optimiser, model, settings)), LocalSampler(model)
    from etude.training.distributed.learner import DistributedLearner, DistributedSampler

    options = settings.model_dump(include={"max_grad_norm", "weight_decay"})
    learner = await compute(DistributedLearner, link, model, options)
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
