"""ComPO: moves the output matrix along the random directions that help a close pair.

The paper draws every direction in full, which takes minutes a pair on a CPU. Whether a direction
helps depends only on its part within the span of the pair's hidden states, and hardly at all on
the rows of unlikely words. So only that part is drawn each time. The sum of the other parts is
Gaussian whatever the verdicts, and is drawn once.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from etude.core.sampling import derive_seed
from etude.engine.forward.head import Head
from etude.engine.model import LocalModel
from etude.engine.worker import compute
from etude.training.offline_stage import Item
from etude.training.seams import Update

RADIUS = 5e-4
"""The size of each entry of a random direction."""
TRIAL_STEP = 5.0
"""A step is accepted only if one of this size helps its pair."""
LEAST_SHARE = 0.23
"""A step is accepted only if this share of the directions helped."""
THRESHOLD = 2.5
"""Entries below so many times the root mean square are dropped from the step."""
LIKELY_WORDS = 1024
FLOATS_AT_ONCE = 2**24


def sparse_direction(total: Tensor, threshold: float) -> Tensor:
    """From the sum of the directions, each with the sign that makes it harmful."""
    direction = total / total.norm()
    sparse: Tensor = direction * (direction.abs() >= threshold)
    return sparse


@dataclass(frozen=True)
class Pair:
    """A pair's last hidden states, on which an output matrix is judged. All in float32, since in
    bfloat16 the comparisons would tie."""

    states: Tensor
    tokens: Tensor
    chosen: int
    """How many of the tokens are the chosen reply's."""
    finish: Callable[[Tensor], Tensor]

    def helps(self, change: Tensor) -> Tensor:
        """Whether a change of log-probabilities raises the chosen reply and lowers the other."""
        return (change[..., : self.chosen].sum(-1) > 0) & (change[..., self.chosen :].sum(-1) < 0)

    def logprobs(self, products: Tensor) -> Tensor:
        table = self.finish(products.clone()).log_softmax(-1)
        return table.gather(1, self.tokens[:, None]).squeeze(1)


def probe(pair: Pair, products: Tensor, draws: int, rng: torch.Generator) -> tuple[Tensor, float]:
    """The signed sum of `draws` standard normal matrices, and the share of them that helped."""
    likely = pair.finish(products.clone()).softmax(-1)
    top = likely.amax(0).topk(min(LIKELY_WORDS, products.shape[1])).indices
    words, places = torch.cat([pair.tokens, top]).unique(return_inverse=True)
    own = torch.arange(len(pair.tokens)), places[: len(pair.tokens)]
    near, weights = products[:, words], likely[:, words]
    logits, basis = pair.finish(near.clone()), torch.linalg.qr(pair.states.T).Q
    reach = RADIUS * pair.states @ basis

    inside, helped = torch.zeros(basis.shape[1], len(words)), 0
    chunk = max(1, FLOATS_AT_ONCE // near.numel())
    for done in range(0, draws, chunk):
        parts = torch.randn(min(chunk, draws - done), *inside.shape, generator=rng)
        moved = pair.finish(near + reach @ parts) - logits
        helps = pair.helps(moved[:, own[0], own[1]] - (weights * moved.expm1()).sum(-1).log1p())
        inside += torch.tensordot(1 - 2 * helps.float(), parts, 1)
        helped += int(helps.sum())
    total = torch.randn(products.shape[1], len(basis), generator=rng) * math.sqrt(draws)
    total[words] += (inside.T - total[words] @ basis) @ basis.T
    return total, helped / draws


def improvement(
    pair: Pair, weight: Tensor, bias: Tensor | None, draws: int, rng: torch.Generator
) -> tuple[Tensor | None, dict[str, float]]:
    """The step for a rate of 1, if it is accepted, and what was measured."""
    products = linear(pair.states, weight, bias)
    total, share = probe(pair, products, draws, rng)
    direction = sparse_direction(total, THRESHOLD / math.sqrt(total.numel()))
    before = pair.logprobs(products)
    trial = pair.logprobs(products - TRIAL_STEP * pair.states @ direction.T)
    accepted = share >= LEAST_SHARE and bool(pair.helps(trial - before))
    measures = {"helpful_share": share, "accepted_share": float(accepted)}
    if not accepted:
        return None, measures
    return -share * direction, measures


class Compo:
    """One pair a step. What it has learned is a shift of the output matrix."""

    def __init__(
        self, pairs: Sequence[Item], model: LocalModel, draws: int, rate: float, seed: int
    ) -> None:
        self._pairs, self._model, self._draws, self._rate = pairs, model, draws, rate
        self._seed = seed
        self._shift: Tensor | None = None

    async def prepare(self, step: int) -> Update:
        change, measures = await compute(self._search, step)

        def apply() -> dict[str, float | None]:
            if change is not None:
                self._set(self._rate * change + (0 if self._shift is None else self._shift))
            return {"lr": self._rate, "loss": None, "grad_norm": None, **measures}

        return Update(lambda lr: compute(apply))

    def effect(self) -> dict[str, float]:
        """What the shift alone does to the log-probabilities of its pairs' replies."""
        replies = [reply for pair in self._pairs for reply in pair]
        shifted = torch.tensor(self._model.logprobs(replies))
        self._model.shift_head(None)
        change = shifted - torch.tensor(self._model.logprobs(replies))
        self._set(self._shift)
        chosen, rejected = change.view(-1, 2).unbind(1)
        return {
            "pairs": len(chosen),
            "chosen_change": float(chosen.mean()),
            "rejected_change": float(rejected.mean()),
            "chosen_rose": float((chosen > 0).float().mean()),
        }

    def state(self) -> dict[str, Tensor]:
        return {} if self._shift is None else {"shift": self._shift}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self._set(tensors.get("shift"))

    def _set(self, shift: Tensor | None) -> None:
        self._shift = shift
        self._model.shift_head(shift)

    @torch.no_grad()
    def _search(self, step: int) -> tuple[Tensor | None, dict[str, float]]:
        runner, replies = self._model.runner, self._pairs[step - 1]
        tokens = torch.tensor([reply.ids[i] for reply in replies for i in reply.targets])
        states = torch.cat(runner.each(runner.states, replies))
        pair = Pair(states, tokens, len(replies[0].targets), Head.of(runner.model).finish)
        head = runner.model.get_output_embeddings()
        weight = head.weight.float().cpu()
        bias = None if head.bias is None else head.bias.float().cpu()
        rng = torch.Generator().manual_seed(derive_seed(self._seed, "compo", step))
        return improvement(pair, weight, bias, self._draws, rng)
