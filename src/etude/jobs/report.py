"""Writes a run's report: for `etude report`, and at the end of every job that adds to a run."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.files import atomically
from etude.core.paths import as_path
from etude.core.progress import Progress
from etude.experience.searching.overview import Overview
from etude.jobs.results import Written
from etude.jobs.sharing import open_record
from etude.reporting.next_steps import Commands
from etude.runs.repeating import repeating_command
from etude.runs.run import Run, open_run
from etude.store.outputs import check_output, real_path, replacing
from etude.store.run import REPORT, RunFolder
from etude.store.search_folder import SearchFolder


@dataclass(frozen=True)
class ReportJob:
    folder: RunFolder
    target: Path
    is_part_of_run: bool
    """Every command that adds to a run draws its own report again, so that is never the user's."""


def plan(run: str | PathLike[str], out: str | PathLike[str] | None) -> ReportJob:
    folder = RunFolder(run) if SearchFolder(run).exists else open_run(run).folder
    target = folder.path / REPORT if out is None else as_path(out)
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {target}: a report's name must end in .html.")
    own_folders = real_path(folder.path), real_path(as_path(run))
    is_part_of_run = target.name == REPORT and real_path(target.parent) in own_folders
    if not is_part_of_run:
        check_output(target, "report")
    return ReportJob(folder, target, is_part_of_run)


def execute(job: ReportJob) -> Written:
    from etude.reporting import page as of_run  # They import the plotting library.
    from etude.reporting import search as of_search

    if (search := SearchFolder(job.folder.path)).exists:
        page = of_search.render(real_path(search.path).name, *facts_of_search(search))
    else:
        page = of_run.render(job.folder, commands_of(Run.at(job.folder)))
    writing = atomically(job.target) if job.is_part_of_run else replacing(job.target, "report")
    with writing as path:
        path.write_text(page, encoding="utf-8", errors="replace")
    return Written(job.target)


def facts_of_search(folder: SearchFolder) -> tuple[Overview, dict[str, Any] | None, str | None]:
    """Its record, and once it has ended here, the last run's result and command."""
    _, overview = open_record(folder.path, None, Progress())
    if overview.report is None or not folder.final.exists or not folder.final.summary():
        return overview, None, None
    return overview, folder.final.result(), repeating_command(folder.final.record())


def commands_of(run: Run) -> Commands:
    return Commands(str(run.folder.path), repeating_command(run.record), run.resume_command)


def write_report(run: str | PathLike[str], out: str | PathLike[str] | None = None) -> Written:
    """By default as `report.html` in the run folder."""
    return execute(plan(run, out))
