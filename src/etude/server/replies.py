"""The replies that can get feedback. A client's text reaches the disk only when that is wanted."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from etude.core.errors import EtudeError
from etude.store.feedback import Feedback, Served

MOST_BYTES = 256_000_000
"""Of memory, for the replies that are not on the disk."""
BYTES_PER_OBJECT, BYTES_PER_LOGPROB = 400, 32


class RecentReplies:
    """The latest `keep`. It may be called from any thread, and makes its file when first needed.

    Attributes:
        cannot_write: Whether the last write failed, as on a full disk.
    """

    def __init__(self, path: Path, keep: int, *, stores_all: bool = False) -> None:
        self._path, self._keep, self._stores_all = path, keep, stores_all
        self._in_memory: OrderedDict[tuple[str, int], Served] = OrderedDict()
        self._bytes = 0
        self.cannot_write = False
        self._lock = threading.Lock()
        self._on_disk: Feedback | None = None
        if stores_all or path.exists():
            self._disk()

    def _disk(self) -> Feedback:
        with self._lock:
            if self._on_disk is None:
                self._on_disk = Feedback.for_writing(self._path, self._keep)
            return self._on_disk

    @contextmanager
    def _writing(self) -> Iterator[Feedback]:
        try:
            yield self._disk()
        except EtudeError as error:
            if not self.cannot_write:
                logging.getLogger("etude").error("%s Replies are kept only in memory.", error)
            self.cannot_write = True
            raise
        self.cannot_write = False

    def close(self) -> None:
        if self._on_disk is not None:
            self._on_disk.close()

    def add(self, replies: Sequence[Served], store: bool | None) -> None:
        """`store` is the request's field. With False, nothing is kept anywhere."""
        if store is False:
            return
        if store or self._stores_all:
            with suppress(EtudeError), self._writing() as disk:  # The client still gets its reply.
                disk.add(replies)
                return
        with self._lock:
            for served in replies:
                self._in_memory[served.id, served.choice] = served
                self._bytes += _size(served)
            while len(self._in_memory) > self._keep or self._bytes > MOST_BYTES:
                _, oldest = self._in_memory.popitem(last=False)
                self._bytes -= _size(oldest)

    def find(self, completion_id: str, choice: int) -> Served | None:
        with self._lock:
            served = self._in_memory.get((completion_id, choice))
        if served is None and self._on_disk is not None:
            return self._on_disk.find(completion_id, choice)
        return served

    def grade(self, served: Served) -> None:
        with self._writing() as disk:
            disk.grade(served)


def _size(served: Served) -> int:
    """Roughly. A prompt counts for each of its choices."""
    texts = [served.reply, *map(str, served.tools or ())]
    for message in served.messages:
        texts += [message.text, message.call_id, message.reasoning + message.echo]
        texts += [call.id + call.name + call.arguments for call in message.calls]
    written = sum(len(text) if text.isascii() else 4 * len(text) for text in texts)
    written += sum(len(image.read()) for m in served.messages for image in m.images)
    return written + BYTES_PER_OBJECT * len(texts) + BYTES_PER_LOGPROB * len(served.logprobs)
