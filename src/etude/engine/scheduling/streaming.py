"""Incremental detokenization: text for each token while it is sampled, for streaming and for stop
strings."""

from etude.core.sampling import Finish, Request, Token
from etude.engine.scheduling.drawing import DrawnToken
from etude.engine.templates.chat import Chat

UNFINISHED_BYTES = 4


class Detokenizer:
    """Gives each drawn token its text, and ends the sequence at a stop string or when the request's
    `watch` says so. It runs on the engine's thread."""

    def __init__(self, chat: Chat, request: Request, index: int) -> None:
        self._chat, self._request, self._index = chat, request, index
        self.tokens: list[Token] = []
        self._known: tuple[int, ...] = ()
        self._pending: tuple[int, ...] = ()
        self._tail = ""
        """The end of the text, since a stop string may span several tokens."""
        self._longest = max(map(len, request.stop), default=0)

    def __call__(self, drawn: DrawnToken) -> Finish | None:
        text = "" if drawn.id in self._chat.stop_ids else self._text_of(drawn.id)
        if not self.tokens:
            text = self._chat.opener + text
        top = tuple((self._chat.piece((), other), logprob) for other, logprob in drawn.top)
        top_ids = tuple(other for other, _ in drawn.top)
        self.tokens.append(token := Token(text, drawn.raw_logprob, top, top_ids))
        self._tail = self._tail[-self._longest :] + text if self._longest else ""
        is_halted = self._request.watch is not None and self._request.watch(self._index, token)
        if any(stop in self._tail for stop in self._request.stop):
            return Finish.STOP
        return Finish.HALTED if is_halted else None

    def _text_of(self, token: int) -> str:
        """Nothing while a character is still incomplete, and then all of it."""
        self._pending += (token,)
        # A token's text can depend on the one before it, as with a leading space.
        before = self._chat.text(self._known)
        text = self._chat.text(self._known + self._pending)
        if text.endswith("\ufffd") and len(self._pending) <= 2 * UNFINISHED_BYTES:
            return ""
        self._known, self._pending = self._pending, ()
        return text[len(before) :]
