"""The fixed set of actions on a screen. They are spelled as PyAutoGUI's calls, and never run."""

import ast
import json
import re
import warnings
from dataclasses import dataclass
from typing import Any

POINTING = ("click", "doubleClick", "rightClick", "moveTo", "dragTo")
PARAMETERS = {
    "click": ("x", "y", "clicks", "interval", "button", "duration", "tween"),
    "doubleClick": ("x", "y", "interval", "button", "duration", "tween"),
    "rightClick": ("x", "y", "interval", "duration", "tween"),
    "moveTo": ("x", "y", "duration", "tween"),
    "dragTo": ("x", "y", "duration", "tween", "button"),
    "write": ("message", "interval"),
    "press": ("keys", "presses", "interval"),
    "hotkey": ("keys",),
    "scroll": ("clicks",),
    "wait": (),
    "terminate": ("status",),
}
"""In PyAutoGUI's order."""
INSTRUCTION = (
    'Reply with one action, such as click(x=0.50, y=0.50), write("text"), press("enter"), '
    'scroll(-3) or terminate("success"). x and y are fractions of the screen.'
)
LONGEST_TEXT, MOST_KEYS, MOST_CLICKS = 1000, 4, 100
NAMED_KEYS = {
    **{way: f"Arrow{way.title()}" for way in ("up", "down", "left", "right")},
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    **{
        code.lower(): code
        for code in (
            *("Control", "Shift", "Alt", "Meta", "Enter", "Tab", "Space", "Escape", "Backspace"),
            *("Delete", "Insert", "Home", "End", "PageUp", "PageDown", "CapsLock", "NumLock"),
            *("ScrollLock", "PrintScreen", "Pause", "ContextMenu"),
        )
    },
}
"""The browser's name for each key that is not a printable ASCII character."""
_KEY_ALIASES = {
    **dict.fromkeys(("ctrl", "ctrlleft", "ctrlright"), "control"),
    **dict.fromkeys(("shiftleft", "shiftright"), "shift"),
    **dict.fromkeys(("altleft", "altright", "option", "optionleft", "optionright"), "alt"),
    **dict.fromkeys(("cmd", "command", "win", "winleft", "winright", "super"), "meta"),
    **dict.fromkeys(("return", "\n", "\r"), "enter"),
    **dict.fromkeys(("prtsc", "prtscr", "prntscrn"), "printscreen"),
    **{f"arrow{way}": way for way in ("up", "down", "left", "right")},
    "esc": "escape",
    "del": "delete",
    "pgup": "pageup",
    "pgdn": "pagedown",
    "apps": "contextmenu",
    " ": "space",
    "\t": "tab",
    "\b": "backspace",
}
_ALIASES = {"typewrite": "write"}
_PACING = ("interval", "duration", "tween")
_BUTTONS = {"primary": "left", "secondary": "right"}
_CLICKS = {("left", 1): "click", ("left", 2): "doubleClick", ("right", 1): "rightClick"}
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

    def pixel(self, size: tuple[int, int]) -> tuple[int, int]:
        """The one that holds the point. Rounding first keeps 1 / 49 * 49 from falling under 1."""
        sides = zip(self.point, size, strict=True)
        x, y = (min(side - 1, int(round(share * side, 6))) for share, side in sides)
        return x, y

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
    if name == "wait":
        return ScreenAction(name)
    given = _arguments(call, name)
    match name, given:
        case _, {"x": int() | float() as x, "y": int() | float() as y} if name in POINTING:
            return ScreenAction(_mouse_action(name, given), _point(x, y, size))
        case "write", {"message": str() as text} if len(text) <= LONGEST_TEXT:
            return ScreenAction(name, text=text.encode(errors="replace").decode())
        case "hotkey", {"keys": [[*keys]] | [*keys]}:
            return ScreenAction("press", keys=_chord(keys))
        case "press", {"keys": keys}:
            in_turn = keys if isinstance(keys, list) else [keys]
            return _pressed_in_turn(in_turn, given.get("presses", 1))
        case "scroll", {"clicks": int() | float() as clicks} if float(clicks).is_integer():
            return ScreenAction(name, clicks=max(-MOST_CLICKS, min(MOST_CLICKS, int(clicks))))
        case "terminate", {"status": str() as status} if status.lower() in ("success", "failure"):
            return ScreenAction(name, text=status.lower())
    raise _wrong_arguments(name)


