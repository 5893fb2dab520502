"""Each command's settings class."""

from etude.config import evaluate, improve, make, predict, research, search, train
from etude.config.base import Settings

COMMANDS: dict[str, type[Settings]] = {
    **train.SETTINGS,
    "search": search.SearchSettings,
    "remember": improve.RememberSettings,
    "evolve": improve.EvolveSettings,
    "eval": evaluate.EvalSettings,
    "grade": evaluate.GradeSettings,
    "audit": evaluate.AuditSettings,
    "probe": evaluate.ProbeSettings,
    "predict": predict.PredictSettings,
    "calibrate": predict.CalibrateSettings,
    "research": research.ResearchSettings,
    "screen": predict.ScreenSettings,
    "serve": predict.ServeSettings,
    **{f"make {name}": kind for name, kind in make.MAKE_SETTINGS.items()},
}
