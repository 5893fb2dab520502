"""Files that the user names. A command replaces one only if it wrote it, and nobody has changed it.

Each write leaves a receipt with the command and the content's digest, in the user's state folder.
"""

import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from etude.core.errors import EtudeError, InputError
from etude.core.files import PARTIAL, atomically, writing
from etude.core.paths import as_path

FORMAT = 1
Notes = Mapping[str, Any]


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or as_path("~/.local/state")) / "etude"


def real_path(path: Path) -> Path:
    """Where a write to `path` lands. Unlike `Path.resolve`, it gives no error for a loop."""
    return Path(os.path.realpath(path))


def check_output(target: Path, command: str, sources: Iterable[str] = ()) -> None:
    """Refuses a file that `command` cannot or may not write. Call it before any work."""
    check_place(target)
    with _refusing(target):
        for source in map(as_path, sources):
            if target.exists() and os.path.exists(source) and target.samefile(source):  # noqa: PTH110
                raise InputError(
                    f"--out would overwrite {target}, which is being read. Choose another."
                )
        _require_replaceable(target, command)


def check_place(target: Path) -> None:
    """Refuses a place where no file can be made."""
    real = real_path(target)
    with _refusing(target):
        if real.is_dir() or not real.parent.is_dir():
            raise InputError(
                f"Cannot write {target}: --out must be a file in a folder that exists."
            )
        tempfile.TemporaryFile(dir=real.parent).close()


@contextmanager
def _refusing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error.strerror}. Choose another --out."
        ) from None


def try_writing(target: Path, write: Callable[[Path], None], more_bytes: int) -> None:
    """Has `write` make a file beside `target`, and requires room for that and `more_bytes`."""
    check_place(target)
    folder = real_path(target).parent
    with writing(target), tempfile.TemporaryDirectory(PARTIAL, ".etude-", folder) as trial:
        write(Path(trial, "trial"))
        if (lacking := more_bytes - shutil.disk_usage(folder).free) > 0:
            raise EtudeError(
                f"The disk is full: {target} needs at least {lacking:,} more bytes. "
                "Free some space."
            )


@contextmanager
def replacing(target: Path, command: str, notes: Notes | None = None) -> Iterator[Path]:
    """Yields a path at which to make a file, which then takes the place of `target`.

    A link is followed and stays, and a file that is replaced keeps its mode. `notes` go into the
    receipt, for `notes_on`.
    """
    real = real_path(target)
    with atomically(real, shared_folder=True, shown_as=target) as path:
        yield path
        versions = {_digest(path): notes or {}}
        # Checked again, since the user may have saved the file while the command ran.
        if (earlier := _require_replaceable(target, command)) is not None:
            # The earlier version stays valid, in case the process dies before the swap.
            versions.setdefault(earlier, _versions(real, command).get(earlier, {}))
            with suppress(PermissionError):  # Not every file system has modes.
                shutil.copymode(real, path)
        _write_receipt(real, command, versions)


def create_first_free(
    names: Iterable[Path], write: Callable[[Path], None], command: str, notes: Notes
) -> Path:
    """Has `write` make a file under the first of `names` that nothing has. No two processes get
    the same name."""
    for target in names:
        with writing(target):
            try:
                target.touch(exist_ok=False)
            except FileExistsError:
                continue
        try:
            with replacing(target, command, notes) as path:
                write(path)
        finally:
            if not target.stat().st_size:
                target.unlink()
        return target
    raise InputError("Every name is taken. Choose an --out.")


def notes_on(target: Path, command: str) -> Notes:
    """What `command` noted when it wrote the file that is there now. Empty if it did not."""
    real = real_path(target)
    with _refusing(target):
        return _versions(real, command).get(_digest(real), {}) if real.is_file() else {}


def _require_replaceable(target: Path, command: str) -> str | None:
    """Returns the digest of the file that is there, if one is."""
    real = real_path(target)
    try:
        status = real.stat()
    except FileNotFoundError:
        return None
    advice = "Choose another --out, or remove it."
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{target} is not an ordinary file. Choose another --out.")
    if not (status.st_mode & stat.S_IWUSR and os.access(real, os.W_OK)):
        raise InputError(f"{target} already exists, and is read-only. {advice}")
    known = _versions(real, command)
    if status.st_size and not known:
        raise InputError(f"{target} already exists, and etude {command} did not write it. {advice}")
    digest = _digest(real)
    if status.st_size and digest not in known:
        raise InputError(
            f"{target} already exists, and has changed since etude {command} wrote it. {advice}"
        )
    return digest


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _receipt_places(real: Path) -> tuple[Path, Path]:
    """The second is for a user with no home to write to, as in many containers."""
    name = hashlib.sha256(os.fsencode(real)).hexdigest()[:32]
    return state_home() / "outputs" / f"{name}.json", real.with_name(f".etude-{name}.json")


def _versions(real: Path, command: str) -> dict[str, Notes]:
    """By digest. A receipt that is missing, damaged or of another format vouches for none."""
    versions = {}
    for place in _receipt_places(real):
        with suppress(OSError, ValueError, KeyError, TypeError):
            receipt = json.loads(place.read_bytes())
            if receipt["format"] == FORMAT and receipt["command"] == command:
                versions.update(receipt["versions"])
    return versions


def _write_receipt(real: Path, command: str, versions: Mapping[str, Notes]) -> None:
    def write(place: Path) -> None:
        with writing(place):
            place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomically(place, shared_folder=True) as path:
            receipt = {"format": FORMAT, "command": command, "versions": versions}
            path.write_text(json.dumps(receipt), encoding="utf-8")

    at_home, beside = _receipt_places(real)
    try:
        write(at_home)
    except EtudeError:
        write(beside)
