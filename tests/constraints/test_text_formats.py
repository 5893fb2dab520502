import re

import pytest

from etude.constraints.text_formats import Choices, Labels, LabelSets, Pattern
from etude.core.errors import InputError
from etude.core.messages import Message


def test_labels_stay_text(walks):
    labels = ("a", "a b", '" | /.*/', "\\n", "<|end|>", "é\x7f", "C", "c.", "# x")
    held = Labels(labels)
    assert set(walks(held.constraint_for(()), 100)) == set(labels)
    assert [held.canonical(answer, ()) for answer in ("A_B", "C", "c.")] == ["a b", "C", "c."]
    with pytest.raises(ValueError, match="not one of the labels"):
        held.canonical("b", ())


def test_a_set_names_each_label_once_in_any_order(walks):
    replies = set(walks(LabelSets(("a", "ab"), may_be_empty=True).constraint_for(()), 100))
    assert replies == {"a", "ab", "a, ab", "ab, a", "none"}
    commas = LabelSets(("a, b", "c"))
    assert commas.canonical("a, b", ()) == "a, b"
    assert commas.accepts(commas.canonical("C; a, b", ()), ())
    assert not commas.accepts("none", ())


def test_a_set_of_very_many_labels_keeps_their_order():
    held = LabelSets(tuple(f"t{i}" for i in range(100)))
    assert held.canonical("t99, t2", ()) == "t2, t99"
    assert held.accepts("t2, t99", ())
    assert not held.accepts("t99, t2", ())
    assert not held.accepts("t2, t2", ())


def test_choices_are_those_of_each_prompt(walks):
    three = (Message.of("user", "Which?\nA. one\nB. two\nC. three"),)
    assert set(walks(Choices().constraint_for(three))) == {"A", "B", "C"}
    assert Choices(several=True).accepts("A, C", three)
    assert not Choices(several=True).accepts("A, D", three)
    assert Choices().canonical("two", three) == "B"
    assert Choices().constraint_for((Message.of("user", "Why?"),)) is None


@pytest.mark.parametrize(
    "pattern", [r"^[A-Z]{2}-\d+$", r"\Aa/b\\\Z", r"(?i)yes|no", "a\n[*+]\\++", r'"[\d.]{1,3}?"']
)
def test_replies_match_the_pattern(pattern, walks):
    for reply in walks(Pattern(pattern).constraint_for(())):
        assert re.fullmatch(pattern, reply)


@pytest.mark.parametrize(
    "pattern", ["(?=a)b", r"(a)\1", r"\bword", "a++a", "(a", "a)(b", "a\\", "", r"[^\s\S]"]
)
def test_a_pattern_that_cannot_be_enforced_is_refused(pattern):
    with pytest.raises(InputError, match=r"^The pattern .* cannot be enforced: .+\Z"):
        Pattern(pattern)
