"""A model notes whom a clip names, what it shows to be true, and which names are the same."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from itertools import cycle

from pydantic import BaseModel, Field, ValidationError

from etude.constraints.json_format import for_schema
from etude.constraints.spans import is_span
from etude.core.clips import FORMAT, VERSION
from etude.core.constraint import Constraint
from etude.core.images import Image
from etude.core.messages import Message, Text
from etude.core.sampling import Request, Sampling
from etude.core.thinking import without_thinking
from etude.factories.pipeline import ModelClient, Row

CAPTION = "Describe this frame in two sentences: who and what is in it, and what is happening."
INSTRUCTION = (
    "From each text, note in JSON the names in it; any alias, with the name that it stands for; "
    "and what it shows to be lastingly true of those named."
)


class _Alias(BaseModel):
    alias: str
    name: str


class _Notes(BaseModel):
    """The limits end a local model's reply. An endpoint may pass them."""

    names: list[str] = Field(json_schema_extra={"maxItems": 12})
    aliases: list[_Alias] = Field(json_schema_extra={"maxItems": 4})
    facts: list[str] = Field(json_schema_extra={"maxItems": 4})


def _example(names: list[str], *, facts: Sequence[str] = (), are_one: bool = False) -> str:
    """If the names `are_one`, the second is an alias of the first."""
    aliases = [{"alias": names[1], "name": names[0]}] if are_one else []
    return json.dumps({"names": names, "aliases": aliases, "facts": list(facts)})


EXAMPLES = {
    "Omar Haddad, who goes by Chef here, carried the boxes.": _example(
        ["Omar Haddad", "Chef"], are_one=True
    ),
    "Lena told Bruno that she is allergic to nuts, and left early.": _example(
        ["Lena", "Bruno"], facts=["Lena is allergic to nuts."]
    ),
    "Her friends have always referred to Ingrid as Bee.": _example(["Ingrid", "Bee"], are_one=True),
    "The printer jammed twice.": _example([]),
    "Project Falcon has been renamed, and is now Osprey.": _example(
        ["Falcon", "Osprey"], are_one=True
    ),
    "Tomas met Priya at the station.": _example(["Tomas", "Priya"]),
    "We learned that Lefty and Carl are the same man.": _example(["Carl", "Lefty"], are_one=True),
}
"""With fewer aliases among them, a small model notes none."""


@cache
def _constraint() -> Constraint:
    return for_schema(_Notes).constraint_for(())


async def caption(frames: list[Image], client: ModelClient) -> str:
    """One that was cut off is kept, since it is all that there is of the frame."""
    asked = (Message("user", (*frames, Text(CAPTION))),)
    (made,) = await client.sampler.sample(Request(asked, Sampling(client.max_tokens, 0, 0)))
    return without_thinking(made.text).strip()


async def noted(time: datetime | None, text: str, client: ModelClient) -> tuple[Row, bool]:
    """The clip's row, and whether its notes could be read. Only names in its text are kept."""
    turns = [turn for pair in EXAMPLES.items() for turn in pair]
    chat = map(Message.of, cycle(("user", "assistant")), [*turns, text])
    request = Request(
        (Message.of("system", INSTRUCTION), *chat),
        Sampling(client.max_tokens, temperature=0),
        constraint=_constraint(),
    )
    (made,) = await client.sampler.sample(request)
    reply = without_thinking(made.text)
    try:
        notes = _Notes.model_validate_json(reply[reply.find("{") : reply.rfind("}") + 1])
        is_read = True
    except ValidationError:
        notes, is_read = _Notes(names=[], aliases=[], facts=[]), False

    def is_named(name: str) -> bool:
        """A small model takes plain words for names, and may give them capitals."""
        return is_span(name, text, "words") and (text.islower() or not name.islower())

    pairs = [[each.alias, each.name] for each in notes.aliases if each.alias != each.name]
    row = {
        FORMAT: VERSION,
        "time": time and time.isoformat(),
        "text": text,
        "names": list(dict.fromkeys(filter(is_named, notes.names))),
        "facts": notes.facts,
        "aliases": [pair for pair in pairs if all(map(is_named, pair))],
    }
    return row, is_read
