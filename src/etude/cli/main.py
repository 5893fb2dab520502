"""The `etude` command."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from cyclopts import CycloptsError, UnknownOptionError

from etude.cli import commands, searching  # noqa: F401
from etude.cli.frame import app
from etude.cli.lab import lab
from etude.cli.making import make
from etude.config import trl_names
from etude.core.errors import EtudeError, InputError, Interrupted
from etude.core.launch import launch
from etude.core.text import describe, printable
from etude.core.user_code import users_frames

SCALING = ("train", "distill", "prefer", "recipe")
app.command(make)
app.command(lab)


def run(arguments: Sequence[str]) -> int:
    """The exit status: 0 on success, 1 if the work failed, 2 on bad input, 130 after Ctrl-C."""
    if launch().processes > 1 and not set(arguments[:1]) & set(SCALING):
        return _fail(f"Only {', '.join(SCALING)} run on several processes.", 2)
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except CycloptsError as error:
        if isinstance(error, UnknownOptionError) and arguments[0] in SCALING:
            name = (error.token.keyword or error.token.value).partition("=")[0]
            return _fail(trl_names.advice(name.lstrip("-").replace("-", "_")) or error, 2)
        return _fail(error, 2)
    except EtudeError as error:
        return _fail(error, 2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:
        raise
    except Exception as error:
        if frames := users_frames(error):
            lines = "".join(traceback.format_list(frames))
            notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
            return _fail(f"Your code raised an exception.\n{lines}{describe(error)}{notes}", 1)
        if isinstance(error, OSError):  # Such as a long name, or a folder that may not be read.
            return _fail(error, 2)
        raise
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 130
    return 0


def _fail(message: object, status: int) -> int:
    print(f"Error: {printable(str(message))}", file=sys.stderr)
    return status


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # At Python's 700, a sixth of importing torch goes to the collector.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Schedulers stop jobs with it.
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        os._exit(130)  # An ordinary exit would wait for the engine's thread.
    except BrokenPipeError:
        os._exit(141)
    sys.exit(status)
