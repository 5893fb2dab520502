"""Writes the manual's api.md, settings.md and results.md from the code.

Run `python scripts/api_reference.py` after changing a public signature, a setting or a docstring.
tests/test_docs.py fails until the pages are current.
"""

import ast
import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import pairwise
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic.fields import FieldInfo

import etude
from etude import experimental
from etude.config.base import Tag, flag, sections, tagged
from etude.config.commands import COMMANDS

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "<!-- Written by scripts/api_reference.py. To change this page, edit the docstrings. -->"

# These aliases are unions too long to read. The descriptions say what they accept.
OPAQUE_PARAMETERS = {"tasks", "test", "file", "source", "checker"}

API_INTRO = """\
Each command is a function of `etude` with the same name. Its flags are keyword arguments, with
underscores for hyphens. A setting that is left out, or given as `None`, comes from the config file,
from the run that the command starts from, or else from its default.

```python
import etude

result = etude.train("tickets.csv", steps=100, lora=16)
print(result.gain, result.model)
```"""

SETTINGS_INTRO = """\
Each setting is a flag, a keyword argument in Python and, where a command takes `--config`, a key of
the TOML file. `--max-tokens 64` is `max_tokens=64`. A flag that is on by default is turned off by
`--no-` and its name. A default that is left blank is either none or is worked out from the model
and the tasks.

A size takes a unit, as in `8GB` or `512MB`. KB, MB, GB and TB are powers of 1,000, and KiB, MiB,
GiB and TiB are powers of 1,024. For `--code-memory`, both kinds are powers of 1,024.

Arguments such as `--checker`, `--test` and `--out` are with [each function](api.md)."""

RESULTS_INTRO = """\
These are the objects that [the functions](api.md) return. A result's `to_dict()` is what `--json`
prints. The fields are public, but the classes' names and modules may change. Accuracies and gains
are fractions: 0.25 is 25%, or 25 points."""


def pages() -> dict[str, str]:
    """The text of each page, by file name."""
    public = {name: getattr(etude, name) for name in sorted(etude.__all__)}
    functions = {name: value for name, value in public.items() if inspect.isfunction(value)}
    classes = [value for value in public.values() if inspect.isclass(value)]
    results = [cls for cls in result_classes(functions.values()) if cls not in classes]
    links = {cls: f"results.md#{cls.__name__.lower()}" for cls in results}
    links |= {cls: f"api.md#{cls.__name__.lower()}" for cls in classes}

    api = ["# Python API", API_INTRO, "## Functions"]
    for name, function in functions.items():
        api += [f"### `{name}`", *function_section(name, function, links)]
    api.append("## Classes")
    for cls in classes:
        api += [f"### `{cls.__name__}`", *class_section(cls, links, with_methods=True)]
    api += experimental_section(links)

    fields = ["# Results", RESULTS_INTRO]
    for cls in results:
        fields += [f"## `{cls.__name__}`", *class_section(cls, links, with_methods=False)]

    settings = ["# Settings", SETTINGS_INTRO, *settings_sections(functions)]
    blocks = {"api.md": api, "settings.md": settings, "results.md": fields}
    return {name: page(parts) for name, parts in blocks.items()}


def page(blocks: Sequence[str]) -> str:
    title, *rest = blocks
    return "\n\n".join([title, NOTICE, *filter(None, rest)]) + "\n"


def experimental_section(links: Mapping[type, str]) -> Iterator[str]:
    yield "## Experimental"
    yield (
        "`etude.experimental` has the parts of [a method of your own]"
        "(methods.md#a-method-of-your-own). Unlike the names above, these may still change."
    )
    members = {name: getattr(experimental, name) for name in sorted(experimental.__all__)}
    own = {cls: f"api.md#{name.lower()}" for name, cls in members.items() if inspect.isclass(cls)}
    for name, value in members.items():
        yield f"### `{name}`"
        if inspect.isclass(value):
            yield from class_section(value, {**links, **own}, with_methods=True)
        elif inspect.isfunction(value):
            yield from function_section(name, value, {**links, **own})
        else:
            keys = ", ".join(f"`{key}`" for key in value)
            yield f"The [built-in methods](methods.md#the-table), by name: {keys}."


