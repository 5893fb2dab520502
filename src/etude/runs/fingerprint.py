"""Digests that show whether what a run depends on has changed.

Runs store them, so a change to what goes into one discards paid replies and calibrations.
"""

import hashlib
import inspect
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from etude.config import permissions
from etude.config.base import Tag, tagged
from etude.config.common import AskSettings, EnvSettings
from etude.core.attempt import is_polling
from etude.core.images import USUAL_SIZE
from etude.core.sampling import derive_seed
from etude.core.user_code import Passed, split_target
from etude.runs.answering import Answering, as_measured
from etude.runs.inherit import own_settings, single_strategy
from etude.runs.run import Run, run_at
from etude.store.record import RunRecord
from etude.tasks.passages import SUFFIXES

POLICY_SETTINGS = (
    "system",
    "strategy",
    "scorer",
    "max_tokens",
    "temperature",
    "chat_template_kwargs",
    "extra_body",
    "base_url",
    "max_turns",
    "search_results",
    "shots",
    "recall",
    "tools",
    "environment",
    "agent",
)
"""What changes the answers, in the order of hashing. A new setting enters only when it is set."""
PIECE_BYTES, PIECES = 16384, 256


def policy_fingerprint(settings: AskSettings, answering: Answering) -> str:
    """The same for two ways of answering only if a calibration of one holds for the other."""
    model: object = settings.model
    if settings.model and (folder := run_at(settings.model)):
        result = folder.result() or {}
        model = folder.record().fingerprint, result.get("best_step"), result.get("steps")
    values = [getattr(settings, name) for name in POLICY_SETTINGS]
    if settings.cases and (memory := run_at(settings.cases)):
        values += [memory.record().tasks.digest, (memory.result() or {}).get("calls")]
    if answering.answer_format is not None:
        values.append(json.dumps(answering.stored_format(), sort_keys=True))
    if settings.quantization != "none":
        values.append(settings.quantization)
    if settings.roundings:
        values.append(settings.roundings)
    if settings.image_size != USUAL_SIZE:
        values.append(("image_size", settings.image_size))
    if settings.thinking_budget:
        values.append(("thinking_budget", settings.thinking_budget))
    is_planning = settings.strategy.startswith("plan")
    is_unlike_plain = is_planning or not settings.temperature or settings.database
    if is_polling(settings.strategy) and is_unlike_plain and not settings.plain_vote:
        values.append("greedy first")
    has_voters = is_polling(settings.strategy) or settings.strategy.startswith("team")
    if settings.tools and has_voters and (voter := single_strategy(settings)) != "act":
        values.append(("voter", voter))
    if answering.rival is not None:
        values.append(answering.rival.checksum)
    return f"{derive_seed(repr((model, values, policy_file_digests(settings)))):016x}"


def own_fingerprint(run: Run) -> str:
    """Of the way in which the run's stored attempts were made."""
    return policy_fingerprint(own_settings(run), as_measured(run.record))


def policy_file_digests(settings: AskSettings) -> list[str]:
    """Of the files that answers depend on, and that may be edited under the same name."""
    targets = [*settings.tools, settings.agent, settings.environment, settings.scorer]
    files = [Path(split_target(name)[0]) for name in targets if name]
    read = (name for name in settings.tools if name.startswith(("graph:", "memory:")))
    files += [Path(name.partition(":")[2]) for name in read]
    if not (settings.base_url or run_at(settings.model)):
        files += sorted(Path(settings.model).glob("*.safetensors"))
    return [sampled_digest(file) for file in files if os.path.isfile(file)]  # noqa: PTH113


def tool_digests(settings: EnvSettings) -> dict[str, str]:
    """By name: of its tools, environment, agent, scorer and method, with the modules that they
    import, and of the documents that it searches."""
    named = {name: getattr(settings, name) for name in tagged(type(settings), Tag.CODE)}
    digests = {}
    for permission in permissions.for_settings(named):
        name = permission.values[0]
        if any(file.is_file() for file in permission.files):
            digests[name] = permission.digest()
        elif permission.kind == "read" and Path(name).exists():
            digests[name] = _documents_digest(Path(name))
    for passed in (*settings.tools, settings.environment, named.get("scorer")):
        if isinstance(passed, Passed) and (source := source_of(passed.value)):
            digests[str(passed)] = hashlib.sha256(source.encode()).hexdigest()
    return digests


def edited_tools(record: RunRecord, settings: EnvSettings) -> list[str]:
    """Those of `tool_digests` that have changed. One that the record lacks counts as unchanged."""
    digests = tool_digests(settings)
    return [name for name, now in digests.items() if record.tool_files.get(name, now) != now]


def source_of(code: Any) -> str | None:
    """Of a function or a class, or of an object's class. None where Python has not kept it."""
    for candidate in (getattr(code, "func", code), type(code)):
        with suppress(OSError, TypeError):
            return inspect.getsource(candidate)
    return None


def _documents_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if (file == path or file.suffix.lower() in SUFFIXES) and file.is_file() and not is_hidden:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def sampled_digest(file: Path) -> str:
    """Of all of a small file, and of evenly spaced pieces of a large one."""
    digest, size = hashlib.blake2b(digest_size=8), file.stat().st_size
    with file.open("rb") as content:
        for start in range(0, size, max(PIECE_BYTES, size // PIECES)):
            content.seek(start)
            digest.update(content.read(PIECE_BYTES))
    return digest.hexdigest()
