"""Make an open language model better at your own task, from attempts that a program can check."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from etude.core.attempt import Outcome, Verdict
from etude.core.errors import EtudeError, InputError
from etude.core.task import Task

if TYPE_CHECKING:
    from etude.api.grade import grade
    from etude.api.results import GradeResult, TrainResult
    from etude.api.train import train

__all__ = [
    "EtudeError",
    "GradeResult",
    "InputError",
    "Outcome",
    "Task",
    "TrainResult",
    "Verdict",
    "grade",
    "train",
]

# Imported on first use, so that a checker's process, which needs only the types, starts quickly.
_LAZY = {"grade": "grade", "train": "train", "GradeResult": "results", "TrainResult": "results"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'etude' has no attribute {name!r}")
    return getattr(import_module(f"etude.api.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
