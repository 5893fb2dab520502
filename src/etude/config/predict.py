"""The settings of `predict`, `serve`, `calibrate` and `screen`."""

from etude.config.common import CalibrateSettings as CalibrateSettings
from etude.config.common import PredictSettings as PredictSettings
from etude.config.common import ScreenSettings as ScreenSettings
from etude.config.common import ServeSettings as ServeSettings
