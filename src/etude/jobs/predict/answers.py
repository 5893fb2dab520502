"""Asks a run for each prompt once, and keeps each answer as it arrives."""

import asyncio
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from etude.config.base import Tag, tagged
from etude.config.common import AskSettings
from etude.core.dispatch import Dispatcher
from etude.core.errors import EtudeError, RequestFailed, TooLong
from etude.core.messages import as_dicts
from etude.core.progress import Progress
from etude.core.sampling import Completion, Request, Sampler
from etude.core.task import Problem, Task
from etude.core.times import time_of
from etude.core.user_code import Passed
from etude.evaluation.evaluator import FAILURES_IN_A_ROW
from etude.experience.confidence_model import ConfidenceModel
from etude.policy.confidence import open_confidence_model
from etude.policy.images import encode_images
from etude.policy.policy import Policy, open_policy
from etude.rivals.kept import KeptRival
from etude.runs.answering import Answering
from etude.runs.fingerprint import policy_fingerprint
from etude.runs.run import Run, run_at
from etude.runs.weights import without_pickles
from etude.store import fitted
from etude.store.calls import CachedSampler
from etude.store.predictions import Answer, KeptAnswers
from etude.store.run import CALIBRATION
from etude.tasks.writers import as_cell

SHOWN_FAILURES, RIVAL_BATCH = 5, 256
KEYED = frozenset({
    "agent", "base_url", "cases", "chat_template_kwargs", "checker_timeout", "dtype", "embedder",
    "environment", "extra_body", "judge_key_env", "judge_model", "judge_url", "logprobs",
    "max_tokens", "max_turns", "model", "recall", "sandbox", "score_truncated", "scorer",
    "search_results", "seed", "shots", "strategy", "system", "temperature", "time_column",
    "tool_output", "tools",
})  # fmt: skip
"""The settings that are always in `asking_key`. Do not add to them: kept answers would be lost."""


def digest_of(*values: object) -> bytes:
    return hashlib.blake2b(ascii(values).encode(), digest_size=16).digest()


def asking_key(
    run: Run, settings: AskSettings, answering: Answering, *, is_calibrated: bool
) -> bytes:
    """The same only for the same model, asked in the same way."""
    trained = run_at(settings.model) if settings.model else None
    files = sorted(trained.model.rglob("*")) if trained else []
    keyed = settings.model_dump(mode="json", include=set(KEYED))
    # Any other setting enters once it is set, unless no whole answer depends on it.
    resources = {*tagged(AskSettings, Tag.RESUMABLE), "device"}
    left_out = resources | {"plain_vote", "voter"}  # Those are in the policy's fingerprint.
    keyed |= settings.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    return digest_of(
        policy_fingerprint(settings, answering),
        sorted(keyed.items()),
        [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files],
        run.record.labels,
        run.checker,
        fitted.facts_of(run.folder, CALIBRATION) if is_calibrated else None,
    )


def prompt_key(task: Task, settings: AskSettings) -> bytes:
    """Rows share an answer only if all that can bear on it is the same."""
    parts: list[object] = [as_dicts(task.messages), task.kind, time_of(task, settings.time_column)]
    if settings.is_interactive or settings.scorer:  # Tools and scorers can read the whole row.
        parts.append([(name, as_cell(value)) for name, value in task.fields.items()])
    if settings.cases:  # A task is not shown the case that has its id.
        parts.append(task.id)
    return digest_of(*parts)


@dataclass(frozen=True)
class Failure:
    reason: str
    is_too_long: bool = False
    """Then it is the prompt's own fault, and there is no use in asking again."""


@dataclass(frozen=True)
class _Stoppable:
    """After a stop, an answer that takes several requests sends no more of them."""

    sampler: Sampler
    is_stopping: Callable[[], bool]

    async def sample(self, request: Request) -> list[Completion]:
        if self.is_stopping():
            raise EtudeError("Stopped.")
        return await self.sampler.sample(request)


