"""A seccomp filter against the ways to hold memory that no limit on a process counts, and the
ways to reach into another process."""

import errno
import platform
import struct

_AUDIT_NUMBERS = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_DENIED = {
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "mq_open": (240, 180),
    "io_uring_setup": (425, 425),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
}
"""Each call's number on the architectures above, in their order."""
_PRLIMIT = (302, 261)
"""Allowed only for the caller itself, whose process id it gives as 0."""
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_X32 = 0x40000000


def seccomp_filter() -> bytes | None:
    """As classic BPF, or None on an architecture whose numbers are not listed."""
    if (machine := platform.machine()) not in _AUDIT_NUMBERS:
        return None
    column = list(_AUDIT_NUMBERS).index(machine)
    tests = [(_IF_AT_LEAST, _X32), *((_IF_EQUAL, numbers[column]) for numbers in _DENIED.values())]
    ending = [
        (_IF_EQUAL, 0, 2, _PRLIMIT[column]),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_EQUAL, 0, 1, 0),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _REFUSE),
    ]
    to_refusal = len(tests) + len(ending)  # A jump counts the instructions that it skips.
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 0, to_refusal, _AUDIT_NUMBERS[machine]),
        (_LOAD, 0, 0, _CALL),
        *((test, to_refusal - 2 - i, 0, value) for i, (test, value) in enumerate(tests)),
        *ending,
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
