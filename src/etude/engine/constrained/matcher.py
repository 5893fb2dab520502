"""Follows a reply through its grammar. The sampler and the learner both get their masks here."""

import textwrap
from collections import deque
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TypeVar

from llguidance import LLMatcher, LLParserLimits

from etude.core.constraint import Constraint, ConstraintFailed
from etude.core.errors import InputError
from etude.core.sampling import TokenSequence
from etude.engine.constrained.reply_grammar import reply_grammar
from etude.engine.constrained.vocabulary import Mask, Vocabulary
from etude.engine.templates.chat import Chat

T = TypeVar("T")

CACHED_GRAMMARS = 128
LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    initial_lexer_fuel=10_000_000,
    step_lexer_fuel=2_000_000,
    step_max_items=500_000,
    verbose_errors=False,
)
"""Ten times llguidance's own, which are set for a millisecond a token."""


def only_token(mask: Mask) -> int | None:
    """The token that a mask forces, if it does."""
    return mask.bit_length() - 1 if mask.bit_count() == 1 else None


class Grammars:
    """Compiles constraints for one model, and keeps the latest. Use it on the engine's thread."""

    def __init__(self, chat: Chat, width: int) -> None:
        self.chat, self.width = chat, width
        self._compiled = lru_cache(CACHED_GRAMMARS)(self._compile)

    @property
    def vocabulary(self) -> Vocabulary:
        if isinstance(found := self._vocabulary_or_fault, str):
            raise InputError(
                f"Replies cannot be constrained with this model's tokenizer: {found}. "
                "--no-constrain samples without the constraint."
            )
        return found

    def can_constrain(self) -> bool:
        return not isinstance(self._vocabulary_or_fault, str)

    def source(self, constraint: Constraint) -> str:
        return reply_grammar(constraint.grammar, self.chat, self.vocabulary)

    def start(self, constraint: Constraint) -> LLMatcher:
        """The matchers of one grammar share a lexer, which grows as it is used."""
        compiled = self._compiled(self.source(constraint))
        if compiled.is_error():
            raise _failure(compiled)
        return compiled.deep_copy()

    def start_alone(self, constraint: Constraint) -> LLMatcher:
        """After an error, which may have spoilt the shared lexer for later replies too."""
        self._compiled.cache_clear()
        return self._compile(self.source(constraint))

    def masks(self, sequence: TokenSequence) -> list[Mask | None]:
        """What each target was drawn from. None stands for the whole vocabulary."""
        if sequence.constraint is None:
            return [None] * len(sequence.targets)
        matcher = Matcher(self, sequence.constraint, sequence.min_tokens)
        masks: dict[int, Mask] = {}
        distinct: dict[Mask, Mask] = {}  # A long reply has the same few, again and again.
        for place in range(sequence.reply_start, sequence.targets[-1] + 1):
            mask, token = matcher.allowed(), sequence.ids[place]
            matcher.consume(token)
            # A prefill may spell allowed text with tokens that the mask does not offer.
            mask = mask | 1 << token if only_token(mask) is None else 1 << token
            masks[place] = distinct.setdefault(mask, mask)
        return [masks.get(target) for target in sequence.targets]

    @cached_property
    def _vocabulary_or_fault(self) -> Vocabulary | str:
        """Finding a fault takes time too, and every waiting request would repeat that."""
        try:
            return Vocabulary(self.chat, self.width)
        except ValueError as error:
            return _brief(str(error))

    def _compile(self, source: str) -> LLMatcher:
        return LLMatcher(self.vocabulary.tokenizer, source, log_level=0, limits=LIMITS)


class Matcher:
    """One reply's place in its grammar. Any method may raise `ConstraintFailed`."""

    def __init__(self, grammars: Grammars, constraint: Constraint, min_tokens: int) -> None:
        self._grammars, self._constraint, self._min_tokens = grammars, constraint, min_tokens
        self._matcher = grammars.start(constraint)
        self._is_alone = False
        self._ids: list[int] = []
        self._forced = deque(self._checked(LLMatcher.compute_ff_tokens))

    def allowed(self) -> Mask:
        """Never empty: where nothing else may follow, it is the token that ends a turn, also
        before `min_tokens`."""
        if self._forced:
            return 1 << self._forced[0]
        vocabulary = self._grammars.vocabulary
        mask = int.from_bytes(self._checked(LLMatcher.compute_bitmask), "little")
        others = mask & vocabulary.others
        if not others:
            return 1 << vocabulary.eos_token_id
        if len(self._ids) < self._min_tokens:
            return others
        return others | mask & vocabulary.stops

    def consume(self, token: int) -> None:
        self._checked(lambda matcher: matcher.consume_token(token))
        self._ids.append(token)
        if self._forced and self._forced.popleft() != token:
            self._forced.clear()
        if not self._forced and not self._matcher.is_stopped():
            self._forced.extend(self._checked(LLMatcher.compute_ff_tokens))

    def _checked(self, call: Callable[[LLMatcher], T]) -> T:
        result = call(self._matcher)
        if self._matcher.is_error() and not self._is_alone:
            # Other replies may have taken the shared lexer past its limits.
            self._matcher, self._is_alone = self._grammars.start_alone(self._constraint), True
            self._matcher.consume_tokens(self._ids)
            result = call(self._matcher)
        if self._matcher.is_error():
            raise _failure(self._matcher)
        return result


def _failure(matcher: LLMatcher) -> ConstraintFailed:
    cause = _brief(matcher.get_error().removesuffix("<non-verbose/>"))
    if cause == "NoExtensionBias":
        cause = "none of the model's tokens can continue it"
    return ConstraintFailed(f"The reply cannot be held to its constraint: {cause}.")


def _brief(message: str) -> str:
    return textwrap.shorten(message[:2000], 200, placeholder=" …").rstrip(".")