def function_section(
    name: str, function: Callable[..., Any], links: Mapping[type, str]
) -> Iterator[str]:
    # `with_settings` adds the settings to the signature and the docstring, but they are
    # left out of the table, since they have their own page.
    plain = inspect.unwrap(function)
    doc = docstring_parser.google.parse(inspect.getdoc(plain))
    yield f"```python\n{call_form(name, function)}\n```"
    yield prose(doc)

    parameters = inspect.signature(plain, eval_str=True).parameters
    descriptions = {param.arg_name: param.description for param in doc.params}
    rows = []
    for parameter in parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        is_opaque = parameter.name in OPAQUE_PARAMETERS
        shown_type = "" if is_opaque else type_cell(parameter.annotation, links)
        rows.append([f"`{parameter.name}`", shown_type, descriptions.get(parameter.name) or ""])
    yield table(["Parameter", "Type", "Meaning"], rows)
    if commands := [command for command in COMMANDS if command.split()[0] == name]:
        anchor = commands[0].replace(" ", "-")
        yield f"The other parameters are [its settings](settings.md#{anchor})."

    returned = inspect.signature(plain, eval_str=True).return_annotation
    if returned is not None:
        summary = " ".join(doc.returns.description.split()) if doc.returns else ""
        yield f"**Returns** {type_cell(returned, links)}. {summary}".strip()
    raises = [[f"`{error.type_name}`", error.description or ""] for error in doc.raises]
    yield table(["Raises", "When"], raises)


def call_form(name: str, function: Callable[..., Any]) -> str:
    """The signature without its types, which the tables give."""
    signature = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    text = name + str(signature.replace(parameters=bare, return_annotation=signature.empty))
    text = re.sub(r"<function (\w+) at \w+>", r"\1", text)
    return textwrap.fill(text, 88, subsequent_indent="    ", break_on_hyphens=False)


def class_section(cls: type, links: Mapping[type, str], *, with_methods: bool) -> Iterator[str]:
    yield prose(own_docstring(cls))
    bases = [base for base in cls.__bases__ if base in links or issubclass(base, BaseException)]
    if bases and with_methods:
        yield f"A subclass of {' and '.join(type_cell(base, links) for base in bases)}."

    described = attribute_descriptions(cls)
    if issubclass(cls, Enum):
        members = [[f"`{m.name}`", f"`{m.value!r}`", described.get(m.name, "")] for m in cls]
        yield table(["Member", "Value", "Meaning"], members)
        return

    rows = [
        [f"`{name}`", type_cell(annotation, links), described.get(name, "")]
        for name, annotation in field_types(cls).items()
    ]
    methods = []
    for name, member in vars(cls).items():
        if name.startswith("_") and name != "__call__":
            continue
        if isinstance(member, property):
            returned = get_type_hints(member.fget)["return"]
            rows.append([f"`{name}`", type_cell(returned, links), member.__doc__ or ""])
        elif with_methods and inspect.isfunction(member) and name not in field_types(cls):
            prefix = "async " if inspect.iscoroutinefunction(member) else ""
            methods.append([f"`{prefix}{call_form(name, member)}`", inspect.getdoc(member) or ""])
        elif with_methods and isinstance(member, int) and name not in field_types(cls):
            rows.append([f"`{name}`", type_cell(type(member), links), described.get(name, "")])
    yield table(["Field", "Type", "Meaning"], rows)
    yield table(["Method", "Meaning"], methods)


def class_node(cls: type) -> ast.ClassDef:
    node = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    assert isinstance(node, ast.ClassDef)
    return node


def own_docstring(cls: type) -> docstring_parser.Docstring:
    """From the source, since `dataclass` makes one up for a class that has none."""
    return docstring_parser.google.parse(ast.get_docstring(class_node(cls), clean=False) or "")


