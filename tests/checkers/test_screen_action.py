"""Reading an action on a screen, and OpenCUA's score of one step."""

import pytest
from verdicts import verdicts

import etude
from etude.core.errors import InputError
from etude.core.screen_actions import ScreenAction, action_in

SIZE = (200, 100)


@pytest.mark.parametrize(
    "reply, action",
    [
        ("click(x=0.25, y=0.5)", ScreenAction("click", (0.25, 0.5))),
        ("I will pyautogui.click(y=50, x=50, duration=1).", ScreenAction("click", (0.25, 0.5))),
        ("typewrite('say click(1, 1)')", ScreenAction("write", text="say click(1, 1)")),
        ('hotkey("Ctrl", "a")', ScreenAction("press", keys=("control", "a"))),
        ('press(["esc"])', ScreenAction("press", keys=("escape",))),
        ('click(0.5, 0.5, button="right")', ScreenAction("rightClick", (0.5, 0.5))),
        ("click(0.5, 0.5, clicks=2)", ScreenAction("doubleClick", (0.5, 0.5))),
        ('click(0.5, 0.5, 1, 0.1, "secondary")', ScreenAction("rightClick", (0.5, 0.5))),
        ('dragTo(0.5, 0.5, 2, button="left")', ScreenAction("dragTo", (0.5, 0.5))),
        ('press("A")', ScreenAction("press", keys=("shift", "a"))),
        ('press("ctrl++")', ScreenAction("press", keys=("control", "+"))),
        ('press("win")', ScreenAction("press", keys=("meta",))),
        ('hotkey(["ctrl", "a"], interval=1)', ScreenAction("press", keys=("control", "a"))),
        ('press(["a", "B"])', ScreenAction("write", text="aB")),
        ('press("a", presses=3)', ScreenAction("write", text="aaa")),
        ("scroll(-1000)", ScreenAction("scroll", clicks=-100)),
        ("wait(2)\nwait(2)", ScreenAction("wait")),
        ('terminate(status="Success")', ScreenAction("terminate", text="success")),
    ],
)
def test_an_action_is_read_and_spelled_again(reply, action):
    assert action_in(reply, SIZE) == action
    assert action_in(action.spelled(), SIZE) == action


@pytest.mark.parametrize(
    "reply, words",
    [
        ("The button.", "no action"),
        ("click(0.1, 0.1) or click(0.9, 0.9)", "several"),
        ("click(201, 5)", "outside"),
        ("click(-0.1, 0.5)", "outside"),
        (f"click({'9' * 400}, 1)", "plain numbers"),
        ("click(left, top)", "plain numbers"),
        ("click(0.5)", "takes x and y"),
        ("click(0.5, 50)", "mixes"),
        ("click(True, False)", "plain numbers"),
        ("click(0.5, 0.5, x=0.1)", "takes x and y"),
        ('click(0.5, 0.5, button="middle")', "this button"),
        ("click(0.5, 0.5, clicks=3)", "this button"),
        ('doubleClick(0.5, 0.5, button="right")', "this button"),
        ('dragTo(0.5, 0.5, button="right")', "this button"),
        ('press("tab", 3)', "in turn"),
        ('press(["ctrl", "a"])', "in turn"),
        ('press("ctrl", "a")', "hotkey holds"),
        ('hotkey("ctrl", "nokey")', "no such key"),
        ("scroll(-3, x=10, y=10)", "takes clicks"),
        ("scroll(-0.4)", "takes clicks"),
        ("scroll(1e999)", "takes clicks"),
        ('terminate("maybe")', "takes status"),
    ],
)
def test_what_is_no_action(reply, words):
    with pytest.raises(ValueError, match=words):
        action_in(reply, SIZE)


@pytest.mark.parametrize(
    "answer, reply, score",
    [
        ("click(0.5, 0.5)", "click(0.51, 0.5)", 1),
        ("click(0.5, 0.5)", "click(0.52, 0.5)", 0.4951),
        ("click(0.5, 0.5)", "doubleClick(0.5, 0.5)", 0),
        ('write("hello")', 'write("Hellx")', 1),
        ('write("hello")', 'write("hexxo")', 0.75),
        ('hotkey("ctrl", "c")', 'hotkey("c", "control")', 1),
        ('press("enter")', 'press("tab")', 0),
        ("scroll(-3)", "scroll(-10)", 1),
        ("scroll(-3)", "scroll(3)", 0),
        ('terminate("success")', 'terminate("failure")', 0),
    ],
)
def test_the_step_score(answer, reply, score):
    (verdict,) = verdicts("action", "Go on.", answer, [reply])
    assert verdict.score == pytest.approx(score, abs=1e-4)
    assert verdict.outcome.value == ("right" if score == 1 else "wrong")


def test_any_point_in_the_targets_box_is_right():
    row = {"prompt": "Go on.", "answer": "click(0.5, 0.5)", "target_box": [0.2, 0.4, 0.8, 0.6]}
    rows = [row | {"reply": reply} for reply in ("click(0.25, 0.45)", "click(0.25, 0.7)")]
    result = etude.grade(rows, checker="action", progress=False)
    assert [verdict.correct for verdict in result.verdicts] == [True, False]
    with pytest.raises(InputError, match="fractions of the screen"):
        etude.grade([rows[0] | {"target_box": [20, 40, 80, 60]}], checker="action", progress=False)
