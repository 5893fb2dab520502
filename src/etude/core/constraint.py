"""What a reply is held to while it is sampled."""

from dataclasses import dataclass

from etude.core.errors import InputError, RequestFailed


@dataclass(frozen=True, slots=True)
class Constraint:
    """The replies that may be sampled. It holds from the end of any thinking.

    Attributes:
        grammar: In llguidance's Lark syntax, with the rule `start`. A local model follows it.
        json_schema: As JSON text, the nearest that an endpoint can be asked for, if anything is.
        response_format: As JSON text, a client's own, which an endpoint gets in place of that.
    """

    grammar: str
    json_schema: str | None = None
    response_format: str | None = None


class ConstraintFailed(RequestFailed, InputError):
    """A local model cannot follow this request's grammar, though it may follow others."""
