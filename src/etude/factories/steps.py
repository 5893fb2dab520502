"""Plays a demonstration on a screen, and makes a task of each step if it succeeds."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from etude.checkers.screen_action import TARGET_BOX
from etude.core.env import EnvFailed
from etude.core.messages import Message, as_dicts, with_observation, with_recent_images
from etude.core.screen_actions import POINTING, ScreenAction, action_in
from etude.core.task import CHECKER, GROUP, Task
from etude.core.waiting import uninterrupted
from etude.factories.pipeline import Rejected, Row
from etude.tasks.cells import as_list, as_text
from etude.tools.screen import Screen, cell_of

MOST_STEPS, MOST_DIGITS = 200, 4
_ON_ELEMENT = re.compile(rf"({'|'.join(POINTING)})\((\".*\"|'.*')\)")
FINISH = ScreenAction("terminate", text="success").spelled()


async def steps_of(task: Task, screen: Screen) -> Row:
    """Each step has the chat that the model would be shown, from before its action."""
    group = as_text(cell_of(task, GROUP)) or task.id
    try:
        chat = with_observation(task.messages, await screen.begin())
        steps = []
        for spelled in [*await _demonstration(task, screen), FINISH]:
            answer, box = await _resolved(spelled, screen)
            shown = with_recent_images(chat, task.images)
            own = {"messages": as_dicts(shown), "answer": answer, TARGET_BOX: box}
            steps.append(own | {"kind": task.kind, GROUP: group, CHECKER: "action"})
            result = await screen.react(reply := Message.of("assistant", answer))
            if result.failed_calls:
                raise Rejected("not an action", action=spelled)
            if result.is_over:
                break
            chat = (*chat, reply, *result.messages)
    except EnvFailed as error:
        raise Rejected("the page broke", error=str(error)) from None
    finally:
        await uninterrupted(screen.close())
    if not result.reward:
        raise Rejected("fails its check")
    return {"id": task.id, "steps": steps}


async def _demonstration(task: Task, screen: Screen) -> Sequence[str]:
    """From the row's script, which is run once the page is set up, or else its recording."""
    given = await screen.evaluate("script") or cell_of(task, "actions")
    actions = as_list(given)
    if actions is None:
        actions = str(given or "").splitlines()
    if not 0 < len(actions) <= MOST_STEPS:
        raise Rejected("no demonstration" if not actions else "too long")
    return [text for action in actions if (text := str(action).strip())]


async def _resolved(spelled: str, screen: Screen) -> tuple[str, list[float]]:
    """An action on a selector becomes one on the middle of that element, and has its box."""
    box: list[float] = []
    if on_element := _ON_ELEMENT.fullmatch(spelled):
        selector = on_element[2][1:-1]
        with suppress(ValueError):
            selector = json.loads(on_element[2])
        box = await screen.box_of(selector) or []
        if not (box and box[0] < box[2] and box[1] < box[3]):
            raise Rejected("no such element on the screen", action=spelled)
        middle = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        action = ScreenAction(on_element[1], middle)
    else:
        try:
            action = action_in(spelled, screen.size)
        except ValueError:
            raise Rejected("not an action", action=spelled) from None
    return _spelled_on_target(action, screen.size, box), box


def _spelled_on_target(action: ScreenAction, size: tuple[int, int], box: Sequence[float]) -> str:
    """With the fewest digits that keep its pixel, or that stay inside the `box`."""
    if action.name not in POINTING:
        return action.spelled()
    (width, height), (x, y) = size, action.pixel(size)
    centred = replace(action, point=((x + 0.5) / width, (y + 0.5) / height))
    for digits in range(2 if max(size) <= 512 else 3, MOST_DIGITS + 1):
        for spelled in (action.spelled(digits), centred.spelled(digits)):
            left, top = action_in(spelled, size).pixel(size)
            is_inside = bool(box) and (
                box[0] * width <= left <= box[2] * width - 1
                and box[1] * height <= top <= box[3] * height - 1
            )
            if is_inside or (left, top) == (x, y):
                return spelled
    return centred.spelled(MOST_DIGITS)
