"""Where an endpoint is, and which credentials it gets."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import openai

from etude.core.credentials import OPENAI_KEY
from etude.core.errors import InputError

RETRIES = 6
"""After a rate limit, a server error or a lost connection. The client obeys Retry-After."""
OPENAI_URL = re.compile(r"(?i)https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?")
"""With its regional hosts, such as eu.api.openai.com."""


@dataclass(frozen=True)
class Endpoint:
    """`key_flag` is how the user sets `key_variable`."""

    base_url: str
    key_variable: str | None = None
    concurrency: int = 8
    timeout: float = 600
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    key_flag: str = "--api-key-env"

    @property
    def is_openai(self) -> bool:
        return OPENAI_URL.fullmatch(self.base_url) is not None

    @property
    def _variable(self) -> str | None:
        return self.key_variable or (OPENAI_KEY if self.is_openai else None)

    def key(self) -> str:
        """Empty if it gets none."""
        key = os.environ.get(self._variable, "").strip() if self._variable else ""
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"The key in {self._variable} has characters that no key has.")
        return key

    def client(self) -> openai.AsyncOpenAI:
        key = self.key() or "none"  # Local servers need none, but the client wants one.
        return openai.AsyncOpenAI(
            base_url=self.base_url,
            api_key=key,
            default_headers=None if self.is_openai else _only_key(key),
            timeout=openai.Timeout(None, connect=10),
            max_retries=RETRIES,
        )

    def why_unauthorised(self) -> str:
        if self._variable is None:
            return (
                f"{self.base_url} wants a key, and was sent none. Put its key in an environment "
                f"variable, and name that with {self.key_flag}."
            )
        if not self.key():
            return f"{self.base_url} wants a key, and {self._variable} is not set."
        return f"{self.base_url} refused the key in {self._variable}. {self.key_flag} sets another."


def _only_key(key: str) -> dict[str, Any]:
    """Headers that cancel those which the client takes from the environment, for OpenAI."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
    names = ["OpenAI-Organization", "OpenAI-Project", *custom]
    omitted = {name: openai.Omit() for name in names if name.lower() != "authorization"}
    return omitted | {"Authorization": f"Bearer {key}"}
