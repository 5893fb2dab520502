import json

from helpers import task

from etude.tasks.augmenting import MentionReplacer


def order(intent, **slots):
    prompt = f"{intent.lower()} " + " and ".join(slots.values())
    return task(prompt, json.dumps({"kind": intent, "slots": slots}))


TASKS = [
    *(order("Fly", city=city, day=day) for city, day in [("Oslo", "Monday"), ("Rome", "today")]),
    *(order("Eat", city=city, dish=dish) for city, dish in [("Lima", "soup"), ("Bern", "rice")]),
]


def variants(tasks, of):
    replacer = MentionReplacer(tasks)
    return {(each.prompt, each.answer) for each in (replacer.variant(of, s) for s in range(99))}


def test_values_are_exchanged_only_between_tasks_that_agree_in_the_rest():
    expected = [order("Fly", city=c, day=d) for c in ("Oslo", "Rome") for d in ("Monday", "today")]
    assert variants(TASKS, TASKS[0]) == {(each.prompt, each.answer) for each in expected}


def test_a_value_that_stands_twice_or_within_another_stays():
    twice = task("fly Oslo, yes Oslo", json.dumps({"kind": "Fly", "slots": {"city": "Oslo"}}))
    nested = order("Fly", city="May", day="May Day")
    for each in (twice, nested):
        assert variants([*TASKS, each], each) == {(each.prompt, each.answer)}


def test_answers_that_are_chosen_by_their_content_are_not_varied():
    largest = [task(f"{n} or {n + 1}?", json.dumps({"max": str(n + 1)})) for n in range(9)]
    assert MentionReplacer(TASKS)
    assert not MentionReplacer(largest)
    offering = [
        task(f"{n}: x or y?", json.dumps(dict.fromkeys("abc", "xy"[n % 2]))) for n in range(9)
    ]
    assert not MentionReplacer(offering)
    assert not MentionReplacer([task("Say red", "red"), task("Say more")])
