"""Passwords, PINs, keys and tokens."""

from collections.abc import Iterator
from itertools import pairwise

import regex

from etude.factories.docs.private.spans import (
    COLON,
    END,
    IS,
    MARKUP,
    START,
    WHOSE,
    Found,
    any_of,
    matches,
    verbose,
)

KIND = "SECRET"
_PASSWORD = any_of(
    "pass words?, pass phrase, pass code, passwd, pwd, pw, passwort, kennwort, mot de passe, mdp, "
    "contraseña, clave de acceso, senha, palavra passe, wachtwoord, lösenord, passord, "
    "adgangskode, salasana, hasło, heslo, jelszó, şifre, parola d'ordine, пароль, 密码, 密碼, "
    "口令, パスワード, 비밀번호, kata sandi, mật khẩu, كلمة المرور, पासवर्ड, "
    "seed phrase, recovery phrase, (?<=_|/ )pass, security answer"
)
_KEY = any_of(
    "keys?, tokens?, secrets?, credentials?, auth, login, pass, schlüssel, clé, clave, chave, "
    "ключ, токен, 密钥, 令牌, recovery codes?, backup codes?, licen[cs]e code, activation code"
)
_PIN = any_of(
    "pin(?: code| number)?, puk, cvv2?, cvc2?, otp, geheimzahl, пин(?: код)?, 暗証番号, 验证码, "
    "(?:security|access|door|gate|alarm|entry|safe|lock|verification) (?:code|combination)"
)
LABEL = f"{_PASSWORD}|{_PIN}|{any_of('(?:api|access|secret|private) (?:key|token), secret')}"

_SHAPES = verbose(
    r"""
      (?P<value>-----BEGIN[A-Z\d ]{0,30}PRIVATE\ KEY[A-Z ]{0,10}-----
        (?:[^-]|-(?!----)){0,20000}+(?:-----END[A-Z\d ]{1,50}-----)?)
    | ://[^\s/:@]{0,100}+:(?!\d+/)(?P<value>[^\s]{1,200})@(?=[\w\[])
    | (?:Bearer|(?i:authorization)\W{1,5}\w{3,9})\ (?=[\w.~+/=-]{0,99}?[\d_=]|\w{20})
        (?P<value>[\w.~+/=-]{6,}+)(?<!\.)
    | (?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<value>[\w/-]++)
    | [?&](?i:sig|signature|x-amz-signature|code|sid)=(?P<value>[\w%.~+/=-]{16,}+)
    | \b(?i:login|credentials?|user(?:name)?\ ?/\ ?pass(?:word)?)(?:\ is|\ are|:)\ [\w.@-]{1,64}+
        (?:\ ?/\ ?|:)(?P<value>[^\s/]{3,200}[^\s/.,])(?!/)
    | \b(?i:the|with)\ password\ (?P<value>\p{Ll}{4,30}+)\ to\ (?:log|sign|unlock|open|connect)
    | \b(?i:uses?|using|with|enter|type)\ the\ password
        \ (?!manager|field|policy|prompt|reset|file|hash|below|above|again|here|twice|\w+ed\b)
        (?P<value>\p{Ll}{5,30}+)(?=\.|$)
    | (?:\ -u|--user)\ ["']?[\w.@-]{1,64}+:(?P<value>[^\s"']{3,}+)
    | \b(?:mysql|mysqldump|sshpass)\b[^\n]{0,80}?\ -p\ ?(?P<value>[^\s-]\S{3,}+)
    | (?<![A-Za-z\d-])(?P<value>
        (?:[srp]k|gsk|xai|pplx|nvapi|glpat|gh[opsur]|github_pat|xox[a-z]|xapp|hf|npm|pypi|whsec
          |shp[a-z]{2}|dop_v1|sq0[a-z]{3}|lin_api|ntn|r8|key|tok)[-_]
          (?=[\w-]{0,99}?(?:[A-Za-z]\d|\d[A-Za-z]|\d{6}|[a-z][A-Z]|[A-Za-z]{20}))[\w-]{10,}+
        | sk-(?!learn)[\w-]{12,}+ | (?=[a-f]*\d)(?=\d*[a-f])[\da-f]{32}(?!\w)
        | (?:AKIA|ASIA)[A-Z\d]{16} | AIza[\w-]{30,}+ | (?:ya29|hvs|SG)\.[\w-]{16,}+(?:\.[\w-]++)?
        | (?:AC|SK|dapi)[\da-f]{32} | \d{8,10}:AA[\w-]{30,}+
        | eyJ[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]++)?
        | (?:[A-Z\d]{5}-){4}[A-Z\d]{5}\b
        | \$(?:2[aby]|argon2i?d?|[156y])\$[\w$./+=,-]{20,}+)
    """
)
_PUNCTUATION = ".,;:)*|"
_LONG_WORD = regex.compile(r"(?<![A-Za-z\d+/_-])[A-Za-z\d+/_-]{24,}+={0,2}")
_QUOTED = r"""(?:"(?P<quoted>[^"\n]{1,200})"|'(?P<quoted>[^'\n]{1,200})'
    |`(?P<quoted>[^`\n]{1,200})`|[“„«「](?P<quoted>[^“”»」\n]{1,200})[“”»」])"""
