"""Agents that see a page in screenshots, and demonstrations for them."""

import json
import string
from itertools import cycle
from pathlib import Path

import pytest
import tiny_vision
from endpoint import completion
from helpers import stored, train, weights
from pages import assert_usable
from scripted import Script, play

import etude
from etude.core.errors import InputError, TooLong
from etude.core.screen_actions import NAMED_KEYS, action_in
from etude.tools import screen

pytestmark = pytest.mark.slow
FORM = """<!doctype html><body style="margin: 0; height: 1000px">
<input id="name" style="position: absolute; left: 0; top: 0; width: 100px; height: 20px">
<button id="send" style="position: absolute; left: 100px; top: 50px; width: 100px; height: 50px"
  onclick="window.sent = document.querySelector('#name').value">Send</button>
"""
ROW = {
    "prompt": "Fill in the form.",
    "width": 200,
    "height": 100,
    "setup": "'Send the name Ada.'",
    "done": "window.sent !== undefined",
    "check": "window.sent === 'Ada'",
}
SOLUTION = ["click(x=0.25, y=0.10)", 'write("Ada")', "click(150, 75)"]
SCREEN = {"environment": "screen:pages"}
QUIET = {"progress": False}


@pytest.fixture
def pages(sandboxed, chromium_program):
    Path("pages").mkdir()
    Path("pages/index.html").write_text(FORM)


def test_a_script_fills_in_the_form(pages):
    script = Script(["Hmm.", 'press("nokey")', "wait()", *SOLUTION])
    episode = play(script, fields=ROW, **SCREEN).episode
    assert (episode.reward, episode.failed_calls) == (1, 2)
    assert "Send the name Ada." in script.prompts[0] and "sent" not in script.prompts[0]
    assert "holds no action" in script.prompts[1] and "no such key" in script.prompts[2]
    shown = [image for message in script.requests[-1].messages for image in message.images]
    assert [image.size for image in shown] == [(200, 100)] * 3
    assert len(set(shown)) == 3


def test_a_claim_of_success_counts_for_nothing(pages):
    assert play(['terminate("success")'], fields=ROW, **SCREEN).episode.reward == 0


def test_keys_and_the_wheel(pages):
    row = ROW | {"check": "document.querySelector('#name').value === 'b' && scrollY === 80"}
    actions = [*SOLUTION[:2], 'hotkey("ctrl", "a")', 'write("b")', "scroll(-2)", "wait()"]
    assert play([*actions, 'terminate("success")'], fields=row, **SCREEN).episode.reward == 1


@pytest.mark.parametrize(
    "check, reward",
    [("window.sent", 1), ("document.querySelector('#send')", 1), ("[]", 1), ("NaN", 0)],
)
def test_check_and_done_go_by_truthiness(pages, check, reward):
    row = ROW | {"done": "window.sent", "check": check}
    episode = play(SOLUTION, fields=row, **SCREEN).episode
    assert (episode.reward, episode.ending.value) == (reward, "done")


@pytest.mark.parametrize("turns, accuracy", [(3, 1), (2, 0)])
def test_the_check_is_made_when_the_turns_run_out(pages, endpoint, blank_reports, turns, accuracy):
    replies = iter(SOLUTION)
    endpoint.answer = lambda _: completion(next(replies))
    settings = {"base_url": endpoint.url, "max_turns": turns}
    assert etude.eval([ROW | {"done": ""}], **settings, **SCREEN, **QUIET).accuracy == accuracy


def test_the_check_is_made_when_the_context_runs_out(pages):
    def replies():
        yield from SOLUTION
        raise TooLong("The chat is too long.")

    episode = play(replies(), fields=ROW | {"done": ""}, **SCREEN).episode
    assert (episode.reward, episode.ending.value) == (1, "context")


@pytest.mark.parametrize(
    "actions, typed",
    [
        (['hotkey("ctrl", "nokey")', 'hotkey("x", "nokey")', 'write("Ada")'], "Ada"),
        (['press("A")', 'hotkey("shift", "1")', 'press("+")', 'press(["a", "b"])'], "A!+ab"),
        (['write("x")', 'press("ctrl+a")', r'write("Ada\tb")'], "Ada"),
    ],
)
def test_what_keys_type(pages, actions, typed):
    row = ROW | {"check": f"document.querySelector('#name').value === '{typed}'"}
    actions = [SOLUTION[0], *actions, 'terminate("success")']
    assert play(actions, fields=row, **SCREEN).episode.reward == 1


def test_the_browser_has_every_key(pages):
    Path("pages/index.html").write_text("<script>onkeydown = key => key.preventDefault()</script>")
    keys = [*NAMED_KEYS, *string.punctuation]
    actions = [f"hotkey({keys[at : at + 4]})" for at in range(0, len(keys), 4)]
    episode = play(actions, fields=ROW, max_turns=len(actions), **SCREEN).episode
    assert (episode.ending.value, episode.failed_calls) == ("turns", 0)


