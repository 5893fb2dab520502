"""The spatial and medical probes, on scripted models whose scores are known."""

import re

import numpy as np
import pytest
from endpoint import completion
from tiny_vision import picture

import etude
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.core.task import Task
from etude.probes import scenes
from etude.probes.multiple_choice import ASKED, relative_accuracy, tasks_for

pytestmark = pytest.mark.usefixtures("blank_reports")
SOFT, HARD = "Soft accuracy: the mean over rotations", "Hard accuracy: right in every rotation"
ORGANS = ["heart", "liver", "lung", "brain"]


def questions(n=8, options=ORGANS):
    return [
        {
            "image": picture(number),
            "question": f"Which organ is in scan {number}?",
            "options": options,
            "answer": "liver",
            "ward": f"ward {number % 2}",
        }
        for number in range(n)
    ]


def probed(endpoint, rows, reply, name="medical", **settings):
    """`reply` gets the question and whether it has an image, and gives the second turn."""

    def answer(body):
        if body["messages"][-2:-1] != [{"role": "assistant", "content": "It is C."}]:
            return completion("It is C.")
        asked = body["messages"][-3]["content"]
        if isinstance(asked, str):
            return completion(reply(asked, False))
        return completion(reply("".join(part.get("text", "") for part in asked), True))

    endpoint.answer = answer
    result = etude.probe(name, rows, base_url=endpoint.url, progress=False, **settings)
    return result, {each.name: each for each in result.measures}


def seeing(asked, has_image):
    if has_image or "known to be" in asked:
        return re.search(r"([A-D])\W+liver", asked)[1]
    return "A"


@pytest.mark.parametrize("reply", ["A", "Of A through D, the answer is A."])
def test_a_liking_for_one_letter_earns_nothing(endpoint, reply):
    result, found = probed(endpoint, questions(), lambda *_: reply)
    assert [found[name].value for name in (SOFT, HARD, "Adjusted for chance")] == [0.25, 0, 0]
    assert found[SOFT].n == 8
    assert result.verdict.startswith("Not measurable")


def test_a_model_that_needs_the_image(endpoint):
    result, found = probed(endpoint, questions(), seeing, subset_column="Ward")
    assert found[HARD].value == 1
    assert (found["Adjusted for chance"].value, found["Adjusted for chance"].high) == (1, 1)
    assert found["Without the image, adjusted for chance"].value == 0
    assert found["Soft accuracy with the image, less without"].value == 0.75
    assert found["ward 1: adjusted for chance"].n == 4
    assert not result.verdict.startswith("Not measurable")


def test_an_article_is_no_answer(endpoint):
    _, found = probed(endpoint, questions(2), lambda *_: "A scan like this is hard to read.")
    assert (found[SOFT].value, found["Unread replies"].value) == (0, 1)


def test_options_that_point_at_others_stay_in_their_order(endpoint):
    rows = questions(2, ["heart", "liver", "None of the above"])
    assert probed(endpoint, rows, lambda *_: "B")[1][HARD].value == 1


class Notes(Progress):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += text


def posed(prompts, answers):
    """The tasks as asked, and the notes."""
    pairs = enumerate(zip(prompts, answers, strict=True))
    given = [Task(str(n), (Message.of("user", text),), (answer,)) for n, (text, answer) in pairs]
    tasks = tasks_for(given, len(given), 0, notes := Notes())
    return [task for task in tasks if task.kind == ASKED], notes.text


@pytest.mark.parametrize(
    "option",
    [
        *("Both (A) and (B)", "Both a and b", "A + B", "A, B", "a/b", "Neither [A] nor [B]"),
        *("All the above", "None of above", "All of them", "All are correct", "Both", "A only"),
        *("Same as option B", "Not A"),
    ],
)
def test_ways_to_point_at_other_options(option):
    tasks, notes = posed([f"Which?\nA. x\nB. y\nC. {option}"], "A")
    assert len(tasks) == 1
    assert "Not rotating the options of 1 question" in notes


@pytest.mark.parametrize(
    "listed, rotations",
    [
        ("(A) x (B) yy (C) zzz Answer with a letter.", 1),
        ("(A) x (B) yy (C) zzz answer with a letter", 1),
        ("(A) on the left side (B) yy (C) zzz. Be brief", 1),
        ("(A) x (B) y (C) Both (A) and (B) (D) z", 1),
        ("(A) x (B) yy (C) zzz", 3),
        ("(A) x (B) yy (C) zzz\nAnswer with a letter.", 3),
        ("\nA. above\nB. none\nC. a cyst and a mass in Segment IV", 3),
    ],
)
def test_only_options_move(listed, rotations):
    assert len(posed([f"Which? {listed}"], "A")[0]) == rotations


@pytest.mark.parametrize("answers", ["0110", ["0.0", "1.0", "1.0"]])
def test_zero_and_one_are_classes(answers):
    tasks, notes = posed([f"Is there a tumour in {n}?" for n in range(len(answers))], answers)
    assert len(tasks) == 2 * len(answers)
    assert all(f"{task.answer}. 0" in task.prompt for task in tasks[:2])
    assert "classes" in notes


