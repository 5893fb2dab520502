"""Anemoi's message board: agents talk in threads, and the votes are counted by code."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from etude.core.errors import InputError

MOST_AGENTS, MOST_THREADS, MOST_UNREAD = 64, 10_000, 1000
LONGEST_TEXT, LONGEST_WAIT = 100_000, 120.0
"""In characters, and in seconds."""


class Decision(NamedTuple):
    """Without a majority of the participants, `answer` has the plurality, or is None."""

    answer: str | None
    is_majority: bool


@dataclass
class _Thread:
    topic: str
    participants: list[str]
    votes: dict[str, str] = field(default_factory=dict)
    is_closed: bool = False

    @property
    def decision(self) -> Decision:
        """Of equal answers, that of the first participant."""
        counts = Counter(self.votes[name] for name in self.participants if name in self.votes)
        answer, votes = counts.most_common(1)[0] if counts else (None, 0)
        return Decision(answer, 2 * votes > len(self.participants))


class Board:
    def __init__(self, agents: Sequence[str]) -> None:
        if not 2 <= len(set(agents)) == len(agents) <= MOST_AGENTS:
            raise InputError(f"A board needs 2 to {MOST_AGENTS} agents, with different names.")
        self.members = {name: Member(self, name) for name in agents}
        self.threads: list[_Thread] = []


class Member:
    """One agent's view of the board. It is the sender of all that it does, so that no agent can
    speak for another. A mistake raises `ValueError`."""

    def __init__(self, board: Board, name: str) -> None:
        self._board, self.name = board, name
        self._unread: list[dict[str, Any]] = []
        self._woken = asyncio.Event()
        self._waits = 0

    @property
    def tools(self) -> list[Callable[..., Any]]:
        return [
            self.list_agents,
            self.create_thread,
            self.add_participant,
            self.remove_participant,
            self.send_message,
            self.wait_for_mentions,
            self.vote,
            self.close_thread,
        ]

    def list_agents(self) -> dict[str, Any]:
        """Gives your own name, and those of all the agents."""
        return {"you": self.name, "agents": list(self._board.members)}

    def create_thread(self, topic: str, participants: list[str]) -> dict[str, Any]:
        """Opens a thread for you and these agents, and gives its number."""
        names = [self._known(name) for name in dict.fromkeys([self.name, *participants])]
        if len(self._board.threads) >= MOST_THREADS:
            raise ValueError(f"the board has its limit of {MOST_THREADS:,} threads")
        self._board.threads.append(_Thread(_within_limit(topic), names))
        return self._state(len(self._board.threads))

    def add_participant(self, thread: int, agent: str) -> dict[str, Any]:
        """Lets an agent write and vote in a thread."""
        if self._known(agent) not in (participants := self._open(thread).participants):
            participants.append(agent)
        return self._state(thread)

    def remove_participant(self, thread: int, agent: str) -> dict[str, Any]:
        """Takes an agent, and its vote, out of a thread."""
        own = self._open(thread)
        own.participants.remove(self._taking_part(agent, own))
        own.votes.pop(agent, None)
        return self._state(thread)

    def send_message(
        self, thread: int, text: str, mentions: list[str] | None = None
    ) -> dict[str, Any]:
        """Writes to the participants that you mention, or else to all the others."""
        own = self._open(thread)
        names = mentions or [name for name in own.participants if name != self.name]
        readers = [self._board.members[self._taking_part(n, own)] for n in dict.fromkeys(names)]
        if full := [reader.name for reader in readers if len(reader._unread) >= MOST_UNREAD]:
            raise ValueError(f"{full[0]} has its limit of {MOST_UNREAD:,} unread messages")
        message = {"thread": thread, "sender": self.name, "text": _within_limit(text)}
        for reader in readers:
            reader._unread.append(message)
            reader._woken.set()
        return self._state(thread)

    async def wait_for_mentions(self, seconds: float = 30) -> dict[str, Any]:
        """Gives your unread messages, each once. It waits for one, unless all agents wait."""
        if not 0 <= seconds <= LONGEST_WAIT:
            raise ValueError(f"seconds must be from 0 to {LONGEST_WAIT:g}")
        if not self._unread:
            self._woken.clear()
            self._waits += 1
            members = self._board.members.values()
            if all(member._waits and not member._woken.is_set() for member in members):
                for member in members:
                    member._woken.set()
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), seconds)
            finally:
                self._waits -= 1
        unread, self._unread = self._unread, []
        return {"messages": unread}

    def vote(self, thread: int, answer: str) -> dict[str, Any]:
        """Gives your answer, in place of your last one. Only equal texts count as the same."""
        self._open(thread).votes[self.name] = " ".join(_within_limit(answer).split())
        return self._state(thread)

    def close_thread(self, thread: int) -> dict[str, Any]:
        """Ends a thread, and gives the answer with the most votes."""
        self._open(thread).is_closed = True
        return self._state(thread)

    def _state(self, thread: int) -> dict[str, Any]:
        own = self._board.threads[thread - 1]
        about = {"thread": thread, "topic": own.topic, "participants": list(own.participants)}
        return about | own.decision._asdict()

    def _open(self, thread: int) -> _Thread:
        threads = self._board.threads
        if not (1 <= thread <= len(threads) and self.name in threads[thread - 1].participants):
            raise ValueError(f"you are in no thread {thread}")
        if threads[thread - 1].is_closed:
            raise ValueError(f"thread {thread} is closed")
        return threads[thread - 1]

    def _known(self, agent: str) -> str:
        if agent not in self._board.members:
            raise ValueError(f"there is no agent {agent!r:.60}")
        return agent

    def _taking_part(self, agent: str, thread: _Thread) -> str:
        if agent not in thread.participants:
            raise ValueError(f"{agent!r:.60} is not in this thread")
        return agent


def _within_limit(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"a text may have {LONGEST_TEXT:,} characters at most")
    return text
