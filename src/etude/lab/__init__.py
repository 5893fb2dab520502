"""The same proof, for models that are not language models. It needs the extra `lab`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from etude.core.extras import require

if TYPE_CHECKING:
    from etude.lab.action_tokens.job import actions
    from etude.lab.flow_matching.job import flow
    from etude.lab.gaze_study.job import gaze
    from etude.lab.hand_pose.job import hands
    from etude.lab.imputation.job import fill
    from etude.lab.labelling.job import label
    from etude.lab.localisation.job import locate
    from etude.lab.segmentation.job import segment
    from etude.lab.world_model.job import world

__all__ = ["actions", "fill", "flow", "gaze", "hands", "label", "locate", "segment", "world"]
TOOLS = {
    "segment": ("segmentation", "Learn to segment NIfTI volumes, and find where that fails."),
    "label": ("labelling", "Label pictures, pixels or points from a few examples a class."),
    "fill": ("imputation", "Fill a table's gaps by whichever method wins on its known cells."),
    "gaze": ("gaze_study", "Test whether coded behaviour predicts a label, by dialogue."),
    "locate": ("localisation", "Find a described object's 3D box in depth frames with poses."),
    "actions": ("action_tokens", "Fit an action tokeniser, and write tasks for distill."),
    "flow": ("flow_matching", "A demonstration: learn picture-to-picture edits from pairs."),
    "world": ("world_model", "A demonstration: learn a playable model from recordings."),
    "hands": ("hand_pose", "A demonstration: learn two hands' joints from an event camera."),
}
"""Each one's folder, and its first line of help, which is shown without importing it."""


def require_extra() -> None:
    for module in ("nibabel", "statsmodels", "trimesh", "h5py"):
        require(module, "lab")


def __getattr__(name: str) -> Any:
    if name not in TOOLS:
        raise AttributeError(f"module 'etude.lab' has no attribute {name!r}")
    require_extra()
    return getattr(import_module(f"etude.lab.{TOOLS[name][0]}.job"), name)


def __dir__() -> list[str]:
    return __all__
