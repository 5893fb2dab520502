"""A seccomp filter against the ways to hold memory that no limit on a process counts."""

import errno
import platform
import struct

# The audit number of each architecture, and its numbers for shmget, msgget, semget,
# memfd_create, memfd_secret, mq_open and io_uring_setup.
_DENIED = {
    "x86_64": (0xC000003E, (29, 68, 64, 319, 447, 240, 425)),
    "aarch64": (0xC00000B7, (194, 186, 190, 279, 447, 180, 425)),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_X32 = 0x40000000


def seccomp_filter() -> bytes | None:
    """As classic BPF, or None on an architecture whose numbers are not listed."""
    if platform.machine() not in _DENIED:
        return None
    architecture, calls = _DENIED[platform.machine()]
    tests = [(_IF_AT_LEAST, _X32), *((_IF_EQUAL, call) for call in calls)]
    program = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, len(tests) + 2, architecture),
        (_LOAD, 0, 0, 0),
        *((test, len(tests) - i, 0, value) for i, (test, value) in enumerate(tests)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _REFUSE),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
