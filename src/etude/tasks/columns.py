"""Which column holds the prompt, the answer and the reply."""

import string
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from etude.core.errors import InputError
from etude.core.task import column_key as key

# Earlier tiers win. Two names from one tier are ambiguous, and refused.
NAMES: dict[str, tuple[tuple[str, ...], ...]] = {
    "reply": (
        ("reply",),
        ("response", "completion", "prediction", "model_output", "model_answer", "generation"),
        ("output",),
        ("canonical_solution", "code"),
    ),
    "prompt": (
        ("prompt",),
        ("messages", "conversation", "conversations"),
        ("question", "problem", "query", "instruction", "input", "prompts", "questions", "q"),
        ("text", "sentence", "message", "utterance", "review", "task"),
    ),
    "answer": (
        ("answer", "answers", "accepted_answers"),
        ("reference", "target", "expected", "ground_truth", "gold", "references"),
        ("expected_answer", "expected_output", "correct_answer", "final_answer"),
        ("label", "intent", "sentiment"),
        ("category", "class", "output", "solution", "completion", "response"),
        ("a",),
    ),
}
LATER_ANSWERS = (
    *("reference_answer", "ideal", "ideal_answer", "correct_label"),
    *("gold_answer", "golden_answers", "ground_truth_answer"),
)
"""Since version 4, a tier before that of `label`."""
CHOSEN = ("chosen", "preferred", "better", "winner", "preferred_output", "chosen_response")
REJECTED = (
    *("rejected", "dispreferred", "worse", "loser"),
    *("non_preferred_output", "rejected_response"),
)
TOPICS = ("category", "class")
"""Beside replies to learn, these sort the rows and are no answers."""
CLASS_NAMES = (*NAMES["answer"][3], *TOPICS)
"""Beside SQL or function calls, these sort the rows too."""
ALIASES = ("aliases", "answer_aliases")
LISTS = ("answers", "accepted_answers", "references", "golden_answers", *ALIASES)
SYSTEM = ("system_prompt", "system_message", "system_instruction")
"""Further names for `system`."""
CHATS = NAMES["prompt"][1]
OPTION_KEYS = (
    ("answer_key", "answerkey", "answer_letter", "answer_idx", "answer_index", "answer_label"),
    ("correct_option", "correct_choice", "correct_letter", "correct_index", "gold_index"),
    ("correct", "key", "cop"),
)
"""Further tiers of names for the answer, beside options."""
LABEL_LISTS = (("labels", "intents"), ("tags", "categories"))
"""And where a row has nothing else that could be the answer."""
TOOLS = ("tools", "functions")
VERSION = 4
"""Of the way in which rows are read. Version 1 joined no context or options, stripped indentation,
took a list of labels for alternatives and a workbook's numbers unrounded, and knew no marks.
Version 2 showed a model no tools of a row's own, and took no call for an answer. Version 3 knew
neither `LATER_ANSWERS` nor the layouts of `foreign_rows`, and kept the nulls in an Arrow object."""


@dataclass(frozen=True)
class Wanted:
    """What the user said about the columns."""

    prompt_column: str | None = None
    answer_column: list[str] | str | None = None
    """Several make an object. In one text, commas part them, unless a column has that name."""
    reply_column: str | None = None
    prompt_template: str | None = None
    needs_reply: bool = False
    needs_answer: bool = True
    usual_prompt: str | None = None
    """A name that wins over the common ones, if the file has it."""
    usual_answer: list[str] | str | None = None
    """Stands for `answer_column`, if the file has all that it names."""
    last_prompt: str | None = None
    """A name that holds the prompt if no other does."""
    replies: tuple[str, ...] = ()
    """Names of further columns that are learned from."""
    has_few_replies: bool = False
    """Whether only some rows have one, so that the rest still need an answer."""
    demonstrations: tuple[str, ...] = ()
    """Those of them that may hold a demonstration, the likeliest first."""
    reasoning: tuple[str, ...] = ()
    """Names of columns with the reasoning that leads to a reply."""
    version: int = VERSION
    bare_prompts: bool = False
    """Whether prompts are built as in version 1, for a run that was trained on those."""
    trained_with: tuple[str, ...] | None = None
    """If a run is asked, the columns that it joined to `usual_prompt`."""
    shows_tools: bool = True
    """Whether a row's own tools are shown to the model. Not beside tools that really run."""
    image_column: tuple[str, ...] = ()
    usual_images: tuple[str, ...] | None = None
    """If a run is asked, its columns of images. With none, no column is taken for one."""
    opens_images: bool = True
    """Not where they only tell rows apart."""
    keeps_masks: bool = False
    """Whether regions keep theirs. No model can write one, so they are not taught as text."""
    has_images: bool = False
    """Whether the file turned out to have some. Then the template may be one fixed question."""

    def named(self) -> list[str]:
        """The columns that the user named."""
        answers = (*answer_names(self.answer_column, ()), *_listed(self.answer_column))
        flags = (self.prompt_column, *dict.fromkeys(answers), self.reply_column)
        return [*filter(None, flags), *self.template_fields()]

    def names(self) -> dict[str, tuple[tuple[str, ...], ...]]:
        """The tiers of names for each role that is wanted."""
        needed = {"reply": self.needs_reply, "prompt": True, "answer": self.needs_answer}
        tiers = {role: NAMES[role] for role in NAMES if needed[role]}
        if self.needs_answer and self.version > 3:
            tiers["answer"] = (*NAMES["answer"][:3], LATER_ANSWERS, *NAMES["answer"][3:])
        if self.usual_prompt:
            tiers["prompt"] = ((key(self.usual_prompt),), *tiers["prompt"])
        if self.last_prompt:
            tiers["prompt"] = (*tiers["prompt"], (key(self.last_prompt),))
        return tiers

    def for_columns(self, names: Sequence[str]) -> "Wanted":
        """An instruction and its input or context are one prompt, as in Alpaca and Dolly."""
        spelled = {key(name): name for name in names}
        rest = spelled.get("input") or spelled.get("context")
        is_open = not (self.prompt_column or self.prompt_template or "prompt" in spelled)
        if is_open and rest and "instruction" in spelled:
            return replace(self, prompt_template=f"{{{spelled['instruction']}}}\n\n{{{rest}}}")
        return self

    def template_fields(self) -> list[str]:
        try:
            parts = string.Formatter().parse(self.prompt_template or "")
            return [name for _, name, _, _ in parts if name is not None]
        except ValueError as error:
            raise InputError(f"--prompt-template: {error}. Write {{{{ for a brace.") from None

    def roles_in(self, cells: Iterable[object]) -> int:
        """How many of the wanted columns a row names. The header names the most."""
        keys = {key(cell) for cell in cells if isinstance(cell, str) and len(cell) < 200}
        usual = answer_names(self.usual_answer, ())
        named = {key(name) for name in (*self.named(), *self.image_column, *usual)}
        known = {role: set(chain(*tiers)) - named for role, tiers in self.names().items()}
        known["answer"] = known.get("answer", set()) | set(map(key, self.replies)) - named
        return len(keys & named) + sum(bool(keys & names) for names in known.values())


