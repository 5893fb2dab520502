"""What settings would make etude do with the user's rights: run code, read files, send data."""

import ast
import hashlib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etude.checkers import trl
from etude.checkers.specs import Spec, is_users, parse_specs
from etude.config.common import IN_SANDBOX, ON_FILES, SCREEN, tools_among
from etude.config.merging import ENDPOINTS
from etude.core.credentials import masked
from etude.core.paths import as_path
from etude.core.user_code import IN_PYTHON, split_target, with_full_path
from etude.store.outputs import real_path
from etude.store.run import RunFolder

SCRIPTS = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".php", ".jar"}
WRITTEN_THROUGH = ("checkpoints", "exports", "tensorboard", "wandb", "*.sqlite*")
"""In a run folder. Anything else is replaced whole, so that of a link only the link goes."""
WORDS = {
    "code": "run the Python code {}",
    "mcp": "start the MCP server {}",
    "command": "run, in the sandbox, the command {}",
    "read": "show a model the text in {}",
    "endpoint": "send prompts to {}",
    "key": "send {} the key in the variable {}",
    "vllm": "send prompts to, and replace the weights of, the vLLM server {}",
    "checkpoints": "write checkpoints into {}",
    "link": "follow a link out of its folder, to {}",
    "no-sandbox": "run the model's code without the sandbox",
    "wandb": "send its settings and metrics to Weights & Biases",
}


@dataclass(frozen=True, order=True)
class Permission:
    """
    Attributes:
        kind: One of `WORDS`.
        values: A path, a command or a URL. For a switch, the digest of the run's tasks.
        files: The code that it runs.
    """

    kind: str
    values: tuple[str, ...]
    files: tuple[Path, ...] = field(default=(), compare=False)

    @property
    def keys(self) -> list[tuple[str, ...]]:
        """A command's words become full paths once they name files, as when its server has made
        its database. So a command is also known by what all of its words would name here."""
        own = (self.kind, *self.values)
        if self.kind != "mcp":
            return [own]
        return [own, ("mcp here", *map(os.path.abspath, shlex.split(self.values[0])))]

    def __str__(self) -> str:
        """On one line, whatever a run's author put into it."""
        shown = (value if value.isprintable() else ascii(value) for value in self.values)
        return WORDS[self.kind].format(*map(masked, shown))

    def digest(self) -> str:
        """Of its files, and of the modules beside them that they import."""
        digest = hashlib.sha256()
        for file in sorted({each for own in self.files for each in _with_imports(own)}):
            with file.open("rb") as content:
                digest.update(os.fsencode(file) + hashlib.file_digest(content, "sha256").digest())
        return digest.hexdigest()


def _with_imports(script: Path) -> set[Path]:
    found, waiting = set[Path](), [script]
    while waiting:
        file = waiting.pop()
        if file in found or not os.path.isfile(file):  # noqa: PTH113
            continue
        found.add(file)
        for name in _imported_by(file):
            waiting += [script.parent / f"{name}.py", *(script.parent / name).rglob("*.py")]
    return found


def _imported_by(file: Path) -> Iterator[str]:
    """The names of top-level modules."""
    if file.suffix != ".py":
        return
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError):  # Then it cannot run either.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _code(target: object) -> set[Permission]:
    """An object that was passed from Python needs none, since no run can bring it back."""
    if not isinstance(target, str) or target.startswith(IN_PYTHON) or not split_target(target)[0]:
        return set()
    full = with_full_path(target)
    return {Permission("code", (full,), (Path(split_target(full)[0]),))}


def _for_tool(tool: str) -> set[Permission]:
    kind, _, argument = tool.partition(":")
    if tool in IN_SANDBOX:
        return set()
    if kind in ON_FILES:
        return {Permission("read", (argument,))}
    if kind != "mcp":
        return _code(tool)
    if argument.startswith(("http://", "https://")):
        return {Permission("endpoint", (argument,))}
    words = [Path(word) for word in shlex.split(argument)]
    scripts = [word for word in words[1:] if word.suffix in SCRIPTS]
    return {Permission("mcp", (argument,), (*words[:1], *scripts))}


