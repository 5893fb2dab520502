"""Files that the user names. A command replaces one only if it wrote it, and nobody has changed it.

Each write leaves a receipt with the command and the content's digest, in the user's state folder.
"""

import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etude.core.errors import EtudeError, InputError
from etude.core.paths import as_path
from etude.store.files import atomically, writing

FORMAT = 1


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
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None


def require_room(target: Path, size: int) -> None:
    """`size` is in bytes."""
    free = shutil.disk_usage(real_path(target).parent).free
    if free < size:
        raise EtudeError(
            f"The disk is full: {target} needs about {size / 1e6:,.1f} MB, and {free / 1e6:,.1f} "
            "MB is free. Free some space."
        )


@contextmanager
def replacing(target: Path, command: str) -> Iterator[Path]:
    """Yields a path at which to make a file, which then takes the place of `target`.

    A link is followed and stays, and a file that is replaced keeps its mode.
    """
    real = real_path(target)
    with atomically(real, shared_folder=True, shown_as=target) as path:
        yield path
        # Checked again, since the user may have saved the file while the command ran.
        earlier = _require_replaceable(target, command)
        digests = [_digest(path)]
        if earlier is not None:  # It stays valid, in case the process dies before the swap.
            digests.append(earlier)
            with suppress(PermissionError):  # Not every file system has modes.
                shutil.copymode(real, path)
        _write_receipt(real, command, digests)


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
    known = _known_digests(real, command)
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


def _known_digests(real: Path, command: str) -> list[str]:
    """A receipt that is missing, damaged or of another format vouches for nothing."""
    digests = []
    for place in _receipt_places(real):
        with suppress(OSError, ValueError, KeyError, TypeError):
            receipt = json.loads(place.read_bytes())
            if receipt["format"] == FORMAT and receipt["command"] == command:
                digests += receipt["digests"]
    return digests


def _write_receipt(real: Path, command: str, digests: list[str]) -> None:
    def write(place: Path) -> None:
        with writing(place):
            place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomically(place, shared_folder=True) as path:
            receipt = {"format": FORMAT, "command": command, "digests": digests}
            path.write_text(json.dumps(receipt), encoding="utf-8")

    at_home, beside = _receipt_places(real)
    try:
        write(at_home)
    except EtudeError:
        write(beside)
