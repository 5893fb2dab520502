"""Between messages and token ids."""

import re
import secrets
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, Protocol

from jinja2 import TemplateError

from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.messages import Message, ToolCall, ToolSpec, images_in
from etude.core.thinking import Kind, begun_with, has_thinking, thoughts, without_thinking
from etude.engine.forward.tree import Ids
from etude.engine.templates.dates import with_fixed_date
from etude.engine.templates.dialect import RESULT, Dialect, Turns, find_dialect
from etude.engine.templates.reply_form import find_reply_form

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
_TEXT_INTO_PARTS = (
    "{%- set in_parts = namespace(messages=[]) -%}{%- for m in messages -%}"
    "{%- set parts = [dict(type='text', text=m.content)] if m.content is string else m.content -%}"
    "{%- set in_parts.messages = in_parts.messages + [dict(m, content=parts)] -%}"
    "{%- endfor -%}{%- set messages = in_parts.messages -%}"
)

_PROBE = (Message.of("user", "Hello"),)
_IMAGE = secrets.token_hex(16)
"""Stands for an image in a turn's text, until the turn is cut into parts. Nobody can type it."""


class ImagePrompts(Protocol):
    """How a model's prompts show images."""

    @property
    def marks(self) -> tuple[str, str]:
        """What the template writes for one, and the placeholder in what takes its place."""

    def text_of(self, image: Image) -> str: ...

    def with_ids(self, prompt: Ids, images: Sequence[Image]) -> Ids: ...


def _named(arguments: Mapping[str, Any]) -> list[tuple[str, Any]]:
    if odd := [name for name in arguments if not name.isidentifier()]:
        raise InputError(f"--chat-template-kwargs: {odd[0]!r} cannot be the name of an argument.")
    return list(arguments.items())


def _in_parts(turn: dict[str, Any]) -> dict[str, Any]:
    if _IMAGE not in turn["content"]:
        return turn
    pieces = filter(None, re.split(f"({_IMAGE})", turn["content"]))
    parts = [{"type": "image"} if p == _IMAGE else {"type": "text", "text": p} for p in pieces]
    return turn | {"content": parts}


