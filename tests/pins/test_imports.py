"""Modules that are named where neither mypy nor a test looks: in scripts, and in strings."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src"
DOTTED_NAME = re.compile(r"etude(\.\w+)+(:\w+)?")


@cache
def parsed(file):
    return ast.parse(file.read_bytes())


def file_of(module):
    path = SOURCE.joinpath(*module.split("."))
    return next(
        (file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None
    )


def names_bound_in(node):
    """At the top level of a module, including under `if` and `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield child.name
        elif isinstance(child, ast.alias):
            yield child.asname or child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        else:
            yield from names_bound_in(child)


def resolves(name):
    """Whether it is a module, or a name in one."""
    if file_of(name):
        return True
    module, _, attribute = name.rpartition(".")
    file = file_of(module)
    return file is not None and attribute in names_bound_in(parsed(file))


def names_used_in(file):
    for node in ast.walk(parsed(file)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=0):
                yield from (f"{module}.{alias.name}" for alias in aliases)
            case ast.Constant(value=str(text)) if DOTTED_NAME.fullmatch(text):
                yield text.replace(":", ".")


@pytest.mark.parametrize("folder", ["benchmarks", "examples", "src"])
def test_every_name_of_etudes_resolves(folder):
    used = {
        (str(file.relative_to(ROOT)), name)
        for file in (ROOT / folder).rglob("*.py")
        for name in names_used_in(file)
        if name.startswith("etude.")
    }
    assert used
    assert sorted((file, name) for file, name in used if not resolves(name)) == []


@pytest.mark.parametrize(
    ("name", "exists"),
    [
        ("etude.checkers.child", True),
        ("etude.checkers.algebra.equivalent", True),
        ("etude.checkers.algebra.missing", False),
        ("etude.missing.child", False),
    ],
)
def test_a_missing_name_is_noticed(name, exists):
    assert resolves(name) is exists


def test_the_scripts_that_run_in_the_sandbox_are_beside_their_users():
    scripts = [
        file.with_name(node.args[0].value)
        for file in SOURCE.rglob("*.py")
        for node in ast.walk(parsed(file))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Path(__file__).with_name"
    ]
    assert scripts
    assert [script for script in scripts if not script.is_file()] == []
