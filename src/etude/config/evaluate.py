"""The settings of `eval`, `grade`, `audit` and `probe`."""

from etude.config.common import AuditSettings as AuditSettings
from etude.config.common import EvalFlags as EvalFlags
from etude.config.common import EvalSettings as EvalSettings
from etude.config.common import GradeSettings as GradeSettings
from etude.config.common import ProbeSettings as ProbeSettings
