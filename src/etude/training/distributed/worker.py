"""One process's share of a run, and the loop in which all but the first wait for calls."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from etude.core.errors import EtudeError
from etude.core.sampling import Completion, Request
from etude.core.thinking import Marks
from etude.core.waiting import together
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.worker import compute
from etude.training.batch import TrainBatch
from etude.training.checkpoints import save_tensors
from etude.training.distributed.link import Link
from etude.training.distributed.optimisers import Replica, Shards
from etude.training.seams import Example, Loss

STOP = "stop"


class RankWorker:
    """The first process calls its methods. All the processes run one at the same time."""

    model: LocalModel
    optimiser: Replica | Shards
    batch: TrainBatch
    loss: Loss

    def load(
        self, name: str, plan: Any, options: Mapping[str, Any], thinking: tuple[bool, Marks]
    ) -> str | EtudeError:
        """Gives the weights' fingerprint, or why they cannot be had on this host. `thinking` is
        what the first process found out, on which the masks of a constraint depend."""
        vars(self).clear()
        gc.collect()  # An earlier stage's model is held by cycles.
        try:
            self.model = LocalModel(name, plan, **options)
        except EtudeError as error:
            return error
        self.model.chat.thinks, self.model.chat.marks = thinking
        return self.model.fingerprint

    def begin(self, options: Mapping[str, float]) -> None:
        optimiser_class = Shards if self.model.plan.sharded else Replica
        self.optimiser = optimiser_class(self.model, **options)
        self.sampler = LocalSampler(self.model)

    def sees(self, path: Path) -> bool:
        return path.exists()

    def begin_rollout(self) -> None:
        self.model.begin_rollout()

    def end_rollout(self) -> None:
        self.model.end_rollout()

    async def sample(self, requests: Sequence[Request]) -> list[list[Completion] | EtudeError]:
        async def one(request: Request) -> list[Completion] | EtudeError:
            try:
                return await self.sampler.sample(request)
            except EtudeError as error:
                return error

        return await together(map(one, requests))

    def take(
        self,
        examples: Sequence[Example],
        loss: Loss | None,
        temperature: float,
        lengths: Sequence[int],
    ) -> None:
        """None stands for the last batch's loss, which may be large."""
        self.model.forget()
        self.loss = loss or self.loss
        self.batch = TrainBatch(self.model, examples, self.loss, temperature, lengths)
        if isinstance(self.optimiser, Shards):
            most = torch.tensor(self.batch.passes)
            dist.all_reduce(most, dist.ReduceOp.MAX)
            self.batch.shard(self.optimiser.runner, dist.get_world_size(), int(most))

    def backward(self) -> float:
        return sum(self.batch.run())

    def measures(self) -> dict[str, Tensor]:
        return self.batch.measures()

    def step(self, lr: float) -> float:
        return self.optimiser.step(lr)

    def release(self) -> None:
        self.optimiser.release()

    def weights(self) -> Mapping[str, Tensor] | None:
        optimiser = self.optimiser
        weights = optimiser.gathered() if isinstance(optimiser, Shards) else optimiser.weights
        return None if dist.get_rank() else weights

    def save(self, path: Path, parts: dict[str, Tensor]) -> int:
        """Its own shard of a checkpoint. Gives the file's checksum."""
        assert isinstance(self.optimiser, Shards)
        return save_tensors(path, self.optimiser.own_state() | parts)

    def restore(self, folder: Path) -> None:
        if isinstance(self.optimiser, Shards):
            self.optimiser.load(folder)
        else:
            self.optimiser.copy_first()


async def serve_calls(link: Link) -> Any:
    """Returns what the first process ends with. An error ends this one, which the others notice."""
    worker = RankWorker()

    def run_call(name: str, arguments: tuple[Any, ...]) -> Any:
        with link.in_step():
            return getattr(worker, name)(*arguments)

    while True:
        name, arguments = await compute(link.receive)
        if name == STOP:
            return arguments[0]
        if name == "sample":
            answer = await worker.sample(*arguments)
        else:
            answer = await compute(run_call, name, arguments)
        await compute(link.answer, answer)
