"""An Ollama Modelfile. Its Go template is read off what the model's chat template renders."""

import json
from collections.abc import Callable, Sequence

from etude.core.errors import EtudeError
from etude.core.messages import Message

_SYSTEM, _FIRST, _REPLY, _SECOND = "SYSTEMTEXT", "FIRSTQUESTION", "REPLYTEXT", "SECONDQUESTION"
_IS_LAST = "eq (len (slice $.Messages $i)) 1"


def _pieces(text: str, *marks: str) -> list[str]:
    """The template's own text before, between and after the marks."""
    pieces = []
    for mark in marks:
        piece, found, text = text.partition(mark)
        if not found:
            raise EtudeError(
                "This chat template drops or reorders messages, so Ollama's cannot follow it."
            )
        pieces.append(piece)
    return [*pieces, text]


def _literal(text: str) -> str:
    """As a Go string constant, so that no brace or quote in it means anything."""
    quoted = json.dumps(text, ensure_ascii=False).replace('\\"', "\\x22")
    return f"{{{{ {quoted} }}}}" if text else ""


def modelfile(
    gguf_name: str,
    render: Callable[[tuple[Message, ...]], str],
    *,
    system: str | None,
    stops: Sequence[str],
    added_start: str,
    max_tokens: int,
) -> str:
    """`render` applies the chat template. `added_start` is a token that Ollama adds by itself."""
    roles = {_FIRST: "user", _REPLY: "assistant", _SECOND: "user"}
    talk = tuple(Message.of(role, text) for text, role in roles.items())
    bare, after_user, after_reply, opening = _pieces(render(talk), *roles)
    # Ollama has no escape for three quotes, so such a system prompt goes into the template.
    declared = system is not None and '"""' not in system and not system.endswith('"')
    with_system = _literal(bare.removeprefix(added_start))
    without = with_system
    try:
        lead, gap, _ = _pieces(render((Message.of("system", _SYSTEM), talk[0])), _SYSTEM, _FIRST)
    except EtudeError:
        if system:
            raise
    else:
        lead = lead.removeprefix(added_start)
        with_system = f"{_literal(lead)}{{{{ .System }}}}{_literal(gap)}"
        without = _literal(lead + system + gap) if system and not declared else without
    template = (
        f"{{{{ if .System }}}}{with_system}{{{{ else }}}}{without}{{{{ end }}}}"
        "{{ range $i, $m := .Messages }}"
        '{{ if eq .Role "user" }}{{ .Content }}'
        f"{{{{ if {_IS_LAST} }}}}{_literal(opening)}"
        f"{{{{ else }}}}{_literal(after_user)}{{{{ end }}}}"
        '{{ else if eq .Role "assistant" }}{{ .Content }}'
        f"{{{{ if not ({_IS_LAST}) }}}}{_literal(after_reply)}{{{{ end }}}}"
        "{{ end }}{{ end }}"
    )
    lines = [
        f"FROM ./{gguf_name}",
        f'TEMPLATE """{template}"""',
        *([f'SYSTEM """{system}"""'] if declared else []),
        *(f'PARAMETER stop "{stop}"' for stop in stops),
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
        f"PARAMETER num_predict {max_tokens}",
    ]
    return "\n".join(lines) + "\n"
