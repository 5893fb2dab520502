"""Fingerprints of a user's code, to notice that a checker has changed while a run was stopped."""

import ast
import copyreg
import dis
import hashlib
import importlib.util
import os
import re
import secrets
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

from etude.core.user_code import is_library

MAX_OBJECTS, MAX_BYTES = 200_000, 64 * 2**20
"""Past these, judging the replies again is the cheaper way to be sure."""
_UNTRACEABLE = frozenset(
    ("environ", "getenv", "import_module", "__import__", "spec_from_file_location", "globals")
)
"""Names by which code reaches what no reading of it can follow."""
_FILE_NAME = re.compile(r"[^\n\0]{1,255}\.(?!log$)[A-Za-z]\w{0,10}")
_BOOKKEEPING = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")


class Fingerprint:
    """Equal between processes for equal code and data. Installed libraries count by their names.

    If something cannot be covered, the result gets a random suffix, so it equals no other.
    """

    def __init__(self) -> None:
        self._hash = hashlib.blake2b(digest_size=8)
        self._is_whole = True
        self._objects_left, self._bytes_left = MAX_OBJECTS, MAX_BYTES
        self._files: set[Path] = set()
        self._digests: dict[int, tuple[object, bytes]] = {}

    def result(self) -> str:
        digest = self._hash.hexdigest()
        return digest if self._is_whole else f"{digest}-{secrets.token_hex(8)}"

    def add(self, value: object) -> None:
        """A value, and any file that a text in it names. Of a function: its code, defaults and
        closure, and the globals that it uses."""
        try:
            self._hash.update(self._digest(value))
        except Exception:  # Too large, too deep, or an object that will not give up its state.
            self._is_whole = False

    def add_script(self, path: Path) -> None:
        """A Python file, the user's modules that it imports, and the files that they name."""
        try:
            self._script(path, path.parent)
        except (OSError, SyntaxError, ValueError, OverflowError, RecursionError):
            self._is_whole = False

    def _script(self, path: Path, root: Path) -> None:
        if (source := self._file(path)) is None:
            return
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names=names):
                    for alias in names:
                        self._imported(alias.name, root)
                case ast.ImportFrom(module=str(module), level=0):
                    self._imported(module, root)
                case ast.Constant(value=str(text)):
                    self._named_file(text, path.parent)
                case ast.Attribute(value=ast.Name(id="sys"), attr="path"):
                    self._is_whole = False
                case ast.Name(id=name) | ast.Attribute(attr=name) if name in _UNTRACEABLE:
                    self._is_whole = False

    def _imported(self, module: str, root: Path) -> None:
        """A package of the user's counts as a whole."""
        name = module.partition(".")[0]
        places = [root / f"{name}.py", root / name]
        if name and name not in sys.stdlib_module_names and (spec := _find(name)):
            found = spec.submodule_search_locations or filter(None, [spec.origin])
            places += [Path(place) for place in found if not is_library(place)]
        for place in places:
            for path in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
                if path.suffix == ".py" and path.is_file():
                    self._script(path, root)

    def _named_file(self, text: str, folder: Path) -> None:
        if _FILE_NAME.fullmatch(text):
            for path in (Path(text), folder / text):
                if os.path.isfile(path):  # noqa: PTH113 (`is_file` raises for too long a name)
                    self._file(path)

    def _file(self, path: Path) -> bytes | None:
        """Its content, unless it has been added before."""
        if (path := path.resolve()) in self._files:
            return None
        self._files.add(path)
        self._spend(path.stat().st_size)
        self._hash.update(_hashed(content := path.read_bytes()))
        return content

    def _spend(self, size: int) -> None:
        self._objects_left -= 1
        self._bytes_left -= size
        if min(self._objects_left, self._bytes_left) < 0:
            raise OverflowError

    def _digest(self, value: Any) -> bytes:
        if type(value) is bytes:
            self._spend(len(value))
            return _hashed(b"bytes", value)
        if value is None or type(value) in (bool, int, float, complex, str):
            self._spend(len(text := ascii(value)))
            if type(value) is str:
                self._named_file(value, Path())
            return _hashed(text.encode())
        if id(value) not in self._digests:
            self._spend(0)
            self._digests[id(value)] = value, b"cycle"  # Holding it keeps its id from being reused.
            digests = [self._digest(part) for part in self._parts(value)]
            if isinstance(value, set | frozenset):
                digests.sort()
            self._digests[id(value)] = value, _hashed(type(value).__name__.encode(), *digests)
        return self._digests[id(value)][1]

    def _parts(self, value: Any) -> Iterable[object]:
        if type(value) in (list, tuple, set, frozenset):
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        match value:
            case CodeType():
                names = value.co_names, value.co_varnames, value.co_freevars
                return value.co_code, value.co_consts, value.co_exceptiontable, *names
            case FunctionType():
                return self._function_parts(value)
            case MethodType():
                return value.__func__, value.__self__
            case BuiltinFunctionType():
                return value.__qualname__, value.__self__
            case ModuleType():
                if _is_users(value):
                    self._script(Path(str(value.__file__)), Path(str(value.__file__)).parent)
                return value.__name__, str(vars(value).get("__version__"))
            case type():
                return _class_parts(value)
            case property():
                return (value.fget,)
            case cached_property():
                return (value.func,)
            case os.PathLike():
                return (os.fspath(value),)
            case staticmethod() | classmethod():
                return (value.__func__,)
        return _state(value)

    def _function_parts(self, function: FunctionType) -> Iterator[object]:
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        yield captured
        if is_library(function.__code__.co_filename):
            yield function.__module__, function.__code__.co_qualname
            return
        yield function.__code__
        codes = list(_nested(function.__code__))
        names = {name for code in codes for name in code.co_names}
        self._is_whole &= names.isdisjoint(_UNTRACEABLE)
        folder = Path(function.__code__.co_filename).parent
        used = {}
        for step in (step for code in codes for step in dis.get_instructions(code)):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
                used[step.argval] = function.__globals__[step.argval]
            elif step.opname == "IMPORT_NAME":
                self._imported(step.argval or ".", folder)
            elif isinstance(step.argval, str) and step.opname == "LOAD_CONST":
                self._named_file(step.argval, folder)
        yield used
        for module in (*used.values(), *captured):  # It may differ from its file by now.
            if isinstance(module, ModuleType) and _is_users(module):
                yield {name: vars(module)[name] for name in sorted(names & vars(module).keys())}


