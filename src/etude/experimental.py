"""What a method of your own is made of. Unlike `etude`'s other names, these may still change."""

from etude.core.attempt import Attempt, Group
from etude.core.sampling import TokenSequence
from etude.training.credit.relative import centre, standardise, within_groups
from etude.training.losses.clipped import Capped, Clipped, PolicyLoss, mean_ratio, token_ratio
from etude.training.methods.table import METHODS
from etude.training.seams import Draw, Example, Loss, Method, Setup, Tokens

__all__ = [
    "METHODS",
    "Attempt",
    "Capped",
    "Clipped",
    "Draw",
    "Example",
    "Group",
    "Loss",
    "Method",
    "PolicyLoss",
    "Setup",
    "TokenSequence",
    "Tokens",
    "centre",
    "mean_ratio",
    "standardise",
    "token_ratio",
    "within_groups",
]
