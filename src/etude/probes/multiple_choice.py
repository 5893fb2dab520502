"""Scores that survive guessing and a liking for one letter: options are rotated, accuracy is
adjusted for chance, and each question is also asked without its image."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from etude.checkers.choice import ChoiceChecker, letters_of
from etude.checkers.number import NumberChecker, is_bare_number
from etude.checkers.options import LETTER, option_spans, options, with_plain_labels
from etude.core.attempt import Attempt, Group, Outcome, Strategy, Verdict
from etude.core.errors import InputError
from etude.core.messages import Message, Text, with_addition
from etude.core.progress import Progress
from etude.core.sampling import Request, Sampler, derive_seed
from etude.core.task import Problem, Task
from etude.core.text import count, excerpt
from etude.core.thinking import without_thinking
from etude.probes import scenes
from etude.probes.measures import Probe, Series, Values, gap, values_of
from etude.strategies.context import StrategyContext
from etude.tasks.options import Options
from etude.tasks.splitting import cluster_ids

ASKED, NO_IMAGE, TOLD = "as asked", "without the image", "told the answer"
FOR_CHOICE = "Think step by step about which option is right."
FOR_NUMBER = "Think step by step, and estimate the number."
MOST_LABELS, MOST_SUBSETS = 10, 50
TOLERANCES = tuple(percent / 100 for percent in range(5, 55, 5))
_LABEL = r"[(\[]?\b[a-j]\b[.)\]]?"
_POINTS_AT_OTHERS = re.compile(
    rf"""
    \b(?:all|none|both|neither|either|any|each|one|two|three)\ (?:of\ )?(?:the\ )?
        (?:above|below|preceding|previous|foregoing|options?|choices?|answers?|others?|these|them)\b
    | \b(?:options?|choices?|answers?|listed|mentioned|of\ the)\ (?:above|below)\b
    | ^(?:all|none|both|neither)(?:\ \w+)?\ (?:is|are)\b
    | ^(?:all|both|neither|either)\W*$
    | {_LABEL}\ ?(?:,?\ (?:and|or|nor|but\ not)\ |[,&+/])\ ?{_LABEL}
    | \b(?:options?|choices?|answers?)\ {_LABEL}
    | \b(?:only|not|as|except)\ {_LABEL}\W*$
    | ^{_LABEL}\ only\b
    | ^(?-i:and|or|nor)$  # "(A) and (B)" within a line was taken for the list of options.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NEW_SENTENCE = re.compile(r"\s[A-Z(]|[.?!;:]\s|[?:]$")
_ECHO = re.compile(rf"\b{LETTER} (?:through|to) {LETTER}\b")


def tasks_for(questions: Sequence[Task], limit: int, seed: int, progress: Progress) -> list[Task]:
    """A sample of the questions, in each condition and rotation. A `kind` is a subset."""
    if len({question.kind for question in questions}) > MOST_SUBSETS:
        raise InputError(f"The questions have over {MOST_SUBSETS} subsets. Name another column.")
    chosen = random.Random(seed).sample(range(len(questions)), min(limit, len(questions)))
    posed = list(map(_rotations, _with_labels_as_options(questions, progress)))
    if fixed := sum(len(posed[place]) < posed[place][0].fields["options"] for place in chosen):
        progress.note(
            f"Not rotating the options of {count(fixed, 'question')}: they are images, point at "
            "each other, or run on into other text."
        )
    return _in_conditions(questions, posed, sorted(chosen), cluster_ids(questions))


def _in_conditions(
    questions: Sequence[Task],
    posed: Sequence[Sequence[Task]],
    chosen: Sequence[int],
    clusters: Sequence[int],
) -> list[Task]:
    tasks = []
    for place in chosen:
        own = {"item": str(place), "cluster": clusters[place], "subset": questions[place].kind}
        for turn, rotated in enumerate(posed[place]):
            for condition, messages in _conditions(rotated).items():
                name = f"{condition} #{questions[place].id} ({place}), rotation {turn}"
                fields = own | {"condition": condition, "options": rotated.fields["options"]}
                tasks.append(Task(name, messages, rotated.answers, fields, condition))
    return tasks


def _recur(answers: Sequence[str]) -> bool:
    return 2 <= len(set(answers)) <= min(MOST_LABELS, len(answers) / 2)