@dataclass
class Predictor:
    """After `answer`, each prompt's key is in `answers` or in `failures`."""

    run: Run
    settings: AskSettings
    answering: Answering
    uses_calibration: bool
    kept: KeptAnswers
    progress: Progress
    answers: dict[bytes, Answer] = field(default_factory=dict)
    failures: dict[bytes, Failure] = field(default_factory=dict)
    _failed_before: set[bytes] = field(default_factory=set)
    _failures_in_a_row: int = 0
    _dispatcher: Dispatcher = field(default_factory=Dispatcher)

    async def answer(self, prompts: Mapping[bytes, Task]) -> None:
        # A function from Python may have been redefined, so it runs again, on the kept replies.
        runs_functions = any(
            isinstance(each, Passed) for each in (*self.settings.tools, self.settings.scorer)
        )
        if not runs_functions:
            self.answers = {k: v for k, v in self.kept.answers().items() if k in prompts}
        if self.answers:
            self.progress.note(f"Going on: {len(self.answers):,} of the prompts are answered.")
        # Prompts that have failed before come last, so that they never bar the way to the rest.
        self._failed_before = self.kept.failures()
        missing = [key for key in prompts if key not in self.answers]
        missing.sort(key=self._failed_before.__contains__)
        if not missing:
            return

        rival = self.answering.rival
        is_calibrated = self.uses_calibration and fitted.facts_of(self.run.folder, CALIBRATION)
        if rival is not None and rival.blend.answerer == "rival" and not is_calibrated:
            await self._answer_without_model(rival, prompts, missing)
            return

        specs, labels = self.run.built_in, self.run.record.labels
        opening = open_policy(self.settings, self.answering, specs, labels, self.progress)
        async with opening as policy:
            is_paid = policy.model is None
            if policy.model is not None:
                tasks = [prompts[key] for key in missing]
                await encode_images(tasks, policy.model, self.progress, needs_all=False)
            sampler: Sampler = _Stoppable(policy.sampler, lambda: self._dispatcher.is_stopping)
            if is_paid or runs_functions:
                sampler = CachedSampler(sampler, self.kept.calls, policy.name)
            confidence_model = None
            if self.uses_calibration:
                confidence_model = await open_confidence_model(
                    self.run, policy, self.progress, sampler
                )
            if confidence_model is not None:
                sampler = confidence_model.watching(sampler)

            async def fill(key: bytes) -> None:
                task = prompts[key]
                self._record(key, task, await ask(task, policy, sampler, confidence_model))

            self.progress.begin("Answering", len(prompts), len(self.answers))
            await self._dispatcher.run(missing, fill, concurrency=policy.concurrency, paid=is_paid)

    async def _answer_without_model(
        self, kept: KeptRival, prompts: Mapping[bytes, Task], missing: Sequence[bytes]
    ) -> None:
        rival = await asyncio.to_thread(kept.load, without_pickles(self.settings.embedder))
        self.progress.begin("Answering", len(prompts), len(self.answers))
        for start in range(0, len(missing), RIVAL_BATCH):
            keys = missing[start : start + RIVAL_BATCH]
            replies = await asyncio.to_thread(rival.replies, [prompts[key] for key in keys])
            for key, reply in zip(keys, replies, strict=True):
                self._record(key, prompts[key], Answer(reply, is_truncated=False, confidence=None))

    def _record(self, key: bytes, task: Task, outcome: Answer | Failure) -> None:
        self.progress.advance()
        if isinstance(outcome, Answer):
            self._failures_in_a_row = 0
            if outcome.reply.strip():
                self.kept.put(key, outcome)
            self.answers[key] = outcome
            return
        self.failures[key] = outcome
        if len(self.failures) <= SHOWN_FAILURES:
            self.progress.warn(f"{task.origin} gets no answer: {outcome.reason}.")
        if outcome.is_too_long or key in self._failed_before:
            return
        self.kept.put_failure(key)
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= FAILURES_IN_A_ROW:
            raise EtudeError(f"{FAILURES_IN_A_ROW} requests in a row failed: {outcome.reason}.")


async def ask(
    task: Task, policy: Policy, sampler: Sampler, confidence_model: ConfidenceModel | None
) -> Answer | Failure:
    problem = Problem(task.messages, 0, task)
    try:
        attempt = await policy.served(policy.strategy)(problem, sampler)
        confidence = await confidence_model.read(problem, attempt) if confidence_model else None
    except (TooLong, RequestFailed) as error:
        return Failure(str(error).rstrip("."), is_too_long=isinstance(error, TooLong))
    if attempt.trouble:
        return Failure(attempt.trouble)
    reply = attempt.reply.encode(errors="replace").decode()  # No file holds half a surrogate pair.
    return Answer(reply, attempt.truncated, confidence)
