"""Serves a policy through OpenAI's chat API, and keeps its clients' feedback."""

import asyncio
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Self

from etude.checkers.specs import files_digest
from etude.config.evaluate import EvalSettings
from etude.config.predict import ServeSettings
from etude.core.attempt import Ballot
from etude.core.credentials import SERVER_KEY
from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.sampling import Completion, Request, Sampler
from etude.core.task import split_kind
from etude.experience.few_shot import FewShotRetriever
from etude.policy.confidence import calibration_of, open_confidence_model
from etude.policy.extract import extractor
from etude.policy.memory import learn_from
from etude.policy.policy import Policy, open_policy, usual_tokens
from etude.policy.screen import open_screen
from etude.runs.answering import Answering, for_serving
from etude.runs.approval import approve_writing
from etude.runs.fingerprint import policy_fingerprint
from etude.runs.inherit import resolve_settings
from etude.runs.lifecycle import writing_run
from etude.runs.prompts import shared_prompt
from etude.runs.run import Run, open_answering_run
from etude.runs.weights import ATTACHED_FILES
from etude.server.app import Guards, create_app
from etude.server.asking import Asker
from etude.server.grading import Grader
from etude.server.hosting import hosting, listen, url_of
from etude.server.replies import RecentReplies
from etude.server.service import ChatService
from etude.store.feedback import graded_in
from etude.store.record import NO_TASKS, RunRecord, RunType
from etude.store.run import FEEDBACK, RUNS, RunFolder


