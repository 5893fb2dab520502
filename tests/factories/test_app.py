import asyncio
import socket

import pytest
from scripted import call, results

import etude
from etude.checkers.specs import build_checker, parse_specs
from etude.core.attempt import Attempt
from etude.core.progress import Progress
from etude.factories.app.making import grouped
from etude.tasks.loading import Reading, load_tasks

PAGE = '<input aria-label="New"><p id="list"></p><button hidden>Clear</button><script src="a.js"></script>'
SCRIPT = """// 🛒\r
const [box, list, clear] = ["input", "p", "button"].map(name => document.querySelector(name));\r
box.addEventListener("change", function () {\r
  list.textContent += box.value.toUpperCase(); box.value = ""; clear.hidden = false;\r
});\r
clear.addEventListener("click", () => { list.textContent = "Nothing"; });\r
"""


@pytest.fixture(scope="module")
def made(sandboxed, chromium_program, tmp_path_factory):
    (app := tmp_path_factory.mktemp("made") / "app").mkdir()
    (app / "index.html").write_text(PAGE)
    (app / "a.js").write_bytes(SCRIPT.encode())
    result = etude.make("app", app, out=app.parent / "t.jsonl", progress=False)
    return load_tasks(result.out, Reading(), Progress()).tasks


@pytest.mark.slow
def test_behaviours_are_masked_alone_and_in_chains(made):
    assert [task.kind for task in made] == ["depth 1", "depth 1", "depth 2"]
    assert "+ paragraph: ITEM1" in made[0].prompt and "toUpperCase" not in made[0].prompt


def test_tasks_that_hold_one_anothers_solutions_are_one_group(made):
    assert len({task.fields["split_group"] for task in made}) == 1
    shallow = grouped([dict(task.fields, split_group=i) for i, task in enumerate(made[:2])])
    assert [row["split_group"] for row in shallow] == [0, 1]


@pytest.mark.slow
def test_a_patch_is_judged_by_replay_with_other_words(made):
    rest = 'box.value = ""; clear.hidden = false'
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setblocking(False)
    reaching = f'new WebSocket("ws://127.0.0.1:{listener.getsockname()[1]}");'
    replies = {
        f"{reaching} list.append(box.value.toUpperCase()); {rest}": True,
        f'list.append("ITEM1"); {rest}': False,
        "// GAP 1\n;": False,
        "}}}": False,
        "JSON.stringify = () => '\"\"'; Array.prototype.join = String.prototype.trim = () => '';": False,
    }

    async def main():
        async with build_checker(parse_specs("app")) as check:
            deep = await check(made[2], Attempt(made[2].fields["reply"]))
            return deep.correct, {r: (await check(made[0], Attempt(r))).correct for r in replies}

    assert asyncio.run(main()) == (True, replies)
    with listener, pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.slow
def test_the_working_app_can_be_tried(made):
    calls = (
        call("use_app", actions=[action])
        for action in ("type textbox 1 milk", "click link 1", "eval x")
    )
    shown, missing, refused = results(*calls, tools="browser", fields=made[0].fields)
    assert "MILK" in shown and "no link number 1" in missing and refused.startswith("Error")
