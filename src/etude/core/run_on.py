"""Finds where a reply runs on into a question or a turn of its own, as base models do.

A question is the reply's own if it follows an answer and is a new one. The prompt's question asked
again, a doubt about the answer, and sub-questions on the way to it are all part of the reply.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from etude.core.questions import ANSWER_LABELS, QUESTION_LABELS, TURN_LABELS, Asked, Label, Wording
from etude.core.thinking import CODE, thoughts, without_thinking

QUESTION_CHARACTERS = 1000
"""A question is judged by so much of it."""
BARE_WORDS = 2
"""A first line of so few words and numbers is an answer."""
STORY_WORDS = 10
"""A question of so many words, most of them new, tells a story of its own."""

_END_TOKEN = (
    r"<\|(?:endoftext|end_of_text|im_end|im_start|eot_id|eom_id|start_header_id|begin_of_text"
    r"|end|eot|eos|return|user|endofturn|end_of_turn|END_OF_TURN_TOKEN|START_OF_TURN_TOKEN)\|>"
    r"|<\|start\|>user|<[|｜](?:end▁of▁sentence|begin▁of▁sentence|User)[|｜]>"
    r"|<(?:end_of_turn|start_of_turn|eos|turn\||\|turn|seed:eos|/s)>|\[INST\]|\[\|endofturn\|\]"
)
_TOKEN_OR_CODE = re.compile(rf"{CODE}|<s>[^<\n]*+</s>|(?<![\"'“])(?P<token>{_END_TOKEN})")
_LINE = re.compile(
    # Some models begin the next example straight after a full stop.
    r"(?:\d{1,3}\. (?=Q|P))?[^\n]+?"
    r"(?:(?<=[.!?。$}])(?= ?(?:Human:|User:|Question:|Problem:|Q:|\[Question\]|You are an AI))|$)",
    re.MULTILINE,
)
_FENCE = re.compile(r"\s*(?:```|~~~)[^`]*$")
_FINAL = re.compile(r"final answer|^#### *[-$]?[\d.,/]+\s*$|</answer>|最终答案", re.IGNORECASE)
_ANSWERED = re.compile(
    r"\\boxed|\\fbox|</answer>|^#### *[-$]?\d[^ ]*\s*$|答案[是为為]|答えは|답은"
    r"|\b(?:answer|(?:correct|right|best) (?:option|choice))[*_]{0,3}(?: is\b| ?[:=])(?=.{0,9}\w)"
    r"|\b(?:respuesta|resposta|risposta|réponse|antwort|antwoord)(?: \w+)? "
    r"(?:es|é|è|est|ist|lautet|is)\b",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(
    r"[:：][*_ ]*$|^\W*(?:sure|ok|okay|alright|certainly|well|hmm+|first|next|to (?:solve|find))\b"
    r"|\b(?:let(?:['’]s| us| me)|(?:we|i)(?:['’]ll| will| need| must| can| should)|step[- ]by"
    r"|break\w* (?:\w+ ){0,2}(?:down|into)|sub-?(?:question|problem)s?)\b|^\W*step \d|^#",
    re.IGNORECASE,
)
_SECOND_THOUGHT = re.compile(
    r"(?:^|\? )\W{0,3}(?:wait|hmm+|hold on|oops|actually|but|sorry|correction)\b|\? No\b"
    r"|(?<!to )\bwait[,.!]"
    r"|\b(?:re-?read|re-?check|double-check|misread|miscounted|miscalculated|my mistake)"
    r"|\blet(?:['’]s| us| me) (?:check|verify|read|look|restate)"
    r"|\b(?:i|we) (?:\w+ ){0,4}(?:wrong(?:ly)?|incorrectly|forgot|mistake|error|instead)\b"
    r"|\b(?:is|was) (?:that|this|it|my \w+|[\d.,]+) (?:\w+ )?(?:right|correct|wrong)\b"
    r"|\b(?:did|have) (?:i|we)\b|\b(?:that|this)(?:['’]s| is| was) (?:wrong|incorrect|not right)"
    r"|等等|不对",
    re.IGNORECASE,
)
_ANOTHER = re.compile(
    r"\b(?:another|next|similar|new|following) (?:one|problem|question|example|exercise)", re.I
)
_WORKING = re.compile(r"=|\b(?:we|I|[Ll]et)\b|^(?:If|So|Now|Then|What|How|Is|Can|Could)\b")
_COMMAND = re.compile(
    r"\b(?:find|compute|calculate|evaluate|solve|simplify|determine|express|convert|factor|expand"
    r"|prove|show|write|give|name|list|add|multiply|divide|subtract|what|how|which)\b",
    re.IGNORECASE,
)
_RESULT = re.compile(r"= ?[-$]?\d[^=:]{0,30}$")
_QUESTION_END = re.compile(r"[?？؟]|(?i:\b(?:the answer is|answer:|solution:))| A:")
_ANSWERED_IN_LINE = re.compile(r"(?<=[?？]) (?:The answer is|Answer:|A:)")
_EXERCISE = re.compile(
    r"(?:\d{1,3}[.)] )?(?:Compute|Calculate|Evaluate|Solve|Simplify|Find) [^=:]*+$"
)
_SYSTEM_PROMPT = re.compile(r"You are an? (?:AI|helpful)\b[^.\n]{0,30}assistant")
_OF_THE_REPLY = re.compile(r"(?i)(?:i|we|that|this)\b")
_OPERATION = re.compile(r"\d ?[-+*/×÷] ?\d")
_LIST_NUMBER = re.compile(r"^\W{0,4}\d{1,3}[.)] ")
_PARTS_OF_WORKING = ("input", "example", "task")
"""Labels that working has too, where they ask nothing."""
_QUESTION_MARKS = ("?", "？", "؟")


def run_on_at(text: str, prompt: str = "", *, is_whole: bool = True) -> int | None:
    """Where a reply stops answering `prompt`, if it goes on after that. It takes linear time.

    Args:
        is_whole: False for a reply that is still being written. Then what could yet turn out to
            belong to it is not reported.
    """
    reader = _Reader(_asked(prompt), is_whole)
    for start, end in _outside_thinking(text):
        token = _end_token(text, start, end)
        found = reader.read(text, start, end if token is None else token)
        if found is not None:
            return found
        if token is not None:
            return token
    return None


def before_run_on(text: str, prompt: str = "") -> str:
    """A reply, with any thinking, as far as it answers `prompt`."""
    end = run_on_at(text, prompt)
    return text if end is None else text[:end].rstrip()


def answer_text(reply: str, prompt: str = "") -> str:
    """The part of a reply in which to look for its answer: no thinking, and no run-on."""
    return without_thinking(before_run_on(reply, prompt)).strip()


def may_run_on(line: str, prompt: str) -> bool:
    """A quick test that is true of any line which shows a run-on, and of few others."""
    if _TOKEN_OR_CODE.search(line) or any(mark in line for mark in _QUESTION_MARKS):
        return True
    if any(_EXERCISE.match(part) or _SYSTEM_PROMPT.search(part) for part in line.split("\n")):
        return True
    names = QUESTION_LABELS | TURN_LABELS | _asked(prompt).labels | {"assistant"}
    labels = (Label.of(part) for part in _LINE.findall(line))
    return any(label is not None and label.name in names for label in labels)


@lru_cache(maxsize=256)
def _asked(prompt: str) -> Asked:
    return Asked(prompt)


def _outside_thinking(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    for thought in thoughts(text):
        yield position, thought.start
        position = thought.end
    yield position, len(text)


def _end_token(text: str, start: int, end: int) -> int | None:
    """The first leaked end or turn token that follows any words."""
    has_words = False
    for found in _TOKEN_OR_CODE.finditer(text, start, end):
        has_words = has_words or not found["token"] or bool(text[start : found.start()].strip())
        # gpt-oss ends each of its channels so, and goes on.
        goes_on = text.startswith("<|end|><|start|>assistant", found.start())
        if found["token"] and has_words and not goes_on:
            return found.start()
        start = found.end()
    return None


def _prose_lines(text: str, start: int, end: int) -> Iterator[tuple[int, str]]:
    """With their places, and without blank lines, rules, formulas' brackets and fenced code."""
    in_code = False
    for line in _LINE.finditer(text, start, end):
        if _FENCE.match(line[0]):
            in_code = not in_code
            yield line.start(), "```"
        elif not in_code and line[0].strip().strip("-*_=$\\[]"):
            yield line.start(), line[0].rstrip()


