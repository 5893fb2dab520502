"""TRL's own loss code and etude's, on the same tensors."""

from collections import defaultdict
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from helpers import evaluate, method, tokens_of
from pytest import approx

from etude.training.losses.preference import Dpo, Simpo

trl = pytest.importorskip("trl")
pytestmark = pytest.mark.filterwarnings("ignore")

LENGTHS, LIMIT = [3, 7, 1, 5, 6, 2], 9
MASK = torch.arange(7) < torch.tensor(LENGTHS)[:, None]


def tensors(seed):
    """Log-probabilities, old ones and the start's, padded; and an advantage for each row."""
    torch.manual_seed(seed)
    old = -3 * torch.rand(MASK.shape)
    new, start = (old + 0.3 * torch.randn(MASK.shape) for _ in range(2))
    return new.requires_grad_(), old, start, torch.randn(len(LENGTHS))


def stand_in(**attributes):
    """For a trainer, with only what its loss reads. What it logs goes nowhere."""
    accelerator = SimpleNamespace(num_processes=1, device="cpu", reduce=lambda x, **_: x)
    accelerator.gather = accelerator.gather_for_metrics = lambda x: x
    metrics = {"train": defaultdict(list)}
    return MagicMock(
        accelerator=accelerator, _metrics=metrics, aux_loss_enabled=False, **attributes
    )


def inputs(**more):
    prompt = torch.ones(len(LENGTHS), 1, dtype=torch.long)
    replies = {"completion_ids": MASK.long(), "completion_mask": MASK.long()}
    return {"prompt_ids": prompt, "prompt_mask": prompt, **replies, **more}


def agree(loss, theirs, new, old, advantages, **more):
    theirs.backward()
    per_token = advantages[:, None].expand(MASK.shape)[MASK]
    value, gradient = evaluate(loss, new.detach()[MASK], old[MASK], per_token, LENGTHS, **more)
    assert value == approx(theirs.item(), abs=1e-5)
    assert gradient == approx(new.grad[MASK].tolist(), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "kl", "loss_type", "level", "low", "high"),
    [
        ("grpo-token", 0, "dapo", "token", 0.2, 0.2),
        ("grpo-token", 0.1, "dapo", "token", 0.2, 0.2),
        ("grpo", 0, "grpo", "token", 0.2, 0.2),
        ("grpo", 0.1, "grpo", "token", 0.2, 0.2),
        ("dr-grpo", 0, "dr_grpo", "token", 0.2, 0.2),
        ("dapo", 0, "dapo", "token", 0.2, 0.28),
        ("gspo", 0, "grpo", "sequence", 3e-4, 4e-4),
        ("cispo", 0, "cispo", "token", 0.2, 5.0),
    ],
)
def test_grpo_trainer(seed, name, kl, loss_type, level, low, high):
    new, old, start, advantages = tensors(seed)
    trainer = stand_in(
        _get_per_token_logps_and_entropies=lambda *_, **__: (new, torch.zeros_like(new), None),
        args=SimpleNamespace(delta=None, use_bias_correction_kl=True, steps_per_generation=1),
        beta=kl,
        loss_type=loss_type,
        importance_sampling_level=level,
        epsilon_low=low,
        epsilon_high=high,
        max_completion_length=LIMIT,
        current_gradient_accumulation_steps=1,
        top_entropy_quantile=1.0,
        off_policy_mask_threshold=None,
        use_vllm=False,
        _entropy_bonus_enabled=False,
    )
    given = {"old_per_token_logps": old, "ref_per_token_logps": start, "advantages": advantages}
    theirs = trl.GRPOTrainer._compute_loss(
        trainer, None, inputs(num_items_in_batch=MASK.sum(), **given)
    )
    loss = method(name, max_tokens=LIMIT, **{"kl": kl} if kl else {}).loss
    agree(loss, theirs, new, old, advantages, start_logprobs=start[MASK] if kl else None)


@pytest.mark.parametrize("seed", range(3))
def test_rloo_trainer(seed):
    new, old, _, advantages = tensors(seed)
    trainer = stand_in(
        _get_per_token_logps_and_entropies=lambda *_, **__: (new, torch.zeros_like(new), None),
        epsilon_low=0.2,
        epsilon_high=0.2,
    )
    given = inputs(old_logps=(old * MASK).sum(1), advantages=advantages)
    agree(
        method("rloo").loss,
        trl.RLOOTrainer._compute_loss(trainer, None, given),
        new,
        old,
        advantages,
    )


def test_dpo_trainer():
    new, old, start, advantages = tensors(0)
    references, halves = (start * MASK).sum(1), [0, 2, 4, 1, 3, 5]
    mask = torch.nn.functional.pad(MASK[halves], (1, 0)).long()
    trainer = stand_in(
        ld_alpha=None,
        precompute_ref_logps=True,
        f_divergence_type="reverse_kl",
        loss_types=["sigmoid"],
        loss_weights=[1.0],
        beta=0.1,
        use_weighting=False,
        _total_train_tokens=0,
    )
    given = {"input_ids": mask, "attention_mask": mask, "completion_mask": mask}
    given |= {"ref_chosen_logps": references[0::2], "ref_rejected_logps": references[1::2]}

    class Outputs(SimpleNamespace):
        def __getattr__(self, name):  # What it only logs.
            return torch.zeros(MASK.shape, dtype=bool if name == "is_top1" else None)

    outputs = Outputs(log_probs=(new * MASK)[halves])
    theirs = trl.DPOTrainer._compute_loss(trainer, lambda **_: outputs, given, False)
    sequences = tokens_of(None, [], [], LENGTHS).sequences
    agree(Dpo(dict(zip(sequences, references.tolist(), strict=True))), theirs, new, old, advantages)


def test_simpo_in_cpo_trainer():
    from trl.experimental.cpo import CPOTrainer

    new, old, _, advantages = tensors(0)
    means = (new * MASK).sum(1) / MASK.sum(1)
    trainer = stand_in(alpha=0.0, loss_type="simpo", beta=2.0, simpo_gamma=1.0, label_smoothing=0)
    theirs = CPOTrainer.cpo_loss(trainer, means[0::2], means[1::2])[0].mean()
    agree(Simpo(), theirs, new, old, advantages)
