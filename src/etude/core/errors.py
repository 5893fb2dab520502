"""Errors whose message is all that a user needs; the command line prints it with no traceback."""


class EtudeError(Exception):
    """A run could not go on. The message gives the cause and what to try."""


class InputError(EtudeError):
    """A file, a model or a setting that the user gave cannot be used."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. The message says what was saved."""