def test_a_broken_check_is_not_the_models_fault(pages):
    episode = play(SOLUTION, fields=ROW | {"check": "nothing.here"}, **SCREEN).episode
    assert episode.ending.value == "broken" and "the row's check" in episode.trouble


@pytest.mark.parametrize(
    "change, words",
    [({"page": "../x.html"}, "no page"), ({"check": ""}, "no check"), ({"width": 9999}, "width")],
)
def test_a_row_that_cannot_be_played(pages, endpoint, change, words):
    with pytest.raises(InputError, match=words):
        etude.eval([ROW | change], base_url=endpoint.url, **SCREEN, **QUIET)
    assert not endpoint.requests


def test_the_report_shows_what_was_seen(pages, endpoint, chromium_program):
    replies = iter(SOLUTION)
    endpoint.answer = lambda _: completion(next(replies))
    result = etude.eval([ROW], base_url=endpoint.url, out="run", **SCREEN, **QUIET)
    assert result.accuracy == 1
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium_program).new_page()
        page.goto(Path(etude.report("run")).resolve().as_uri())
        widths = page.locator("img.picture").evaluate_all("all => all.map(i => i.naturalWidth)")
        assert widths == [200] * 4
        assert_usable(page)


def test_only_demonstrations_that_succeed_become_steps(pages):
    by_selector = ['click("#name")', 'write("Ada")', 'click("#send")']
    rows = [
        ROW | {"id": "recorded", "actions": "\n".join(SOLUTION)},
        ROW | {"id": "scripted", "script": json.dumps(by_selector)},
        ROW | {"id": "idle", "actions": "wait()"},
        ROW | {"id": "lost", "actions": 'click("#gone")'},
    ]
    made = etude.make("steps", rows, out="steps.jsonl", **SCREEN, **QUIET)
    assert made.rejected == {"fails its check": 1, "no such element on the screen": 1}
    steps = [json.loads(line) for line in Path("steps.jsonl").read_text().splitlines()]
    assert [step["split_group"] for step in steps] == ["recorded"] * 3 + ["scripted"] * 3
    assert steps[-1]["answer"] == "click(x=0.75, y=0.75)"
    assert steps[-1]["target_box"] == [0.5, 0.5, 1, 1]

    result = train(tiny_vision.save("smol"), "steps.jsonl", checker=None, steps=1, image_size=16)
    assert [len(task.images) for task in stored(result.run, "train")] == [1, 2, 3] * 2
    assert result.checker == ["action"]


def made_steps(rows):
    made = etude.make("steps", rows, out="steps.jsonl", **SCREEN, **QUIET)
    assert not made.rejected
    return [json.loads(line) for line in Path("steps.jsonl").read_text().splitlines()]


def test_steps_keep_their_rows_group(pages):
    rows = [ROW | {"id": name, "split_group": "form", "actions": SOLUTION} for name in "ab"]
    assert [step["split_group"] for step in made_steps(rows)] == ["form"] * 6


@pytest.mark.parametrize("width", [300, 512, 4096])
def test_a_step_keeps_the_pixel_of_its_click(pages, width):
    Path("pages/index.html").write_text(
        '<div id="dot" onclick="window.hit = true" '
        'style="position: absolute; left: 100px; top: 29px; width: 1px; height: 1px"></div>'
    )
    row = ROW | {"width": width, "done": "window.hit", "check": "window.hit"}
    rows = [row | {"actions": action} for action in ("click(100, 29)", 'click("#dot")')]
    assert len(made_steps(rows)) == 2


def test_training_on_episodes(pages, blank_reports, monkeypatch):
    """A random model writes no action, so its replies stand for a hit and a miss in turn."""
    actions = cycle([SOLUTION[-1], "wait()"])
    monkeypatch.setattr(screen, "action_in", lambda _, size: action_in(next(actions), size))
    row = ROW | {"check": "window.sent !== undefined"}
    settings = {"steps": 1, "samples": 2, "prompts_per_step": 1, "max_turns": 1, "image_size": 16}
    result = train(tiny_vision.save("smol"), [row], checker=None, **settings, **SCREEN)
    assert result.checker == ["reward"]
    assert sorted(attempt["score"] for attempt in etude.attempts(result.run)) == [0, 1]
    assert result.steps[0].grad_norm > 0
    assert any("vision_model" in name for name in weights(result.model))


class Lamp:
    def reset(self, task):
        return ["Is it on?", tiny_vision.picture(0)]

    def step(self, action):
        return tiny_vision.picture(1), action == "off", action == "off"


def test_your_own_environment_may_show_images():
    script = Script(["on", "off"])
    assert play(script, environment=Lamp).episode.reward == 1
    asked, _, seen = script.requests[-1].messages
    assert asked.text.endswith("Is it on?")
    assert len({*asked.images, *seen.images}) == 2