def _listed(given: list[str] | str | None) -> list[str]:
    return [given] if isinstance(given, str) and given else list(given or ())


def answer_names(given: list[str] | str | None, columns: Sequence[str]) -> list[str]:
    """What `--answer-column` names, in a file that has these columns."""
    keys = set(map(key, columns))
    names = []
    for name in _listed(given):
        parts = [part.strip() for part in name.split(",") if part.strip()]
        names += parts if "," in name and parts and key(name) not in keys else [name]
    return names


@dataclass(frozen=True)
class Columns:
    prompt: str | None
    answer: str | None
    reply: str | None
    template: dict[str, str]
    """The column behind each field of the prompt template."""
    answer_fields: Mapping[str, str] = field(default_factory=dict)
    """In place of `answer`, the column behind each key of an object."""


def as_field(name: str) -> str:
    """A column's name for a template, where these marks would mean something else."""
    return " ".join(name.translate(dict.fromkeys(map(ord, ":!{}[]"))).split())


def find_columns(
    names: Sequence[str],
    wanted: Wanted,
    source: str,
    *,
    taken: Collection[str] = (),
    more_answers: Sequence[tuple[str, ...]] = (),
) -> Columns:
    """`taken` columns have another role. `more_answers` are tiers of names after the usual ones."""
    shown = ", ".join(name[:40] for name in names[:30])

    def named(name: str, flag: str) -> str:
        found = [name] if name in names else [n for n in names if key(n) == key(name)]
        found = found or [n for n in names if key(as_field(n)) == key(name)]
        if not found:
            raise InputError(f"{source} has no column {name!r} ({flag}). Its columns are: {shown}.")
        return found[0]

    template = {name: named(name, "--prompt-template") for name in wanted.template_fields()}
    has_template = wanted.prompt_template is not None
    if has_template and (wanted.prompt_column or not (template or wanted.has_images)):
        raise InputError(
            "--prompt-template must name a {column}, and replaces --prompt-column. It may be one "
            "fixed question only beside images (--image-column)."
        )
    answers = answer_names(wanted.answer_column, names)
    fields = {name: named(name, "--answer-column") for name in answers if len(answers) > 1}
    if fields and len(set(fields.values())) < len(answers):
        raise InputError("--answer-column names one column twice.")
    given = {
        "reply": wanted.reply_column,
        "prompt": wanted.prompt_column,
        "answer": answers[0] if len(answers) == 1 else None,
    }
    chosen = {role: named(name, f"--{role}-column") for role, name in given.items() if name}
    for role, tiers in wanted.names().items():
        if role in chosen or (role == "prompt" and has_template) or (role == "answer" and fields):
            continue
        spoken_for = {*chosen.values(), *template.values(), *fields.values(), *taken}
        free = [name for name in names if name not in spoken_for]
        has_replies = set(map(key, wanted.replies)) & set(map(key, names))
        if role == "answer" and has_replies and not wanted.has_few_replies:
            free = [n for n in free if key(n) not in TOPICS]
        every = (*tiers, *more_answers) if role == "answer" else tiers
        found = next((f for tier in every if (f := [n for n in free if key(n) in tier])), [])
        if role == "prompt" and len(found) > 1 and not wanted.bare_prompts:
            found = [name for name in found if key(name) != "input"] or found  # It is joined.
        both = {
            "prompt": ", or join them with --prompt-template",
            "answer": ", or repeat it to make an object of both",
        }.get(role, "")
        if len(found) > 1:
            raise InputError(
                f"{source}: both {found[0]!r} and {found[1]!r} could be the {role}. "
                f"Choose with --{role}-column{both}."
            )
        if found:
            chosen[role] = found[0]
        elif role == ("reply" if wanted.needs_reply else "prompt"):
            raise InputError(
                f"{source} has no {role} column. Its columns are: {shown}. "
                f"Name one with --{role}-column, or add a header row if there is none."
            )
    return Columns(
        chosen.get("prompt"), chosen.get("answer"), chosen.get("reply"), template, fields
    )
