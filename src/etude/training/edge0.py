"""Edge0's losses: the prerouter's, and that of the adapter which recovers what rounding and
predicted routing lose."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import kl_div
from torch.utils.checkpoint import checkpoint

from etude.core.errors import NotFinite
from etude.core.sampling import TokenSequence
from etude.engine.forward.head import Head
from etude.engine.model import LocalModel

TOKENS_AT_ONCE = 128
"""Whose logits are held."""


def is_lossy(model: LocalModel) -> bool:
    return model.plan.expert_bits < 16 or model.plan.predicts_routing


def measure(
    model: LocalModel, sequences: Sequence[TokenSequence], learns: bool
) -> dict[str, float]:
    """Means over the replies' tokens. If it `learns`, it also adds both losses' gradients."""
    runner, prerouter = model.runner, model.prerouter
    assert prerouter is not None
    targets = sum(len(sequence.targets) for sequence in sequences)
    found: dict[str, list[Tensor]] = defaultdict(list)
    for cut in runner.micro_batches(sequences):
        some, teacher = [sequences[index] for index in cut], None
        if is_lossy(model):
            with torch.no_grad(), model.unrounded():
                teacher = runner.states(some)
        with torch.set_grad_enabled(learns and teacher is not None), prerouter.recording():
            student = runner.states(some)
        with torch.set_grad_enabled(learns):
            of_routers, shares = prerouter.loss()
            loss = of_routers.mean() * len(some) / len(sequences)
            if teacher is not None:
                shares["kl"], shares["same_token"] = _divergence(runner.head, teacher, student)
                loss = loss + shares["kl"].sum() / targets
        if not loss.isfinite():
            raise NotFinite("The loss is not finite, so it was not applied. Try a lower --lr.")
        if learns:
            runner.backward(loss)
        for name, values in {"router_kl": of_routers, **shares}.items():
            found[name].append(values.detach())
    joined = {name: torch.cat(parts) for name, parts in found.items()}
    return {name: float(values.float().mean()) for name, values in joined.items() if len(values)}


def _divergence(head: Head, teacher: Tensor, student: Tensor) -> tuple[Tensor, Tensor]:
    """For each token, the KL from the teacher, and whether both like the same token best."""
    pairs = zip(teacher.split(TOKENS_AT_ONCE), student.split(TOKENS_AT_ONCE), strict=True)
    compare = partial(checkpoint, _compare, head, use_reentrant=False, preserve_rng_state=False)
    divergences, same = zip(*(compare(*pair) for pair in pairs), strict=True)
    return torch.cat(divergences), torch.cat(same)


def _compare(head: Head, teacher: Tensor, student: Tensor) -> tuple[Tensor, Tensor]:
    def logprobs(hidden: Tensor) -> Tensor:
        logits: Tensor = head.model.get_output_embeddings()(hidden).float() * head.scale
        if head.softcap is not None:
            logits = (logits / head.softcap).tanh() * head.softcap
        return logits.log_softmax(-1)

    wanted, own = logprobs(teacher), logprobs(student)
    divergence = kl_div(own, wanted, reduction="none", log_target=True).sum(-1)
    return divergence, own.argmax(-1) == wanted.argmax(-1)
