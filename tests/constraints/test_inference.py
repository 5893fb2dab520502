import gzip
import json
import random
from dataclasses import replace

import jsonschema
import pytest

from etude.constraints.calls import CallFormat, for_tools, tools_of
from etude.constraints.inference import infer_format, misfits
from etude.constraints.text_formats import Choices, Labels, LabelSets, Pattern
from etude.core.errors import InputError
from etude.core.messages import Message, ToolSpec
from etude.core.progress import Progress
from etude.core.task import Task
from etude.tasks.given import with_given

SLOTS = {"Music": ["artist", "album"], "Weather": ["city", "day"], "Table": ["city", "dish"]}
TEXT = {"type": "string"}


class Warnings(Progress):
    def __init__(self):
        self.lines = []

    def warn(self, text):
        self.lines.append(text)


def dumps(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def asked(prompt):
    return (Message.of("user", prompt),)


def tasks_of(pairs, **fields):
    return [
        Task(str(i), asked(prompt), (dumps(answer),), fields, origin=f"line {i + 1}")
        for i, (prompt, answer) in enumerate(pairs)
    ]


def infer(tasks, checker="json", **options):
    """Also checks that every reference is accepted."""
    held = infer_format(tasks, [checker], Progress(), **options)
    for task in tasks if held else ():
        reply = held.canonical(task.answer, task.messages, tools_of(task))
        assert held.accepts(reply, task.messages, tools_of(task)), reply
    return held


def word(rng):
    return "".join(rng.choices("bcdfghklmnprst", k=6))


def requests(n):
    rng = random.Random(0)
    for _ in range(n):
        intent = rng.choice(sorted(SLOTS))
        slots = {key: word(rng) for key in rng.sample(SLOTS[intent], rng.randint(1, 2))}
        yield f"please {' and '.join(slots.values())}", intent, slots


LAYOUTS = {
    "nested": lambda intent, slots: {"intent": intent, "slots": slots},
    "flat": lambda intent, slots: {"what": intent, **slots},
    "call": lambda intent, slots: {"name": intent, "arguments": slots},
    "in a list": lambda intent, slots: {"steps": [{"do": intent, **slots}]},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_each_intent_gets_its_own_fields_with_values_from_the_prompt(layout, walks):
    held = infer(tasks_of((prompt, layout(*rest)) for prompt, *rest in requests(60)))
    messages = asked('rain in "São Paulo" on Monday')

    def accepts(intent, **slots):
        return held.accepts(dumps(layout(intent, slots)), messages)

    assert accepts("Weather", city="São Paulo", day="Monday")
    assert accepts("Weather", day="Monday", city='"São Paulo"')
    assert not accepts("Weather", artist="São Paulo")
    assert not accepts("Weather", city="Seattle")
    assert not accepts("Weather", day="Mon")
    assert not accepts("Flight", city="São Paulo")
    constraint = held.constraint_for(messages)
    validator = jsonschema.Draft202012Validator(json.loads(constraint.json_schema))
    for reply in walks(constraint):
        validator.validate(json.loads(reply))


def test_the_discriminator_is_found_among_other_closed_fields_and_comes_first():
    rng = random.Random(1)
    held = infer(
        tasks_of(
            (prompt, {"tone": rng.choice(["calm", "angry"]), **slots, "z": intent})
            for prompt, intent, slots in requests(90)
        )
    )
    assert "each of 3 values of 'z'" in held.description
    answer = '{"tone": "calm", "city": "Oslo", "z": "Table"}'
    assert held.canonical(answer, ()) == '{"z": "Table", "tone": "calm", "city": "Oslo"}'
    assert not held.accepts('{"z": "Table", "tone": "glad", "city": "Oslo"}', asked("Oslo"))


def test_prompts_that_name_their_intent_and_fields_still_give_each_intent_its_own():
    rows = [(f"{intent}: {slots}", {"do": intent, **slots}) for _, intent, slots in requests(60)]
    held = infer(tasks_of(rows))
    assert held.accepts('{"do": "Table", "dish": "soup"}', asked("soup"))
    assert not held.accepts('{"do": "Table", "album": "soup"}', asked("soup"))


def test_many_intents_with_few_rows_each_are_found():
    rng = random.Random(0)
    rows = [("hi", {"intent": f"i{i % 40}", f"s{i % 40}": word(rng)}) for i in range(200)]
    assert "each of 40 values" in infer(tasks_of(rows)).description


def test_a_rare_intent_may_use_the_fields_of_the_others():
    rows = [(prompt, {"intent": intent, "slots": slots}) for prompt, intent, slots in requests(60)]
    held = infer(tasks_of([*rows, ("to Rome", {"intent": "Flight", "slots": {"city": "Rome"}})]))
    assert held.accepts('{"intent": "Flight", "slots": {"day": "Monday"}}', asked("on Monday"))


def test_recurring_cities_are_no_enum_and_no_discriminator():
    cities = {"Oslo": {}, "Rome": {}, "Austin": {"state": "TX"}, "Reno": {"state": "NV"}}
    held = infer(tasks_of([(f"to {c}", {"city": c, **more}) for c, more in cities.items()] * 20))
    assert held.accepts('{"city": "Leeds"}', asked("to Leeds"))


def test_values_that_every_prompt_lists_are_an_enum():
    rows = [(f"good or bad? {i}", {"is": ["good", "bad"][i % 2]}) for i in range(60)]
    assert not infer(tasks_of(rows)).accepts('{"is": "or"}', asked("good or bad?"))


def test_constants_dates_and_thin_evidence_restrict_nothing():
    rows = [("x", {"unit": "EUR", "day": f"2024-01-0{i % 3 + 1}", "note": None}) for i in range(60)]
    assert infer(tasks_of(rows)).accepts('{"unit": "USD", "day": "2025", "note": 1}', asked("x"))
    few = infer(tasks_of(("x", {"size": "SL"[i % 2], "n": i}) for i in range(12)))
    assert few.accepts('{"size": "M", "n": 1.5}', asked("x"))
    assert not few.accepts('{"size": "M"}', asked("x"))
    assert not few.accepts('{"size": 1, "n": 1}', asked("x"))
    assert infer(tasks_of([("a", {"k": "a"})])).accepts('{"other": "b"}', asked("c"))


def test_maps_stay_open():
    rng = random.Random(0)
    unique = [("x", {"order": {word(rng): 1, word(rng): 2}}) for _ in range(30)]
    fruits = ["fig", "pear", "plum", "lime", "kiwi", "date"]
    recurring = [(f"one {fruit}", {"order": {fruit: 1}}) for fruit in fruits * 10]
    for rows in (unique, recurring):
        held = infer(tasks_of(rows))
        assert held.accepts('{"order": {"mango": 3}}', asked("three mango"))
        assert not held.accepts('{"order": {"mango": "3"}}', asked("3 mango"))


def random_value(rng, depth):
    kind = rng.randrange(8 if depth else 5)
    if kind >= 6:
        keys = rng.sample(["kind", "a", 'q"', "*", "é"], rng.randint(0, 4))
        return {key: random_value(rng, depth - 1) for key in keys}
    if kind == 5:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return [None, True, rng.choice([1, -2, 0.5, 1e30]), rng.choice(["x", "y\n", ""]), "see"][kind]


@pytest.mark.parametrize("seed", range(6))
def test_any_answers_are_accepted_by_their_own_format(seed, walks):
    rng = random.Random(seed)
    values = [
        {"kind": (kind := rng.choice("abc")), kind: 1, "value": random_value(rng, 3)}
        for _ in range(rng.choice([3, 15, 80]))
    ]
    held = infer(tasks_of(("see x", json.dumps(value, indent=1)) for value in values))
    validator = jsonschema.Draft202012Validator(json.loads(held.schema))
    for value in values:
        validator.validate(value)
        assert json.loads(held.canonical(json.dumps(value), ())) == value
    for reply in walks(held.constraint_for(asked("see x")), 10):
        validator.validate(json.loads(reply))


@pytest.mark.slow
def test_a_format_from_300_real_requests_accepts_the_next_200(shared):
    with gzip.open(shared / "data/snips/train.jsonl.gz") as file:
        rows = [json.loads(next(file)) for _ in range(500)]
    tasks = tasks_of((row.pop("text"), row) for row in rows)
    held = infer(tasks[:300])
    assert all(held.accepts(held.canonical(t.answer, ()), t.messages) for t in tasks[300:])


def test_a_given_schema_is_sharpened_through_references_and_its_violations_are_reported():
    place = {"properties": {"city": TEXT}}
    schema = {
        "$defs": {"place": place},
        "properties": {"to": {"$ref": "#/$defs/place"}, "hub": {"$ref": "#/$defs/place"}},
    }
    rows = [(f"to c{i}", {"to": {"city": f"c{i}"}, "hub": {"city": f"h{i}"}}) for i in range(25)]
    tasks, progress = tasks_of([*rows, ("x", {"to": {"city": 1}})]), Warnings()
    held = infer_format(tasks, ["json"], progress, schema=schema)
    assert progress.lines == [
        "1 of 26 answers cannot be given under the schema. line 26: to.city is '1', not of type string."
    ]
    assert [task.id for task, _ in misfits(held, tasks)] == ["25"]
    assert held.accepts('{"to": {"city": "Oslo"}, "hub": {"city": "Rome"}}', asked("to Oslo"))
    assert not held.accepts('{"to": {"city": "Rome"}}', asked("to Oslo"))
    with pytest.raises(InputError, match="26 of 26 answers"):
        infer_format(tasks, ["json"], progress, schema={"type": "array"})


def test_labels_sets_choices_and_patterns_are_inferred():
    labels = tasks_of((f"ticket {i}", ["Refund", "refund", "Login"][i % 3]) for i in range(12))
    assert infer(labels, "exact") == Labels(("Login", "Refund"))
    sets = tasks_of((f"t{i}", ["b, a", "a", "c, b", "none"][i % 4]) for i in range(16))
    assert infer(sets, "set") == LabelSets(("a", "b", "c"), may_be_empty=True)
    question = "Which?\nA. one\nB. two"
    assert infer(tasks_of([(question, "(B)"), (question, "one")]), "choice") == Choices()
    assert infer(tasks_of([(question, "AB")]), "choice") == Choices(several=True)
    assert infer(tasks_of([("x", "AB-1")]), r"regex:([A-Z]+-\d)") == Pattern(r"([A-Z]+-\d)")


@pytest.mark.parametrize(
    ("checkers", "answers"),
    [
        (["exact"], [f"free {i}" for i in range(12)]),
        (["exact"], ["unknown"] * 24 + [f"name {i}" for i in range(6)]),
        (["number"], ["1", "2"] * 6),
        (["sql"], ["SELECT 1", "SELECT 2"] * 6),
        (["regex"], ["a+", "b+"] * 6),
        ([r"regex:(\d+)"], ["1", "2"]),
        ([r"regex:[A-Z]+-\d"], ["AB-1", "C-2"]),  # Every constrained reply would be right.
        (["regex:<b>(.*)</b>"], ["yes", "no"]),
        (["json", "number"], ["[1]", "2"]),
        (["json"], ["[1]", "{broken"]),
        (["choice"], ["A", "B"]),
        (["json"], []),
    ],
)
def test_other_replies_stay_free(checkers, answers):
    assert infer_format(tasks_of(("x", a) for a in answers), checkers, Progress()) is None


def test_written_replies_that_show_working_stay_free():
    tasks = tasks_of((f"t{i}", ["good", "poor"][i % 2]) for i in range(12))
    bare = [with_given(task, [[f"<think>Hm.</think>{task.answer}"]]) for task in tasks]
    worked = [with_given(task, [[f"It reads well. Answer: {task.answer}"]]) for task in tasks]
    assert infer_format(bare, ["exact"], Progress()) == Labels(("good", "poor"))
    assert infer_format(worked, ["exact"], Progress()) is None


def test_a_checkers_pattern_that_cannot_be_enforced_is_warned_of():
    progress = Warnings()
    assert infer_format(tasks_of([("x", "ab")]), [r"regex:(?=a)(\w+)"], progress) is None
    assert "look-around" in progress.lines[0]


TOOLS = [
    ToolSpec(name, "", {"type": "object", "properties": dict.fromkeys(slots, TEXT)})
    for name, slots in SLOTS.items()
]
ROW_TOOLS = [tool.as_dict() for tool in TOOLS]
CALLS = [(prompt, {"name": name, "arguments": slots}) for prompt, name, slots in requests(40)]


def call(name, **arguments):
    return dumps({"name": name, "arguments": arguments})


def test_a_forced_call_has_the_tools_own_arguments_in_any_order(walks):
    held = for_tools([*TOOLS, ToolSpec("now", "", {})])
    assert held.accepts(call("Weather", day="x", city="y"), ())
    assert held.accepts(call("now"), ())
    for reply in (call("Weather", dish="x"), call("now", a=1), call("x"), f"[{call('now')}]", "Hi"):
        assert not held.accepts(reply, ())
    named = walks(for_tools(TOOLS, "Table").constraint_for(()))
    assert {json.loads(reply)["name"] for reply in named} == {"Table"}


@pytest.mark.parametrize("parallel", [False, True])
def test_each_tool_keeps_its_own_definitions(parallel, walks):
    def tool(name, unit):
        parameters = {"properties": {"u": {"$ref": "#/$defs/U"}}, "required": ["u"]}
        return ToolSpec(name, "", {"$id": name, "$defs": {"U": {"const": unit}}, **parameters})

    constraint = for_tools([tool("a", "m"), tool("b", "s")], parallel=parallel).constraint_for(())
    values = [json.loads(reply) for reply in walks(constraint)]
    assert any(isinstance(value, list) for value in values) is parallel
    for value in values:
        jsonschema.validate(value, json.loads(constraint.json_schema))
        for made in value if isinstance(value, list) else [value]:
            assert dumps(made) in (call("a", u="m"), call("b", u="s"))


def test_a_forced_call_refuses_an_unknown_tool_and_an_unenforceable_one():
    with pytest.raises(InputError, match="a call of 'gone'"):
        for_tools(TOOLS, "gone")
    odd = ToolSpec("odd", "", {"properties": {"a": {"not": TEXT}}})
    with pytest.raises(InputError, match=r"Tool 'odd': .* at #/properties/a: the keyword 'not'"):
        for_tools([*TOOLS, odd])
    assert for_tools([*TOOLS, odd], "Music").accepts(call("Music"), ())


def test_learned_calls_copy_arguments_and_take_the_requests_tools():
    held, messages = infer(tasks_of(CALLS, etude_tools=ROW_TOOLS)), asked("in Oslo")
    assert held.accepts(call("Weather", city="Oslo"), messages)
    assert not held.accepts(call("Weather", city="Orkney"), messages)
    assert not held.accepts("It is cold.", messages)
    others = [TOOLS[0], ToolSpec("Map", "", {"properties": {"city": TEXT}})]
    assert held.accepts(call("Map", city="Orkney"), messages, others)
    assert not held.accepts(call("Weather", city="Oslo"), messages, others)
    forced = for_tools(TOOLS, "Weather", learned=held)
    assert forced.accepts(call("Weather", city="Oslo"), messages)
    assert not forced.accepts(call("Weather", city="Orkney"), messages)


def test_rows_with_prose_parallel_calls_and_their_own_tools():
    both = f"[{call('Music', album='a')}, {call('Music', album='b')}]"
    tasks = tasks_of([*CALLS, ("hello", "Hello!\nHow are you?")], etude_tools=ROW_TOOLS)
    tasks += tasks_of([("a and b", both)], etude_tools=ROW_TOOLS[:1])
    held = infer(tasks)
    assert replace(held, spans=()) == CallFormat(parallel=True, or_prose=True)
    assert held.constraint_for(asked("x")) is None
    assert held.constraint_for(asked("x"), TOOLS).json_schema is None
    assert not held.accepts('{"name": "Music"', asked("x"), TOOLS)


def test_a_rows_unenforceable_tool_and_wrong_call_are_warned_of():
    odd = ToolSpec("odd", "", {"type": "dict"})
    rows = [*CALLS, ("x", call("odd", any=[1])), ("x", call("Music", song="x"))]
    progress = Warnings()
    held = infer_format(tasks_of(rows, etude_tools=[*ROW_TOOLS, odd.as_dict()]), [], progress)
    assert "1 tool are left free. Tool 'odd'" in progress.lines[0]
    assert "line 42: Music.arguments has the key 'song'" in progress.lines[1]
    assert held.accepts(call("odd", any=[1]), asked("x"))
