"""What one run of a program may use, and how it ended."""

from dataclasses import dataclass

MB = 2**20


@dataclass(frozen=True)
class Limits:
    seconds: float = 10.0
    memory: int = 1024 * MB
    """Of each process's address space, and of all the processes' resident memory together."""
    processes: int = 32
    """Threads count too."""
    disk: int = 32 * MB
    """For each of the working folder, /tmp and /dev/shm."""
    output: int = 4 * MB
    """For each of stdout and stderr."""
    visible: tuple[str, ...] = ()
    """What it may read beside /usr."""
    is_first_process: bool = False
    """Whether the program takes the place of bubblewrap's own process inside. Then its children
    cannot stop it with a signal, nor reach its input and output through that process."""


@dataclass(frozen=True)
class Ran:
    status: int
    stdout: str
    stderr: str
    exceeded: str | None = None
    """The limit that ended it: time, memory or output."""

    @property
    def trouble(self) -> str | None:
        """Why it did not end well, in words."""
        if self.exceeded:
            return f"it went over its limit of {self.exceeded}"
        if self.status == 0:
            return None
        return f"it exited with {self.status}: {self.last_error}".removesuffix(": ")

    @property
    def last_error(self) -> str:
        return self.stderr.strip().rpartition("\n")[2].strip()[:200]
