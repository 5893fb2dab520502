import datetime
import enum
import json
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from etude.constraints.json_format import for_response_format, for_schema
from etude.core.errors import InputError

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
AWKWARD = ['a"b', "back\\slash", "new\nline", "\x7f", "/ | %json {", "<|end|>", "é😀", "", "::0"]


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    size: Size = Field(description="How large it is.")


class Owner(BaseModel):
    name: str = Field(max_length=5)
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    phone: str | None = None
    place: tuple[float, bool]
    sizes: set[Size]
    scores: dict[str, int]
    friend: "Owner | None" = None


def record(properties, required=(), **more):
    return {"type": "object", "properties": properties, "required": list(required), **more}


SCHEMAS = {
    "anything": {},
    "any object": {"type": "object"},
    "no keys": record({}),
    "required and optional": record({"a": TEXT, "b": WHOLE, "c": TEXT, "d": TEXT}, "bd"),
    "awkward keys": record({key: {"enum": AWKWARD} for key in AWKWARD}),
    "more keys": record({"a": WHOLE, "": WHOLE}, "a", additionalProperties=TEXT),
    "unlisted but required": {"required": ["a"], "additionalProperties": WHOLE},
    "64 keys": record({f"k{i}": WHOLE for i in range(64)}, ["k63"]),
    "70 keys": record({f"k{i}": WHOLE for i in range(70)}, ["k3", "k40"]),
    "limits": record(
        {
            "code": {"type": "string", "pattern": r"^[A-Z]{2}/\d{1,3}$"},
            "name": {"type": "string", "minLength": 2, "maxLength": 4},
            "share": {"type": "number", "minimum": 0, "exclusiveMaximum": 1},
            "even": {"type": ["integer", "null"], "multipleOf": 2, "maximum": 50},
        },
        ["code", "name", "share", "even"],
    ),
    "counted": {"type": "array", "items": WHOLE, "minItems": 2, "maxItems": 4},
    "at most one": {"type": "array", "items": WHOLE, "maxItems": 1},
    "always empty": {"type": "array", "items": False},
    "tuple and rest": {"prefixItems": [TEXT, WHOLE], "items": {"type": "null"}, "minItems": 3},
    "enum of its type": {"type": "string", "enum": ["a", "abc", 1, None], "maxLength": 2},
    "mixed enum": {"enum": [1, 1.5, 10, True, None, "1", [1], {"a": 1}]},
    "inherited": {
        "$defs": {"a/b": record({"id": WHOLE}, ["id"]), "named": record({"n": TEXT}, "n")},
        "allOf": [{"$ref": "#/$defs/a~1b"}, {"$ref": "#/$defs/named"}, record({"id": {"minimum": 3}})],
    },
    "either key": record({"a": WHOLE, "b": WHOLE}, anyOf=[{"required": ["a"]}, {"required": ["b"]}]),
    "closed beside open": {"anyOf": [record({"a": WHOLE}, "a"), {"additionalProperties": TEXT}]},
    "one of two types": {"oneOf": [TEXT, {"type": "array", "items": {"$ref": "#"}}]},
    "refers to itself": {"anyOf": [{"$ref": "#"}, WHOLE]},
}  # fmt: skip


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_reply_is_valid_and_is_its_own_canonical_form(name, walks):
    held = for_schema(SCHEMAS[name])
    constraint = held.constraint_for(())
    assert json.loads(constraint.json_schema) == SCHEMAS[name]
    validator = jsonschema.Draft202012Validator(
        WHOLE if name == "refers to itself" else SCHEMAS[name]
    )
    for reply in walks(constraint):
        validator.validate(value := json.loads(reply))
        is_open = name in ("anything", "any object", "closed beside open")
        if not is_open:  # There a key may repeat, or a number overflow.
            assert held.accepts(held.canonical(json.dumps(value, indent=2), ()), ())


def test_replies_to_a_pydantic_class_parse_as_it(walks):
    for reply in walks(for_schema(Owner).constraint_for(())):
        assert Owner.model_validate_json(reply).pet.kind in ("cat", "dog")


