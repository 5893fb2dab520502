"""Asks a run's model and its starting model. They are in a process of their own, so that the app
holds no weights, and their memory is freed when they go."""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai

from etude.core.credentials import SERVER_KEY
from etude.core.errors import EtudeError
from etude.core.processes import kill_group
from etude.store.run import CALIBRATION, RESULT

IDLE_SECONDS = 600
EXTRAS = ("confidence", "abstained", "withheld", "answerer")


def version_of(run: Path) -> tuple[int, ...]:
    """It changes when the run would answer otherwise."""
    paths = (run / RESULT, run / CALIBRATION)
    return tuple(path.stat().st_mtime_ns if path.exists() else 0 for path in paths)


@dataclass
class _Loaded:
    run: Path
    version: tuple[int, ...]
    process: subprocess.Popen[bytes]
    key: str
    addresses: dict[str, str] | None = None
    used: float = 0


class TrialServers:
    """Those of one run at a time."""

    def __init__(self) -> None:
        self._loaded: _Loaded | None = None
        self._loading = threading.Lock()
        self._askers = 0

    async def ask(self, run: Path, side: str, prompt: Any) -> AsyncIterator[dict[str, Any]]:
        """Pieces of `text`, and at the end what the server adds. Or an `error`."""
        self._askers += 1
        try:
            loaded = await asyncio.to_thread(self._load, run)
            addresses = loaded.addresses or {}
            if side not in addresses:
                raise EtudeError(addresses.get("start_error", "This run has no starting model."))
            yield {"text": ""}
            async for event in _stream(addresses[side], loaded.key, prompt, side == "trained"):
                yield event
            loaded.used = time.monotonic()
        except EtudeError as error:
            yield {"error": str(error)}
        except openai.APIError as error:
            body = error.body if isinstance(error.body, dict) else {}
            yield {"error": body.get("message", "The model's process has ended. Ask again.")}
        finally:
            self._askers -= 1

    def _load(self, run: Path) -> _Loaded:
        with self._loading:
            old, version = self._loaded, version_of(run)
            if old and (old.run, old.version) == (run, version) and old.process.poll() is None:
                return old
            self.close()
            key = secrets.token_urlsafe(24)
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "etude.webapp.trying_process", str(run)],
                env=os.environ | {SERVER_KEY: key},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            loaded = self._loaded = _Loaded(run, version, process, key)
            assert process.stdout is not None
            line = process.stdout.readline()
            found = json.loads(line) if line else {"error": "The model's process has ended."}
            if "error" in found:
                self.close()
                raise EtudeError(found["error"])
            loaded.addresses, loaded.used = found, time.monotonic()
            return loaded

    def close_if_idle(self) -> None:
        if (loaded := self._loaded) and time.monotonic() - loaded.used > IDLE_SECONDS:
            self.close_unused()

    def close_unused(self) -> None:
        if not self._askers and not self._loading.locked():
            self.close()

    def close(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded is not None:
            with loaded.process:
                if loaded.process.poll() is None:
                    kill_group(loaded.process.pid)


async def _stream(url: str, key: str, prompt: Any, stores: bool) -> AsyncIterator[dict[str, Any]]:
    direct = openai.DefaultAsyncHttpxClient(trust_env=False)  # No proxy may see the prompt.
    async with openai.AsyncOpenAI(
        base_url=url, api_key=key, max_retries=0, http_client=direct
    ) as client:
        chunks = await client.chat.completions.create(
            model="any", messages=[{"role": "user", "content": prompt}], stream=True, store=stores
        )
        async for chunk in chunks:
            for choice in chunk.choices:
                event = {n: v for n, v in (choice.model_extra or {}).items() if n in EXTRAS}
                event["text"] = choice.delta.content or ""
                if choice.finish_reason:
                    event["finish"] = choice.finish_reason
                yield event
