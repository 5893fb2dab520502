import json
import random

import pytest

from etude.constraints.json_format import JsonFormat
from etude.constraints.spans import MAX_SOURCE, SpanField, is_span, learn_spans, source_of
from etude.core.messages import Message


def held_to(unit, *exceptions):
    return JsonFormat('{"type": "string"}', (SpanField((), unit, exceptions),))


def asked(text):
    return (Message.of("system", "Secret rules."), Message.of("user", text))


@pytest.mark.parametrize(
    ("value", "by_words", "by_characters"),
    [
        ("New York", True, True),
        ("8", True, True),
        ("北京", True, True),
        ('"hi" \\n\nok', True, True),
        ("New Yor", False, True),
        (" New", False, False),
        ("\nok", False, False),
        ("", False, False),
        ("York New", False, False),
        ("Secret", False, False),
    ],
)
def test_which_strings_are_spans(value, by_words, by_characters):
    messages = asked('to New York at 8pm, 我去北京玩 say "hi" \\n\nok')
    reply = json.dumps(value, ensure_ascii=False)
    assert held_to("words").accepts(reply, messages) is by_words
    assert held_to("characters").accepts(reply, messages) is by_characters


@pytest.mark.parametrize("unit", ["words", "characters"])
def test_the_grammar_and_is_span_agree_on_awkward_prompts(unit, walks):
    rng, held = random.Random(0), held_to(unit)
    for _ in range(6):
        messages = asked("x" + "".join(rng.choices('aan12 \n\t"\\/é中😀\x7f\x01_\u00a0', k=12)))
        source = source_of(messages)
        for reply in walks(held.constraint_for(messages), 10):
            assert is_span(json.loads(reply), source, unit)
        for start in range(len(source)):
            for end in range(start, len(source) + 1):
                reply = json.dumps(value := source[start:end], ensure_ascii=False)
                assert held.accepts(reply, messages) == is_span(value, source, unit)


def test_an_empty_or_very_long_prompt_leaves_strings_free():
    longest = "".join(random.Random(0).choices("中文字符 ab", k=MAX_SOURCE - 1)) + "."
    assert not held_to("words").accepts('"else"', asked(longest))
    assert held_to("words").accepts('"else"', asked(longest + "."))
    assert held_to("words").accepts('"else"', asked(" \n"))


def test_half_a_surrogate_pair_in_a_prompt_does_no_harm():
    assert held_to("words").accepts('"Oslo"', asked("\ud800 Oslo"))


def test_exceptions_are_allowed_beside_spans():
    held = held_to("words", "N/A", "")
    accepted = [held.accepts(reply, asked("to Oslo")) for reply in ('"Oslo"', '"N/A"', '""', '"N"')]
    assert accepted == [True, True, True, False]


def copied(field, n):
    return [((field,), f"w{i}", f"see w{i} now") for i in range(n)]


def invented(field, n):
    return [((field,), f"other{i}", "see") for i in range(n)]


def test_a_rare_field_is_a_span_only_among_spans():
    assert learn_spans(copied("rare", 1)) == ()
    among_spans = learn_spans(copied("rare", 1) + copied("usual", 30))
    assert [field.path for field in among_spans] == [("rare",), ("usual",)]
    among_others = learn_spans(copied("rare", 1) + copied("usual", 30) + invented("summary", 30))
    assert [field.path for field in among_others] == [("usual",)]


def test_a_noisy_row_or_a_placeholder_is_an_exception_and_many_rewritings_are_not():
    assert learn_spans(copied("a", 999) + invented("a", 1)) == (
        SpanField(("a",), "words", ("other0",)),
    )
    assert learn_spans(copied("a", 30) + [(("a",), "N/A", "see")] * 10)[0].exceptions == ("N/A",)
    assert learn_spans(copied("a", 90) + invented("a", 10)) == ()


def test_values_that_end_inside_words_are_held_to_characters():
    found = [(("city",), f"{i}서울", f"{i}서울에서 출발") for i in range(30)]
    assert learn_spans(found) == (SpanField(("city",), "characters"),)
