"""The program that a `CheckerProcess` runs."""

import asyncio
import importlib
import importlib.util
import inspect
import os
import pickle
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

from etude.checkers import calling, trl
from etude.checkers.process import HEADER, frame
from etude.core.text import describe


def _load(target: str) -> Callable[..., Any]:
    source, _, name = target.removeprefix(trl.PREFIX).rpartition(":")
    if source.endswith(".py"):
        sys.path.insert(0, str(Path(source).parent))  # As for a script, its neighbours import.
        spec = importlib.util.spec_from_file_location("etude_user_checker", source)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(source)
    function: Callable[..., Any] = getattr(module, name, None)  # type: ignore[assignment]
    if not callable(function):
        raise LookupError(f"the file has no function {name}")
    if target.startswith(trl.PREFIX):
        return trl.from_trl(function)
    try:
        signature = inspect.signature(function)
        optional = {"truncated": False} if "truncated" in signature.parameters else {}
        signature.bind("reply", "task", **optional)
    except TypeError:
        raise TypeError(
            f"{name} must take two arguments, (reply, task); for TRL's, write trl:FILE"
        ) from None
    return function


def _serve(target: str, timeout: float, requests: BinaryIO, replies: BinaryIO) -> None:
    """Plain functions run on the main thread and outside any event loop, as in a script."""

    def send(message: object) -> None:
        replies.write(frame(message))
        replies.flush()

    async def answer(number: int, arguments: tuple[Any, ...]) -> None:
        send((number, await calling.finish(calling.call(function, arguments), timeout)))

    def listen() -> None:
        try:
            while header := requests.read(HEADER):
                request = pickle.loads(requests.read(int.from_bytes(header)))
                if is_async:
                    asyncio.run_coroutine_threadsafe(answer(*request), loop)
                else:
                    queue.put(request)
        finally:
            os._exit(0)  # The parent is gone, and the function may be stuck.

    try:
        function = _load(target)
    except (Exception, SystemExit) as error:
        send((describe(error), False))
        return
    is_async = calling.is_async(function)
    if target.rpartition(":")[0].endswith(".py"):
        function = calling.with_truncated(function)
    loop = asyncio.new_event_loop()
    queue: SimpleQueue[tuple[int, tuple[Any, ...]]] = SimpleQueue()
    send((None, is_async))
    threading.Thread(target=listen, daemon=True).start()
    if is_async:
        loop.run_forever()
    for number, arguments in iter(queue.get, None):
        result = calling.call(function, arguments)
        send((number, loop.run_until_complete(calling.finish(result, timeout))))


def main() -> None:
    # The pipes get descriptors of their own, so that the checker is free to print and to read.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    _serve(sys.argv[1], float(sys.argv[2]), requests, replies)


if __name__ == "__main__":
    main()