def _are_classes(numbers: Sequence[str], progress: Progress) -> bool:
    """0 and 1 are classes. Other integers that recur may be grades or counts, and stay numbers."""
    if set(numbers) == {"0", "1"}:
        progress.note("The answers 0 and 1 are taken as classes, and listed as options.")
        return True
    if _recur(numbers) and all(map(str.isdecimal, numbers)):
        progress.note(
            f"The answers {', '.join(sorted(set(numbers), key=float))} are scored as numbers, by "
            "relative accuracy. If they are classes or grades, list them in an `options` column."
        )
    return False


def _with_labels_as_options(questions: Sequence[Task], progress: Progress) -> list[Task]:
    """Where they list no options, a few recurring answers, such as yes and no, become those."""
    for task in questions:
        if task.answer is None:
            raise InputError(f"{task.origin}: no answer, and the probe needs one.")
    unlisted = {place: task for place, task in enumerate(questions) if not _letter_of(task)}
    words = {p: task for p, task in unlisted.items() if not is_bare_number(task.answers[0])}
    numbers = {
        p: task.answers[0].removesuffix(".0") for p, task in unlisted.items() if p not in words
    }
    labels = {place: task.answers[0].casefold() for place, task in words.items()}
    if words and not _recur(list(labels.values())):
        first = next(iter(words.values()))
        raise InputError(
            f"{first.origin}: {excerpt(first.answers[0])} is neither one of its question's "
            f"options, nor a number, nor one of 2 to {MOST_LABELS} answers that recur."
        )
    classes = numbers if _are_classes(list(numbers.values()), progress) else {}
    posed = list(questions)
    for answers in (labels, classes):
        listed = Options(sorted(set(answers.values())), [])
        for place, answer in answers.items():
            messages = with_addition(posed[place].messages, listed.listed())
            letter = listed.as_answer(answer, "text")
            posed[place] = replace(posed[place], messages=messages, answers=(letter,))
    return posed


def _letter_of(task: Task) -> str | None:
    listed = options(task.prompt)
    letter = letters_of(task.answers[0], listed) if listed else None
    return letter if letter in listed else None


def _runs_on(prompt: str, spans: Sequence[slice]) -> bool:
    """Whether the last option may hold the text after it. Within a line, nothing marks its end."""
    *others, last = spans
    if "\n" in prompt[others[-1].stop : last.start]:
        return False
    is_longest = len(prompt[last].split()) > max(len(prompt[span].split()) for span in others)
    return is_longest or bool(_NEW_SENTENCE.search(prompt[last]))


def _rotations(task: Task) -> list[Task]:
    """Options that are images, point at others or run on into other text stay in their order."""
    if (letter := _letter_of(task)) is None:
        return [replace(task, fields={"options": 0})]
    prompt = with_plain_labels(task.prompt)
    spans = option_spans(prompt)
    letters, texts = list(spans), [prompt[span] for span in spans.values()]
    task = replace(task, answers=(letter,), fields={"options": len(spans)})
    points_at_others = any(map(_POINTS_AT_OTHERS.search, texts))
    if not all(texts) or points_at_others or _runs_on(prompt, list(spans.values())):
        return [task]
    made = []
    for turn in range(len(texts)):
        text = prompt
        for place, span in reversed(list(enumerate(spans.values()))):
            text = text[: span.start] + texts[place - turn] + text[span.stop :]
        messages = (*task.messages[:-1], task.messages[-1].with_text(text))
        answer = letters[(letters.index(letter) + turn) % len(letters)]
        made.append(replace(task, messages=messages, answers=(answer,)))
    return made


def _conditions(task: Task) -> dict[str, tuple[Message, ...]]:
    request = FOR_CHOICE if task.fields["options"] else FOR_NUMBER
    blind = [replace(message, content=(Text(message.text),)) for message in task.messages]
    answer = options(task.prompt).get(task.answers[0]) or task.answers[0]
    hint = f'The right answer is known to be "{answer}".'
    found = {ASKED: with_addition(task.messages, request)}
    if task.images:
        found[NO_IMAGE] = with_addition(blind, request)
    return found | {TOLD: with_addition(blind, hint, request)}


def in_two_turns(context: StrategyContext) -> Strategy:
    """The model reasons, and is then asked for its answer alone. Only that is read."""

    async def answer(problem: Problem, sampler: Sampler) -> Attempt:
        (reasons,) = await sampler.sample(Request(problem.messages, context.sampling, problem.seed))
        question, closing = problem.messages[-1].text, "So what is the number? Reply with it alone."
        if question.endswith(FOR_CHOICE):
            first, *_, last = options(question)
            closing = f"So which of {first} through {last} is right? Reply with the letter alone."
        messages = (*problem.messages, reasons.message, Message.of("user", closing))
        seed = derive_seed(problem.seed, 1)
        (final,) = await sampler.sample(Request(messages, context.sampling, seed))
        return Attempt(final.text, (reasons, final))

    return answer


