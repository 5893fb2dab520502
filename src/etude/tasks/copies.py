"""Finds near copies: one text with another number, name, greeting or signature, or a few changes.

Wording alone cannot tell a copy from a template: "Ticket 17: my card is lost" and "Is 17 prime?"
both recur with other numbers. So wording only proposes a family of prompts, and their answers
decide. Where the answers stay the same, what differs does not matter, and the family is of copies.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex
from rapidfuzz.distance import OSA, LCSseq

from etude.tasks.graph import components, places_by
from etude.tasks.minhash import candidate_pairs
from etude.tasks.spelling import respelled

SHORT_CLAUSE = 4
"""Words. A clause of no more, at either end of a prompt, may be a greeting or a signature."""
WORDS_PER_CHANGE, CHARACTERS_PER_TYPO, MOST_TYPOS = 6, 15, 2
LEAST_EXTENDED, MOST_ADDED = 6, 12
"""Words of a prompt, and those that a copy may add at one end."""
LEAST_FOOTERS, FOOTER_SHARE = 3, 0.005
"""Added words are a footer if so many prompts, and such a share of all, occur with and without."""
MOST_DISSENT = 0.4
"""The share of other answers that a family of copies may have, relative to the whole file's."""
MOST_UNCONFIRMED = 32
"""A larger family is taken for a template, unless its answers agree."""

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_ADDRESS = regex.compile(r"https?://\S+|(?<![\w.+-])[\w.+-]++@[\w.-]+")
_TOKEN = regex.compile(r"\w++(?:['’]\w+|(?<=\d)[-/.:,]\d\w*)*|[.,;:!?\n()\[\]|–—。、।؟،]")
_STOPS, _QUESTION_MARKS = frozenset(".,;:!?\n()[]|–—。、।؟،"), ("?", "؟")
_TAG = regex.compile(r"</?(?:p|div|span|br|b|i|em|strong|html|body) ?/?>")
_INVISIBLE_OR_ACCENT = regex.compile(r"\p{Cf}|[\u0300-\u036f]")
_DIGIT = regex.compile(r"\d")
_CODE = regex.compile(r"[=_^{}\\]")

_COURTESIES = frozenset(
    {"hi", "hello", "hey", "please", "pls", "plz", "thanks", "thx", "asap", "urgent", "re", "fw"}
    | {"fwd", "hallo", "bitte", "danke", "bonjour", "merci", "svp", "hola", "gracias"}
)
"""These may stand in a sentence, where no stop sets them off as a greeting."""

Family = list[int]


class _Least(NamedTuple):
    """The words that copies must share, by what their answers say. Fewer are alike by chance."""

    agreeing: int
    prose: int
    unanswered: int


OTHER_NUMBERS = _Least(agreeing=1, prose=4, unanswered=8)
OTHER_COURTESIES = _Least(agreeing=3, prose=5, unanswered=8)
OTHER_NAMES = _Least(agreeing=6, prose=8, unanswered=10)
OTHER_POLITENESS = _Least(agreeing=3, prose=5, unanswered=8)
OTHER_ORDER = _Least(agreeing=6, prose=14, unanswered=20)
MISTYPED = _Least(agreeing=4, prose=6, unanswered=10)
REWORDED = _Least(agreeing=10, prose=14, unanswered=20)


@dataclass(frozen=True, slots=True)
class _Clause:
    """Its words, in lower case and parted by spaces."""

    whole: str
    without_numbers: str
    without_names: str
    bare: str
    """With neither."""
    is_question: bool


@dataclass(frozen=True, slots=True)
class _Prompt:
    """Its text with more and more left out."""

    without_numbers: str
    body_without_names: str
    """The body is what stands between any greeting and any signature."""
    body_without_numbers: str
    bare_clauses: tuple[str, ...]
    """Of the body, with neither names nor numbers."""
    question: str


def families_of_copies(prompts: Sequence[str], answers: Sequence[str]) -> Iterator[Family]:
    """Places in `prompts`, which all differ. An answer may be empty. Families may overlap."""
    read = list(map(_read, prompts))
    bare = [" ".join(prompt.bare_clauses) for prompt in read]
    vote = _Vote(prompts, answers, bare)
    own = _without_shared_clauses(read, vote)
    for texts, least in (
        ([prompt.without_numbers for prompt in read], OTHER_NUMBERS),
        ([prompt.body_without_numbers for prompt in read], OTHER_COURTESIES),
        ([prompt.body_without_names for prompt in read], OTHER_NAMES),
        (bare, OTHER_NAMES),
        (own, OTHER_NAMES),
        (respelled(bare), OTHER_NAMES),
        ([" ".join(sorted(text.split())) for text in bare], OTHER_ORDER),
        ([_without_courtesies(prompt.without_numbers) for prompt in read], OTHER_POLITENESS),
    ):
        for text, family in places_by(texts).items():
            if len(family) > 1 and vote.confirms(family, _length(text), least):
                yield family
    yield from _extended_copies([prompt.without_numbers for prompt in read], vote)
    for texts in [bare] if own == bare else [bare, own]:
        yield from _edited_copies(texts, read, vote)


