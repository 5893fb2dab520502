"""The fixed set of actions on a screen. They are spelled as PyAutoGUI's calls, and never run."""

import ast
import json
import math
import re
import warnings
from dataclasses import dataclass
from typing import Any

POINTING = ("click", "doubleClick", "rightClick", "moveTo", "dragTo")
PARAMETERS = {
    **dict.fromkeys(POINTING, ("x", "y")),
    "write": ("message",),
    "press": ("keys",),
    "scroll": ("clicks",),
    "wait": (),
    "terminate": ("status",),
}
INSTRUCTION = (
    'Reply with one action, such as click(x=0.50, y=0.50), write("text"), press("enter"), '
    'scroll(-3) or terminate("success"). x and y are fractions of the screen.'
)
LONGEST_TEXT, MOST_KEYS, MOST_CLICKS = 1000, 4, 100
_ALIASES = {"hotkey": "press", "typewrite": "write"}
_KEYS = {"ctrl": "control", "return": "enter", "esc": "escape", "del": "delete", "cmd": "meta"}
_CALL = re.compile(
    rf"\b({'|'.join((*PARAMETERS, *_ALIASES))})"
    r"""\((?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[^()"'\n])*+\)"""
)


@dataclass(frozen=True)
class ScreenAction:
    """
    Attributes:
        point: In fractions of the screen, from its top left.
        text: What is written, or the status.
        keys: Those that are held down together.
        clicks: Of the wheel. Above 0 is up.
    """

    name: str
    point: tuple[float, float] = (0.0, 0.0)
    text: str = ""
    keys: tuple[str, ...] = ()
    clicks: int = 0

    def spelled(self, digits: int = 2) -> str:
        if self.name in POINTING:
            return f"{self.name}(x={self.point[0]:.{digits}f}, y={self.point[1]:.{digits}f})"
        arguments: dict[str, list[Any]] = {
            "press": list(self.keys),
            "scroll": [self.clicks],
            "wait": [],
        }
        given = arguments.get(self.name, [self.text])
        name = "hotkey" if len(self.keys) > 1 else self.name
        return f"{name}({', '.join(json.dumps(each, ensure_ascii=False) for each in given)})"


def action_in(reply: str, size: tuple[int, int]) -> ScreenAction:
    """Its one call, which may stand among words. Coordinates above 1 are pixels of a screen of this
    `size`. Raises `ValueError`, in words for the model."""
    calls = {call[0]: call[1] for call in _CALL.finditer(reply)}
    if len(calls) != 1:
        raise ValueError("it holds several actions" if calls else "it holds no action")
    call, name = calls.popitem()
    name = _ALIASES.get(name, name)
    values = _arguments(call, PARAMETERS[name])
    match name, values:
        case _, [int() | float() as x, int() | float() as y] if name in POINTING:
            width, height = size if max(x, y) > 1 else (1, 1)
            if not (0 <= x <= width and 0 <= y <= height):
                raise ValueError("the point lies outside the screen")
            return ScreenAction(name, (x / width, y / height))
        case "write", [str() as text] if len(text) <= LONGEST_TEXT:
            return ScreenAction(name, text=text.encode(errors="replace").decode())
        case "press", ([[*keys]] | [*keys]) if 0 < len(keys) <= MOST_KEYS:
            named = (str(key).lower().encode(errors="replace").decode() for key in keys)
            return ScreenAction(name, keys=tuple(_KEYS.get(key, key) for key in named))
        case "scroll", [int() | float() as clicks] if math.isfinite(clicks):
            return ScreenAction(name, clicks=max(-MOST_CLICKS, min(MOST_CLICKS, round(clicks))))
        case "wait", _:
            return ScreenAction(name)
        case "terminate", [str() as status] if status.lower() in ("success", "failure"):
            return ScreenAction(name, text=status.lower())
    raise ValueError(f"{name} takes {' and '.join(PARAMETERS[name])}, and not these arguments")


def _arguments(call: str, parameters: tuple[str, ...]) -> list[Any]:
    """In the order of `parameters`. Other keywords, such as a duration, are left out."""
    try:
        if len(call) > 2 * LONGEST_TEXT:
            raise ValueError
        with warnings.catch_warnings(action="ignore"):
            node = ast.parse(call, mode="eval").body
        assert isinstance(node, ast.Call)
        named = {each.arg: each.value for each in node.keywords}
        nodes = [*node.args, *(named[name] for name in parameters if name in named)]
        values = list(map(ast.literal_eval, nodes))
        return [float(each) if type(each) is int and abs(each) > 1e9 else each for each in values]
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise ValueError("its arguments are not plain numbers or texts") from None
