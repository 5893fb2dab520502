"""The command line that isolates a program."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from etude.sandbox.limits import Limits
from etude.sandbox.syscalls import seccomp_filter

PATH = "/usr/local/bin:/usr/bin:/bin"
ENVIRONMENT = {
    "PATH": PATH,
    "LANG": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    # Or threads and their heaps would use up the limits on processes and address space.
    "MALLOC_ARENA_MAX": "2",
    "OMP_NUM_THREADS": "1",
}
FOLDER = "/work"
VISIBLE = ("/usr", "/etc/alternatives", "/etc/ld.so.cache")
BESIDE_USR = ("/bin", "/sbin", "/lib", "/lib32", "/lib64")
NOBODY = "65534"
OPEN_FILES = 64
_SEAL = ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", FOLDER)
"""Those two are writable memory as well, of any size."""

Files = Mapping[str, bytes | Path]


def missing_program() -> str | None:
    needed = ("bwrap", "prlimit", *(("setpriv",) if is_root() else ()))
    return next((name for name in needed if shutil.which(name) is None), None)


def isolate(
    program: Sequence[str], files: Files, limits: Limits, status: int, stack: ExitStack
) -> tuple[list[str], list[int]]:
    """The command, and the descriptors that it must inherit, which live as long as `stack`.

    Once the program has run, bwrap writes its exit code to the descriptor `status`.
    """
    descriptors = [status]

    def holding(content: bytes | Path) -> str:
        file: IO[bytes]
        if isinstance(content, Path):
            file = stack.enter_context(content.open("rb"))
        else:
            file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            file.write(content)
            file.seek(0)
        descriptors.append(file.fileno())
        return str(file.fileno())

    command = [*_walls(limits), "--json-status-fd", str(status)]
    if limits.is_first_process:
        command.append("--as-pid-1")
    for name, content in files.items():
        command += ["--perms", "0555", "--ro-bind-data", holding(content), f"{FOLDER}/{name}"]
    if (rules := seccomp_filter()) is not None:
        command += ["--seccomp", holding(rules)]
    # Set inside, so that each sandbox has its own count of processes.
    command += [*_SEAL, "prlimit", f"--nproc={limits.processes}", f"--as={limits.memory}"]
    # Its input is a file outside, which no limit on the disk covers.
    command.append(f"--fsize={2 * limits.disk}")
    return [*command, "--core=0", f"--nofile={OPEN_FILES}", "--", *program], descriptors


def for_browser(program: str, limits: Limits) -> list[str]:
    """A browser reserves far more addresses than it uses, and shares memory among its processes.
    So it has no seccomp filter, and the limit is on each process's data."""
    inside = ["prlimit", f"--nproc={limits.processes}", f"--data={limits.memory}", "--core=0"]
    return [*_walls(limits), *_SEAL, *inside, "--", program]


def _walls(limits: Limits) -> list[str]:
    command: list[str] = []
    if is_root():  # For root the limit on processes does nothing, whoever it seems to be inside.
        command += [_found("setpriv"), "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]
    command += [_found("bwrap"), "--unshare-all", "--unshare-user", "--disable-userns"]
    command += ["--die-with-parent", "--new-session", "--cap-drop", "ALL", "--hostname", "sandbox"]
    command += ["--clearenv", "--setenv", "HOME", FOLDER]
    for name, value in ENVIRONMENT.items():
        command += ["--setenv", name, value]
    for path in BESIDE_USR:
        is_link = Path(path).is_symlink()
        command += (
            ["--symlink", str(Path(path).readlink()), path]
            if is_link
            else ["--ro-bind-try", path, path]
        )
    command += ["--proc", "/proc", "--dev", "/dev"]
    for path in (FOLDER, "/tmp", "/dev/shm"):
        command += ["--size", str(limits.disk), "--tmpfs", path]
    for path in (*VISIBLE, *limits.visible):
        command += ["--ro-bind-try", path, path]
    return command


def _found(name: str) -> str:
    return shutil.which(name) or name


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0