class _Vote:
    """Asks the answers of prompts that share some wording whether that wording settles them."""

    def __init__(self, prompts: Sequence[str], answers: Sequence[str], bare: Sequence[str]) -> None:
        """`bare` has each prompt with all that may differ between copies left out."""
        self._bare, self._alike = bare, Counter(bare)
        self._prompts, self._replies = prompts, answers
        self._answers = [" ".join(answer.casefold().split()).strip(" .!") for answer in answers]
        self._uses = Counter(filter(None, self._answers))
        self._total = self._uses.total()

    def agrees(self, family: Family) -> bool | None:
        """None if the answers cannot tell: there are none, the whole file has the same one, or
        they are prose, which differs whatever was asked."""
        answered = [place for place in family if self._answers[place]]
        if len(answered) < 2:
            return None
        uses = Counter(self._answers[place] for place in answered)
        commonest = max(uses, key=lambda answer: (uses[answer], answer))
        dissent = 1 - uses[commonest] / len(answered)
        usual_dissent = 1 - self._uses[commonest] / self._total
        if not usual_dissent:
            return None
        if dissent <= MOST_DISSENT * usual_dissent:
            return True
        if len(family) > MOST_UNCONFIRMED:
            return False
        prose = sum(_is_prose(self._replies[place], self._prompts[place]) for place in answered)
        return None if prose > len(answered) / 2 else False

    def confirms(self, family: Family, words: int, least: _Least) -> bool:
        """Whether prompts that share so many words are copies."""
        if words < least.agreeing:
            return False
        if (agrees := self.agrees(family)) is not None:
            return agrees
        has_answers = any(self._answers[place] for place in family)
        enough = least.prose if has_answers else least.unanswered
        alike = max(len(family), *(self._alike[self._bare[place]] for place in family))
        return words >= enough and alike <= MOST_UNCONFIRMED

    def is_template(self, family: Family) -> bool:
        agrees = self.agrees(family)
        return len(family) > MOST_UNCONFIRMED if agrees is None else not agrees


def _is_prose(answer: str, prompt: str) -> bool:
    """Sentences, and not a name, a label, code, or working that ends in a result."""
    if _CODE.search(answer):
        return False
    tokens = _tokens(answer)
    words = [token for token in tokens if token not in _STOPS]
    least = SHORT_CLAUSE if len(words) < len(tokens) else 2 * SHORT_CLAUSE
    results = filter(_DIGIT.search, words[-SHORT_CLAUSE:])
    return len(words) > least and all(result in prompt for result in results)


def _without_shared_clauses(prompts: Sequence[_Prompt], vote: _Vote) -> list[str]:
    """Without the instructions, contexts and courtesies that come with all kinds of answers."""
    users = defaultdict(list)
    for place, prompt in enumerate(prompts):
        for clause in set(prompt.bare_clauses):
            users[clause].append(place)
    shared = {c for c, family in users.items() if len(family) > 1 and vote.is_template(family)}
    return [" ".join(c for c in prompt.bare_clauses if c not in shared) for prompt in prompts]


def _without_courtesies(text: str) -> str:
    return " ".join(word for word in text.split() if word not in _COURTESIES)


def _extended_copies(texts: Sequence[str], vote: _Vote) -> Iterator[Family]:
    """A whole prompt, and the same with a header or footer that other prompts get too. Only
    answers that agree confirm these, since the added words may ask something else."""
    users = places_by(texts)
    extended = defaultdict(list)
    for text, places in users.items():
        without_start = without_end = text
        for _ in range(min(MOST_ADDED, _length(text) - LEAST_EXTENDED)):
            without_start = without_start.partition(" ")[2]
            without_end = without_end.rpartition(" ")[0]
            if without_start in users:
                extended[text.removesuffix(without_start)].append(users[without_start] + places)
            if without_end in users:
                extended[text.removeprefix(without_end)].append(users[without_end] + places)
    least = max(LEAST_FOOTERS, FOOTER_SHARE * len(users))
    for families in extended.values():
        if len(families) >= least:
            yield from filter(vote.agrees, families)