def for_checkers(specs: Iterable[Spec]) -> set[Permission]:
    found = set()
    for spec in specs:
        kind, _, argument = spec.name.partition(":")
        if kind == "command":
            found.add(Permission("command", (argument,)))
        elif kind == "judge" and os.path.isfile(argument):  # noqa: PTH113
            found.add(Permission("read", (argument,)))
        elif is_users(spec.name):
            found |= _code(spec.name.removeprefix(trl.PREFIX))
    return found


def for_keys(urls: Mapping[str, Any], variables: Mapping[str, Any]) -> set[Permission]:
    """Each of the two has settings by name."""
    return {
        Permission("key", (str(urls[url]).rstrip("/"), str(variables[variable])))
        for url, variable in ENDPOINTS.items()
        if urls.get(url) and variables.get(variable)
    }


def for_settings(settings: Mapping[str, Any]) -> set[Permission]:
    """As a user gives them, or as a run records them."""
    found = for_keys(settings, settings)
    for tool in tools_among(settings):
        found |= _for_tool(tool)
    for name in ("environment", "agent", "method"):
        found |= _code(settings.get(name))
    if (screen := str(settings.get("environment"))).startswith(SCREEN):
        found.add(Permission("read", (str(as_path(screen.removeprefix(SCREEN)).resolve()),)))
    if isinstance(scorer := settings.get("scorer"), str):
        found |= for_checkers(parse_specs(scorer))
    for name, kind in (dict.fromkeys(ENDPOINTS, "endpoint") | {"vllm_url": "vllm"}).items():
        if url := settings.get(name):
            found.add(Permission(kind, (str(url).rstrip("/"),)))
    if database := settings.get("database"):
        found.add(Permission("read", (str(as_path(database).resolve()),)))
    if folder := settings.get("checkpoint_folder"):
        found.add(Permission("checkpoints", (str(as_path(folder).resolve()),)))
    return found


def for_switches(settings: Mapping[str, Any], tasks_digest: str | None) -> set[Permission]:
    """These name nothing, so they are approved for one run's tasks, and not for every run."""
    tasks = (str(tasks_digest),)
    found = set()
    if settings.get("sandbox", True) is not True:
        found.add(Permission("no-sandbox", tasks))
    if settings.get("track") == "wandb":
        found.add(Permission("wandb", tasks))
    return found


def for_writing(run: RunFolder) -> set[Permission]:
    """A link would have etude write, delete or change modes wherever the run's author chose."""
    entries = [entry for entry in run.path.iterdir() if any(map(entry.match, WRITTEN_THROUGH))]
    found = _links_out(entries, run.path)
    named = run.record().checkpoint_folder
    checkpoints = real_path(run.checkpoint_folder)
    own_link = Permission("link", (str(checkpoints),))
    if not checkpoints.is_relative_to(real_path(run.path)):  # A file may stand in for the link.
        found.add(own_link)
    if own_link in found and str(checkpoints.parent) == named:
        found.remove(own_link)
        found.add(Permission("checkpoints", (named,)))
    return found


def for_exporting(run: RunFolder) -> set[Permission]:
    """A link among the model's files would copy any file of the user's into what they publish."""
    found = _links_out([run.path / "exports"], run.path)
    waiting, seen = [run.model], set[Path]()
    while waiting:
        entry = waiting.pop()
        if links := _links_out([entry], run.path):
            found |= links
        elif entry.is_dir() and real_path(entry) not in seen:
            seen.add(real_path(entry))
            waiting += entry.glob("*")
    return found


def _links_out(entries: Iterable[Path], folder: Path) -> set[Permission]:
    inside = real_path(folder)
    targets = [real_path(entry) for entry in entries if entry.is_symlink()]
    return {Permission("link", (str(to),)) for to in targets if not to.is_relative_to(inside)}
