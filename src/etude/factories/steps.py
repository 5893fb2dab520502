"""Plays a demonstration on a screen, and makes a task of each step if it succeeds."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from etude.checkers.screen_action import TARGET_BOX
from etude.core.env import EnvFailed
from etude.core.messages import Message, as_dicts, with_observation, with_recent_images
from etude.core.screen_actions import POINTING, ScreenAction, action_in
from etude.core.task import CHECKER, GROUP, Task
from etude.core.waiting import uninterrupted
from etude.factories.pipeline import Rejected, Row
from etude.tasks.cells import as_list
from etude.tools.screen import Screen, cell_of

MOST_STEPS = 200
_ON_ELEMENT = re.compile(rf"({'|'.join(POINTING)})\((\".*\"|'.*')\)")
FINISH = ScreenAction("terminate", text="success").spelled()


async def steps_of(task: Task, screen: Screen) -> Row:
    """Each step has the chat that the model would be shown, from before its action."""
    try:
        chat = with_observation(task.messages, await screen.begin())
        steps = []
        for spelled in [*await _demonstration(task, screen), FINISH]:
            answer, box = await _resolved(spelled, screen)
            shown = with_recent_images(chat, task.images)
            own = {"messages": as_dicts(shown), "answer": answer, TARGET_BOX: box}
            steps.append(own | {"kind": task.kind, GROUP: task.id, CHECKER: "action"})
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
    return {"steps": steps}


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
    return action.spelled(2 if max(screen.size) <= 512 else 3), box