_ANNOUNCED = verbose(
    rf"""
    (?:(?P<password>{_PASSWORD})|(?:{START}|(?<=[a-z])(?=[A-Z])|(?<=(?i:api))){_KEY}){END}{MARKUP}
    (?:{WHOSE}??(?:(?P<colon>{COLON})|(?P<verb>{IS}))|\ )[*]{{0,2}}+
    (?=(?P<value>{_QUOTED}|[^\s，。、]{{1,400}}+)(?P<rest>[^\n.,;|(，。]{{0,200}}+))
    """
)
_PINS = verbose(
    rf"{START}{_PIN}{END}{MARKUP}(?:{WHOSE}??(?:{COLON}|{IS})|\ (?=\d{{3}}))[*`\"']{{0,2}}"
    r"(?P<value>\d(?:[ -]?\d){2,11}\#?)(?![\d,]\d|\ ?(?:digits?|char))"
)
_ORDINARY = verbose(
    r"""(?i) \W*(?: [\w-]+(?:ed|ing|ly|ive|ory|ional|[ai]ble) | \[[A-Z]+_\d+\] | \$\{?[A-Z_]+\}?
    | \d+-(?:char|digit|bit)\w* | [\w.]+[(\[].* | \d{1,3} | <.*>
    | the|an?|and|or|to|of|in|on|at|by|for|with|from|if|not?|yes|none|null|true|false|n/a|tbd|is
    | are|be|it|its|this|that|your?|our|my|their|must|should|can|may|will|see|ask|use|only|same
    | too|also|never|always|now|still|then|sent|set|reset|kept|shown|known|unknown|hidden|given
    | written|chosen|forgotten|lost|stolen|wrong|(?:in)?valid|incorrect|weak|strong|long|short|safe
    | secure|blank|empty|unique|private|important|temporary|random|different|str|string|text|new
    | der|die|das|und|nicht|muss|zu|le|la|les|et|doit|el|los|debe|no|um|uma|deve|il|het|een|niet
    )\W*"""
)
"""What follows "password:" or "password is" in ordinary prose, or in code."""


def _is_random(word: str) -> bool:
    """Capitals, small letters and digits, in runs too short to be words."""
    kinds = [(c.isupper(), c.isdigit()) for c in word if c.isalnum()]
    changes = sum(one != other for one, other in pairwise(kinds))
    in_words = sum(map(len, regex.findall(r"[A-Z]?[a-z]{3,}", word)))
    return len(set(kinds)) == 3 and changes >= len(word) / 4 and in_words < 0.55 * len(word)


def _is_mixed(word: str) -> bool:
    """Which no ordinary word is."""
    return bool(regex.search(r"\d|[@#$%^&*+=!?]\w|\p{Ll}\p{Lu}", word))


def _key(match: "regex.Match[str]") -> str:
    """The value after a word such as key or token, which are also ordinary words. Or nothing."""
    word: str = match["quoted"] or match["value"].rstrip(_PUNCTUATION)
    shortest = 8 if match["colon"] or match["verb"] else 16
    if len(word) < shortest or regex.search(r" |://|[=,][^=]", word) or _ORDINARY.fullmatch(word):
        return ""
    is_variable = "=" in (match["colon"] or "") and match[0][0].isupper()
    is_no_word = word.isalpha() and len(word) >= 20
    is_code = regex.search(r"\d", word) and regex.search(r"\p{L}|\d{8}", word)
    return word if is_variable or is_no_word or is_code else ""


def _password(match: "regex.Match[str]") -> str:
    """The value after a word for password, or nothing if the sentence merely goes on."""
    if match["quoted"]:
        return str(match["quoted"])
    word: str = match["value"].rstrip(_PUNCTUATION)
    is_assigned = bool(match["colon"] or match["verb"])
    if not regex.search(r"\w", word) or (_ORDINARY.fullmatch(word) and not _is_leet(word)):
        return ""
    if _is_mixed(word) and len(word) >= (4 if is_assigned else 6):
        return word
    if not is_assigned or match["verb"] in (" to ", " as "):
        return ""
    if match["password"].lower().endswith("words"):  # "Passwords are hashes."
        return ""
    rest: str = match["rest"].rstrip() if word == match["value"] else ""
    if not rest or "=" in (match["colon"] or "") or regex.match(r" (?:and|but|until|so) ", rest):
        return word
    others = rest.split()
    is_phrase = (match["colon"] or len(others) >= 2) and not any(map(_ORDINARY.fullmatch, others))
    return word + rest if is_phrase else ""


def _is_leet(word: str) -> bool:
    """As in sp4rkling, which only ends like an ordinary word."""
    return bool(regex.fullmatch(r"\p{L}+\d+\p{L}+\S*", word))


def find(text: str) -> Iterator[Found]:
    yield from matches(_SHAPES, text, KIND)
    yield from matches(_PINS, text, KIND)
    for match in _LONG_WORD.finditer(text):
        if _is_random(match[0]):
            yield Found(match.start(), match.end(), KIND)
    for match in _ANNOUNCED.finditer(text):
        if value := _password(match) if match["password"] else _key(match):
            start = match.start("quoted" if match["quoted"] else "value")
            yield Found(start, start + len(value), KIND)
