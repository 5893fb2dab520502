"""Finds keys and passwords in text, so that they are neither stored nor shown."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

OPENAI_KEY, SERVER_KEY = "OPENAI_API_KEY", "ETUDE_API_KEY"
"""The environment variables with the key for OpenAI, and with that of etude's own server."""
MASK = "***"
SHORTEST_KEY = 12
"""Shorter values, such as `none` and `lm-studio`, stand in where a server wants no key."""
ECHOED_PIECE = 8
"""So many of a key's characters in a row count as an echo of it."""

_VARIABLE = re.compile(r"(?i)(key|token|secret|password|passwd)$")
_SECRET_NAME = re.compile(
    r"(?i)((api|access|private|secret|license|subscription).?key|secret|pass(word|wd|phrase)"
    r"|(access|api|auth|bearer|refresh|session).?token|authorization|cookie|credentials?"
    r"|^token|^pwd|^bearer|^sig|^pass|(db|sql|smtp)[_-](pass|pwd))$"
)
_AMBIGUOUS_NAME = re.compile(r"(?i)((?<!cache.)key|token|auth|(?<![a-z])(pass|pat|pwd))$")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.:-]{8,}|[A-Za-z]{20,}")
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])(?=(?:(-[\w-]++)\s++|([\w-]++)["']?\s*+[=:]\s*+)["']*+([^\s"';&,]{1,1024}+))"""
)
"""`--name value`, `name=value` or `"name": "value"`. One may begin inside another's value."""
_SHAPES = (
    re.compile(r"://[^\s/:@]*+:(?!\d+/)(?!\$\{?\w+\}?@)([^\s@]{1,256}+)@"),
    re.compile(r"https?://(?=[\w-]*\d)([\w-]{20,256}+)@"),
    re.compile(r"(?<![\w-])[\w-]++:(?!\$)([^\s@]{1,256}+)@(?:tcp|unix)\("),
    re.compile(r"(?<![\w-])Bearer\s++([\w~+/][\w.~+/=-]*)"),
    re.compile(r"(?i)authorization\W{1,5}(?:bearer|basic|token)\s++([\w~+/][\w.~+/=-]*)"),
    re.compile(
        r"(?<![\w-])((?:sk|rk|gsk|xai|pplx|nvapi|glpat|gh[opsur]|github_pat|xox[abps])[-_]"
        r"(?=[\w-]*[\dA-Z])(?=[\w-]*[A-Za-z\d]{16})[\w-]+|AKIA[A-Z\d]{16}|AIza[\w-]{35}"
        r"|hf_[A-Za-z\d]{30,}|eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]+)"
    ),
)
"""The password or token in a URL or a Go DSN, two headers, and the keys of well-known services."""
_LOGINS = (
    re.compile(
        r"(?<![\w-])curl\s[^|;]{0,512}?(?<!\S)(?:-u|--user)[\s=]++"
        r"""["']?+[\w.@-]++:(?!\$)([^\s"']++)"""
    ),
    re.compile(r"(?<![\w-])(?:mysql|mariadb)\w*+\s[^|;]{0,512}?(?<!\S)-p(?!\$)(\S++)"),
)
"""As curl and mysql take a password."""


def keys_in_environment() -> list[str]:
    return [
        value.strip()
        for name, value in os.environ.items()
        if _VARIABLE.search(name)
        and len(value) >= SHORTEST_KEY
        and _RANDOM.fullmatch(value.strip())
        if not os.path.exists(value)  # noqa: PTH110
    ]


def _is_secret(name: str, value: str, *, is_command: bool) -> bool:
    """In a command any token is a credential. A model's settings also have an `eos_token`."""
    if not value or value.startswith(("$", "-")) or name.startswith("no-"):
        return False
    if is_command and value.endswith(")"):  # A call, in a program given with -c.
        return False
    if value.lower() in ("true", "false", "none"):
        return False
    if name.lower().startswith(("max-", "max_")):  # A number of tokens.
        return False
    if value.lower() in ("bearer", "basic", "token"):  # What follows is judged by its shape.
        return False
    is_credential = (
        _SECRET_NAME.search(name)
        or (is_command and (name.lower().endswith("token") or name.endswith("_KEY")))
        or (_AMBIGUOUS_NAME.search(name) and _RANDOM.fullmatch(value))
    )
    return bool(is_credential) and not os.path.exists(value)  # noqa: PTH110


def secrets_by_shape(text: str) -> Iterator[str]:
    yield from (key for key in keys_in_environment() if key in text)
    for shape in _SHAPES:
        yield from shape.findall(text)


def secrets_in_command(command: str) -> Iterator[str]:
    yield from secrets_by_shape(command)
    for login in _LOGINS:
        yield from login.findall(command)
    for flag, name, value in _NAMED_VALUE.findall(command):
        if _is_secret((flag or name).lstrip("-"), value, is_command=True):
            yield value


def secrets_in_json(value: object, name: str = "") -> Iterator[str]:
    """At any depth. `name` is the key that `value` stands under."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from secrets_in_json(inner, str(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from secrets_in_json(inner, name)
    elif isinstance(value, str):
        yield from secrets_by_shape(value)
        if _is_secret(name, value, is_command=False):
            yield value


def masked(text: str) -> str:
    """A command, or a message that may quote one."""
    for secret in sorted(set(secrets_in_command(text)), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def without_known_keys(text: str, more: Iterable[str] = ()) -> str:
    """Those of the environment, and `more`. For what a tool says, which may quote its own key."""
    for key in sorted({*keys_in_environment(), *more}, key=len, reverse=True):
        if len(key) >= ECHOED_PIECE:
            text = text.replace(key, MASK)
    return text


def without_key(text: str, key: str) -> str:
    """Also without any word that has a piece of it: servers quote a key cut short, or escaped."""
    if not key:
        return text
    pieces = {key[start : start + ECHOED_PIECE] for start in range(len(key) - ECHOED_PIECE + 1)}

    def hidden(word: re.Match[str]) -> str:
        return MASK if any(piece in word[0] for piece in pieces) else word[0]

    return re.sub(r"\S+", hidden, text.replace(key, MASK))
