"""Infers a JSON schema from answers. It restricts only where new answers are unlikely to differ.

The chance that a new answer brings something unseen is estimated as Good and Turing did, by the
share of the answers that hold something seen once.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from etude.constraints.json_types import Path, type_name
from etude.constraints.schema import Schema
from etude.tasks.prompting import MAX_LABEL_LENGTH, MAX_LABELS, MIN_MEAN_USES

SOME, MANY = 10, 50
"""Examples that show a type's outline, and those that show that something always holds."""
MAX_UNSEEN = 0.02
"""The estimated share of new values that an enum, or one tag's own keys, may leave out."""
MAX_UNSEEN_LABELS = 0.1
"""The same for labels and tags, where a model could not guess an unseen one in any case."""
MAX_UNSEEN_KEYS = 0.25
"""Above it, an object is a map."""
MAX_KEYS = 200


class Example(NamedTuple):
    value: Any
    source: str
    """Its prompt, casefolded."""


Examples = Sequence[Example]


def infer_schema(examples: Examples) -> Schema:
    by_type = defaultdict(list)
    for example in examples:
        by_type[type_name(example.value)].append(example)
    if by_type.keys() <= {"null"}:
        return {}
    options = [_of_type(name, by_type[name]) for name in sorted(by_type)]
    return options[0] if len(options) == 1 else {"anyOf": options}


def unseen_share(uses: Counter[str]) -> float:
    return list(uses.values()).count(1) / uses.total()


def _of_type(name: str, examples: Examples) -> Schema:
    if name == "object":
        return _objects(examples)
    if name == "array":
        return {"type": "array", "items": infer_schema(_items(examples))}
    if name == "string" and _is_enum(examples):
        return {"type": "string", "enum": sorted({value for value, _ in examples})}
    if len(examples) >= MANY and all(type(value) is int for value, _ in examples):
        return {"type": "integer"}
    return {"type": name}


def _items(arrays: Examples) -> list[Example]:
    return [Example(item, source) for items, source in arrays for item in items]


def _by_key(objects: Examples) -> dict[str, list[Example]]:
    """In the order of the keys' mean places."""
    held, places = defaultdict(list), defaultdict(list)
    for members, source in objects:
        for place, (key, value) in enumerate(members.items()):
            held[key].append(Example(value, source))
            places[key].append(place)
    return {key: held[key] for key in sorted(held, key=lambda key: fmean(places[key]))}


def _are_names(uses: Counter[str]) -> bool:
    """A few short texts that recur. Dates and amounts are not, however often they do."""
    if not 2 <= len(uses) <= min(MAX_LABELS, uses.total() / MIN_MEAN_USES):
        return False
    return not any(len(text) > MAX_LABEL_LENGTH or text[:1].isdigit() for text in uses)


