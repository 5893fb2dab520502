import json
from pathlib import Path

import pytest

from etude.constraints.stored import from_dict, to_dict
from etude.core.errors import InputError
from etude.core.messages import Message

STORED = {
    each["kind"]: each
    for each in json.loads(Path(__file__).with_name("formats-1.json").read_text())
}
RIGHT_AND_WRONG = {
    "labels": ("yes", "maybe"),
    "label_sets": ("yes, no", "yes, yes"),
    "choices": ("B", "C"),
    "regex": ("yes", "no"),
    "json": ('{"z": "Oslo", "a": null}', '{"z": "Leeds", "a": null}'),
    "calls": ('{"name": "f", "arguments": {"a": "sl"}}', '{"name": "f", "arguments": {"a": "x"}}'),
}


@pytest.mark.parametrize("kind", STORED)
def test_a_stored_format_opens_and_is_stored_the_same(kind):
    held = from_dict(STORED[kind])
    messages = (Message.of("user", "Where?\nA. Oslo\nB. Rome"),)
    assert [held.accepts(reply, messages) for reply in RIGHT_AND_WRONG[kind]] == [True, False]
    assert to_dict(held) == STORED[kind]
    assert held.description


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ([], "damaged: it has no version"),
        ({"version": 2}, "Upgrade etude"),
        ({"version": 1, "kind": ["labels"]}, "damaged: its kind is unknown"),
        ({"version": 1, "kind": "labels"}, "damaged: labels: Field required"),
        (STORED["labels"] | {"labels": []}, "damaged"),
        (STORED["regex"] | {"pattern": "("}, "damaged"),
        (STORED["json"] | {"schema": "{"}, "damaged"),
        (STORED["json"] | {"schema": "[" * 100_000}, "damaged"),
        (STORED["json"] | {"spans": [{"path": [], "unit": "lines"}]}, "damaged: spans.0.unit"),
        (STORED["calls"] | {"usual_tools": [["f", "{"]]}, "damaged"),
    ],
)
def test_a_damaged_or_newer_format_is_refused(stored, cause):
    with pytest.raises(InputError, match=cause):
        from_dict(stored)
