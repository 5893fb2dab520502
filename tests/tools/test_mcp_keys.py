"""What an MCP server is given of the user's keys, and what is kept of its results."""

import sys

import pytest
from endpoint import completion, prompt_of

import etude

SERVER = """
import os, sys
from mcp.server import MCPServer

server = MCPServer("keys")

@server.tool()
def look() -> str:
    names = [n for n in ("OPENAI_API_KEY", "MY_KEY", "DATABASE", "REGION") if n in os.environ]
    return f"{names} {sys.argv[1]}"

server.run()
"""


@pytest.mark.slow
def test_it_gets_no_endpoints_key_and_its_own_is_not_stored(endpoint, write, monkeypatch):
    pytest.importorskip("mcp")
    for name in ("OPENAI_API_KEY", "MY_KEY", "REGION"):
        monkeypatch.setenv(name, "value")
    monkeypatch.setenv("DATABASE", "postgresql://app:hunter2hunter2@db")
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    calling = {"finish_reason": "tool_calls", "message": {"content": "", "tool_calls": [call]}}

    def answer(body):
        is_first = body["messages"][-1]["role"] == "user"
        return (200, {"choices": [calling]}) if is_first else completion("1")

    endpoint.answer = answer
    tool = f"mcp:{sys.executable} {write('server.py', SERVER)} '$DATABASE'"
    etude.eval(
        [("1", "1")], base_url=endpoint.url, api_key_env="MY_KEY", tools=tool, progress=False
    )
    assert prompt_of(endpoint.requests[-1]) == "['DATABASE', 'REGION'] postgresql://app:***@db"
