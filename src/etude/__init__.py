"""Make an open language model better at your own task, from attempts that a program can check."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from etude.core.attempt import Outcome, Verdict
from etude.core.errors import EtudeError, InputError, Interrupted
from etude.core.progress import Progress
from etude.core.task import Task

if TYPE_CHECKING:
    from etude.api.audit import audit
    from etude.api.board import board
    from etude.api.calibrate import calibrate
    from etude.api.clean import clean
    from etude.api.compare import compare
    from etude.api.distill import distill
    from etude.api.doctor import doctor
    from etude.api.eval import eval
    from etude.api.evolve import evolve
    from etude.api.export import export
    from etude.api.grade import grade
    from etude.api.list_runs import list_runs
    from etude.api.load import load
    from etude.api.make import make
    from etude.api.predict import predict
    from etude.api.prefer import prefer
    from etude.api.probe import probe
    from etude.api.recipe import recipe
    from etude.api.remember import remember
    from etude.api.report import report
    from etude.api.research import research
    from etude.api.screen import screen
    from etude.api.search import contribute, frontier, search
    from etude.api.serve import serve
    from etude.api.tables import attempts, steps
    from etude.api.train import train
    from etude.api.trust import trust
    from etude.api.ui import ui
    from etude.checkers.trl import from_trl
    from etude.jobs.predict.model import Model, Prediction

__all__ = [
    "EtudeError",
    "InputError",
    "Interrupted",
    "Model",
    "Outcome",
    "Prediction",
    "Progress",
    "Task",
    "Verdict",
    "attempts",
    "audit",
    "board",
    "calibrate",
    "clean",
    "compare",
    "contribute",
    "distill",
    "doctor",
    "eval",
    "evolve",
    "export",
    "from_trl",
    "frontier",
    "grade",
    "list_runs",
    "load",
    "make",
    "predict",
    "prefer",
    "probe",
    "recipe",
    "remember",
    "report",
    "research",
    "screen",
    "search",
    "serve",
    "steps",
    "train",
    "trust",
    "ui",
]
_MODULES = {
    "Model": "etude.jobs.predict.model",
    "Prediction": "etude.jobs.predict.model",
    "attempts": "etude.api.tables",
    "contribute": "etude.api.search",
    "frontier": "etude.api.search",
    "from_trl": "etude.checkers.trl",
    "steps": "etude.api.tables",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a checker's process starts fast."""
    if name not in __all__:
        raise AttributeError(f"module 'etude' has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, f"etude.api.{name}")), name)


def __dir__() -> list[str]:
    return __all__