def _is_objection(label: Label, line: str, wording: Wording) -> bool:
    """As in "Problem: that leaves out the tax.", which finds a fault and sets no task."""
    is_remark = label.name.startswith("probl") and not label.number and label.rest.endswith(".")
    is_brief = len(wording.numbers) < 2 and len(wording.words) < STORY_WORDS
    is_answered = _QUESTION_END.search(line) and not _OF_THE_REPLY.match(line)
    return is_remark and is_brief and not (is_answered or "?" in line or _COMMAND.search(line))


class _Reader:
    """Reads a reply line by line, and keeps what it has said so far."""

    def __init__(self, asked: Asked, is_whole: bool) -> None:
        self._asked, self._is_whole = asked, is_whole
        self._said: list[str] = []
        self._has_answer = self._has_final_answer = False
        self._last_is_answer = False
        self._is_under_heading = False
        """Whether the last line was only a label such as `Answer:`."""
        self._has_asked_again = False
        """Once may lead to a correction. Twice is a loop."""
        self._sub_questions: set[str] = set()
        """The labels under which the reply has asked questions on the way to its answer."""
        self._words: set[str] = set()
        self._numbers: set[str] = set()
        self._lines_counted = 0

    def read(self, text: str, start: int, end: int) -> int | None:
        lines = list(_prose_lines(text, start, end))
        labels = [Label.of(line) for _, line in lines]
        replies = (i for i, label in enumerate(labels) if label and label.name == "assistant")
        last_reply = max(replies, default=-1)
        for index, ((place, line), label) in enumerate(zip(lines, labels, strict=True)):
            following = [each for _, each in lines[index + 1 : index + 3]]
            if label is not None and self._heads_a_question(label):
                if not label.rest and not following and not self._is_whole:
                    return None
                question, *after = [label.rest, *following] if label.rest else following or [""]
                if after and question.replace(" ", "").isalpha() and not Label.of(after[0]):
                    question += " " + after.pop(0)  # As in "Solve", and then a formula.
                if self._runs_on_at_label(label, question, bool(after), index < last_reply):
                    return place
            elif self._sets_new_task(line):
                return place
            else:
                self._note_answer(line, label)
            self._said.append(line)
        return None

    def _heads_a_question(self, label: Label) -> bool:
        names = (QUESTION_LABELS, TURN_LABELS, self._asked.labels)
        return any(label.name in each for each in names)

    def _note_answer(self, line: str, label: Label | None) -> None:
        is_labelled = label is not None and (
            label.name in ANSWER_LABELS or label.name == self._asked.cue
        )
        is_marked = is_labelled or bool(_ANSWERED.search(line))
        is_empty = label is not None and not label.rest
        is_heading = is_marked and (is_empty or line.endswith(":"))
        self._last_is_answer = not is_heading and (is_marked or self._is_under_heading)
        self._is_under_heading = is_heading
        if self._last_is_answer:
            self._has_answer = True
        if _FINAL.search(line) and self._has_answer:
            self._has_final_answer = True

    def _runs_on_at_label(self, label: Label, line: str, goes_on: bool, is_replied: bool) -> bool:
        """`line` holds the question. `is_replied` says that an assistant's turn follows."""
        line = line[:QUESTION_CHARACTERS]
        ending = _QUESTION_END.search(line)
        question, remainder = (
            (line[: ending.start()], line[ending.end() :]) if ending else (line, "")
        )
        wording = Wording.of(question)
        is_repeated = self._asked.is_repeated_by(wording)
        if label.name in TURN_LABELS:
            looks_like_turn = is_replied or ending is not None or not line
            runs_on = self._has_final_answer or self._ends_in_answer()
            runs_on = runs_on or (looks_like_turn and (self._has_answer or self._has_spoken()))
        elif (label.name, label.number) in self._asked.parts and self._sub_questions:
            runs_on = False
        elif is_repeated:
            # With nothing after it, it could only be mistaken for the answer.
            is_last = self._is_whole and not goes_on and not remainder.strip()
            is_answered = self._has_answer or self._ends_in_answer()
            runs_on = is_answered and (is_last or self._has_asked_again)
            self._has_asked_again = is_answered
        else:
            runs_on = self._is_new_question(label, line, wording)
        if not runs_on:
            is_question = ending is not None and ending[0] in _QUESTION_MARKS
            is_step = label.number or label.name in _PARTS_OF_WORKING or is_question
            if is_step and not self._has_answer and (label.number or not is_repeated):
                self._sub_questions.add(label.name)
            self._note_answer(label.rest, None)
        return runs_on

    def _is_new_question(self, label: Label, line: str, wording: Wording) -> bool:
        if not self._said or _SECOND_THOUGHT.search(line):
            return False
        last = self._said[-1]
        if _ANOTHER.search(last) and (self._has_answer or len(self._said) > 1):
            return not self._sub_questions
        if self._ends_in_doubt() or _is_objection(label, line, wording):
            return False
        if self._has_final_answer:
            return True
        if label.name in self._sub_questions:
            is_settled = _ANSWERED.search(last) and not Label.of(last) and not label.number
            if is_settled:
                return self._is_unrelated(wording)
            is_story = self._is_new_story(wording) and len(wording.numbers) > 1
            return is_story and self._ends_in_answer() and not self._builds_on_reply(wording)
        if self._has_answer or self._ends_in_answer():
            return True
        if label.name not in QUESTION_LABELS:  # A reply may go through its prompt's fields.
            return self._asked.has_examples and self._has_spoken() and self._is_unrelated(wording)
        if self._is_new_story(wording) and _QUESTION_END.search(line) and not last.endswith(":"):
            return True
        if not self._has_spoken():
            return False
        is_cued = label.name in self._asked.labels and self._asked.has_examples
        asks = label.name not in _PARTS_OF_WORKING or _QUESTION_END.search(line)
        return is_cued or label.is_new or bool(asks and self._is_unrelated(wording))

    def _sets_new_task(self, line: str) -> bool:
        """For a line with no label: a question, an exercise, or the system prompt of a new chat."""
        if line.rstrip("*_$ ").endswith(_QUESTION_MARKS):
            return self._runs_on_unlabelled(line)
        if _SYSTEM_PROMPT.match(line.lstrip()):
            return self._has_answer or self._ends_in_answer()
        question, *answer = _ANSWERED_IN_LINE.split(line, maxsplit=1)
        if not (answer or _EXERCISE.match(line)) or not self._ends_in_answer():
            return False
        return self._runs_on_unlabelled(question)

    def _runs_on_unlabelled(self, line: str) -> bool:
        line = _LIST_NUMBER.sub("", line[:QUESTION_CHARACTERS])
        wording = Wording.of(line)
        if self._asked.is_repeated_by(wording):
            return False
        if self._has_spoken() and self._is_new_story(wording) and len(wording.numbers) > 1:
            is_working = _WORKING.search(line) or _SECOND_THOUGHT.search(line)
            return not (self._sub_questions or is_working)
        if not self._ends_in_answer():
            if not self._has_answer:
                self._sub_questions.add("")
            return False
        if self._sub_questions and not self._has_final_answer:
            return False
        offers_answer = _ANSWERED.search(line) or line.startswith(("Or ", "or "))
        if offers_answer or _SECOND_THOUGHT.search(line):
            return False
        opening = line.casefold().split()[:3]
        if len(opening) == 3 and opening == self._asked.question.casefold().split()[:3]:
            return not self._builds_on_reply(wording)
        has_sum = len(wording.numbers) > 1 or bool(_OPERATION.search(line))
        return has_sum and bool(self._asked.question) and self._is_unrelated(wording)

    def _has_spoken(self) -> bool:
        """Whether the reply has said something, and is not just leading up to more."""
        if not self._said:
            return False
        return bool(_RESULT.search(self._said[-1])) or not _LEAD_IN.search(self._said[-1])

    def _ends_in_answer(self) -> bool:
        if not self._said:
            return False
        last = self._said[-1]
        label = Label.of(last)
        if self._last_is_answer:
            return True
        if len(self._said) > 1 or last.endswith(_QUESTION_MARKS) or not self._has_spoken():
            return False
        wording = Wording.of(last)
        has_field = label is not None and bool(label.rest)
        return len(wording.words) + len(wording.numbers) <= BARE_WORDS and not has_field

    def _ends_in_doubt(self) -> bool:
        """Whether the last line has second thoughts, after any answer in it."""
        last = self._said[-1]
        answer_end = max((found.end() for found in _ANSWERED.finditer(last)), default=0)
        return bool(_SECOND_THOUGHT.search(last, answer_end))

    def _count_said(self) -> None:
        for line in self._said[self._lines_counted :]:
            wording = Wording.of(line)
            self._words.update(wording.words)
            self._numbers.update(wording.numbers - self._asked.numbers)
        self._lines_counted = len(self._said)

    def _builds_on_reply(self, wording: Wording) -> bool:
        self._count_said()
        return bool(wording.numbers & self._numbers)

    def _new_words(self, wording: Wording) -> int:
        self._count_said()
        known = (self._asked.words, self._words)
        return sum(not any(word in each for each in known) for word in wording.words)

    def _is_new_story(self, wording: Wording) -> bool:
        is_long = len(wording.words) >= STORY_WORDS and bool(self._asked.question)
        return is_long and self._new_words(wording) > len(wording.words) / 2

    def _is_unrelated(self, wording: Wording) -> bool:
        """Whether a question brings numbers of its own, or else is mostly about something else."""
        new_words = self._new_words(wording)
        is_elsewhere = new_words > max(2, len(wording.words) / 2)
        if wording.numbers - self._asked.numbers - self._numbers:
            return is_elsewhere or not self._builds_on_reply(wording)
        if self._asked.numbers:
            return is_elsewhere and len(wording.numbers) > 1
        return new_words >= max(1, len(wording.words) / 2)
