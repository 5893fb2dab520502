"""Dependencies that are imported only when they are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from etude.core.errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs etude's {extra!r} extra. In etude's folder, run: "
            f"pip install '.[{extra}]' ({error})"
        ) from None


@contextmanager
def quietly() -> Iterator[None]:
    """Hides transformers' progress bars and its notices while a model is loaded or tried."""
    logging = import_module("transformers.utils.logging")
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