@dataclass(frozen=True)
class Server:
    """One that runs in the background. Use it in `with`, or call `close`.

    Attributes:
        url: The `base_url` for a client.
        run: The folder that gets the feedback.
        close: Stops it.
    """

    url: str
    run: Path
    close: Callable[[], None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class ServeJob:
    settings: ServeSettings
    answering: Answering
    run: Run | None
    """None for a plain model or an endpoint, whose feedback goes to a folder of its own, as an
    exported model's does."""
    out: str | PathLike[str] | None
    limit_is_given: bool


def plan(
    model: str | PathLike[str] | None,
    out: str | PathLike[str] | None,
    given: Mapping[str, Any],
    progress: Progress,
) -> ServeJob:
    given = dict(given, model=model or "")
    if key := os.environ.get(SERVER_KEY):
        given.setdefault("api_key", key.strip())
    settings, run = resolve_settings(ServeSettings, given)
    if settings.environment:
        raise InputError(
            "A run in an environment cannot be served. Add --tools none for its model."
        )
    keeps_feedback = run is not None and not run.is_export
    if keeps_feedback and out is not None:
        raise InputError("A run keeps its own feedback, so it takes no --out.")
    if settings.store_replies and not settings.keep_replies:
        raise InputError("--store-replies needs a --keep-replies above 0.")
    if run is not None and keeps_feedback and settings.keep_replies:
        approve_writing(run.folder)
    answering = for_serving(settings, run, progress, wants_rival=settings.rival)
    if run is not None and not settings.ignore_calibration:
        calibration_of(run, settings, answering)  # It refuses to drop a guarantee.
    return ServeJob(settings, answering, run, out, limit_is_given="max_tokens" in given)


def for_starting_model(job: ServeJob) -> ServeJob:
    """Of a training run: the model that it began from, asked as it was before training."""
    assert job.run is not None
    changes = {"model": job.run.record.model, "ignore_calibration": True, "keep_replies": 0}
    if job.settings.strategy.startswith(tuple(ATTACHED_FILES)):
        changes["strategy"] = "once"
    changes["expert_routing"] = "exact"  # It has no prerouter.
    settings = job.settings.model_copy(update=changes)
    return replace(job, settings=settings, answering=job.answering.by_model)


async def execute(
    job: ServeJob, progress: Progress, on_ready: Callable[[Server], None] | None = None
) -> None:
    """Serves until it is cancelled, or the `Server` that `on_ready` gets is closed."""
    settings = job.settings
    specs = job.run.built_in if job.run else []
    labels = job.run.labels if job.run else []
    only_loopback = not (settings.api_key or settings.allow_no_key)
    async with AsyncExitStack() as stack:
        # The port comes first, so that a taken one is found before a model is loaded.
        bound = stack.enter_context(
            listen(settings.host, settings.port, only_loopback=only_loopback)
        )
        policy = await stack.enter_async_context(
            open_policy(settings, job.answering, specs, labels, progress)
        )
        run = job.run
        if run is None or run.is_export:
            run = await _feedback_run(policy, job.out)
        replies = None
        if settings.keep_replies:
            replies = RecentReplies(
                run.folder.path / FEEDBACK, settings.keep_replies, stores_all=settings.store_replies
            )
            stack.callback(replies.close)
        service = await _chat_service(job, run, policy, replies, progress)
        guards = Guards(settings.api_key, settings.max_queue, settings.max_body)
        app = create_app(
            lambda _: service, guards, cannot_write=lambda: bool(replies and replies.cannot_write)
        )
        await stack.enter_async_context(hosting(app, bound))

        url = f"{url_of(bound)}/v1"
        progress.note(f"Serving {service.name} at {url}, with the strategy {settings.strategy}.")
        if replies is not None:
            kept = "Every reply is" if settings.store_replies else "Graded replies are"
            progress.note(f"{kept} kept in {run.folder.path}.")
        progress.begin("Serving")
        loop = asyncio.get_running_loop()
        stopped = asyncio.Event()

        def stop() -> None:
            loop.call_soon_threadsafe(stopped.set)

        if on_ready is not None:
            on_ready(Server(url, run.folder.path, stop))
        await stopped.wait()


def start_in_background(job: ServeJob, progress: Progress) -> Server:
    """Returns once the server takes requests. Closing it waits until it has ended."""
    ready: Future[Server] = Future()

    def host() -> None:
        try:
            asyncio.run(execute(job, progress, ready.set_result))
        except BaseException as error:
            if ready.done():
                raise
            ready.set_exception(error)

    thread = threading.Thread(target=host, name="etude-server", daemon=True)
    thread.start()
    server = ready.result()

    def close() -> None:
        if thread.is_alive():
            server.close()
            thread.join()

    return replace(server, close=close)


async def _chat_service(
    job: ServeJob, run: Run, policy: Policy, replies: RecentReplies | None, progress: Progress
) -> ChatService:
    """`run` keeps the feedback and any calibration."""
    asked = job.run or run
    confidence_model, calibration = None, None
    if not job.settings.ignore_calibration:
        confidence_model = await open_confidence_model(run, policy, progress)
        calibration = calibration_of(run, policy.settings, job.answering)
    learn = None
    if isinstance(retriever := policy.strategy_context.recall, FewShotRetriever):
        learn = partial(learn_from, retriever)
        if run.record.run_type is not RunType.REMEMBER:  # A memory has its own run's already.
            await learn(graded_in(run.folder.path / FEEDBACK, progress))
    asker = Asker(
        prompt=shared_prompt(asked, job.settings.system),
        answer_format=job.answering.answer_format,
        answers_with_calls=asked.record.reading.has_calls and not job.settings.is_interactive,
        is_endpoint=policy.model is None,
        thinks=policy.model is not None and policy.model.chat.thinks,
    )
    own_form_tokens = policy.strategy_context.sampling.max_tokens
    if not job.limit_is_given:
        own_form_tokens = max(own_form_tokens, usual_tokens(policy.model))
    return ChatService(
        name=asked.folder.path.resolve().name if job.run else policy.name,
        sampler=_Shielded(policy.sampler) if run.is_team else policy.sampler,
        strategy_context=policy.strategy_context,
        strategy=job.settings.strategy,
        asker=asker,
        own_form_tokens=own_form_tokens,
        fingerprint=policy_fingerprint(policy.settings, job.answering),
        grader=grader_for(job, asked, policy.strategy_context.ballot),
        blender=policy.blender,
        replies=replies,
        confidence_model=confidence_model,
        calibration=calibration,
        screen=await open_screen(run.folder, policy, progress),
        can_stream=not run.is_team,
        learn=learn,
    )


def grader_for(job: ServeJob, asked: Run, ballot: Ballot) -> Grader:
    kinds = {split_kind(name)[0] for name in job.run.checker} if job.run else set()
    return Grader(
        ballot=ballot,
        extract=extractor(asked, job.answering.answer_format),
        labels=job.run.labels if job.run and not job.settings.schema else [],
        kinds=() if "" in kinds else sorted(kinds),
    )


async def _feedback_run(policy: Policy, out: str | PathLike[str] | None) -> Run:
    """A run with no tasks, named for the way of answering, so that the same command finds it."""
    fingerprint = policy_fingerprint(policy.settings, policy.answering)
    folder = RunFolder(RUNS / f"served-{fingerprint[:6]}" if out is None else out)
    if folder.exists:
        approve_writing(folder)
        return open_answering_run(folder.path)

    # It has an evaluation's settings, so that other commands can answer as the server did.
    settings = EvalSettings().model_dump(mode="json")
    settings |= policy.settings.model_dump(mode="json", include=set(settings))
    record = RunRecord(
        kind="eval",
        versions={"etude": version("etude")},
        settings=settings,
        asked=settings,
        tasks=NO_TASKS,
        read_for=[],
        system=policy.settings.system,
        labels=[],
        answer_format=policy.answering.stored_format(),
        checker=[],
        checker_files=files_digest([]),
        warnings=[],
        answered_by=policy.name,
    )
    folder.require_free()
    # The lock is not held while serving, so the run can be calibrated meanwhile.
    async with writing_run(folder, record, {}, resumed=False) as writer:
        return writer.run


@dataclass(frozen=True)
class _Shielded:
    """A team answers in batches, and one client that leaves must not end the others' batch."""

    sampler: Sampler

    async def sample(self, request: Request) -> list[Completion]:
        return await asyncio.shield(self.sampler.sample(request))
