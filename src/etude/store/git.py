"""A bare Git repository of commits that each hold one file, through the `git` program."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from etude.core.credentials import masked
from etude.core.errors import EtudeError, InputError
from etude.core.files import atomically

TIMEOUT_SECONDS = 120
_OWN_CONFIG = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|ignorecase|precomposeunicode|symlinks)"
    r"|extensions\.refstorage|remote\.origin\.(url|fetch|mirror)|user\.\w+"
)
"""What `git init` and `git clone` write. Other keys can make any command of Git run a program."""
_OPTIONS = (
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.fsync=committed"),
    *("-c", "gc.auto=0"),
    *("-c", "maintenance.auto=false"),
    "--no-replace-objects",
)
_OF_ANOTHER_REPOSITORY = re.compile(
    r"GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|NAMESPACE|\w*OBJECT_DIRECTOR\w+|\w+_DATE)"
)


class GitFailed(EtudeError):
    """A command of Git ended in an error."""


def require_git() -> None:
    if shutil.which("git") is None:
        raise InputError("A search keeps its record in Git, and there is no git here. Install it.")


class Repository:
    def __init__(self, path: Path) -> None:
        """It may be someone else's, so nothing in it is run."""
        require_git()
        self.path = path
        for key in self._text("config", "--local", "--list", "--name-only").splitlines():
            if not _OWN_CONFIG.fullmatch(key):
                raise InputError(
                    f"{path / 'config'} sets {key}, which could run a program. Take that out."
                )

    @classmethod
    def create(cls, path: Path) -> "Repository":
        require_git()
        with atomically(path) as partial:
            _run(partial, ["init", "--quiet", "--bare", "--template=", "--object-format=sha1"])
        return cls(path)

    def commit(self, name: str, content: bytes, message: str, parents: Sequence[str]) -> str:
        """Its id. No ref names it yet."""
        blob = self._text("hash-object", "-w", "--stdin", given=content)
        tree = self._text("mktree", given=f"100644 blob {blob}\t{name}\n".encode())
        flags = [word for parent in parents for word in ("-p", parent)]
        return self._text("commit-tree", "--no-gpg-sign", *flags, tree, given=message.encode())

    def add_ref(self, ref: str, commit: str) -> bool:
        """False if it names another commit already. Of several processes, one succeeds."""
        try:
            self._text("update-ref", ref, commit, "")
        except GitFailed:
            if (found := self.refs(ref).get(ref)) is None:
                raise
            return found[0] == commit
        return True

    def refs(self, prefix: str) -> dict[str, list[str]]:
        """By name: each one's commit, and then that commit's parents."""
        listed = self._text("for-each-ref", "--format=%(refname) %(objectname) %(parent)", prefix)
        return {name: ids for name, *ids in map(str.split, listed.splitlines())}

    def read(self, name: str, commits: Sequence[str], most: int) -> dict[str, bytes]:
        """That file of each commit, unless it lacks one or that has more than `most` bytes."""
        asked = "".join(f"{commit}:{name}\n" for commit in commits).encode()
        heads = self._text("cat-file", "--batch-check", given=asked).splitlines()
        blobs = {}
        for commit, (blob, kind, *size) in zip(commits, map(str.split, heads), strict=True):
            if kind == "blob" and int(size[0]) <= most:
                blobs[commit] = blob, int(size[0])
        asked = "".join(f"{blob}\n" for blob, _ in blobs.values()).encode()
        printed, start, files = _run(self.path, ["cat-file", "--batch"], asked), 0, {}
        for commit, (_, length) in blobs.items():
            start = printed.index(b"\n", start) + 1
            files[commit] = printed[start : start + length]
            start += length + 1
        return files

    def remote_commit(self, remote: str, ref: str) -> str | None:
        return self._text("ls-remote", "--", remote, ref).partition("\t")[0] or None

    def fetch(self, remote: str, *refspecs: str) -> None:
        self._text(
            "fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head",
            "--", remote, *refspecs,
        )  # fmt: skip

    def push(self, remote: str, *refspecs: str) -> None:
        self._text("push", "--quiet", "--no-signed", "--", remote, *refspecs)

    def _text(self, *arguments: str, given: bytes = b"") -> str:
        return _run(self.path, arguments, given).decode(errors="replace").strip()


def _run(repository: Path, arguments: Sequence[str], given: bytes = b"") -> bytes:
    variables = {k: v for k, v in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(k)}
    variables["GIT_TERMINAL_PROMPT"] = "0"
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "etude", f"GIT_{role}_EMAIL": ""}
    try:
        done = subprocess.run(
            ["git", f"--git-dir={repository}", *_OPTIONS, *arguments],
            input=given,
            capture_output=True,
            env=variables,
            timeout=TIMEOUT_SECONDS,
            start_new_session=True,  # Killed along with etude, it would leave its locks.
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise GitFailed(f"git {arguments[0]} took over {TIMEOUT_SECONDS} seconds.") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitFailed(masked(f"git {arguments[0]} failed for {repository}: {cause}"))
    return done.stdout