@pytest.mark.slow
def test_what_the_openai_client_sends_is_enforced(walks):
    class Event(BaseModel):
        size: Size = Field(description="How large it is.")
        day: datetime.date | None
        pets: list[Cat | Dog]

    from openai.lib._parsing import type_to_response_format_param

    held = for_response_format(type_to_response_format_param(Event))
    assert held.accepts('{"size": "small", "day": null, "pets": [{"kind": "cat", "lives": 9}]}', ())
    assert not held.accepts('{"size": "small", "day": "today", "pets": []}', ())
    for reply in walks(held.constraint_for(())):
        jsonschema.validate(json.loads(reply), Event.model_json_schema())


def test_the_other_response_formats():
    assert for_response_format({"type": "text"}) is None
    any_object = for_response_format({"type": "json_object"})
    assert any_object.accepts('{"a": [1, {"b": null}], "c": -1.5e-07}', ())
    assert not any_object.accepts("[1]", ())
    for bad in ({"type": "xml"}, {"type": "json_schema"}):
        with pytest.raises(InputError, match="response_format"):
            for_response_format(bad)


@pytest.mark.parametrize(
    ("reply", "is_accepted"),
    [
        ('{"b": 1, "d": ""}', True),
        ('{"c": "", "b": 1, "d": "", "a": ""}', True),
        ('{"d": "", "b": 1}', False),
        ('{"b": 1}', False),
        ('{"a": "", "a": "", "b": 1, "d": ""}', False),
        ('{"b": 1, "d": "", "e": ""}', False),
        ('{"b":1, "d": ""}', False),
        (' {"b": 1, "d": ""}', False),
    ],
)
def test_required_keys_keep_their_order_and_others_come_anywhere_once(reply, is_accepted):
    assert for_schema(SCHEMAS["required and optional"]).accepts(reply, ()) is is_accepted


def test_a_listed_key_cannot_return_as_an_unlisted_one():
    held = for_schema(SCHEMAS["more keys"])
    assert held.accepts('{"a": 1, "ab": "x", "": 2, "b": "y"}', ())
    assert not held.accepts('{"a": 1, "a": "x"}', ())
    assert not held.accepts('{"a": 1, "\\u0061": "x"}', ())


def test_a_long_reply_is_followed():
    held = for_schema({"type": "array", "maxItems": 5000, "items": SCHEMAS["64 keys"]})
    assert held.accepts(json.dumps([{"k7": 1, "k63": 2, "k1": 3}] * 300), ())


def test_canonical_rewrites_layout_order_and_numbers():
    held = for_schema(SCHEMAS["required and optional"])
    pretty = '{\n  "d": "\\u00e9\\/",\n  "c": "x",\n  "b": 3.0\n}\n'
    assert held.canonical(pretty, ()) == '{"b": 3, "c": "x", "d": "é/"}'
    assert for_schema({"type": "number", "minimum": 0}).canonical("1e-7", ()) == "0.0000001"
    wide = for_schema(SCHEMAS["70 keys"])
    assert wide.canonical('{"k40": 1, "k9": 2, "k3": 3}', ()) == '{"k3": 3, "k9": 2, "k40": 1}'


@pytest.mark.parametrize(
    ("name", "answer", "reason"),
    [
        ("required and optional", '{"b": 1}', "it lacks the key 'd'"),
        ("required and optional", '{"b": "1", "d": ""}', "b is .*, not of type number"),
        ("required and optional", '{"b": true, "d": ""}', "not of type number"),
        ("required and optional", '{"b": 1.5, "d": ""}', "b is 1.5, not an integer"),
        ("required and optional", '{"b": 1, "d": "", "e": 1}', "has the key 'e'"),
        ("required and optional", '{"b": 1, "b": 1}', "not JSON .a key occurs twice"),
        ("limits", '{"code": "x", "name": "ab", "share": 0, "even": 2}', "code .* its limits"),
        ("counted", "[1]", "too few items"),
        ("mixed enum", "false", "not an allowed value"),
        ("anything", "[" * 400 + "]" * 400, "nested too deeply"),
    ],
)
def test_a_reference_that_violates_the_schema_is_told_why(name, answer, reason):
    with pytest.raises(ValueError, match=reason):
        for_schema(SCHEMAS[name]).canonical(answer, ())


