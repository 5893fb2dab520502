"""Between messages and token ids."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from jinja2 import TemplateError

from etude.core.errors import InputError
from etude.core.messages import Message, as_dicts
from etude.engine.tree import Ids

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}"
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if message.role == 'assistant' }}{{ '\\n\\n' }}{% endfor %}"
    "{{ 'Assistant:\\n' if add_generation_prompt }}"
)
"""For a model that has no chat template. It is saved with the trained model."""

_DEFAULT = "{{%- set {0} = {0} if {0} is defined else {1} -%}}"
_SYSTEM_INTO_USER = (
    "{%- if messages | length > 1 and messages[0].role == 'system' -%}{%- set messages = "
    "[dict(messages[1], content=messages[0].content ~ '\\n\\n' ~ messages[1].content)] "
    "+ messages[2:] -%}{%- endif -%}"
)

THINK, END_THINK = "<think>", "</think>"
_PROBE = (Message.of("user", "Hello"),)


def _named(arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
    if odd := [name for name in arguments if not name.isidentifier()]:
        raise InputError(f"--chat-template-kwargs: {odd[0]!r} cannot be the name of an argument.")
    return list(arguments.items())


class Chat:
    def __init__(self, tokenizer: Any, generation: Any, arguments: Mapping[str, Any]) -> None:
        """`generation` is the model's generation config; `arguments` go to the template."""
        self.tokenizer = tokenizer
        self.had_template = bool(tokenizer.chat_template)
        if not self.had_template:
            tokenizer.chat_template = PLAIN_TEMPLATE
        # What a run adds to the template is written into it, so the saved model is asked alike.
        defaults = "".join(_DEFAULT.format(name, repr(value)) for name, value in _named(arguments))
        tokenizer.chat_template = defaults + tokenizer.get_chat_template()
        self._arguments = dict(arguments)
        if not self._takes_system_prompt():
            tokenizer.chat_template = _SYSTEM_INTO_USER + tokenizer.chat_template
        self.encode = lru_cache(maxsize=1024)(self._encode)
        self._piece = lru_cache(maxsize=2**16)(self._decode_after)

        ends = generation.eos_token_id
        end_ids = [ends] if isinstance(ends, int) else list(ends or ())
        known = [i for i in (self._turn_end(), tokenizer.eos_token_id, *end_ids) if i is not None]
        if not known:
            raise InputError("The model names no end token, so no reply could ever finish.")
        self.end_id: int = known[0]
        self.stop_ids = frozenset(known)
        prompt = self.render(_PROBE)
        self.opens_thinking = prompt.rstrip().endswith(THINK)
        # Other models open it themselves, and their prompt changes when thinking is switched off.
        self.thinks = self.opens_thinking or prompt != self.render(_PROBE, enable_thinking=False)

    def decode(self, ids: Ids) -> str:
        """A reply's text. Thinking that the prompt opened is shown as opened, for the checker."""
        if ids and ids[-1] in self.stop_ids:
            ids = ids[:-1]
        text: str = self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)
        return THINK + text if self.opens_thinking else text

    def encode_reply(self, text: str) -> Ids:
        """The ids with which the model would give `text` as its whole reply, and stop."""
        if self.opens_thinking:
            thought = END_THINK in text
            text = text.removeprefix(THINK).lstrip() if thought else f"\n{END_THINK}\n\n{text}"
        return (*self._tokenize(text), self.end_id)

    def encode_text(self, text: str) -> Ids:
        """Plain text, outside any chat. What looks like a special token in it stays text."""
        return tuple(self.tokenizer.encode(text, split_special_tokens=True, verbose=False))

    def pieces(self, ids: Ids) -> list[str]:
        """The text of each id. Each is read after the one before it, or it could lose a space."""
        return [self._piece(ids[max(0, i - 1) : i], ids[i]) for i in range(len(ids))]

    def _decode_after(self, before: Ids, token: int) -> str:
        decode = partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
        return str(decode([*before, token])[len(decode(list(before))) :])

    def stop_texts(self) -> list[str]:
        return [self.tokenizer.decode([stop]) for stop in sorted(self.stop_ids)]

    def added_start(self) -> str:
        """The token that this tokenizer puts before any text, if it does."""
        adds = self.tokenizer.encode("a")[0] == self.tokenizer.bos_token_id
        return str(self.tokenizer.bos_token) if adds else ""

    def _encode(self, messages: tuple[Message, ...]) -> Ids:
        return self._tokenize(self.render(messages))

    def _tokenize(self, text: str) -> Ids:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def render(self, messages: tuple[Message, ...], *, open_reply: bool = True, **more: Any) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                as_dicts(messages),
                tokenize=False,
                add_generation_prompt=open_reply,
                **self._arguments | more,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"The model's chat template failed: {error}") from error
        return text

    def _takes_system_prompt(self) -> bool:
        try:
            return "Be brief" in self.render((Message.of("system", "Be brief"), *_PROBE))
        except InputError:
            return False

    def _turn_end(self) -> int | None:
        """The special token with which the template closes a reply. Configs often omit it."""
        text = self.render((*_PROBE, Message.of("assistant", "Goodbye")), open_reply=False)
        closing = self._tokenize(text.rpartition("Goodbye")[2].strip())
        added = self.tokenizer.added_tokens_decoder.get(closing[0]) if closing else None
        return closing[0] if added is not None and added.special else None
