"""The answer in a reply, for a person or a file."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from etude.checkers.abstaining import abstains
from etude.checkers.base import AnswerChecker, Checker
from etude.checkers.code.base import CodeChecker, code_blocks
from etude.checkers.exact import final_answer, normalise
from etude.checkers.json_value import JsonChecker
from etude.checkers.label_set import SetChecker
from etude.checkers.reading import answer_part
from etude.checkers.specs import bare_checker, paying, specs_for
from etude.constraints.base import AnswerFormat
from etude.constraints.json_format import JsonFormat
from etude.core import calls
from etude.core.task import Task
from etude.core.thinking import without_thinking
from etude.runs.run import Run


def extractor(run: Run, answer_format: AnswerFormat | None) -> Callable[[str, Task], str | None]:
    """As the run's built-in checker reads a reply. A label is spelled as in the training file,
    and a reply that is none of the labels is no answer. A run that learned free text, with no
    checker, answers with the whole of it. Under a JSON schema the answer is JSON, whatever the run
    learned."""
    labels = {normalise(label): label for label in run.labels}
    may_abstain = run.record.confidence is not None
    is_free_text = run.is_trained and not (run.checker or labels)

    @cache
    def reader(kind: str) -> Checker | None:
        specs = [replace(spec, kind="") for spec in paying(specs_for(run.built_in, kind))]
        return bare_checker(specs[0]) if specs and specs[0].name != "exact" else None

    def extract(reply: str, task: Task) -> str | None:
        if isinstance(answer_format, JsonFormat):
            return JsonChecker().extract(answer_part(reply, task.prompt), task.prompt)
        if calls.is_call_task(task) and (made := calls.tool_calls_in(reply)):
            return calls.as_answer(made)
        if is_free_text or calls.is_call_task(task):
            return without_thinking(reply).strip("\n").rstrip() or None
        text = answer_part(reply, task.prompt)
        if may_abstain and abstains(text):
            return None
        if labels:
            return labels.get(normalise(final_answer(text) or ""))
        checker = reader(task.kind)
        if isinstance(checker, SetChecker):  # Its own reading would lose the labels' case.
            return final_answer(text)
        if isinstance(checker, CodeChecker):
            return checker.choose(blocks, task) if (blocks := code_blocks(reply)) else None
        if isinstance(checker, AnswerChecker):
            return checker.extract(text, task.prompt)
        return final_answer(text)

    return extract
