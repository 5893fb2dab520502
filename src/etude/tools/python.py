"""The built-in `python` tool."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from etude.core.env import EnvFailed
from etude.sandbox.conversation import Ended, Kernels
from etude.tools.base import BadCall, Call, Session, Tool
from etude.tools.functions import Signature

HARNESS = Path(__file__).with_name("python_harness.py")


def python(code: str) -> None:
    """Runs Python code. Shows what it prints, and its last value. Variables are kept."""


def python_tool(kernels: Kernels) -> Tool:
    signature = Signature(python)
    program = [kernels.sandbox.python, "-I", "-u", "kernel.py"]

    @asynccontextmanager
    async def session(_: Session) -> AsyncIterator[Call]:
        async with kernels.open(program, {"kernel.py": HARNESS}) as kernel:

            async def call(arguments: dict[str, Any]) -> str:
                request = json.dumps(signature.check(arguments)["code"])
                try:
                    output, is_fine = json.loads(await kernel.ask(request))
                except OSError as error:
                    raise EnvFailed(f"the sandbox failed: {error}") from None
                except (Ended, ValueError, TypeError, RecursionError) as error:
                    await kernel.stop()
                    why = error if isinstance(error, Ended) else "it upset the interpreter"
                    raise BadCall(f"{why}. All variables are lost.") from None
                if not is_fine:
                    raise BadCall(str(output).strip())
                return str(output).strip() or "(no output)"

            yield call

    return Tool(signature.spec, session, is_replayable=kernels.sandbox.isolated)