class Chat:
    """A model's tokenizer and chat template: encodes messages, and decodes replies and their tool
    calls."""

    images: ImagePrompts
    """Set by whoever has the model. Only messages with images need it."""

    def __init__(self, tokenizer: Any, generation: Any, arguments: Mapping[str, Any]) -> None:
        """`generation` is the model's generation config; `arguments` go to the template."""
        self.tokenizer = tokenizer
        self.had_template = bool(tokenizer.chat_template)
        if not self.had_template:
            tokenizer.chat_template = PLAIN_TEMPLATE
        # What a run adds to the template is written into it, so the saved model is asked alike.
        defaults = "".join(_DEFAULT.format(name, repr(value)) for name, value in _named(arguments))
        template = with_fixed_date(tokenizer.get_chat_template(), arguments)
        tokenizer.chat_template = defaults + template
        self._arguments = dict(arguments)
        if not self._takes_plain_text():
            tokenizer.chat_template = _TEXT_INTO_PARTS + tokenizer.chat_template
        self._form = find_reply_form(self._apply_template, tokenizer.chat_template)
        if not self._takes_system_prompt():
            tokenizer.chat_template = _SYSTEM_INTO_USER + tokenizer.chat_template
        self._encode_text = lru_cache(maxsize=1024)(self._encode)
        self.encode_reply = lru_cache(maxsize=1024)(self._encode_reply)
        self.piece = lru_cache(maxsize=2**16)(self._decode_after)

        ends = generation.eos_token_id
        end_ids = [ends] if isinstance(ends, int) else list(ends or ())
        known = [i for i in (self._turn_end(), tokenizer.eos_token_id, *end_ids) if i is not None]
        if not known:
            raise InputError("The model names no end token, so no reply could ever finish.")
        self.end_id: int = known[0]
        self.stop_ids = frozenset(known)
        self.opener = self._form.opened.opener if self._form.opened else ""
        """The mark with which the prompt opens the reply's thinking, if it does."""
        has_switch = self.render(_PROBE) != self.render(_PROBE, enable_thinking=False)
        self.thinks = bool(self.opener or self._form.answer_header or has_switch)
        """As far as the template shows, until `LocalModel.find_thinking` has asked the model."""
        self.marks = self._form.marks
        """Of its thinking, which is known in the same way."""
        self.answer_header = self._form.answer_header

    def encode(self, messages: tuple[Message, ...], tools: tuple[ToolSpec, ...] = ()) -> Ids:
        """A prompt with images is not cached, since that would keep them."""
        if images := images_in(messages):
            return self.images.with_ids(self._encode(messages, tools), images)
        return self._encode_text(messages, tools)

    def decode(self, ids: Ids) -> str:
        """A reply's text. Thinking that the prompt opened is shown as opened, for the checker."""
        if ids and ids[-1] in self.stop_ids:
            ids = ids[:-1]
        return self.opener + self.text(ids)

    @property
    def closing(self) -> str:
        """What the model writes between its thinking and its answer."""
        return self._form.closing(self.marks)

    def closing_ids(self) -> Ids:
        """As they are after a word. At the start of a text, SentencePiece would add a space."""
        word, whole = self.tokenize("a"), self.tokenize("a" + self.closing)
        return whole[len(word) :] if whole[: len(word)] == word else self.tokenize(self.closing)

    def _encode_reply(self, text: str) -> Ids:
        """The ids with which the model would give `text` as its whole reply, and stop."""
        opened, header = self._form.opened, self._form.answer_header
        if opened and opened.closer in text:
            text = text.removeprefix(opened.opener).lstrip()
        elif opened:
            text = f"\n{opened.closer}\n\n{text}"
        elif header.strip() not in text:
            text = header + text
        ids = self.tokenize(text)
        # SentencePiece takes a text's first space for its own mark of the start, and drops it.
        if text.startswith(" ") and self.text(ids) == text[1:]:
            ids = self.tokenize(" " + text)
        return (*ids, self.end_id)

    def encode_text(self, text: str) -> Ids:
        """Plain text, outside any chat. What looks like a special token in it stays text."""
        return tuple(self.tokenizer.encode(text, split_special_tokens=True, verbose=False))

    def span_of(self, question: str) -> tuple[Ids, range]:
        """The prompt that asks it, as far as its end, and the places of its own tokens there."""
        before = self.render((Message.of("user", "\0"),)).partition("\0")[0]
        start, own = self.tokenize(before), self.tokenize(self.inert(question.strip())) or (0,)
        return start + own, range(len(start), len(start) + len(own))

    def pieces(self, ids: Ids) -> list[str]:
        """The text of each id. Each is read after the one before it, or it could lose a space."""
        return [self.piece(ids[max(0, i - 1) : i], ids[i]) for i in range(len(ids))]

    def _decode_after(self, before: Ids, token: int) -> str:
        decode = partial(self.tokenizer.decode, clean_up_tokenization_spaces=False)
        return str(decode([*before, token])[len(decode(list(before))) :])

    def stop_texts(self) -> list[str]:
        return [self.tokenizer.decode([stop]) for stop in sorted(self.stop_ids)]

    def added_start(self) -> str:
        """The token that this tokenizer puts before any text, if it does."""
        adds = self.tokenizer.encode("a")[0] == self.tokenizer.bos_token_id
        return str(self.tokenizer.bos_token) if adds else ""

    @cached_property
    def dialect(self) -> Dialect:
        return find_dialect(self._apply_template)

    def read_calls(self, text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
        """A reply's other text, and its calls. A call that is only thought of is none."""
        read, start = self.dialect.calls.read, 0
        for thought in thoughts(text):
            if (
                thought.marks.kind is not Kind.RESERVED
                and read(text[start : thought.start], tools)[1]
            ):
                break  # These marks are a call's data, or come after it.
            start = thought.end
        prose, calls = read(text[start:], tools)
        return text[:start] + prose, calls

    def note_thinking(self, reply: str) -> None:
        """Sets `thinks`, and its marks, if this reply or the start of one thinks."""
        if not self.thinks and has_thinking(reply):
            self.thinks, self.marks = True, begun_with(reply) or self.marks

    def written(self, message: Message) -> str:
        """A message as the model writes or reads it."""
        if message.ids:
            return self.decode(message.ids)
        if message.role == "tool":
            return self.inert(message.text)
        calls = [self.dialect.calls.write(call) for call in message.calls]
        text = "\n".join(filter(None, [message.text, *calls]))
        return self._form.write(message.reasoning, text) if message.reasoning.strip() else text

    def _in_history(self, message: Message) -> str:
        """A template that writes a reply's channels itself refuses a text that holds them."""
        text = self.written(message)
        if message.role == "assistant" and self._form.answer_header:
            return without_thinking(text)
        return text

    def inert(self, text: str) -> str:
        """Data, with an invisible break in whatever would end its turn or begin another."""
        return self._marks.sub(lambda mark: f"{mark[0][0]}\u200b{mark[0][1:]}", text)

    @cached_property
    def _marks(self) -> re.Pattern[str]:
        added = [str(token) for token in self.tokenizer.added_tokens_decoder.values()]
        marks = [mark for mark in (*added, *RESULT) if len(mark.strip()) > 2]
        return re.compile("|".join(map(re.escape, marks)))

    def _encode(self, messages: tuple[Message, ...], tools: tuple[ToolSpec, ...] = ()) -> Ids:
        """Sampled replies keep their ids, unless the template rewrites what came before."""
        text = self.render(messages, tools)
        if sampled := [index for index, message in enumerate(messages) if message.ids]:
            earlier, ids = messages[: sampled[-1]], messages[sampled[-1]].ids
            ids = ids[:-1] if ids[-1] in self.stop_ids else ids
            known = self.render(earlier, tools) + self.text(ids)
            if text.startswith(known):
                encode = self._encode if images_in(earlier) else self._encode_text
                return (*encode(earlier, tools), *ids, *self.tokenize(text[len(known) :]))
        return self.tokenize(text)

    def text(self, ids: Ids) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def tokenize(self, text: str) -> Ids:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def render(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), **more: Any
    ) -> str:
        has_tools = tools or any(message.role == "tool" for message in messages)
        dialect = self.dialect if has_tools else Dialect()
        if not (images := images_in(messages)):
            turns, arguments = dialect.turns(messages, tools, self._in_history)
            return self._apply_template(turns, **arguments, **more)
        turns, arguments = dialect.turns(messages, tools, self._beside_images)
        text = self._apply_template(list(map(_in_parts, turns)), **arguments, **more)
        first, *rest = text.split(self.images.marks[0])
        if len(rest) != len(images):
            raise InputError("The model's chat template does not show this chat's images.")
        shown = zip(map(self.images.text_of, images), rest, strict=True)
        return first + "".join(image + after for image, after in shown)

    def _beside_images(self, message: Message) -> str:
        """A placeholder that someone has typed stays text."""
        text = message.text_with(lambda _: _IMAGE) if message.images else self._in_history(message)
        for mark in self.images.marks:
            text = text.replace(mark, f"{mark[0]}\u200b{mark[1:]}")
        return text

    def _apply_template(self, turns: Turns, *, open_reply: bool = True, **more: Any) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=open_reply, **self._arguments | more
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"The model's chat template failed: {error}") from error
        return text

    def _takes_plain_text(self) -> bool:
        """Some multimodal templates read only a list of parts, and leave out any other content."""

        def shows(content: Any) -> bool:
            try:
                return "Be brief" in self._apply_template([{"role": "user", "content": content}])
            except InputError:
                return False

        return shows("Be brief") or not shows([{"type": "text", "text": "Be brief"}])

    def _takes_system_prompt(self) -> bool:
        try:
            return "Be brief" in self.render((Message.of("system", "Be brief"), *_PROBE))
        except InputError:
            return False

    def _turn_end(self) -> int | None:
        """The special token with which the template closes a reply. Configs often omit it."""
        try:
            text = self.render((*_PROBE, Message.of("assistant", "Goodbye")), open_reply=False)
        except InputError:  # It refuses a reply that has no reasoning.
            return None
        closing = self.tokenize(text.rpartition("Goodbye")[2].strip())
        added = self.tokenizer.added_tokens_decoder.get(closing[0]) if closing else None
        return closing[0] if added is not None and added.special else None