def test_other_recurring_integers_stay_numbers_with_a_note():
    tasks, notes = posed([f"How many in {n}?" for n in range(8)], "12341234")
    assert [task.answer for task in tasks] == list("12341234")
    assert "1, 2, 3, 4 are scored as numbers" in notes


@pytest.mark.parametrize("truth", [0.3, 1, 3, 10, 70])
def test_relative_accuracy_at_a_tolerance_is_the_same_in_any_unit(truth):
    for steps in (*range(-10, 0), *range(1, 11)):
        answer = round(truth * (1 + steps / 20), 6)
        assert relative_accuracy(answer, truth) == pytest.approx(1 - abs(steps) / 10)


def test_recurring_answers_become_options(endpoint):
    rows = [{"question": f"Is {n} odd?", "answer": ["no", "Yes"][n % 2]} for n in range(6)]

    def reply(asked, _):
        is_odd = int(re.search(r"Is (\d)", asked)[1]) % 2
        return re.search(rf"([AB])\W+{['no', 'yes'][is_odd]}", asked)[1]

    _, found = probed(endpoint, rows, reply)
    assert found[HARD].value == 1
    assert "Without the image, adjusted for chance" not in found


@pytest.mark.parametrize(
    "answer, truth, score", [(112, 100, 0.8), (88, 100, 0.8), (150, 100, 0), (0, 0, 1), (1, 0, 0)]
)
def test_relative_accuracy(answer, truth, score):
    assert relative_accuracy(answer, truth) == pytest.approx(score)


def test_numbers(endpoint):
    rows = [{"question": f"How far is post {n}?", "answer": "100"} for n in range(3)]
    _, found = probed(endpoint, rows, lambda *_: "112 m", name="spatial")
    assert found["Numbers: relative accuracy"].value == pytest.approx(0.8)


def test_it_goes_on_only_with_the_same_questions(endpoint):
    probed(endpoint, questions(2), seeing, out="run")
    asked = len(endpoint.requests)
    assert probed(endpoint, None, seeing, out="run", resume=True)[1][HARD].value == 1
    assert len(endpoint.requests) == asked
    with pytest.raises(InputError, match="other questions"):
        probed(endpoint, questions(3), seeing, out="run")


@pytest.mark.parametrize(
    "name, rows, settings, words",
    [
        ("medical", None, {}, "needs a file"),
        ("icl", questions(2), {}, "takes no file"),
        ("medical", questions(2), {"subset_column": "organ"}, "no 'organ'"),
        ("medical", [{"question": f"{n}?", "answer": n} for n in ORGANS], {}, "nor a number"),
    ],
)
def test_refusals(endpoint, name, rows, settings, words):
    with pytest.raises(InputError, match=words):
        probed(endpoint, rows, seeing, name=name, **settings)


def test_drawn_scenes_are_reported_by_capability(endpoint):
    _, found = probed(endpoint, None, lambda *_: "A", name="spatial", limit=6)
    assert {name.partition(":")[0] for name in found} >= set(scenes.CAPABILITIES)


def places_of(task, colour):
    import PIL.ImageColor

    pixels = np.asarray(task.images[0].pixels())
    return np.argwhere((pixels == PIL.ImageColor.getrgb(colour)).all(-1))[:, ::-1]


def test_the_answers_can_be_read_from_the_pixels():
    for task in scenes.questions(60, seed=1):
        said = re.search(rf"^{task.answer}\W+(.*)", task.prompt, re.MULTILINE)
        named = re.findall("|".join(scenes.COLOURS), task.prompt)
        at = {colour: places_of(task, colour) for colour in [*scenes.COLOURS, "black"]}
        middles = {colour: own.mean(0) for colour, own in at.items() if len(own)}

        def by_distance(point, middles=middles):
            return sorted(scenes.COLOURS, key=lambda c: np.linalg.norm(middles[c] - point))

        if task.kind == "measurement":
            known = int(re.search(r"\d+", task.prompt)[0])
            length = known * np.ptp(at["blue"][:, 0]) / np.ptp(at["red"][:, 0])
            assert length == pytest.approx(int(task.answer), rel=0.05)
        elif task.kind == "relations":
            x, y = middles[named[1]] - middles[named[0]]
            ways = {"above": -y, "below": y, "left": -x, "right": x}
            assert max(ways, key=ways.get) in said[1]
        elif task.kind == "perspective":
            # A triangle's mass lies nearer its base than the middle of its box does.
            x, y = (at["black"].min(0) + at["black"].max(0)) / 2 - middles["black"]
            to_circle = middles[named[0]] - middles["black"]
            ways = {"ahead": (x, y), "behind": (-x, -y), "right": (-y, x), "left": (y, -x)}
            assert max(ways, key=lambda way: to_circle @ ways[way]) in said[1]
        elif task.kind == "deformation and assembly":
            x, y = middles["black"]
            assert by_distance((scenes.SIDE - x, y))[0] == said[1]
        elif task.kind == "combined reasoning":
            assert by_distance(min(middles.values(), key=tuple))[1] == said[1]
