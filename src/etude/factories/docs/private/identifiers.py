"""Numbers that identify a person or an account: insurance, tax, passport, licence, bank."""

from collections.abc import Iterator

from etude.factories.docs.private.contacts import NO_NUMBER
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

KIND = "ID"
_NUMBER = any_of(
    r"numbers?, num\.?, no\.?, nr\.?, n[°º], nummer, id, code, ref(?:erence|\.)?, [#№]"
)
_ALWAYS = any_of(
    r"passport, ssn, social security, national insurance, nino, nhs, medicare, medicaid, mrn, "
    r"sort code, routing, iban, bsb, ifsc, clabe, acct\.?, a/c, itin, ein, utr, tfn, vin, "
    r"driv(?:er['’]?s?|ing) licen[cs]e, national id, id card, identity card, tax id, aadhaar, "
    r"nric, hkid, (?:licen[cs]e|number) plate, reisepass, personalausweis, steuer id, konto, "
    r"\p{Latin}{0,20}(?:versicherungs?|versicherten|steuer|konto|pass|ausweis|kunden|personal|mitglieds"
    r"|führerschein|patienten|rekening|polis|paspoort|person|fødsels|service)(?:nummer|nr\.?), "
    r"bsn, cpr, henkilötunnus, pesel, rodné číslo, kimlik, passeport, sécurité sociale, "
    r"permis de conduire, pasaporte, seguridad social, dni, nif, curp, rut, cédula, passaporte, "
    r"cpf, cnpj, rg, passaporto, codice fiscale, паспорт, снилс, инн, полис, "
    r"n(?:um[eé]ro|úmero|[°º]) d[ei'’] (?:compte|cuenta|conta|conto|police|póliza|polizza|assuré), "
    r"护照(?:号码?)?, 身份证(?:号码?)?, [账帐]号, 社保号, 口座番号, 旅券番号, マイナンバー, "
    r"保険証番号, 주민등록번호, 여권번호, 계좌번호"
)
_WITH_NUMBER = any_of(
    "account, acc, policy, insurance, member(?:ship)?, subscriber, patient, medical record, "
    "health, employee, staff, payroll, student, customer, client, tax(?:payer)?(?: file)?, vat, "
    "licen[cs]e, permit, visa, identity, identification, personal, registration, card, claim, "
    "pension, ni, sin, tin, pan, pps, transit, badge, case, id"
)
"""Ordinary words, unless a word for number follows, or a long number."""
LABEL = rf"{_ALWAYS}(?:[ _-]?{_NUMBER})?|{_WITH_NUMBER}[ _-]?{_NUMBER}"

_VALUE = r"""(?P<value>(?:[A-Z]{1,5}[ /-]){0,2}(?=[A-Za-z-]{0,12}\d)[A-Za-z\d]{1,24}+
    (?:[./-][A-Za-z\d]{1,12}+|\ (?:[A-Z\d]*\d[A-Z\d]*+|[A-HJ-Z](?![\w'’])(?!\ \p{Ll}{4}))){0,8}+)
    (?![%,]\d|%|\w)"""
_BEFORE_VALUE = rf"{MARKUP}(?:{WHOSE}??(?:{COLON}|{IS})|,?\s?)[*`\"'(\#]{{0,3}}"
_LABELLED = verbose(rf"{START}(?:{LABEL})(?!\p{{Latin}}){_BEFORE_VALUE}{_VALUE}")
_HINTED = verbose(rf"{START}{_WITH_NUMBER}{MARKUP}(?:{COLON}|\ )[*`]{{0,2}}{_VALUE}")
_BANK_CODE = verbose(
    rf"{START}(?:SWIFT|BIC|Swift)(?:\ code)?{_BEFORE_VALUE}"
    rf"(?P<value>[A-Z]{{6}}[A-Z\d]{{2}}(?:[A-Z\d]{{3}})?){END}"
)
_SHAPES = verbose(
    rf"""{START}(?:
      \d{{3}}-\d\d-\d{{4}}                                    # United States: social security
    | \d[A-Z][A-Z\d]\d-?[A-Z][A-Z\d]\d-?[A-Z]{{2}}\d\d        # Medicare
    | [A-Z]{{2}}\ ?\d\d\ ?\d\d\ ?\d\d\ ?[A-D]                 # Britain: national insurance
    | [A-Z9]{{5}}\d{{6}}[A-Z9]{{2}}\d[A-Z]{{2}}               # Britain: driving licence
    | \d\d\ ?\d{{6}}\ ?[A-Z]\ ?\d{{3}}                        # Germany: pension insurance
    | [CFGHJKL](?=(?:[A-Z]*\d){{3}})[CFGHJ-NPRTV-Z\d]{{8}}    # Germany: passport, identity card
    | \d\d[A-Z]{{2}}\d{{5}}                                   # France: passport
    | [A-Z]{{6}}\d\d[A-Z]\d\d[A-Z]\d{{3}}[A-Z]                # Italy: tax code
    | \d{{7,8}}-?[A-Z]{{1,2}}                                 # Spain, Ireland
    | \d{{6}}[-+A]\d{{3}}[A-Z\d]                              # Finland
    | [A-Z]{{4}}\d{{6}}(?:[HM][A-Z]{{5}}[A-Z\d]\d|[A-Z\d]{{3}})  # Mexico
    | [A-Z]{{5}}\d{{4}}[A-Z]                                  # India: tax
    | \d{{17}}X | [A-Z]{{1,2}}\d{{6}}\([\dA]\)                # China, Hong Kong
    | [A-Z]{{1,3}}\d{{7,12}}[A-Z]?                            # Many passports and licences
    | (?=[A-Z\d<]{{0,44}}<<)[A-Z\d<]{{30,44}}                 # A passport's machine-readable lines
    ){END}"""
)


def _digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def _is_year_or_date(value: str) -> bool:
    is_year = value[:2] in ("19", "20") and (
        len(value) == 4 or value[4:5] + value[7:] in ("-", "/")
    )
    return is_year or bool(NO_NUMBER.fullmatch(value))


def find(text: str) -> Iterator[Found]:
    yield from matches(_SHAPES, text, KIND)
    yield from matches(_BANK_CODE, text, KIND)
    for pattern, fewest_digits, shortest in ((_LABELLED, 3, 4), (_HINTED, 6, 6)):
        for found in matches(pattern, text, KIND):
            value = text[found.start : found.end]
            is_long = _digits(value) >= fewest_digits and len(value) >= shortest
            if is_long and not _is_year_or_date(value):
                yield found
