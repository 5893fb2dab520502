"""Street addresses, with their flat, town and postcode. A town or a street by itself stays."""

from collections.abc import Iterator

from etude.factories.docs.private.spans import (
    COLON,
    END,
    IS,
    MARKUP,
    START,
    Found,
    any_of,
    matches,
    verbose,
)

KIND = "ADDRESS"
LABEL = any_of(
    "(?:home|postal|mailing|street|billing|shipping|delivery) address, address, anschrift, "
    "adresse, adres, adress, dirección, domicilio, endereço, morada, indirizzo, osoite, адрес, "
    "alamat, 地址, 住址, 住所, 주소, العنوان, पता, post code, postal code, zip(?: code)?, plz, cep"
)


def _either_case(words: str) -> str:
    """With a capital, or in capitals."""
    return "(?:{})".format("|".join(f"{word}|{word.upper()}" for word in words.split()))


_WORD = r"\p{Lu}[\p{L}\p{M}'’-]{0,30}+"
_PARTICLE = r"(?:d[aeiou]s?|del|dell[ae]|degli|dei|l[aeo]s?|der|den|van|of|the|upon|on|am|sur|y)"
_NAME = rf"(?:{_PARTICLE}\s){{0,2}}(?:[dl]['’]|dell['’])?(?:St\.\ |Dr\.\ )?{_WORD}"
_NAMES = rf"{_NAME}(?:\ {_NAME}){{0,4}}"
_HOUSE = (
    rf"\d{{1,5}}(?:[A-Za-z]|\ ?(?:bis|ter))?(?:[/–-]\d{{1,4}}[A-Za-z]?){{0,2}}{END}(?![.,]\d|%)"
)
_UNIT = (
    r"(?:(?i:flat|apt\.?|apartment|suite|ste\.?|unit|floor|room|piso|apto\.?|кв\.)\ ?\#?|\#\ ?)"
    rf"(?:\d{{1,5}}[A-Za-z]?|[A-Z]\d{{0,4}}){END}"
)
_BRITISH_OR_CANADIAN = r"[A-Z]{1,2}\d[A-Z\d]?\ \d[ABD-HJLNP-UW-Z]{2}|[A-Z]\d[A-Z]\ \d[A-Z]\d"
_POSTCODE = (
    rf"(?:{_BRITISH_OR_CANADIAN}|[A-Z]\d\d\ [A-Z\d]{{4}}|\d{{4}}\ ?[A-Z]{{2}}|\d\d-\d{{3}}"
    rf"|\d{{3}}\ \d\d|(?:[A-Z]{{1,2}}-)?\d{{4,6}}(?:-\d{{3,4}})?){END}"
)
_BREAK = r"(?:,\s{1,3}|\ {0,2}\r?\n\ {0,8}|\ [–-]\ )"
_TOWN = (
    rf"(?:{_BREAK}{_UNIT}|\ {_UNIT})?"
    rf"(?:(?:{_BREAK}{_NAMES}){{1,3}}(?:{_BREAK}|\ ){_POSTCODE}"
    rf"|(?:{_BREAK}|\ (?:in\ )?){_POSTCODE}\ {_NAMES})?"
)