def nested(depth):
    return {"items": nested(depth - 1)} if depth else WHOLE


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ({"not": TEXT}, ": the keyword 'not'"),
        ({"if": TEXT}, ": the keyword 'if'"),
        ({"type": "string", "maxlength": 3}, ": the keyword 'maxlength'"),
        ({"patternProperties": {}}, ": the keyword 'patternProperties'"),
        ({"minProperties": 2}, ": the keyword 'minProperties'"),
        ({"propertyNames": {"maxLength": 2}}, ": the keyword 'propertyNames'"),
        ({"$id": "other"}, ": the keyword '$id'"),
        ({"anyOf": [TEXT, {"items": {"contains": TEXT}}]}, "/anyOf/1/items: the keyword 'contains'"),
        ({"type": "string", "pattern": "(?=a)b"}, ": 'pattern': look-around"),
        ({"type": "string", "format": "colour"}, ": 'format': Unknown format: colour"),
        ({"type": "integer", "minimum": 5, "maximum": 2}, ": 'minimum' with 'maximum'"),
        ({"type": "array", "items": TEXT, "uniqueItems": True}, ": 'uniqueItems'"),
        ({"type": "array", "minItems": 3, "maxItems": 2}, ": 'minItems'"),
        ({"oneOf": [WHOLE, {"type": "number"}]}, ": one value might fit two options of 'oneOf'"),
        ({"oneOf": [record({"a": TEXT}), record({"b": TEXT})]}, ": one value might fit two"),
        ({"allOf": [{"minimum": 1}, {"minimum": 2}]}, ": two values of 'minimum'"),
        ({"allOf": [record({}, additionalProperties=False), record({"a": TEXT})]}, ": 'additionalProperties'"),
        ({"$ref": "other.json"}, ": '$ref' must point into the schema"),
        ({"$ref": "#/$defs/gone"}, ": '$ref' points at '#/$defs/gone'"),
        ({"type": "str"}, ": 'type' cannot be"),
        ({"type": "string", "required": True}, ": 'required' cannot be"),
        ({"enum": []}, ": 'enum' cannot be"),
        ({"type": "string", "enum": [1]}, ": no value of 'enum'"),
        (record({}, "a", additionalProperties=False), ": 'a' is 'required'"),
        (record({f"k{i}": TEXT for i in range(501)}), ": it has more than 500"),
        ({"anyOf": [SCHEMAS["64 keys"]] * 9}, ": it offers more than 500"),
        (nested(70), "/items/items"),
        (False, ": no value fits it"),
        ("string", ": a schema must be an object"),
    ],
)  # fmt: skip
def test_what_cannot_be_enforced_is_refused_by_name_and_place(part, named):
    with pytest.raises(InputError) as refusal:
        for_schema(record({"field": part}))
    assert f"at #/properties/field{named}" in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_schema_with_no_finite_value_is_refused():
    with pytest.raises(InputError, match="without end"):
        for_schema(record({"next": {"$ref": "#"}}, ["next"]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_have_any_encoding_and_openais_wrapping(tmp_path, encoding):
    schema = record({"é": TEXT})
    wrapped = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    (file := tmp_path / "s.json").write_text(json.dumps(wrapped, ensure_ascii=False), encoding)
    assert for_schema(file) == for_schema(str(file)) == for_schema(schema)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        ("{'type': 1}", "is not JSON"),
        ('{"const": NaN}', "is not JSON"),
        ('{"const": "\\ud800"}', "is not JSON"),
        ("[]", "must be a JSON object"),
        ("[" * 100_000, "nested too deeply"),
        (" " * 2_000_001, "larger than 2 MB"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "s.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        for_schema(tmp_path / "s.json")


def test_a_required_key_may_hold_its_own_type_or_null():
    class Node(BaseModel):
        value: int
        next: "Node | None"

    assert for_schema(Node).accepts('{"value": 1, "next": {"value": 2, "next": null}}', ())
