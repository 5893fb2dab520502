"""What a reply is held to while it is sampled."""

from dataclasses import dataclass

from etude.core.errors import InputError, RequestFailed


@dataclass(frozen=True, slots=True)
class Constraint:
    """The replies that may be sampled. It holds from the end of any thinking.

    Attributes:
        grammar: In llguidance's Lark syntax, with the rule `start`. A local model follows it.
        json_schema: As JSON text, the nearest that an endpoint can be asked for, if anything is.
    """

    grammar: str
    json_schema: str | None = None


class ConstraintFailed(RequestFailed, InputError):
    """A local model cannot follow this request's grammar, though it may follow others."""
