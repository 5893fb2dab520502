"""A model's tokens, as llguidance needs them."""

import json
from itertools import groupby

from llguidance import LLTokenizer, TokenizerWrapper

from etude.engine.templates.chat import Chat

Mask = int
"""A set of tokens: bit `i` stands for the id `i`."""


class Vocabulary:
    """The tokenizer that llguidance is given, in the form of its `TokenizerWrapper`.

    Its own reading of a tokenizer supplies the bytes, but would take text such as `<tool_call>`
    for a special token, and force a special token where a grammar only quotes its name.
    """

    def __init__(self, chat: Chat, width: int) -> None:
        """`width` is the head's. Raises `ValueError` for a tokenizer that cannot be read."""
        named = len(chat.tokenizer)
        size = max(width, named)
        self._reader = LLTokenizer(_as_json(chat), n_vocab=size, slices=[])
        spellings = [self._reader.decode_bytes([token]) for token in range(size)]
        self.eos_token_id, self.bos_token_id = chat.end_id, None

        self.stop_ids = sorted(token for token in chat.stop_ids if token < width)
        added = chat.tokenizer.added_tokens_decoder
        special = {token for token in added if added[token].special}
        unnamed = {token for token, text in enumerate(spellings) if text == b"<[%d]>" % token}
        self._special = frozenset({*special, *unnamed, *self.stop_ids, *range(width, size)})
        self.tokens = [b"" if i in self._special else text for i, text in enumerate(spellings)]
        """A special token has no text, so that not even a negated pattern can match it."""
        self.stops: Mask = sum(1 << token for token in self.stop_ids)
        self.others: Mask = ((1 << min(width, named)) - 1) & ~self.stops
        """The other tokens that both the head and the tokenizer have."""

        letter = chat.tokenizer.encode("a", add_special_tokens=False)
        is_spaced = self._reader.decode_bytes(letter) == b" a" and chat.text(letter) == "a"
        self.leading_space = " " if is_spaced else ""
        """What SentencePiece puts before a text when it encodes, and drops when it decodes."""
        self.tokenizer = LLTokenizer(TokenizerWrapper(self), eos_token=self.stop_ids)

    def __call__(self, text: bytes) -> list[int]:
        """The canonical tokens of forced text, unless those would not spell it as plain text."""
        ids = self._reader.tokenize_bytes(text)
        if self._special.isdisjoint(ids) and self._reader.decode_bytes(ids) == text:
            return ids
        return self._reader.greedy_tokenize(text.decode())

    def pieces(self, mark: str) -> list[int | str]:
        """A template's mark, as its special tokens and the text between them."""
        pieces: list[int | str] = []
        for is_special, run in groupby(self._reader.tokenize_str(mark), self._special.__contains__):
            ids = list(run)
            pieces += ids if is_special else [self._reader.decode_str(ids)]
        return pieces


def _as_json(chat: Chat) -> str:
    if not hasattr(chat.tokenizer, "backend_tokenizer"):
        raise ValueError("it is not one of the `tokenizers` library")
    described = json.loads(chat.tokenizer.backend_tokenizer.to_str())
    described |= {"padding": None, "truncation": None}
    if described["decoder"] == {"type": "Fuse"}:  # Each token stands for its own name.
        described["decoder"] = {"type": "ByteFallback"}
    return json.dumps(described)
