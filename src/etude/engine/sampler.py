"""The async `Sampler` over a local model."""

import asyncio
import random
import time
from dataclasses import replace

from etude.core.errors import PromptTooLong
from etude.core.messages import images_in
from etude.core.sampling import Completion, Request, Sampling, Usage, derive_seed, until_stop
from etude.engine.forward.tree import Ids
from etude.engine.model import LocalModel
from etude.engine.scheduling.drawing import SequenceState
from etude.engine.scheduling.run_on import RunOnWatch, without_run_on
from etude.engine.scheduling.streaming import Detokenizer
from etude.engine.scheduling.thinking_budget import ThinkingBudget
from etude.engine.templates.chat import Chat
from etude.engine.worker import compute

SLICE_SECONDS = 0.5
"""The longest that the scheduler steps before other work gets the engine's thread."""
SETTLING_TURNS = 12
"""Turns of the event loop in which a finished request's caller can make its next one."""
LONGEST_TOKEN = 64
"""In characters, on average over any real text. What is longer need not be tokenised."""


def prompt_of(request: Request, model: LocalModel) -> tuple[Ids, Sampling]:
    """With the limit on the reply that the context leaves."""
    size, context = sum(len(m.text) for m in request.messages), model.context
    if context is not None and size > LONGEST_TOKEN * context:
        raise PromptTooLong(
            f"A prompt of {size:,} characters does not fit the context of {context:,} tokens."
        )
    prompt, sampling = model.chat.encode(request.messages, request.tools), request.sampling
    if context is not None:
        if len(prompt) >= context:
            raise PromptTooLong(
                f"A prompt of {len(prompt):,} tokens does not fit the context of {context:,}."
            )
        sampling = replace(sampling, max_tokens=min(sampling.max_tokens, context - len(prompt)))
    model.require_room(len(prompt) + sampling.max_tokens, reply=sampling.max_tokens)
    return prompt, sampling


def with_calls(made: Completion, request: Request, index: int, chat: Chat) -> Completion:
    if not request.tools:
        return made
    text, calls = chat.read_calls(made.text, request.tools)
    ids = (derive_seed(request.seed, index, place) for place in range(len(calls)))
    named = (replace(call, id=f"call_{i:x}") for call, i in zip(calls, ids, strict=True))
    return replace(made, text=text, calls=tuple(named))


class LocalSampler:
    """The async front end of the scheduler: turns requests into sequences, steps the scheduler on
    the engine's thread, and hands back completions.

    Requests made in one turn of the event loop reach the scheduler together and in order, which is
    what makes a seeded run repeat bit for bit. A model serves one sampler at a time.
    """

    def __init__(self, model: LocalModel) -> None:
        self._model = model
        self._scheduler = model.scheduler
        self._arrivals: list[SequenceState] = []
        self._futures: dict[SequenceState, asyncio.Future[Completion]] = {}
        self._pump: asyncio.Task[None] | None = None

    async def sample(self, request: Request) -> list[Completion]:
        for image in images_in(request.messages):
            if not (self._model.reads_images and self._model.images.knows_shape(image)):
                await compute(self._model.check_images)
                await compute(self._model.images.text_of, image)  # It would block the event loop.
        prompt, sampling = prompt_of(request, self._model)
        sequences = [self._sequence(request, i, prompt, sampling) for i in range(request.n)]
        loop = asyncio.get_running_loop()
        self._futures |= {sequence: loop.create_future() for sequence in sequences}
        self._arrivals += sequences
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._engine_loop())
        try:
            made = await asyncio.gather(*(self._futures[sequence] for sequence in sequences))
        finally:
            for sequence in sequences:
                self._scheduler.cancel(sequence)
                del self._futures[sequence]
        return [self._as_asked(one, sequences[i], request, i) for i, one in enumerate(made)]

    def _sequence(
        self, request: Request, index: int, prompt: Ids, sampling: Sampling
    ) -> SequenceState:
        stream = random.Random(derive_seed(request.seed, index))
        sequence = SequenceState(prompt, sampling, stream, ids=list(request.prefill))
        sequence.constraint = request.constraint
        if sampling.thinking_budget:
            sequence.budget = ThinkingBudget(self._model.chat, sampling.thinking_budget)
        # Text for each token costs time, so only the requests that need it pay for it.
        if request.stop or request.watch or request.logprobs is not None:
            sequence.watch = Detokenizer(self._model.chat, request, index)
            sequence.top = request.logprobs
        if request.until_run_on and request.constraint is None:
            sequence.runs_on = RunOnWatch(self._model.chat, request)
        return sequence

    def _as_asked(
        self, made: Completion, sequence: SequenceState, request: Request, index: int
    ) -> Completion:
        if isinstance(sequence.watch, Detokenizer):
            tokens = () if request.logprobs is None else tuple(sequence.watch.tokens)
            made = replace(made, text=until_stop(made.text, request.stop), tokens=tokens)
        made = without_run_on(made, request, self._model.chat)
        return with_calls(made, request, index, self._model.chat)

    async def _engine_loop(self) -> None:
        try:
            while self._arrivals or self._scheduler.busy:
                for sequence in self._arrivals:
                    self._scheduler.add(sequence)
                self._arrivals = []
                for sequence in await compute(self._steps):
                    self._hand_back(sequence)
                # Callers that go on to ask more do so now, not at some moment of the next steps.
                for _ in range(SETTLING_TURNS):
                    await asyncio.sleep(0)
        except Exception as error:  # The callers raise it.
            self._scheduler.forget()
            self._arrivals = []
            for sequence, future in self._futures.items():
                self._scheduler.cancel(sequence)
                if not future.done():
                    future.set_exception(error)

    def _steps(self) -> list[SequenceState]:
        """Steps until a sequence finishes or arrives, since each change of thread costs time."""
        deadline = time.monotonic() + SLICE_SECONDS
        while True:
            finished = self._scheduler.step()
            if (
                finished
                or self._arrivals
                or not self._scheduler.busy
                or time.monotonic() > deadline
            ):
                return finished

    def _hand_back(self, sequence: SequenceState) -> None:
        if (future := self._futures.get(sequence)) is None or future.done():
            return
        if sequence.error is None:
            future.set_result(self._completion(sequence))
        else:
            future.set_exception(sequence.error)

    def _completion(self, sequence: SequenceState) -> Completion:
        assert sequence.finish is not None
        ids = tuple(sequence.ids)
        return Completion(
            text=self._model.chat.decode(ids),
            finish=sequence.finish,
            prompt_ids=sequence.prompt,
            ids=ids,
            logprobs=tuple(sequence.logprobs),
            version=self._model.version,
            usage=Usage(len(sequence.prompt), len(ids)),
            constraint=sequence.constraint,
            min_tokens=sequence.sampling.min_tokens,
            forced=tuple(sequence.forced),
        )
