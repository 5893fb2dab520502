"""Errors whose message is all that a user needs; the command line prints it with no traceback."""

import re


class EtudeError(Exception):
    """A run could not go on. The message gives the cause and what to try."""


class InputError(EtudeError):
    """A file, a model or a setting that the user gave cannot be used."""


class RequestFailed(EtudeError):
    """An endpoint would not answer this request, though it may answer others."""


class RequestRefused(RequestFailed):
    """The fault is in the request, so it is no use to send it again."""


class WrongEndpoint(InputError):
    """Its URL, its model or the key for it."""


class TooLong(EtudeError):
    """A conversation has outgrown the context or the memory."""


class PromptTooLong(TooLong, InputError):
    """For a local model."""


class RequestTooLong(TooLong, RequestFailed):
    """For an endpoint."""


class RequestTimedOut(RequestFailed):
    """The endpoint may still finish it, and bill it."""


class NotFinite(EtudeError):
    """Training has diverged, so the present weights must not replace a checkpoint."""


class OutOfTime(EtudeError):
    """A run was stopped at a deadline."""


class DiskFull(EtudeError):
    """A write failed for lack of space."""


class Unreadable(EtudeError):
    """A file that is read while a model runs."""


class ProcessLost(EtudeError):
    """One of those that train together."""


def newer_format(path: object, found: object, known: object) -> InputError:
    """Formats count from 1, so a file that names none is not from a newer etude."""
    if not re.fullmatch(r"[1-9]\d*", str(found)):
        return InputError(f"{path} is damaged: it is empty, or names no format.")
    return InputError(f"{path} has format {found}, and this etude reads {known}. Upgrade etude.")


class CapReached(EtudeError):
    """The next request could pass the token cap."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. The message says what was saved."""
