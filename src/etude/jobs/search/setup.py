"""What a search's first commit fixes, so that the trials of all its workers can be compared."""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

from etude.config.base import Tag, flag, tagged
from etude.config.common import DEFAULT_MODEL
from etude.config.train import CheckpointSettings, TrainSettings
from etude.core.blocking import run
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.evaluation.grouping import Grouping
from etude.jobs import dataset
from etude.jobs.search.plan import SearchJob
from etude.jobs.train.plan import TrainJob
from etude.runs.fingerprint import sampled_digest
from etude.runs.weights import weights_of
from etude.store.contribution import Contribution, Setup

OF_THE_MACHINE = {
    *CheckpointSettings.model_fields,
    *("device", "dtype", "memory", "batch_tokens", "vllm_url", "sandbox", "audit"),
    *("agent_processes", "judge_url", "judge_key_env", "concurrency"),
}
"""Each worker may have its own."""
TASKS, VALIDATION, CHECKER = "tasks", "validation tasks", "checker"


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _without_folders(value: object) -> object:
    """Another machine keeps the same files elsewhere."""
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if isinstance(value, str) and not value.startswith(("regex:", "judge:")):
        return re.sub(r"(?:^|(?<=[:=]))(?:[A-Za-z]:)?[/\\].*[/\\]", "", value)
    return value


def digests_of_tasks(job: TrainJob) -> dict[str, str]:
    return {
        TASKS: job.record.tasks.digest or dataset.digest(job.splits.train),
        VALIDATION: _digest([task.id for task in job.splits.validation]),
    }


def _digests(job: SearchJob) -> dict[str, str]:
    values, prose = job.sample.record.settings, tagged(TrainSettings, Tag.PROSE)
    checkers, weights = job.sample.record.checker, Path(weights_of(job.sample.settings.model))
    given = sorted((job.arguments.keys() & values.keys()) - OF_THE_MACHINE)
    return {
        **digests_of_tasks(job.sample),
        CHECKER: _digest([_without_folders(checkers), _own_files(checkers)]),
        **{
            flag(name): _digest(values[name] if name in prose else _without_folders(values[name]))
            for name in given
        },
        "weights": _digest(
            [sampled_digest(file) for file in sorted(weights.glob("*.safetensors"))]
        ),
    }


def _own_files(checkers: list[str]) -> list[bytes]:
    found = (re.search(r"(?:[A-Za-z]:)?[/\\].*\.py(?=:)", name) for name in checkers)
    files = (Path(each[0]) for each in found if each)
    return [file.read_bytes() for file in files if file.is_file()]


def new_setup(job: SearchJob, site: str, progress: Progress) -> Contribution:
    setup = Setup(
        site=site,
        digests=_digests(job),
        model=_model_for_trials(job, progress) if job.sample.chooses_model else None,
        trial_minutes=job.trial_minutes,
        clusters=Grouping.of(job.sample.record).of_tasks(job.sample.splits.validation),
    )
    return Contribution(kind="setup", description="a search for settings", setup=setup)


def _model_for_trials(job: SearchJob, progress: Progress) -> str:
    """Left to itself, the longer last run might take another model than the trials did."""
    from etude.engine.worker import compute
    from etude.jobs.train.model_choice import with_fitting_model
    from etude.jobs.train.trainer import options_for

    settings = job.sample.settings.model_copy(update={"minutes": job.trial_minutes})
    trial = replace(job.sample, settings=settings)
    chosen = run(compute(with_fitting_model, trial, options_for(settings), progress), progress)
    return chosen.settings.model


def require_same(job: SearchJob, setup: Setup) -> None:
    from etude.jobs.train.model_choice import LARGER

    own, where = _digests(job), job.settings.remote or job.folder.path
    differing = [name for name in own | setup.digests if own.get(name) != setup.digests.get(name)]
    if setup.model not in (None, DEFAULT_MODEL, *LARGER):
        differing.append("--model")
    if job.settings.trial_minutes not in (None, setup.trial_minutes):
        differing.append("--trial-minutes")
    if differing:
        raise InputError(
            f"The search in {where} differs in its {', '.join(differing[:5])}, so the trials could "
            "not be compared. Give what it began with, or start another search."
        )