def _edited_copies(
    texts: Sequence[str], prompts: Sequence[_Prompt], vote: _Vote
) -> Iterator[Family]:
    """Typos are put to the vote alone first, so that a looser likeness cannot hide them."""
    users = places_by(texts)
    distinct = sorted(text for text in users if _length(text) >= MISTYPED.agreeing)
    questions = [min(prompts[place].question for place in users[text]) for text in distinct]
    mistyped, reworded = [], []
    for one, other in candidate_pairs(distinct):
        if _is_mistyped(distinct[one], distinct[other]):
            mistyped.append((one, other))
        elif _is_reworded(distinct[one], distinct[other]) and _ask_the_same(
            questions[one], questions[other]
        ):
            reworded.append((one, other))
    for links, least in ((mistyped, MISTYPED), (mistyped + reworded, REWORDED)):
        for alike in places_by(components(len(distinct), links)).values():
            if len(alike) > 1:
                family = [place for number in alike for place in users[distinct[number]]]
                words = max(_length(distinct[number]) for number in alike)
                if vote.confirms(family, words, least):
                    yield family


def _is_mistyped(one: str, other: str) -> bool:
    most = min(MOST_TYPOS, max(len(one), len(other)) // CHARACTERS_PER_TYPO)
    return OSA.distance(one, other, score_cutoff=most) <= most


def _is_reworded(one: str, other: str) -> bool:
    words, others = one.split(), other.split()
    if max(len(words), len(others)) < REWORDED.agreeing:
        return False
    most = max(len(words), len(others)) // WORDS_PER_CHANGE
    return LCSseq.distance(words, others, score_cutoff=most) <= most


def _ask_the_same(one: str, other: str) -> bool:
    """Two questions about one long text are few of its words, and still two tasks."""
    return not (one and other) or LCSseq.normalized_distance(one.split(), other.split()) < 1 / 3


def _read(text: str) -> _Prompt:
    clauses = list(_clauses(text))
    body = _body(clauses)
    return _Prompt(
        without_numbers=_joined(clause.without_numbers for clause in clauses),
        body_without_names=_joined(clause.without_names for clause in body),
        body_without_numbers=_joined(clause.without_numbers for clause in body),
        bare_clauses=tuple(clause.bare for clause in body if clause.bare),
        question=next((clause.bare for clause in reversed(body) if clause.is_question), ""),
    )


def _tokens(text: str) -> list[str]:
    """Words and stops. An address counts as a number, and in scripts that have no spaces each
    character as a word."""
    if not text.isascii():
        text = _INVISIBLE_OR_ACCENT.sub("", unicodedata.normalize("NFKD", text))
        text = _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", text))
    if "<" in text:
        text = _TAG.sub(" ", text)
    if "@" in text or "://" in text:
        text = _ADDRESS.sub("0", text)
    tokens: list[str] = _TOKEN.findall(text)
    return tokens


def _clauses(text: str) -> Iterator[_Clause]:
    words: list[str] = []
    for token in [*_tokens(text), "."]:
        if token not in _STOPS:
            words.append(token)
        elif words:
            yield _clause(words, is_question=token in _QUESTION_MARKS)
            words = []


def _clause(words: list[str], *, is_question: bool) -> _Clause:
    """A name is a word with a capital, unless it comes first or every word has one."""
    numbers = {word for word in words if not word.isalpha() and _DIGIT.search(word)}
    names = {word for word in words[1:] if word[0].isupper() and word != "I"} - numbers
    whole = " ".join(words).casefold()
    if names and not any(word.islower() for word in words):
        names = set()

    def without(dropped: set[str]) -> str:
        return " ".join(w for w in words if w not in dropped).casefold() if dropped else whole

    return _Clause(whole, without(numbers), without(names), without(numbers | names), is_question)


def _body(clauses: list[_Clause]) -> list[_Clause]:
    """From the first clause that says something to the last. With none, the longest."""
    telling = [
        place
        for place, clause in enumerate(clauses)
        if clause.is_question or _length(clause.bare) > SHORT_CLAUSE
    ]
    if telling:
        return clauses[telling[0] : telling[-1] + 1]
    return sorted(clauses, key=lambda clause: len(clause.bare))[-1:]


def _joined(texts: Iterable[str]) -> str:
    return " ".join(filter(None, texts))


def _length(text: str) -> int:
    return text.count(" ") + 1 if text else 0