def _are_copied(texts: Examples) -> bool:
    """Whether they come from their prompts, so that a new prompt may bring a new one. A prompt
    that lists the choices holds its answer too, but also all the others."""
    sample = texts[:: max(1, len(texts) // 200)]
    if fmean(text.casefold() in source for text, source in sample) < 0.8:
        return False
    names = {text.casefold() for text, _ in sample}
    return fmean(all(name in source for name in names) for _, source in sample) < 0.8


def _is_enum(texts: Examples) -> bool:
    uses = Counter(text for text, _ in texts)
    if not _are_names(uses) or unseen_share(uses) + 1 / len(texts) > MAX_UNSEEN:
        return False
    # A placeholder such as "none" would hide that the other values are copied.
    commonest = uses.most_common(1)[0][0]
    rarer = [example for example in texts if example.value != commonest]
    return not _are_copied(texts) and not (len(uses) > 2 and _are_copied(rarer))


def _objects(objects: Examples) -> Schema:
    general = _object(objects)
    tag = _discriminator(objects)
    if tag is None or tag not in general["properties"]:
        return general
    by_value = defaultdict(list)
    for example in objects:
        by_value[example.value[tag]].append(example)
    options = []
    for value in sorted(by_value):
        own = by_value[value]
        # All the tags' keys together may look like a map's, where one tag's do not.
        is_open = general["additionalProperties"] is not False
        option = _object(own) if is_open and len(own) >= SOME else _narrowed_object(general, own)
        others = {key: held for key, held in option["properties"].items() if key != tag}
        properties = {tag: {"type": "string", "const": value}, **others}
        required = [key for key in properties if key == tag or key in option["required"]]
        options.append(option | {"properties": properties, "required": required})
    return {"anyOf": options}


def _object(objects: Examples) -> Schema:
    held = _by_key(objects)
    others: Schema | bool = False
    if _is_map(held, len(objects)):
        rare = [key for key in held if len(held[key]) < max(SOME, 0.9 * len(objects))]
        others = infer_schema([example for key in rare for example in held.pop(key)])
    always = [key for key in held if len(held[key]) == len(objects)]
    # Where some keys come and go, another may have been there by luck.
    is_attested = len(objects) >= (SOME if len(always) == len(held) else MANY)
    return {
        "type": "object",
        "properties": {key: infer_schema(own) for key, own in held.items()},
        "required": always if is_attested else [],
        "additionalProperties": others,
    }


def _is_map(held: dict[str, list[Example]], count: int) -> bool:
    """Whether its keys are data, and not the names of fields."""
    if not held:
        return count < SOME
    uses = Counter({key: len(own) for key, own in held.items()})
    varying = [Example(key, e.source) for key, own in held.items() if len(own) < count for e in own]
    if len(held) > MAX_KEYS or unseen_share(uses) > MAX_UNSEEN_KEYS:
        return True
    keys = {key for key, _ in varying}
    if len(keys) < 5:
        return False
    is_uniform = len({type_name(e.value) for key in keys for e in held[key]}) == 1
    return all(key[:1].isdigit() for key in keys) or (is_uniform and _are_copied(varying))


def _narrowed(general: Schema, own: Examples) -> Schema:
    """The schema of all the tags' examples, as far as one tag's `own` justify a narrower one."""
    if general.get("type") == "array":
        return general | {"items": _narrowed(general["items"], _items(own))}
    if general.get("additionalProperties") is False:
        return _narrowed_object(general, own)
    is_map = general.get("type") == "object"
    if "enum" in general or len(own) < (SOME if is_map else MANY):
        return general
    return infer_schema(own)


def _narrowed_object(general: Schema, own: Examples) -> Schema:
    if len(own) < SOME:
        return general
    held = _by_key(own)
    seen_once = sum(len(examples) == 1 for examples in held.values())
    # A tag whose keys are still turning up may yet use those of the others.
    is_settled = seen_once <= MAX_UNSEEN * len(own)
    keys = dict.fromkeys(held if is_settled else [*held, *general["properties"]])
    properties = {key: _narrowed(general["properties"][key], held.get(key, [])) for key in keys}
    always = [key for key in held if len(held[key]) == len(own) >= MANY]
    required = [key for key in properties if key in general["required"] or key in always]
    return general | {"properties": properties, "required": required}


def _discriminator(objects: Examples) -> str | None:
    """The key whose value best tells which other keys an object has, if any does."""
    scores = {}
    shapes: list[set[Path]] = []
    for key, held in _by_key(objects).items():
        values = [value for value, _ in held if isinstance(value, str)]
        uses = Counter(values)
        if len(values) < len(objects) or not _are_names(uses):
            continue
        if unseen_share(uses) > MAX_UNSEEN_LABELS:
            continue
        shapes = shapes or [set(_paths(value)) for value, _ in objects]
        if _are_copied(held) and not _each_has_own_shape(values, shapes):
            continue
        shuffled = random.Random(0).sample(values, len(values))
        score = _separation(values, shapes)
        if score > 2 * _separation(shuffled, shapes) + 6:
            scores[key] = score
    return max(scores, key=scores.__getitem__, default=None)


def _paths(value: Any, path: Path = ()) -> Iterator[Path]:
    """To each value within, with its type. A null stands for a value that is not there."""
    if value is not None:
        yield (*path, type_name(value))
    if isinstance(value, dict):
        for key, held in value.items():
            yield from _paths(held, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, path)


def _each_has_own_shape(values: Sequence[str], shapes: Sequence[set[Path]]) -> bool:
    """So do verbs that name an action, but not cities, of which some come with a state."""
    paths: dict[str, set[Path]] = defaultdict(set)
    for value, shape in zip(values, shapes, strict=True):
        paths[value] |= shape
    return len(set(map(frozenset, paths.values()))) == len(paths)


def _separation(values: Sequence[str], shapes: Sequence[set[Path]]) -> float:
    """The surprise, in nats, that each path keeps to the values that it was first seen with."""
    sizes = Counter(values)
    seen_with: dict[Path, Counter[str]] = defaultdict(Counter)
    for value, shape in zip(values, shapes, strict=True):
        for path in shape:
            seen_with[path][value] += 1
    return math.fsum(
        (uses.total() - len(uses)) * math.log(len(values) / sum(sizes[value] for value in uses))
        for uses in seen_with.values()
    )
