"""An Ollama Modelfile. Its Go template is read off what the model's chat template renders."""

import json
from collections.abc import Callable, Sequence

from etude.core.errors import EtudeError
from etude.core.messages import Message

_SYSTEM, _FIRST, _REPLY, _SECOND = "SYSTEMTEXT", "FIRSTQUESTION", "REPLYTEXT", "SECONDQUESTION"
LEAST_CONTEXT = 8192
_IS_LAST = "eq (len (slice $.Messages $i)) 1"


def _pieces(text: str, *placeholders: str) -> list[str]:
    """The template's own text before, between and after the placeholders."""
    pieces = []
    for placeholder in placeholders:
        piece, found, text = text.partition(placeholder)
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


def _can_quote(text: str) -> bool:
    """Ollama has no escape for three quotes, so any other text goes into the template."""
    return '"""' not in text and not text.endswith('"')


def context_for(prompt_tokens: int, max_tokens: int, model_context: int | None) -> int:
    """A context for prompts of up to twice the longest seen, and a reply. Ollama silently drops
    what does not fit, and sets aside memory for all of it."""
    needed = 2 * prompt_tokens + max_tokens
    size = LEAST_CONTEXT
    while size < needed:
        size *= 2
    return min(size, model_context or size)


def modelfile(
    gguf_name: str,
    render: Callable[[tuple[Message, ...]], str],
    *,
    system: str | None,
    stops: Sequence[str],
    added_start: str,
    max_tokens: int,
    context: int = LEAST_CONTEXT,
    examples: Sequence[Message] = (),
) -> str:
    """`render` applies the chat template. `added_start` is a token that Ollama adds by itself.
    `examples` are turns that come before every chat."""
    if any(turn.calls or turn.role not in ("user", "assistant") for turn in examples):
        raise EtudeError("The run's prompts begin with tool calls, which a Modelfile cannot hold.")
    roles = {_FIRST: "user", _REPLY: "assistant", _SECOND: "user"}
    chat = tuple(Message.of(role, text) for text, role in roles.items())
    bare, after_user, after_reply, opening = _pieces(render(chat), *roles)
    is_declared = system is not None and _can_quote(system)
    with_system = _literal(bare.removeprefix(added_start))
    without_system = with_system
    try:
        lead, gap, _ = _pieces(render((Message.of("system", _SYSTEM), chat[0])), _SYSTEM, _FIRST)
    except EtudeError:
        if system:
            raise
    else:
        lead = lead.removeprefix(added_start)
        with_system = f"{_literal(lead)}{{{{ .System }}}}{_literal(gap)}"
        if system and not is_declared:
            without_system = _literal(lead + system + gap)
    messages, inline = [], ""
    if all(_can_quote(turn.text) for turn in examples):
        messages = [f'MESSAGE {turn.role} """{turn.text}"""' for turn in examples]
    else:
        endings = {"user": after_user, "assistant": after_reply}
        inline = "".join(turn.text + endings[turn.role] for turn in examples)
    template = (
        f"{{{{ if .System }}}}{with_system}{{{{ else }}}}{without_system}{{{{ end }}}}"
        f"{_literal(inline)}"
        "{{ range $i, $m := .Messages }}"
        '{{ if eq .Role "user" }}{{ .Content }}'
        f"{{{{ if {_IS_LAST} }}}}{_literal(opening)}"
        f"{{{{ else }}}}{_literal(after_user)}{{{{ end }}}}"
        '{{ else if eq .Role "assistant" }}{{ .Content }}'
        f"{{{{ if not ({_IS_LAST}) }}}}{_literal(after_reply)}{{{{ end }}}}"
        "{{ end }}{{ end }}"
    )
    lines = [f"FROM ./{gguf_name}", f'TEMPLATE """{template}"""']
    if is_declared:
        lines.append(f'SYSTEM """{system}"""')
    lines += [
        *messages,
        *(f'PARAMETER stop "{stop}"' for stop in stops),
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
        f"PARAMETER num_ctx {context}",
        f"PARAMETER num_predict {max_tokens}",
    ]
    return "\n".join(lines) + "\n"
