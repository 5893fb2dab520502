import asyncio
import sys
import threading
from typing import Literal

import pytest
from scripted import Corridor, call, play, results

from etude import InputError
from etude.core.messages import ToolCall
from etude.core.sampling import Completion, Finish
from etude.tools.functions import Signature


def convert(amount: float, unit: Literal["m", "km"] = "m") -> dict:
    """Converts a length.

    Args:
        amount: In miles.
    """
    return {unit: 1609 / amount}


def test_a_function_is_described_by_its_types_and_docstring():
    spec = Signature(convert).spec
    assert (spec.name, spec.description) == ("convert", "Converts a length.")
    assert spec.parameters == {
        "type": "object",
        "required": ["amount"],
        "properties": {
            "amount": {"type": "number", "description": "In miles."},
            "unit": {"type": "string", "enum": ["m", "km"], "default": "m"},
        },
    }


def test_values_nested_as_in_the_schema_are_taken():
    def paint(properties: dict) -> dict:
        return properties

    calls = call("convert", properties={"amount": 1}), call("paint", properties={"hue": 1})
    assert results(*calls, tools=[convert, paint]) == ['{"m":1609.0}', '{"hue":1}']


def test_bad_calls_become_observations():
    unread = Completion("", Finish.STOP, calls=(ToolCall("", "{", problem="no JSON"),))
    listed = Completion("", Finish.STOP, calls=(ToolCall("convert", "[1]"),))
    calls = [call("convert", amount="2"), call("convert"), call("convert", amount=1, unit="ell")]
    calls += [
        call("convert", amount=0),
        call("convert", amount=1, x=2),
        call("other"),
        unread,
        listed,
    ]
    attempt = play([*calls, "done"], tools=[convert])
    good, *bad = (m.text for m in attempt.episode.messages if m.role == "tool")
    assert good == '{"m":804.5}'
    causes = [
        "amount: Field required",
        "unit:",
        "ZeroDivision",
        "x:",
        "only convert",
        "no JSON",
        "object",
    ]
    assert all(cause in text for cause, text in zip(causes, bad, strict=True))
    assert (attempt.episode.calls, attempt.episode.failed_calls, attempt.trouble) == (8, 7, "")


def test_names_that_pydantic_keeps_can_be_parameters():
    async def echo(schema: str, _json: int, model_config: bool) -> str:
        return f"{schema} {_json} {model_config}"

    assert results(call("echo", schema=5, _json=2, model_config=True), tools=echo) == ["5 2 True"]


@pytest.mark.parametrize(
    "fault", [ConnectionError("down"), SystemExit(), StopIteration(), NameError()]
)
def test_a_tools_own_fault_breaks_the_attempt(fault):
    def broken() -> str:
        raise fault

    attempt = play([call("broken")], tools=broken)
    assert attempt.episode.ending == "broken" and "the tool broken broke" in attempt.trouble
    assert len(attempt.completions) == 1 and not attempt.truncated


def test_a_tool_that_hangs_is_left_behind():
    release = threading.Event()

    def stuck() -> str:
        return str(release.wait(30))

    async def waiting() -> str:
        return str(await asyncio.sleep(30))

    for tool in (stuck, waiting):
        assert "--tool-timeout" in play([call(tool.__name__)], tools=tool, tool_timeout=0.1).trouble
    release.set()


def test_a_file_gives_its_own_public_functions_on_one_thread(write):
    write(
        "shop.py",
        "import sqlite3\nfrom os.path import join\ndb = sqlite3.connect(':memory:')\n"
        "def ask(sql: str): return db.execute(sql).fetchall()\ndef _hidden(x): ...",
    )
    first, second = results(call("ask", sql="SELECT 6 * 7"), call("join"), tools="shop.py")
    assert first == "[[42]]" and second.endswith("only ask")


def test_long_results_and_many_calls_are_limited():
    def shout(n: int) -> str:
        return "a" * n + "z"

    many = Completion("", Finish.STOP, calls=call("shout", n=1).calls * 10)
    long, *rest = results(call("shout", n=10**6), many, tools=shout, tool_output=100)
    assert len(long) < 150 and long.endswith("az") and "999,901 characters left out" in long
    assert rest[:8] == ["az"] * 8 and all("only 8 calls" in text for text in rest[8:])


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ("calculator", "must be python, search:FOLDER"),
        ("gone.py", "does not exist"),
        ("t.py:other", "has no function other"),
        ("t.py:bare", "x has no type annotation"),
        ("t.py:spread", "xs cannot be passed by name"),
        ([convert, convert], "Two tools are named convert"),
        ("search:nowhere", "no folder"),
        ("mcp:no-such-program", "Cannot use the MCP server|extra"),
    ],
)
def test_unusable_tools_are_named(tools, message, write):
    write("t.py", "def bare(x): ...\ndef spread(*xs: int): ...")
    with pytest.raises(InputError, match=message):
        play([], tools=tools)


SERVER = '''
import os
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("sums")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Adds."""
    return a + b

@server.tool()
def crash() -> None:
    os._exit(1)

server.run()
'''


@pytest.mark.slow
def test_tools_from_a_real_mcp_server(write):
    pytest.importorskip("mcp")
    tools = f"mcp:{sys.executable} {write('server.py', SERVER)}"
    attempt = play([call("add", a=2, b=3), call("add", a="x"), call("crash")], tools=tools)
    good, bad = (m.text for m in attempt.episode.messages if m.role == "tool")
    assert good == "5" and bad.startswith("Error:") and attempt.episode.failed_calls == 1
    assert "the tool crash broke" in attempt.trouble
    with pytest.raises(InputError, match="cannot undo the tool crash"):
        play([], "proceed", tools=tools)


def test_an_environment_adds_its_rewards_and_is_closed():
    closed = []

    class Closing(Corridor):
        def close(self):
            closed.append(self.place)

    episode = play(
        ["forward", "wait", "<think>jump</think> forward", "forward"], environment=Closing
    ).episode
    assert (episode.opening, episode.reward, episode.ending, closed) == ("At 0.", 1, "done", [3])
    assert play(["wait"] * 2, environment=Corridor, max_turns=2).episode.ending == "turns"


@pytest.mark.parametrize("result", [None, "abc", ("seen", 1), ("seen", float("nan"), True)])
def test_a_step_of_another_shape_breaks_the_attempt(result):
    class Odd(Corridor):
        def step(self, action):
            return result

    assert "not (observation, reward, done)" in play(["go"], environment=Odd).trouble


def test_the_gymnasium_example_can_be_won_and_lost(request):
    pytest.importorskip("gymnasium")
    lake = f"{request.config.rootpath}/examples/frozen_lake/lake.py:Lake"
    given = {"environment": lake, "fields": {"map": ["GFF", "HSF", "FFH"]}}
    assert play(["hm", "Up.", "left"], **given).episode.reward == 1
    lost = play(["left"], **given).episode
    assert (lost.reward, lost.ending) == (0, "done") and "Left is a hole" in lost.opening