def attribute_descriptions(cls: type) -> dict[str, str]:
    """From `Attributes:` sections, and from strings that follow an attribute, with the bases'."""
    descriptions = {}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("etude."):
            continue
        for param in own_docstring(base).params:
            for name in param.arg_name.split(", "):
                descriptions[name] = param.description or ""
        for statement, following in pairwise(class_node(base).body):
            match statement, following:
                case (
                    ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                    ast.Expr(ast.Constant(str(text))),
                ):
                    descriptions[name] = text
    return descriptions


def field_types(cls: type) -> dict[str, Any]:
    if not dataclasses.is_dataclass(cls):
        return {}
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def result_classes(functions: Iterable[Callable[..., Any]]) -> list[type]:
    """The dataclasses that the functions return, and then those in their fields."""
    found: list[type] = []
    waiting = [inspect.signature(function).return_annotation for function in functions]
    while waiting:
        annotation = waiting.pop(0)
        if not dataclasses.is_dataclass(annotation):
            waiting = [*get_args(annotation), *waiting]
        elif isinstance(annotation, type) and annotation not in found:
            found.append(annotation)
            waiting += field_types(annotation).values()
    return found


def settings_sections(functions: Mapping[str, Callable[..., Any]]) -> Iterator[str]:
    """Each setting is described once. A later command that has it alike points back."""
    first_command: dict[tuple[str, ...], str] = {}
    for command, settings in COMMANDS.items():
        yield f"## `{command}`"
        shared: dict[str, list[str]] = {}
        for heading, names in {"Essential": settings.essential, **sections(settings)}.items():
            new_rows = []
            for name in names:
                row = setting_row(name, settings.model_fields[name])
                if first_command.setdefault(row, command) == command:
                    new_rows.append(row)
                else:
                    shared.setdefault(first_command[row], []).append(row[0])
            yield table([heading, "Type", "Default", "Meaning"], new_rows)
        for other, flags in shared.items():
            yield f"As for [`{other}`](#{other.replace(' ', '-')}): {', '.join(flags)}."
        if "resume" in inspect.signature(functions[command.split()[0]]).parameters:
            flags = [f"`{flag(name)}`" for name in sorted(tagged(settings, Tag.RESUMABLE))]
            yield f"These may change on `--resume`: {', '.join(flags)}."


def setting_row(name: str, field: FieldInfo) -> tuple[str, ...]:
    # A description is also the flag's help, where flags are not marked as code.
    description = re.sub(r"(?<![`\w])--\w[\w-]*", r"`\g<0>`", field.description or "")
    shown_type = type_cell(field.annotation, {}).removesuffix(" or `None`")
    return f"`{flag(name)}`", shown_type, default_cell(field.default), description


def default_cell(value: Any) -> str:
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def type_cell(annotation: Any, links: Mapping[type, str]) -> str:
    """In words, since a bar would end the cell, and a name inside code cannot be a link."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return type_cell(arguments[0], links)
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(type_cell(part, links) for part in arguments))
    if origin is Literal:
        return " or ".join(f"`{value!r}`" for value in arguments)
    if origin in (list, tuple, frozenset, Sequence):
        items = dict.fromkeys(type_cell(part, links) for part in arguments if part is not ...)
        return f"`{origin.__name__}` of {' and '.join(items)}"
    if origin in (dict, Mapping) and arguments[1] is not Any:
        return f"`{origin.__name__}` of {type_cell(arguments[1], links)}"
    if annotation is type(None):
        return "`None`"
    name = (origin or annotation).__name__
    return f"[`{name}`]({links[annotation]})" if annotation in links else f"`{name}`"


def prose(doc: docstring_parser.Docstring) -> str:
    return escaped((doc.description or "").strip())


def escaped(text: str) -> str:
    """Outside code, Markdown would take `<answer>` for HTML, and `*` for emphasis."""
    parts = text.split("`")
    parts[::2] = [part.replace("<", "&lt;").replace("*", r"\*") for part in parts[::2]]
    return "`".join(parts)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leaves out a column that is empty in every row."""
    if not rows:
        return ""
    columns = [i for i in range(len(header)) if any(row[i] for row in rows)]
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [" ".join(escaped(row[i]).split()).replace("|", r"\|") for i in columns]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    for file_name, text in pages().items():
        (DOCS / file_name).write_text(text, encoding="utf-8")