def _wrong_arguments(name: str) -> ValueError:
    needed = "x and y" if name in POINTING else PARAMETERS[name][0]
    return ValueError(f"{name} takes {needed}, and not these arguments")


def _point(x: float, y: float, size: tuple[int, int]) -> tuple[float, float]:
    width, height = size if max(x, y) > 1 else (1, 1)
    if not (0 <= x <= width and 0 <= y <= height):
        raise ValueError("the point lies outside the screen")
    if 0 < min(x, y) < 1 < max(x, y):
        raise ValueError("the point mixes a fraction with pixels")
    return x / width, y / height


def _mouse_action(name: str, given: dict[str, Any]) -> str:
    """The action that has this button and number of clicks."""
    button = str(given.get("button", "right" if name == "rightClick" else "left")).lower()
    button = _BUTTONS.get(button, button)
    if name in ("moveTo", "dragTo") and button == "left":
        return name
    clicks = given.get("clicks", 2 if name == "doubleClick" else 1)
    if name == "dragTo" or not isinstance(clicks, int) or (button, clicks) not in _CLICKS:
        raise ValueError("no action has this button and number of clicks")
    return _CLICKS[button, clicks]


def _chord(spelled: list[Any]) -> tuple[str, ...]:
    """Each may be several keys, as in "ctrl+a". A capital is its letter with Shift."""
    keys = []
    for part in (part for each in spelled for part in re.split(r"(?<=.)\+(?=.)", str(each))):
        key = _KEY_ALIASES.get(part.lower(), part.lower())
        if key not in NAMED_KEYS and not re.fullmatch("[!-~]", part):
            raise ValueError("there is no such key")
        keys += ["shift", key] if re.fullmatch("[A-Z]", part) else [key]
    if not 0 < len(chord := tuple(dict.fromkeys(keys))) <= MOST_KEYS:
        raise ValueError(f"a hotkey has 1 to {MOST_KEYS} keys")
    return chord


def _pressed_in_turn(keys: list[Any], presses: object) -> ScreenAction:
    """Several presses are one action only where they write characters."""
    if not (isinstance(presses, int) and 0 < len(keys) * presses <= LONGEST_TEXT):
        raise ValueError("press takes a key and a number of presses, and hotkey holds several keys")
    if len(keys) * presses == 1:
        return ScreenAction("press", keys=_chord(keys))
    if not all(re.fullmatch("[ -~]", str(key)) for key in keys):
        raise ValueError("it presses keys in turn, which takes one reply for each")
    return ScreenAction("write", text="".join(map(str, keys)) * presses)


def _arguments(call: str, name: str) -> dict[str, Any]:
    """By parameter, without those that only set the pace."""
    try:
        if len(call) > 2 * LONGEST_TEXT:
            raise ValueError
        with warnings.catch_warnings(action="ignore"):
            node = ast.parse(call, mode="eval").body
        assert isinstance(node, ast.Call)
        placed: list[ast.expr] = [ast.List(node.args)] if name == "hotkey" else node.args
        nodes = [
            *zip(PARAMETERS[name], placed, strict=False),
            *((str(each.arg), each.value) for each in node.keywords),
        ]
        values = [(key, _value(each)) for key, each in nodes if key not in _PACING]
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise ValueError("its arguments are not plain numbers or texts") from None
    given = dict(values)
    is_surplus = len(placed) > len(PARAMETERS[name]) or len(given) < len(values)
    if is_surplus or given.keys() - PARAMETERS[name]:
        raise _wrong_arguments(name)
    return given


def _value(node: ast.expr) -> Any:
    value = ast.literal_eval(node)
    if isinstance(value, bool):
        raise TypeError
    return float(value) if isinstance(value, int) and abs(value) > 1e9 else value
