"""The record of a search: a graph of contributions in Git, as in Agora.

Each commit has a ref of its own, so writers never race. A claim says that a trial has begun. Its
ref is named for the trial's settings, so only one worker gets it.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress

from pydantic import ValidationError

from etude.core.errors import InputError, newer_format
from etude.core.files import remove
from etude.core.text import printable
from etude.store.contribution import FORMAT, Contribution, Node
from etude.store.git import GitFailed, Repository
from etude.store.search_folder import INDEX, RECORD, SearchFolder

FILE = "contribution.json"
CONTRIBUTIONS, CLAIMS = "refs/heads/etude/contributions/", "refs/heads/etude/claims/"
SETUP = "setup"
"""The claim that names a search's first commit."""
INDEX_FORMAT = 1
RETRY_SECONDS = 600
"""A remote that hangs would otherwise take minutes from every trial."""
MOST_CONTRIBUTIONS, LARGEST_CONTRIBUTION = 20_000, 4_000_000


class SearchRecord:
    """
    Attributes:
        unreadable: How many commits the last reading left out.
    """

    def __init__(
        self, folder: SearchFolder, remote: str | None, warn: Callable[[str], None]
    ) -> None:
        self._git, self._index = Repository(folder.path / RECORD), folder.path / INDEX
        self._remote, self._warn = remote, warn
        self._folder = folder
        self._failed_at: float | None = None
        self._parsed: dict[str, Contribution | None] = {}
        self.unreadable = 0

    def nodes(self) -> list[Node]:
        """The contributions, oldest first."""
        refs = self._git.refs(CONTRIBUTIONS)
        nodes = {node.id: node for node in self._read(refs).values()}
        self.unreadable = len({ids[0] for ids in refs.values()}) - len(nodes)
        return sorted(nodes.values(), key=lambda node: (node.content.time, node.id))

    def claims(self) -> dict[str, Node]:
        """By name."""
        found = self._read(self._git.refs(CLAIMS))
        return {ref.removeprefix(CLAIMS): node for ref, node in found.items()}

    def publish(self, content: Contribution, parents: Sequence[str]) -> Node:
        node = self._commit(content, parents)
        self._git.add_ref(CONTRIBUTIONS + node.id, node.id)
        self.sync()
        return node

    def claim(self, name: str, content: Contribution, parents: Sequence[str]) -> Node | None:
        """None if another worker has it. Without its remote, a worker goes by what it knows."""
        node = self._commit(content, parents)
        if self._remote is not None and self._failed_at is None:
            with suppress(GitFailed):  # Why it failed shows in what is fetched.
                self._git.push(self._remote, f"{node.id}:{CLAIMS}{name}")
            self.sync()
        return node if self._git.add_ref(CLAIMS + name, node.id) else None

    def join(self) -> Node | None:
        """The setup, if there is one here or at the remote. A remote must be in reach for this."""
        own = self.claims().get(SETUP)
        if self._remote is not None:
            try:
                theirs = self._git.remote_commit(self._remote, CLAIMS + SETUP)
                if own is not None and theirs is None:
                    self._git.push(self._remote, f"{own.id}:{CLAIMS}{SETUP}")
                elif own is not None and theirs != own.id:
                    raise InputError(f"{self._remote} holds another search. Give each its own.")
                self._exchange(self._remote)
            except GitFailed as error:
                raise InputError(f"--remote {self._remote} cannot be used. {error}") from None
        if (ids := self._git.refs(CLAIMS + SETUP).get(CLAIMS + SETUP)) is None:
            return None
        if (setup := self.claims().get(SETUP)) is None or setup.content.setup is None:
            raise self._why_unreadable(ids[0])
        return setup

    def begin(self, setup: Contribution) -> Node:
        """The search's setup: this one, unless another worker was first."""
        node = self._commit(setup, ())
        if self._remote is None:
            self._git.add_ref(CLAIMS + SETUP, node.id)
        else:
            try:
                self._git.push(self._remote, f"{node.id}:{CLAIMS}{SETUP}")
            except GitFailed as error:
                if self.join() is None:
                    raise InputError(f"--remote {self._remote} cannot be used. {error}") from None
        if (first := self.join()) is None:
            raise InputError(f"{self._git.path} is damaged: it has no setup.")
        return first

    def sync(self, *, insists: bool = False) -> None:
        """Work goes on while the remote is out of reach, and its results are sent later."""
        is_due = self._failed_at is None or time.monotonic() - self._failed_at > RETRY_SECONDS
        if self._remote is None or not (is_due or insists):
            return
        try:
            self._exchange(self._remote)
        except GitFailed as error:
            if self._failed_at is None:
                self._warn(f"The record is kept here until the remote can be used. {error}")
            self._failed_at = time.monotonic()
        else:
            self._failed_at = None

    def _exchange(self, remote: str) -> None:
        all_of = f"{CONTRIBUTIONS}*:{CONTRIBUTIONS}*"
        with self._folder.lock("syncing"):
            self._git.fetch(remote, all_of, f"+{CLAIMS}*:{CLAIMS}*")
            if self._git.refs(CONTRIBUTIONS):
                self._git.push(remote, all_of)

    def _commit(self, content: Contribution, parents: Sequence[str]) -> Node:
        text = content.model_dump_json(exclude_none=True)
        subject = printable(" ".join(content.description.split())[:60])
        commit = self._git.commit(FILE, text.encode(), f"{content.kind}: {subject}\n", parents)
        return Node(commit, tuple(parents), content)

    def _read(self, refs: Mapping[str, list[str]]) -> dict[str, Node]:
        if len(refs) > MOST_CONTRIBUTIONS:
            raise InputError(
                f"{self._git.path} has over {MOST_CONTRIBUTIONS:,} commits, the limit."
            )
        if new := sorted({ids[0] for ids in refs.values()} - self._parsed.keys()):
            files = self._files(new)
            self._parsed |= {commit: _parsed(files.get(commit, b"")) for commit in new}
        return {
            ref: Node(commit, tuple(parents), content)
            for ref, (commit, *parents) in refs.items()
            if (content := self._parsed[commit]) is not None
        }

    def _files(self, commits: Sequence[str]) -> dict[str, bytes]:
        """Through the index, which is only a copy: one that cannot be used is made anew."""
        try:
            with closing(sqlite3.connect(self._index, timeout=10)) as index, index:
                if index.execute("PRAGMA user_version").fetchone()[0] not in (0, INDEX_FORMAT):
                    raise sqlite3.DatabaseError("another format")
                index.execute("CREATE TABLE IF NOT EXISTS commits (id PRIMARY KEY, file)")
                index.execute(f"PRAGMA user_version = {INDEX_FORMAT}")
                query = "SELECT id, file FROM commits WHERE id IN (SELECT value FROM json_each(?))"
                files = dict(index.execute(query, [json.dumps(commits)]))
                if lacking := [commit for commit in commits if commit not in files]:
                    found = self._git.read(FILE, lacking, LARGEST_CONTRIBUTION)
                    index.executemany("INSERT OR IGNORE INTO commits VALUES (?, ?)", found.items())
                    files |= found
                return files
        except sqlite3.DatabaseError:
            with suppress(OSError):
                remove(self._index)
            return self._git.read(FILE, commits, LARGEST_CONTRIBUTION)

    def _why_unreadable(self, commit: str) -> InputError:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            found = json.loads(self._git.read(FILE, [commit], LARGEST_CONTRIBUTION)[commit])
            if found["format"] != FORMAT:
                return newer_format(self._git.path, found["format"], FORMAT)
        return InputError(f"{self._git.path} is damaged: its setup cannot be read.")


def _parsed(file: bytes) -> Contribution | None:
    try:
        return Contribution.model_validate_json(file)
    except ValidationError:
        return None
