"""Carries out a planned search, and says what it found."""

from dataclasses import replace

from etude.core.errors import EtudeError, Interrupted
from etude.core.progress import Progress
from etude.core.text import count, duration
from etude.experience.searching.overview import Entry
from etude.jobs.report import facts_of_search, write_report
from etude.jobs.results import BestSettings, SearchResult
from etude.jobs.search.choosing import claim_trial
from etude.jobs.search.concluding import conclude
from etude.jobs.search.plan import SearchJob, remember_arguments
from etude.jobs.search.setup import new_setup, require_same
from etude.jobs.search.weights import drop_weights
from etude.jobs.search.worker import ERROR_FILE, Worker
from etude.store.contribution import Node
from etude.store.run import REPORT, RESULT, RunFolder
from etude.store.search_folder import TRIALS, SearchFolder
from etude.store.search_record import SearchRecord

RESUME_A_RUN = "To go on: etude train"


def execute(job: SearchJob, progress: Progress) -> SearchResult:
    folder, is_new = job.folder, not job.folder.exists
    folder.create()
    record = SearchRecord(folder, job.settings.remote, progress.warn)
    worker = None
    try:
        worker = Worker(job, record, _join(job, record, progress), progress)
        _work(worker)
    except KeyboardInterrupt:
        raise Interrupted(f"Stopped. No trial is lost. To go on: {job.resume_command}") from None
    except EtudeError as error:
        # Beyond the setup and its first trial, a claim is another worker's.
        own_claims = 2 if worker is not None and not job.settings.remote else 0
        has_begun = len(record.claims()) > own_claims
        if is_new and not has_begun and not (folder.path / TRIALS).exists():
            folder.discard()
            raise
        if worker is None:
            raise
        cause = "\n".join(line for line in str(error).split("\n") if RESUME_A_RUN not in line)
        raise type(error)(f"{cause}\nTo go on with the search: {job.resume_command}") from error
    with folder.lock(RESULT):
        result = _result(folder)
        write_report(folder.path)
        RunFolder(folder.path).write(RESULT, result.to_dict())
    return result


def _work(worker: Worker) -> None:
    while worker.run_unfinished(waits=False) or claim_trial(worker):
        pass
    if worker.is_owner:
        conclude(worker)
    worker.record.sync(insists=True)
    drop_weights(worker.folder, worker.overview(), worker.job.settings.keep_models)


def _join(job: SearchJob, record: SearchRecord, progress: Progress) -> Node:
    site = job.folder.state().site
    root = record.join() or record.begin(new_setup(job, site, progress))
    setup = root.content.setup
    assert setup is not None
    require_same(job, setup)
    remember_arguments(job)
    progress.note(
        f"The search is in {job.folder.path}. A trial has {duration(60 * setup.trial_minutes)}, "
        f"and is scored on {count(len(setup.clusters), 'validation task')}."
    )
    if setup.site != site:
        progress.note("This worker adds trials. The one that began the search makes the last run.")
    return root


def _result(folder: SearchFolder) -> SearchResult:
    overview, final, command = facts_of_search(folder)
    best = overview.report or overview.best()
    return SearchResult(
        run=folder.path,
        trials=[_with_cause(folder, overview.entry(node)) for node in overview.trials],
        best=BestSettings(
            settings=best.content.settings if best else {},
            run=str(folder.final.path) if final else None,
            model=str(folder.final.model) if final else None,
            command=command,
        ),
        verdict=overview.verdict,
        gain=overview.gain,
        effects=overview.effects(),
        is_graded=overview.is_graded,
        final=final,
        report=folder.path / REPORT,
    )


def _with_cause(folder: SearchFolder, entry: Entry) -> Entry:
    """The record has only the type of an error."""
    if entry.error and (file := folder.path / str(entry.run) / ERROR_FILE).is_file():
        return replace(entry, error=file.read_text(encoding="utf-8", errors="replace").strip())
    return entry