def _number(text: str) -> float | None:
    numerator, _, denominator = (NumberChecker().extract(text, "") or "").partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return None


def relative_accuracy(answer: float, truth: float) -> float:
    """VSI-Bench's: the share of the tolerances, from 5% to 50%, that the error stays under."""
    if answer == truth or not truth or not math.isfinite(answer - truth):
        return float(answer == truth)
    # Rounded, since an error of exactly 10% may otherwise fall on either side of 10%.
    error = round(abs(answer - truth) / abs(truth), 12)
    return fmean(error < tolerance for tolerance in TOLERANCES)


def check(task: Task, attempt: Attempt) -> Verdict:
    reply = without_thinking(attempt.reply)
    if task.fields["options"]:
        said = ChoiceChecker().extract(_ECHO.sub("the options", reply), task.prompt)
        score = float(said == task.answer)
    else:
        number = _number(reply)
        said = None if number is None else f"{number:g}"
        score = relative_accuracy(number or 0.0, _number(task.answers[0]) or 0.0)
    if said is None:
        return Verdict(0.0, Outcome.NO_ANSWER)
    return Verdict(score, Outcome.RIGHT if score == 1 else Outcome.WRONG, said)


def _hard(groups: Sequence[Group]) -> Values:
    """The chance that every rotation of a question is answered rightly."""
    shares = defaultdict(list)
    for group in groups:
        if group.task.kind == ASKED:
            scores = (math.nan if each.failed else each.score for each in group.verdicts)
            shares[group.task.fields["item"]].append(fmean(scores))
    return {item: math.prod(own) for item, own in shares.items()}


def series(groups: Sequence[Group]) -> list[Series]:
    facts = {group.task.fields["item"]: group.task.fields for group in groups}
    chances = {item: 1 / own["options"] for item, own in facts.items() if own["options"]}
    choices = [group for group in groups if group.task.fields["options"]]
    numbers = [group for group in groups if not group.task.fields["options"]]

    def scores(among: Sequence[Group], condition: str, **wanted: str) -> Values:
        return values_of(among, lambda _, verdict: verdict.score, condition=condition, **wanted)

    def adjusted(name: str, values: Values) -> Series:
        usual = fmean([chances[item] for item in values] or [0.0])
        return Series(name, gap(values, chances), "gap", scale=1 / (1 - usual))

    told = gap(scores(numbers, TOLD), scores(numbers, NO_IMAGE) or scores(numbers, ASKED))
    control = Series("Told the number, less not told", told, "gap")
    if choices:
        control = adjusted("Told the answer, adjusted for chance", scores(choices, TOLD))
    seen, blind = scores(choices, ASKED), scores(choices, NO_IMAGE)
    found = [
        replace(control, is_control=True),
        Series("Soft accuracy: the mean over rotations", seen),
        Series("Hard accuracy: right in every rotation", _hard(choices)),
        adjusted("Adjusted for chance", seen),
        adjusted("Without the image, adjusted for chance", blind),
        Series("Soft accuracy with the image, less without", gap(seen, blind), "gap"),
        Series("Numbers: relative accuracy", scores(numbers, ASKED)),
        Series("Numbers without the image", scores(numbers, NO_IMAGE)),
    ]
    for subset in sorted({own["subset"] for own in facts.values()} - {""}):
        found += [
            adjusted(f"{subset}: adjusted for chance", scores(choices, ASKED, subset=subset)),
            Series(f"{subset}: relative accuracy", scores(numbers, ASKED, subset=subset)),
        ]
    unread = values_of(groups, lambda _, verdict: verdict.extracted is None, condition=ASKED)
    clusters = {item: own["cluster"] for item, own in facts.items()}
    return [replace(s, clusters=clusters) for s in [*found, Series("Unread replies", unread)]]


def _drawn(items: int, seed: int) -> list[Task]:
    drawn = scenes.questions(items, seed)
    return _in_conditions(drawn, list(map(_rotations, drawn)), range(items), range(items))


MEDICAL = Probe(None, in_two_turns, check, series, 256, from_questions=tasks_for)
SPATIAL = replace(MEDICAL, tasks=_drawn)