def stable_part(fingerprint: str) -> str:
    """Without any random suffix: two checkers that differ in this are known to differ."""
    return fingerprint.partition("-")[0]


def weights_stamp(model: str) -> str:
    """Changes when the weights in a model's or a run's folder are written, and reads none."""
    if not (model and os.path.isdir(model)):  # noqa: PTH112
        return ""
    files = sorted([*Path(model).glob("*.safetensors"), *Path(model).glob("model/*.safetensors")])
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return _hashed(ascii(stamps).encode()).hex()


def _hashed(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=16).digest()


def _find(name: str) -> Any:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


def _is_users(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and file.endswith(".py") and not is_library(file)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _class_parts(kind: type) -> Iterable[object]:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if kind.__module__ in sys.builtin_module_names or (file and is_library(file)):
        return kind.__module__, kind.__qualname__
    return kind.__bases__, {n: v for n, v in vars(kind).items() if n not in _BOOKKEEPING}


def _state(value: Any) -> Iterable[object]:
    """What pickle would store of it. Nothing is pickled, since pickles of equal values differ."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # It goes by its name, as a function under `cache` does.
        return reduced, getattr(value, "__wrapped__", None)
    items = [list(iterator or ()) for iterator in reduced[3:5]]
    return type(value), *reduced[:3], *items
