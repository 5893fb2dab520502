"""A user's own Python file, named as `file.py:name`."""

import importlib.util
import os
import re
import sys
import sysconfig
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from etude.core.credentials import masked, without_known_keys
from etude.core.errors import InputError
from etude.core.paths import as_path
from etude.core.sampling import derive_seed
from etude.core.text import describe

MODULE = "etude_user_"
IN_PYTHON = "python function "
"""How a run records what was passed as an object, and so cannot be loaded again."""
SHOWN_FRAMES = 3
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), Path(__file__).parents[1])


class Passed(str):
    """The recorded name of an object, which still has the object with it."""

    value: Any

    @classmethod
    def of(cls, value: Any) -> "Passed":
        passed = cls(IN_PYTHON + getattr(value, "__name__", type(value).__name__))
        passed.value = value
        return passed


def is_loaded_model(value: Any) -> bool:
    """Of transformers or peft, neither of which this may import."""
    return hasattr(value, "save_pretrained") and hasattr(value, "parameters")


def is_library(file: str) -> bool:
    """Whether it is Python's, etude's or an installed package's, and so not the user's own."""
    path = Path(file)
    if file.startswith("<frozen") or {"site-packages", "dist-packages"} & set(path.parts):
        return True
    return any(path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Those of its traceback that lie in the user's own code."""
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if frame.line and not is_library(frame.filename)]


def describe_with_lines(error: BaseException) -> str:
    """On one line: the exception, and where in the user's code it arose, innermost first."""
    places = []
    for frame in reversed(users_frames(error)[-SHOWN_FRAMES:]):
        line = masked(without_known_keys(frame.line or ""))
        places.append(
            f"{Path(frame.filename).name} line {frame.lineno}, in {frame.name}: {line:.120}"
        )
    return describe(error) + (f" (at {'; from '.join(places)})" if places else "")


def without_lines(text: str) -> str:
    """As far as what `describe_with_lines` added, for those who may not read the user's code."""
    return re.split(r" \(at .+? line \d+, in ", text)[0]


def split_target(target: str) -> tuple[str, str]:
    """The file, or "" if it names none, and the name after it, if any."""
    if target.endswith(".py"):
        return target, ""
    file, _, name = target.rpartition(":")
    return (file, name) if file.endswith(".py") else ("", "")


def with_full_path(target: str) -> str:
    """So that a run resumes from anywhere."""
    file, name = split_target(target)
    return f"{as_path(file).resolve()}:{name}".removesuffix(":")


def load_file(file: str, role: str) -> ModuleType:
    if not Path(file).is_file():
        raise InputError(f"The {role}'s file {file} does not exist.")
    spec = importlib.util.spec_from_file_location(f"{MODULE}{derive_seed(file)}", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(Path(file).parent))  # As for a script, its neighbours import.
    try:
        exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"The {role}'s file {file} raised {describe_with_lines(error)}") from error
    finally:
        sys.path.remove(folder)
    return module


def users_modules() -> list[ModuleType]:
    """Those that `load_file` made, and their neighbours."""
    files = {m: getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values())}
    folders = {m: os.path.dirname(file) for m, file in files.items() if file}  # noqa: PTH120
    own = {folder for module, folder in folders.items() if module.__name__.startswith(MODULE)}
    return [m for m, folder in folders.items() if folder in own and m.__name__ != "__main__"]


def load_target(target: str, role: str, noun: str = "function") -> Any:
    if isinstance(target, Passed):
        return target.value
    if target.startswith(IN_PYTHON):
        raise InputError(f"The run's {role} was the {target}. Pass it again, from Python.")
    file, name = split_target(target)
    if not callable(found := getattr(load_file(file, role), name, None)):
        raise InputError(f"{file} has no {noun} {name}.")
    return found
