"""The grammar of a whole reply: what this model writes before an answer, and then the answer."""

import json
from collections.abc import Sequence

from etude.engine.constrained.vocabulary import Vocabulary
from etude.engine.templates.chat import Chat

SPACE = r"/[ \n]{1,4}/?"
"""Around thinking. It is bounded, or a model could fill its reply with it."""


def reply_grammar(answer: str, chat: Chat, vocabulary: Vocabulary) -> str:
    """`answer` is in Lark. A model that thinks may do so first, and cannot stop before it has
    answered."""
    header = _in_lark(vocabulary.pieces(chat.answer_header or vocabulary.leading_space))
    if not chat.thinks and not header:
        return answer
    if not chat.thinks:
        rules = [f"start: {header} @answer"]
    elif chat.opener:
        rules = [f"start: thinking {SPACE} @answer", _thinking(chat, vocabulary)]
    else:
        opener = _in_lark(vocabulary.pieces(chat.marks.opener))
        rules = [
            f"start: {header} @answer | {SPACE} {opener} thinking {SPACE} @answer",
            _thinking(chat, vocabulary),
        ]
    grammars = [{"lark_grammar": "\n".join(rules)}, {"name": "answer", "lark_grammar": answer}]
    return json.dumps({"grammars": grammars})


def _thinking(chat: Chat, vocabulary: Vocabulary) -> str:
    """Any text up to the closing mark or, if that has a special token, any tokens up to it."""
    closer = vocabulary.pieces(chat.marks.closer)
    for place, piece in enumerate(closer):
        if isinstance(piece, int):
            excluded = ",".join(map(str, sorted({piece, *vocabulary.stop_ids})))
            return f"thinking: <[^{excluded}]>* {_in_lark(closer[place:])}"
    return f"thinking[lazy]: /(?s:.*)/ {_in_lark(closer)}"


def _in_lark(pieces: Sequence[int | str]) -> str:
    return " ".join(
        f"<[{piece}]>" if isinstance(piece, int) else json.dumps(piece, ensure_ascii=False)
        for piece in pieces
    )
