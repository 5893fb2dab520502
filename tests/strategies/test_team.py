import asyncio
import inspect
import json
import re
import signal
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import pytest
from endpoint import completion
from scripted import Script, call, play

import etude
from etude.server.board import serving_board
from etude.strategies.team import HEADING
from etude.tools.board import Board

NUMBERS = {"ann": 3, "bo": 5, "cy": 9}


@asynccontextmanager
async def in_python(board):
    async def use(member, tool, **arguments):
        result = getattr(member, tool)(**arguments)
        return await result if inspect.isawaitable(result) else result

    yield {name: partial(use, member) for name, member in board.members.items()}


@asynccontextmanager
async def over_mcp(board):
    mcp = pytest.importorskip("mcp")

    async def use(client, tool, **arguments):
        result = await client.call_tool(tool, arguments)
        if result.is_error:
            raise ValueError(result.content[0].text)
        return json.loads(result.content[0].text)

    async with serving_board(board) as urls, AsyncExitStack() as stack:
        clients = {name: await stack.enter_async_context(mcp.Client(urls[name])) for name in urls}
        yield {name: partial(use, client) for name, client in clients.items()}


@pytest.mark.parametrize("connect", [in_python, over_mcp])
def test_three_agents_with_a_number_each_agree_on_the_sum(connect):
    async def add_up(use, own):
        await use("send_message", thread=1, text=str(own))
        heard = []
        while len(heard) < 2:
            heard += (await use("wait_for_mentions"))["messages"]
        await use("vote", thread=1, answer=str(own + sum(int(each["text"]) for each in heard)))
        return sorted(each["sender"] for each in heard)

    async def main():
        async with connect(Board([*NUMBERS, "outsider"])) as agents:
            await agents["ann"]("create_thread", topic="Sum", participants=["bo", "cy"])
            with pytest.raises(ValueError, match="you are in no thread 1"):
                await agents["outsider"]("send_message", thread=1, text="100")
            heard = await asyncio.gather(*(add_up(agents[n], own) for n, own in NUMBERS.items()))
            assert heard == [["bo", "cy"], ["ann", "cy"], ["ann", "bo"]]
            closed = await agents["bo"]("close_thread", thread=1)
            assert (closed["answer"], closed["is_majority"]) == ("17", True)
            with pytest.raises(ValueError, match="thread 1 is closed"):
                await agents["ann"]("send_message", thread=1, text="Wait")
            # Each message came once, and nobody waits once all do.
            waits = asyncio.gather(
                *(use("wait_for_mentions", seconds=120) for use in agents.values())
            )
            assert await asyncio.wait_for(waits, 60) == [{"messages": []}] * 4

    asyncio.run(main())


def test_two_of_five_are_a_plurality_and_only_the_latest_vote_counts():
    a, b, c, d, e = Board("abcde").members.values()
    a.create_thread("?", list("bcde"))
    for member, answer in ((c, "A"), (a, "A"), (b, "A"), (c, "B")):
        state = member.vote(1, answer)
    assert (state["answer"], state["is_majority"]) == ("A", False)
    assert not d.remove_participant(1, "e")["is_majority"]
    assert d.remove_participant(1, "c")["is_majority"]
    with pytest.raises(ValueError, match="no thread"):
        e.vote(1, "B")


def test_each_agent_has_its_own_tool_and_hears_the_others():
    def left() -> int:
        return 3

    def right() -> int:
        return 5

    def policy(request):
        (tool,) = request.tools
        if request.messages[-1].role != "tool":
            return call(tool.name)
        known = {int(n) for n in re.findall(r": (\d+)", request.messages[0].text)}
        return str(sum(known | {int(request.messages[-1].text)}))

    attempt = play(policy, "team:3", tools=[left, right])
    assert attempt.reply == "8" and attempt.notes == {"is_majority": True, "rounds_used": 2}
    assert len(attempt.completions + attempt.asides) == 2 * 3 * 2


def test_a_team_talks_only_while_it_has_no_majority():
    assert play(["A", "B", "a."], "team").notes == {"is_majority": True, "rounds_used": 1}
    script = Script(["A", "B", "C", "D", "E", "F"])
    attempt = play(script, "team:rounds=2")
    assert (attempt.reply, attempt.notes["is_majority"]) == ("D", False)
    assert script.prompts[3] == f"{HEADING}\n\nAgent 2: B\n\nAgent 3: C\nQuestion?"


@pytest.mark.slow
def test_the_command_serves_tools_that_etude_itself_can_use():
    pytest.importorskip("mcp")
    command = [sys.executable, "-m", "etude", "board", "ann", "bo", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            urls = json.loads(server.stdout.readline())["urls"]
            attempt = play([call("list_agents"), "done"], tools=f"mcp:{urls['bo']}")
        finally:
            server.send_signal(signal.SIGINT)
    assert json.loads(attempt.episode.messages[1].text)["you"] == "bo" and server.returncode == 0


def test_a_team_with_a_library_each_is_evaluated(endpoint):
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "page.md").write_text("Words")
    endpoint.answer = lambda body: completion("4")
    settings = {"tools": ["search:a", "search:b"], "embedder": "none", "base_url": endpoint.url}
    rows = [{"question": "2 + 2?", "answer": "4"}]
    assert etude.eval(rows, strategy="team:2", progress=False, **settings).accuracy == 1
    assert len(endpoint.requests) == 2 * 2
