"""The files of a project that are never copied: those that git ignores, and well-known secrets."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Self

from pathspec import GitIgnoreSpec

from etude.core.paths import as_path

SECRET_NAMES = (
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "ssh_host_*_key", "secring.*"),
    *("*.ppk", "*.p8", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.keytab", "*.kdbx", "*.ovpn"),
    *("*.env", "*.tfstate", "*.tfstate.*", "*.tfvars", "*.tfvars.json", "*.secret", "*.secrets"),
    *("_netrc", "netrc", "pgpass*", "htpasswd", "kubeconfig", "*.kubeconfig", "wp-config.php"),
    *("master.key", "private*.key", "server.key", "secret*.key", "local_settings.py"),
)
_SECRET_DATA = re.compile(
    r"(?:[\w.-]*[_.-])?(?:secrets?|credentials?|creds|passwords?|service[_-]?account(?:[_-]?key)?"
    r"|(?:api|access|private)[_-]?(?:keys?|tokens?))(?:[_.-][\w.-]*)?"
    r"\.(?:json|ya?ml|toml|ini|cfg|conf|txt|csv|xml|properties|pem|key)"
    r"|secrets?|credentials|token\.(?:json|txt|pickle)|auth\.json|kaggle\.json"
)
"""Data files only: `credentials.py` is as a rule source code."""
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[^-]{60}|PuTTY-User-Key"
)
CODE = (".py", ".js", ".mjs", ".html", ".md", ".rst")
GENERATED = "_version.py"
"""Build tools write it, git ignores it, and the package cannot be imported without it."""


def is_secret_name(name: str) -> bool:
    name = name.lower()
    if name.endswith(CODE) and name not in SECRET_NAMES:
        return False
    return any(fnmatch(name, each) for each in SECRET_NAMES) or bool(_SECRET_DATA.fullmatch(name))


def holds_private_key(name: str, content: bytes) -> bool:
    return not name.endswith(CODE) and bool(_PRIVATE_KEY.search(content))


def _lines(file: Path) -> list[str]:
    return file.read_text("utf-8-sig", "surrogateescape").splitlines() if file.is_file() else []


def _exclude_file(checkout: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that names the folder."""
    folder = checkout / ".git"
    if lines := _lines(folder):
        folder = checkout / lines[0].removeprefix("gitdir: ")
    if lines := _lines(folder / "commondir"):
        folder = folder / lines[0]
    return folder / "info" / "exclude"


def _from_top(line: str, folder: str) -> str:
    """A pattern of that folder's file, as one that starts at the checkout's top."""
    if not folder or not line.strip(" /") or line.startswith("#"):
        return line
    sign, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
    depth = "" if "/" in pattern.rstrip().removesuffix("/") else "**/"
    escaped = re.sub(r"[\[\]*?\\]", r"\\\g<0>", folder)
    return f"{sign}/{escaped}{depth}{pattern.removeprefix('/')}"


@dataclass(frozen=True)
class Ignored:
    """What git would ignore in one folder. It reads git's files, and does not run git.

    Attributes:
        folder: Its path from the top of the checkout, with a final slash unless it is the top.
    """

    folder: str = ""
    patterns: tuple[str, ...] = ()

    @classmethod
    def at(cls, root: Path) -> Self:
        """Within a checkout the folders above count too, unless they ignore all of `root`."""
        top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or as_path("~/.config"))
        rules = cls()._with(settings / "git" / "ignore")._with(_exclude_file(top))
        for part in root.relative_to(top).parts:
            rules = rules._with(top / rules.folder / ".gitignore")
            rules = cls(f"{rules.folder}{part}/", rules.patterns)
        if root != top:
            kept = (p for p in rules.patterns if "\0" not in cls(rules.folder, (p,)))
            rules = cls(rules.folder, tuple(kept))
        return rules._with(root / ".gitignore")

    def within(self, path: Path) -> Self:
        """`path` is a folder in this one."""
        return type(self)(f"{self.folder}{path.name}/", self.patterns)._with(path / ".gitignore")

    def _with(self, file: Path) -> Self:
        patterns = list(self.patterns)
        for line in _lines(file):
            with suppress(ValueError):  # Git too skips a pattern that is not valid.
                GitIgnoreSpec.from_lines([pattern := _from_top(line, self.folder)])
                patterns.append(pattern)
        return type(self)(self.folder, tuple(patterns))

    @cached_property
    def _spec(self) -> GitIgnoreSpec:
        return GitIgnoreSpec.from_lines(self.patterns)

    def __contains__(self, name: str) -> bool:
        """A folder's name ends in a slash."""
        return name != GENERATED and self._spec.match_file(self.folder + name)