_ENGLISH = _either_case(
    "Street St Road Rd Avenue Ave Lane Ln Drive Boulevard Blvd Way Court Ct Place Pl Square Sq "
    "Terrace Close Crescent Gardens Grove Mews Row Parade Highway Hwy Parkway Pkwy Circle Trail "
    "Alley Walk Hill Quay Wharf Plaza Loop Rise Green Esplanade Marg Nagar Dr"
)
_NO_STREET = r"(?!(?i:supreme|high|district|crown|federal)\ (?i:court)|(?i:hard|usb|flash|test)\ )"
_NO_HOUSE = (
    r"(?<!\b(?i:in|since|until|by|the|of|during|before|after|top|a)\ (?=(?:1[5-9]|20)\d\d\ )"
    r"|[\d$€£.:-]|\d,"
    r"|\b(?i:january|february|march|april|may|june|july|august|\w+ber)\ (?=\d{4}))"
)
_COMPASS = r"(?:[NS][EW]?|[EW])"
_ENDINGS = (
    "straße|strasse|weg|gasse|platz|allee|damm|ufer|straat|laan|gracht|plein|kade|dijk"
    "|gatan|vägen|gränd|vej|gade|veien|vegen|gata|katu|ntie|kuja"
)
_FRENCH = "(?i:rue|avenue|av\\.|boulevard|bd|place|chemin|impasse|allée|quai|route|cours)"
_LEADING = (
    r"(?:(?i:calle|avenida|avda\.|paseo|carrer|carrera|camino|rua|travessa|alameda|praça|viale"
    r"|piazza|corso|vicolo|strada|ulica|aleja|jalan|улица|проспект|переулок)"
    r"|Via(?!\ the|\ [A-Z]{2})|Plaza|Largo|Rue"
    r"|Av\.|C/|[Uu]l\.|[Aa]l\.|Jl\.|Str\.|[Уу]л\.|пр\.|пер\.)"
)
_TRAILING = (
    r"(?:Straße|Strasse|Str\.|Weg|Gasse|Platz|Allee|Damm|Ring|utca|út|tér|Caddesi|Cad\.|Sokak"
    r"|Sok\.|Bulvarı|gate|улица|проспект)"
)
_NUMBERED = rf",?\ (?:(?i:n[°ºo]\.?:?|nr\.?|д\.|дом|\#)\ ?)?{_HOUSE}"
_STREETS = verbose(
    rf"""{START}(?:
      (?:{_UNIT},?\ )?{_NO_HOUSE}{_HOUSE},?[\s_]{_NO_STREET}(?:{_COMPASS}\.?\ )?
        (?:(?:(?:St\.\ )?{_WORD}|\d{{1,3}}(?:st|nd|rd|th))[\s_]){{1,4}}
        (?:{_ENGLISH}|street|road|avenue|lane){END}
        (?:\.(?=,|\ {_UNIT}))?(?:\ {_COMPASS}{END})?
    | {_NO_HOUSE}{_HOUSE}\ (?:Broadway|\p{{Ll}}{{3,20}}(?<!mile|metre|meter|lane|minute|foot|way)
        \ (?:street|avenue)(?=[,.\n]|$))
    | (?:{_WORD}(?<=er|e)\ (?<!Die\ |Der\ |The\ ))?
        {_WORD}(?:(?<=\w[\w-](?i:{_ENDINGS}))|(?<=[Ss]tr)\.)
        \ ?{_HOUSE}
    | {_WORD}(?:\ {_WORD})?\ {_TRAILING}{_NUMBERED}
    | (?<=[Ww]ohn(?:t|e|en|haft)\ )(?:[AI]m|An\ der|Auf\ de[mr]|Zu[mr])\ {_NAMES}\ {_HOUSE}
    | {_HOUSE},?\ {_FRENCH}\ {_NAMES}
    | {_LEADING}\ ?(?:\d{{1,3}}\ )?{_NAMES}{_NUMBERED}
    | {_WORD}(?:\ {_NAME}){{0,3}}\ (?!(?:19|20)\d\d){_HOUSE}
        (?={_BREAK}(?:\d{{5}}|\d{{3}}\ \d\d|\d{{4}}\ [A-Z]{{2}})\ {_WORD})
    | {_HOUSE}\ {_NAMES}
        (?=(?:{_BREAK}{_NAMES}){{1,2}}(?:{_BREAK}|\ )(?:{_BRITISH_OR_CANADIAN}|[A-Z]{{2}}\ \d{{5}}))
    | (?i:p\.?\ ?o\.?\ box|postfach|postbus|boîte\ postale|apartado|caixa\ postal)\ \d{{1,6}}
    ){_TOWN}
    | {START}(?:{_BRITISH_OR_CANADIAN}|(?<=\p{{Ll}},\ )[A-Z]{{2}}\ \d{{5}}(?:-\d{{4}})?){END}
    """
)
_EAST_ASIAN = [
    (
        verbose(r"(?r)\p{Han}{0,12}(?:[路街巷]|大道|胡同)(?:\p{Han}段)?\ ?"),
        verbose(
            r"[\d一二三四五六七八九十]{1,5}+\ ?[号號弄](?:\d{1,4}(?:号楼|[号號栋楼樓室]|单元)){0,3}"
        ),
    ),
    (
        verbose(r"(?r)\p{Han}{1,9}[市区町村][\p{Han}\p{Katakana}のが]{1,10}"),
        verbose(
            r"[\d一二三四五六七八九]{1,3}+(?:丁目|[-−－])\d{1,3}(?:(?:番地?|[-−－])\d{0,4}号?)?"
        ),
    ),
    (verbose(r"(?r)〒\ ?"), verbose(r"\d{3}-\d{4}")),
    (
        verbose(r"(?r)(?:\p{Hangul}{1,8}[시도구군]\ ){1,3}[\p{Hangul}\d]{1,12}[로길동]\ ?"),
        verbose(r"(?<=[로길동]\ ?)\d{1,4}(?:-\d{1,4})?"),
    ),
]
"""The place, and the number after it. With no spaces to start from, the number is found first, and
the place is read backwards from it."""
_NOT_POSTAL = r"(?<!(?i:mail|ip|ip(?:v[46])|mac|web|url|server|memory|wallet|network|base)[ _-])"
_LABELLED = verbose(
    rf"""{START}(?:
      {_NOT_POSTAL}{LABEL}{MARKUP}(?:{COLON}|{IS}(?<!to\ |as\ )(?=\d))
    | (?i:lives?|living|lived|resides?|residing|resident)\ at\ (?=\d{{1,5}}\w?\ (?!m\b|met|feet)
        |{_NAMES},\ {_NAMES},)
    )["']?(?![^\s]*(?:@|://|0x|\d\.\d+\.\d))
    (?P<value>(?=[^\n.;|]{{0,80}}\d)(?:[^\n.;|"。]|\.(?!\s|$)
      |(?<=\b\p{{L}}{{1,3}})\.(?=,|\ [\d\p{{Ll}}]))
      {{3,120}}?)(?=[\n;|"。]|\.(?:\s|$)|$|,?\ (?:and|with|but|since|which|where)\ )
    """
)


def find(text: str) -> Iterator[Found]:
    for pattern in (_STREETS, _LABELLED):
        yield from matches(pattern, text, KIND)
    for place, number in _EAST_ASIAN:
        for match in number.finditer(text):
            if before := place.match(text[max(0, match.start() - 50) : match.start()]):
                yield Found(match.start() - len(before[0]), match.end(), KIND)
