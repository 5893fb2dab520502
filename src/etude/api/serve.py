"""`etude serve`."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, Self

from etude.api.screen import open_screen
from etude.checkers.specs import files_digest
from etude.config.common import EvalSettings, ServeSettings
from etude.core import blocking
from etude.core.blocking import as_progress
from etude.core.credentials import SERVER_KEY
from etude.core.errors import InputError, Interrupted
from etude.core.progress import Progress
from etude.core.sampling import Completion, Request, Sampler
from etude.core.task import split_kind
from etude.experience.few_shot import FewShotRetriever
from etude.policy.confidence import calibration_of, open_confidence_model
from etude.policy.extract import extractor
from etude.policy.memory import learn_from
from etude.policy.policy import Policy, open_policy
from etude.runs.approval import approve_writing
from etude.runs.origin import Origin, mark_of, settled
from etude.runs.prompts import shared_prompt
from etude.server.app import Guards, create_app
from etude.server.hosting import hosting, listen, url_of
from etude.server.replies import RecentReplies
from etude.server.service import ChatService
from etude.store.feedback import graded_in
from etude.store.run import FEEDBACK, NO_TASKS, RUNS, RunFolder


@dataclass(frozen=True)
class Server:
    """One that runs in the background. Use it in `with`, or call `close`.

    Attributes:
        url: The `base_url` for a client.
        run: The folder that gets the feedback.
    """

    url: str
    run: Path
    close: Callable[[], None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(
    model: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    background: bool = False,
    progress: bool | Progress = True,
    **settings: Any,
) -> Server | None:
    """Serves a run, a local model or an endpoint through OpenAI's chat API, until Ctrl-C.

    Args:
        model: A run, which answers as it was measured; a model; or an endpoint's name for one.
        out: For a model that is no run, the folder for its feedback. By default under `runs/`.
        background: Return a `Server` once it is ready, and serve from another thread.
        progress: Whether to print progress on stderr.
        **settings: Any other flag of `etude serve`, with underscores: `port=0`.
    """
    given = {name: value for name, value in settings.items() if value is not None}
    if os.environ.get(SERVER_KEY):
        given.setdefault("api_key", os.environ[SERVER_KEY].strip())
    options, origin = settled(ServeSettings, given | {"model": model or ""})
    if options.environment:
        raise InputError(
            "A run in an environment cannot be served. Add --tools none for its model."
        )
    if origin is not None and out is not None:
        raise InputError("A run keeps its own feedback, so it takes no --out.")
    if options.store_replies and not options.keep_replies:
        raise InputError("--store-replies needs a --keep-replies above 0.")
    if origin is not None and options.keep_replies:
        approve_writing(origin.folder)
    if origin is not None and not options.ignore_calibration:
        calibration_of(origin, options)  # It refuses to drop a guarantee.
    only_loopback = not (options.api_key or options.allow_no_key)
    bound = listen(options.host, options.port, only_loopback=only_loopback)
    shown = as_progress(progress)
    ready: Future[tuple[Path, Callable[[], object]]] = Future()
    work = _serve(options, origin, out, bound, ready, shown)
    if not background:
        with suppress(Interrupted):
            blocking.run(work, shown)
        return None

    def host() -> None:
        try:
            asyncio.run(work)
        except BaseException as error:
            if ready.done():
                raise
            ready.set_exception(error)

    url = f"{url_of(bound)}/v1"
    thread = threading.Thread(target=host, name="etude-server", daemon=True)
    thread.start()
    path, stop = ready.result()

    def close() -> None:
        if thread.is_alive():
            stop()
            thread.join()

    return Server(url, path, close)


async def _serve(
    options: ServeSettings,
    origin: Origin | None,
    out: str | PathLike[str] | None,
    bound: socket.socket,
    ready: Future[tuple[Path, Callable[[], object]]],
    progress: Progress,
) -> None:
    specs, labels = (origin.built_in, origin.record["labels"]) if origin else ([], [])
    kinds = {split_kind(name)[0] for name in origin.checker} if origin else set()
    with bound, ExitStack() as stack:
        async with open_policy(options, specs, labels, progress) as policy:
            name = origin.folder.path.resolve().name if origin else policy.name
            origin = origin or _own_run(policy, out)
            replies, is_team = None, (origin.folder.model / "agent-1").is_dir()
            if options.keep_replies:
                replies = RecentReplies(
                    origin.folder.path / FEEDBACK,
                    options.keep_replies,
                    stores_all=options.store_replies,
                )
                stack.callback(replies.close)
            confidence_model, calibration = None, None
            if not options.ignore_calibration:
                confidence_model = await open_confidence_model(origin, policy, progress)
                calibration = calibration_of(origin, policy.settings)
            learn = None
            if isinstance(retriever := policy.strategy_context.recall, FewShotRetriever):
                learn = partial(learn_from, retriever)
                if origin.record.get("command") != "remember":  # Its own is in it already.
                    await learn(graded_in(origin.folder.path / FEEDBACK, progress))
            service = ChatService(
                name=name,
                sampler=_Shielded(policy.sampler) if is_team else policy.sampler,
                strategy_context=policy.strategy_context,
                strategy=options.strategy,
                prompt=shared_prompt(origin, options.system),
                fingerprint=mark_of(policy.settings),
                extract=extractor(origin),
                replies=replies,
                confidence_model=confidence_model,
                calibration=calibration,
                screen=open_screen(origin, policy, progress),
                can_stream=not is_team,
                labels=labels,
                kinds=() if "" in kinds else sorted(kinds),
                learn=learn,
            )
            app = create_app(
                lambda _: service, Guards(options.api_key, options.max_queue, options.max_body)
            )
            async with hosting(app, bound):
                progress.note(
                    f"Serving {name} at {url_of(bound)}/v1, with the strategy {options.strategy}."
                )
                if replies is not None:
                    kept = "Every reply is" if options.store_replies else "Graded replies are"
                    progress.note(f"{kept} kept in {origin.folder.path}.")
                progress.begin("Serving")
                loop, stopped = asyncio.get_running_loop(), asyncio.Event()
                ready.set_result(
                    (origin.folder.path, lambda: loop.call_soon_threadsafe(stopped.set))
                )
                await stopped.wait()


def _own_run(policy: Policy, out: str | PathLike[str] | None) -> Origin:
    """An evaluation of no tasks, named for the way of answering, so the same command finds it."""
    mark = mark_of(policy.settings)
    folder = RunFolder(RUNS / f"served-{mark[:6]}" if out is None else out)
    if folder.exists:
        approve_writing(folder)
    else:
        folder.require_free()
        settings = EvalSettings().model_dump(mode="json")
        settings |= policy.settings.model_dump(mode="json", include=set(settings))
        record: dict[str, Any] = {"kind": "eval", "versions": {"etude": version("etude")}}
        record |= {name: [] for name in ("checker", "labels", "read_for", "warnings")}
        record |= {"settings": settings, "asked": settings, "system": settings["system"]}
        record |= {"tasks": NO_TASKS, "answered_by": policy.name}
        with folder.locked():
            folder.create(record | {"checker_files": files_digest([])}, {})
    return Origin.open(folder.path)


@dataclass(frozen=True)
class _Shielded:
    """A team answers in batches, and one client that leaves must not end the others' batch."""

    sampler: Sampler

    async def sample(self, request: Request) -> list[Completion]:
        return await asyncio.shield(self.sampler.sample(request))
