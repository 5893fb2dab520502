"""One spelling for the digits and signs that scripts write differently."""

import re
import unicodedata

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
"""For a character class: Thai, Lao, Burmese, Khmer, kana and Han, which have no spaces."""
HANGUL = "\uac00-\ud7af"

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u061c\u200b\u200e\u200f\u2060\ufeff"))
_SIGNS = str.maketrans(
    {"\u3000": " ", "−": "-", "‑": "-", "﹣": "-", "⁄": "/", "∕": "/", "〜": "~", "￥": "¥"}
    | {"【": "[", "】": "]", "〔": "(", "〕": ")", "「": '"', "」": '"', "『": '"', "』": '"'}
    | {"٫": ".", "٬": ",", "٪": "%", "،": ", ", "؟": "?", "।": ". "}
    # These stops include the space that follows them.
    | {"。": ". ", "，": ", ", "、": ", "}
)
_PLAIN_FORMS: dict[int, int | str | None] = {**_FULL_WIDTH, **_INVISIBLE, **_SIGNS}
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_WIDE_SEPARATOR = re.compile(r"(?<=[０-９])，(?=[０-９]{3}(?![０-９]))")


def with_ascii_digits(text: str) -> str:
    return _OTHER_DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0])), text)


def plain(text: str) -> str:
    """With ASCII for any script's digits, full-width forms and stops. Unlike NFKC, it keeps
    exponents and fractions apart from the digits beside them."""
    if text.isascii():
        return text
    return with_ascii_digits(_WIDE_SEPARATOR.sub(",", text).translate(_PLAIN_FORMS))
