"""The methods of `etude train`, by name. Each takes a `Setup`, and its options by keyword."""

from collections.abc import Callable

from etude.training.methods.air import air
from etude.training.methods.cera import cera_moa
from etude.training.methods.dapo import dapo
from etude.training.methods.expert import expert_iteration
from etude.training.methods.g2rpo import g2rpo
from etude.training.methods.grpo import cispo, dr_grpo, grpo, grpo_token, gspo, rloo
from etude.training.methods.hicra import hicra
from etude.training.methods.ppo import ppo, sp3o
from etude.training.methods.proceed import proceed
from etude.training.methods.roc import grpo_roc
from etude.training.methods.sfr import sfr
from etude.training.methods.spiral import spiral
from etude.training.seams import Method

METHODS: dict[str, Callable[..., Method]] = {
    "grpo-token": grpo_token,
    "grpo": grpo,
    "dr-grpo": dr_grpo,
    "rloo": rloo,
    "dapo": dapo,
    "gspo": gspo,
    "cispo": cispo,
    "ppo": ppo,
    "sp3o": sp3o,
    "g2rpo": g2rpo,
    "hicra": hicra,
    "spiral": spiral,
    "cera-moa": cera_moa,
    "grpo-roc": grpo_roc,
    "sfr": sfr,
    "air": air,
    "proceed": proceed,
    "expert-iteration": expert_iteration,
}
WITH_CRITIC = ("ppo", "sp3o")
"""The memory plan, which is made first, leaves room for these."""
WITHOUT_REUSE = (*WITH_CRITIC, "cera-moa", "expert-iteration")
"""And it leaves these none for the sampler's activations."""
