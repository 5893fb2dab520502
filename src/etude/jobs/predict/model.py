"""A run's model that stays loaded, and answers when it is called."""

import asyncio
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, overload

from etude.core.errors import EtudeError, InputError
from etude.core.progress import Progress
from etude.core.task import Task
from etude.core.waiting import mapped
from etude.jobs.predict.answers import Failure, ask
from etude.jobs.predict.asking import Asking
from etude.policy.confidence import open_confidence_model
from etude.policy.extract import extractor
from etude.policy.policy import open_policy
from etude.store.predictions import Answer
from etude.tasks.readers.objects import as_list


@dataclass(frozen=True)
class Prediction:
    """A model's answer to one prompt. `str` gives its reply.

    Attributes:
        reply: All that the model wrote.
        prediction: The answer in it, as `predict` reads it. None if the reply was cut off, held no
            answer, or was not sure enough.
        confidence: The chance that it is right, once the run is calibrated.
        truncated: Whether the reply ran out of tokens.
        failure: Why there is no reply, if there is none.
    """

    reply: str
    prediction: str | None
    confidence: float | None = None
    truncated: bool = False
    failure: str | None = None

    def __str__(self) -> str:
        return self.reply


class Model:
    """A run's model that stays loaded, from `load`. `close`, or the end of a `with`, frees it."""

    def __init__(self, asking: Asking, progress: Progress) -> None:
        self._asking, self._progress = asking, progress
        self._extract = extractor(asking.run, asking.answering.answer_format)
        self._host = _Host(asking, progress)
        self._finalizer = weakref.finalize(self, self._host.stop)
        self._host.wait_until_open()

    @overload
    def __call__(self, prompts: str | Mapping[str, Any]) -> Prediction: ...
    @overload
    def __call__(self, prompts: Iterable[Any]) -> list[Prediction]: ...
    def __call__(self, prompts: Any) -> Prediction | list[Prediction]:
        """One `Prediction` for a text, a row as a dict, or a chat. A list of them for a list, a
        Series or a DataFrame."""
        if not self._finalizer.alive:
            raise EtudeError("The model is closed. Load it again.")
        if hasattr(prompts, "columns"):
            return self._predict(prompts.to_dict("records"))
        if not isinstance(prompts, Iterable):
            raise InputError(f"A prompt is a text, a dict or a chat, not {prompts!r:.60}.")
        if isinstance(prompts, str | Mapping) or _is_chat(prompts):
            return self._predict([prompts])[0]
        return self._predict(as_list(prompts))

    def _predict(self, items: Sequence[Any]) -> list[Prediction]:
        if not items:
            return []
        rows = [self._asking.row_of(item) if isinstance(item, str) else item for item in items]
        _, tasks = self._asking.read(rows, Progress())
        answers = iter(self._host.answer([task for task in tasks if task]))
        blank = Prediction("", None, failure="it has no prompt")
        found = [self._read(next(answers), task) if task else blank for task in tasks]
        failures = [each.failure for each in found if each.failure]
        if len(failures) == len(found):
            raise EtudeError(f"No prompt got a reply: {failures[0]}.")
        if failures:
            self._progress.warn(f"{len(failures):,} of the prompts got no reply: {failures[0]}.")
        return found

    def _read(self, answer: Answer | Failure, task: Task) -> Prediction:
        if isinstance(answer, Failure):
            return Prediction("", None, failure=answer.reason)
        is_usable = self._asking.is_usable(answer)
        prediction = self._extract(answer.reply, task) if is_usable else None
        return Prediction(answer.reply, prediction, answer.confidence, answer.is_truncated)

    def close(self) -> None:
        """Frees the model, and ends any tools."""
        self._finalizer()
        self._host.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __fspath__(self) -> str:
        return str(self._asking.run.folder.path)

    def __repr__(self) -> str:
        return f"Model({self.__fspath__()!r})"


def _is_chat(given: Any) -> bool:
    is_list = isinstance(given, list) and bool(given)
    return is_list and all(isinstance(turn, Mapping) and _is_turn(turn) for turn in given)


def _is_turn(row: Mapping[str, Any]) -> bool:
    return "role" in row and ("content" in row or "tool_calls" in row)


class _Host:
    """Keeps the policy open on an event loop of its own, since a notebook's is busy."""

    def __init__(self, asking: Asking, progress: Progress) -> None:
        self._opened: Future[None] = Future()
        self._stopped: Future[None] = Future()
        serving = self._serve(asking, progress)
        self._thread = threading.Thread(
            target=asyncio.run, args=(serving,), name="etude-model", daemon=True
        )
        self._thread.start()

    async def _serve(self, asking: Asking, progress: Progress) -> None:
        run, self._loop = asking.run, asyncio.get_running_loop()
        specs, labels = run.built_in, run.record.labels
        try:
            async with open_policy(
                asking.settings, asking.answering, specs, labels, progress
            ) as policy:
                confidence_model, sampler = None, policy.sampler
                if asking.uses_calibration:
                    confidence_model = await open_confidence_model(run, policy, progress)
                if confidence_model is not None:
                    sampler = confidence_model.watching(sampler)
                self._ask = partial(
                    ask, policy=policy, sampler=sampler, confidence_model=confidence_model
                )
                self._concurrency = policy.concurrency
                self._opened.set_result(None)
                await asyncio.wrap_future(self._stopped)
                del self._ask  # It holds the weights.
        except Exception as error:
            if self._opened.done():
                raise
            self._opened.set_exception(error)

    def wait_until_open(self) -> None:
        self._opened.result()

    def answer(self, tasks: Sequence[Task]) -> list[Answer | Failure]:
        work = mapped(tasks, self._ask, self._concurrency)
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def stop(self) -> None:
        self._stopped.set_result(None)

    def join(self) -> None:
        self._thread.join()
