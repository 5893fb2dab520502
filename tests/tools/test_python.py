import asyncio
import socket
import time
from pathlib import Path

import psutil
import pytest
from scripted import call, play, results

from etude.core.messages import ToolCall
from etude.core.sampling import Completion, Finish
from etude.sandbox.conversation import Kernels
from etude.sandbox.limits import Limits
from etude.sandbox.running import Sandbox
from etude.tools.base import Session
from etude.tools.python import python_tool

pytestmark = pytest.mark.usefixtures("sandboxed")


def run(*codes, **settings):
    return results(*(call("python", code=code) for code in codes), tools="python", **settings)


def kernels():
    return [p for p in psutil.Process().children(recursive=True) if "kernel.py" in p.cmdline()]


@pytest.mark.slow
def test_bad_json_then_an_endless_loop_then_a_product():
    bad = Completion("", Finish.STOP, calls=(ToolCall("python", "{code"),))
    codes = ["while True: pass", "print(17*23)", "print('error = 0')"]
    attempt = play(
        [bad, *(call("python", code=c) for c in codes), "391"], tools="python", tool_timeout=2
    )
    seen = [m.text for m in attempt.episode.messages if m.role == "tool"]
    assert "cannot be read" in seen[0] and "limit of 2 seconds" in seen[1]
    assert seen[2:] == ["391", "error = 0"] and attempt.episode.failed_calls == 2
    assert not kernels()


def test_variables_last_for_one_attempt():
    assert run("x = 6", "1/0", "x * 7") == [
        "(no output)",
        "Error: ZeroDivisionError: division by zero",
        "42",
    ]
    assert "NameError" in run("x")[0]


@pytest.mark.parametrize(
    "code",
    [
        "import os; os._exit(0)",
        "import os; os.write(4, b'5\\n')",
        "x = bytearray(10**10)",
        "input()",
        "print('a' * 10**8)",
    ],
)
def test_the_tool_goes_on_after_misuse(code):
    first, second = run(code, "1 + 1")
    assert first.startswith("Error:") and second == "2"


def test_it_sees_no_files_variables_or_network(monkeypatch):
    monkeypatch.setenv("ETUDE_TEST_SECRET", "hidden")
    Path("private.txt").write_text("hidden")
    with socket.create_server(("127.0.0.1", 0)) as server:
        seen = run(
            f"open({str(Path('private.txt').resolve())!r}).read()",
            "import os; os.environ['ETUDE_TEST_SECRET']",
            f"import socket; socket.create_connection({server.getsockname()!r}, 1)",
        )
    assert all(text.startswith("Error:") and "hidden" not in text for text in seen)


@pytest.mark.slow
def test_it_is_paused_between_calls_and_ends_when_cancelled():
    async def attempt(started):
        async with python_tool(Kernels(Sandbox(Limits()))).open(Session(None)) as python:
            await python({"code": "import os\nif not os.fork():\n  while True: pass"})
            started.set()
            await asyncio.sleep(60)

    async def main():
        task = asyncio.create_task(attempt(started := asyncio.Event()))
        await started.wait()
        family = kernels()
        for _ in range(200):
            if {process.status() for process in family} == {psutil.STATUS_STOPPED}:
                break
            time.sleep(0.02)
        else:
            pytest.fail("it is still running")
        task.cancel()
        await asyncio.wait([task])
        return family

    _, alive = psutil.wait_procs(asyncio.run(main()), 2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
