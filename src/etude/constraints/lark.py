"""Writes grammars in llguidance's Lark syntax, and tries them on text."""

import json
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache

from llguidance import LLMatcher, LLTokenizer

MAX_UNORDERED = 64
"""Items that may come in any order. Each takes one bit of a rule's 64-bit parameter."""


def literal(text: str) -> str:
    """Any text as itself. Lark's strings are JSON's, but for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


class Grammar:
    """Rules and terminals under generated names, so that no user's text becomes a name."""

    def __init__(self) -> None:
        self._bodies: dict[str, str] = {}

    def rule(self, body: str = "") -> str:
        """Its name. A rule that refers to itself gets its body later, from `define`."""
        name = f"r{len(self._bodies)}"
        self._bodies[name] = body
        return name

    def define(self, name: str, body: str) -> None:
        self._bodies[name] = body

    def terminal(self, body: str) -> str:
        name = f"T{len(self._bodies)}"
        self._bodies[name] = body
        return name

    def one_of(self, texts: Iterable[str]) -> str:
        return self.terminal(" | ".join(map(literal, texts)))

    def subset(
        self,
        items: Sequence[str],
        separator: str,
        *,
        required: Collection[int] = (),
        extra: str | None = None,
        opens_with_first: bool = False,
    ) -> str:
        """One or more of `items`, each at most once. Those at the `required` places keep their
        order and the others may come anywhere; beyond `MAX_UNORDERED`, all keep their order.
        `extra` may come any number of times, once the required ones have."""
        if len(required) == len(items) and extra is None:
            return self.rule(f" {literal(separator)} ".join(items))
        # The parameter has a bit for each item written, or else counts the items passed.
        has_bits = len(items) <= MAX_UNORDERED
        item_rule, rest_rule = f"item{len(self._bodies)}", f"rest{len(self._bodies)}"
        choices, is_complete = [], "true"
        for place, item in enumerate(items):
            if has_bits:
                after, is_new = f"set_bit({place})", f"bit_clear({place})"
                is_due = is_complete if place in required else "true"
            else:
                after, is_new, is_due = str(place + 1), f"le(_, {place})", is_complete
            choices.append(f"{item} {rest_rule}::{after} %if and({is_new}, {is_due})")
            if place in required:
                is_complete = f"bit_set({place})" if has_bits else f"gt(_, {place})"
        has_more = f"lt(_, {hex(2 ** len(items) - 1 if has_bits else len(items))})"
        if extra is not None:
            choices.append(f"{extra} {rest_rule}::_ %if {is_complete}")
            has_more = "true"
        self.define(f"{item_rule}::_", " | ".join(choices))
        self.define(
            f"{rest_rule}::_",
            f'"" %if {is_complete} | {literal(separator)} {item_rule}::_ %if {has_more}',
        )
        return self.rule(f"{items[0]} {rest_rule}::1" if opens_with_first else f"{item_rule}::0")

    def text(self, start: str) -> str:
        lines = (f"{name}: {body}\n" for name, body in self._bodies.items())
        return f"start: {start}\n" + "".join(lines)


@cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")


@lru_cache(maxsize=64)
def _matcher(grammar: str) -> LLMatcher:
    return LLMatcher(_bytes(), grammar, log_level=0)


def fault_of(grammar: str) -> str | None:
    """Why llguidance cannot follow `grammar`, on one line."""
    matcher = _matcher(grammar).deep_copy()
    if matcher.is_error():
        lines = matcher.get_error().splitlines()
        line = next((line for line in lines if line.startswith("error: ")), lines[0])
        return line.removeprefix("error: ").rpartition("schema: ")[2].split("): ", 1)[-1][:200]
    if not any(matcher.compute_logit_bias()[:256]):
        return "it allows no text"
    return None


def matches(grammar: str, text: str) -> bool:
    matcher = _matcher(grammar).deep_copy()
    tokens = list(text.encode(errors="surrogatepass"))
    return matcher.consume_tokens(tokens) and matcher.is_accepting()
