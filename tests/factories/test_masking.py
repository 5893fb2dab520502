"""What `make docs` masks beside names and contact details. All the values are made up."""

import time
from pathlib import Path

import pytest
from endpoint import completion

import etude
from etude.factories.docs.masking import PLACEHOLDER, Mask

# What stands between « and » must go, and the rest must stay.
PRIVATE = """
She lives at «14 Maple Street, Springfield, IL 62704» with her cat.
Send it to «Flat 3, 221B Baker Street, London NW1 6XE».
The office is at «1600 Pennsylvania Ave NW, Suite 200». It opens at nine.
Go to «350 5th Avenue», or write to «PO Box 1234».
Deliver to «742 EVERGREEN TERRACE» or to «12 elm street», please.
Her postcode, «SW1A 1AA», is known.
He moved to «7 Rosewood, Leeds LS1 4AP».
Sie wohnt in der «Hauptstraße 12a, 10115 Berlin».
Büro: «Berliner Str. 5», früher «Goethestr. 7» oder «Unter den Linden 77, 10117 Berlin».
Il habite au «12 bis rue de la Paix, 75002 Paris».
Vive en «Calle de Alcalá 45, 28014 Madrid», poi in «Via Giuseppe Verdi 10».
Mora na «Rua das Flores, 123», of aan de «Keizersgracht 123, 1015 CJ Amsterdam».
Bor på «Storgatan 4, 114 55 Stockholm», albo «ul. Marszałkowska 10/12».
Живёт: «ул. Ленина, д. 5, кв. 12».
寄到：«北京市朝阳区建国路88号»。
宛先、«東京都千代田区丸の内1-9-1»です。
«서울특별시 강남구 테헤란로 152»
**Address:** «Plot 9, Sector 12, Gurgaon»
She was born on «14 March 1985» in Leeds, and he was born in Hull on «March 3rd, 1979».
DOB: «03/14/85»; date of birth «1985-03-14»; birthday is «4 July».
Geboren am «14. März 1985»; née le «1er avril 1990»; nacido el «3 de mayo de 1970».
Er wurde am «14.03.1985» in Bonn geboren.
出生日期：«1985年3月14日»，他于«1990年1月2日»出生。
NI number «QQ 12 34 56 C», or just «AB123456C»; SSN «078-05-1120».
Her insurance number is «HX-4471-B», policy no. «POL-88231», member ID: «W1234X».
Passport «X1234567», Reisepass «C01X00T47», passeport «12AB34567».
Account number: «483920», sort code «20-45-77», BIC «DEUTDEFF».
The account number for the old branch is «55-1092».
«RSSMRA85T10A562S», «12345678Z», «ABCDE1234F», «11010519491231002X», «131052-308T»
Driver's license «D123-4567», Versichertennummer «A123456789», patient ID «44821».
The password is «hunter2», the wifi password is «swordfish».
Password: «correct horse battery staple»
The password for the admin account is «Tr0ub4dor&3».
Log in with password «S3cret!x» today, or set the password to «Winter2024!».
Passwort: «geheim», mot de passe : «soleil», 密码是«abc12345»。
DB_PASSWORD=«letmein» API_KEY=«0a1b2c3d4e5f» {"clientSecret": "«q8w7e6r5t4»"}
Her login is jsmith / «Summer2023!», and the admin password was changed to «Qwerty!23» on Monday.
Use the password «dragon» to log in, with token=«abcdefghijklmnopqrstuvwxyz» or «sk-test-abcdefgh».
Büro: «Karl-Marx-Allee 33». She resides at «Rose Cottage, Mill Lane, York YO1 7HH».
The PIN is «4821», door code: «1379», CVV «123».
Use «sk-proj-abc123DEF456ghi789», «sk-abcdefghijklmnopqrstuvwx» or «AKIAIOSFODNN7EXAMPLE».
«ghp_0123456789abcdefABCDEF» and «wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»
Authorization: Bearer «abc.def-123456», at postgres://app:«pa55@word»@db/main
The token is «3f2a9c0e1b7d4a6f8e5c», or «eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln».
""".strip().split("\n")
PRIVATE += [
    "Key:\n«-----BEGIN RSA PRIVATE KEY-----\nMIIB\nabcd\n-----END RSA PRIVATE KEY-----»\nKeep it.",
    "Write to\n«10 Downing Street\nLondon\nSW1A 2AA»\nsoon.",
    "| Role | DOB | Password |\n|---|---|---|\n| Cook | «1.2.1990» | «tulip» |\n\n| Tea | 1.2.1990 | hot |",
    "The wifi password is «correct horse battery staple».",
    "The admin uses the password «swordfish».",
    "Sie wohnt «Am Markt 5» in Bremen.",
    "role,passport no,floor\ncook,«5531»,3",
]

ORDINARY = """
The ferry began service on 14 March 1962. It carries 40 cars, and cost $1,250,000.
In 1987 Wall Street crashed, and 3 High Court judges met on Baker Street, a 10 minute drive away.
She was born in 1962. The firm moved on 3 May 1990.
The password is required, and your password must be 12 characters. The password is case-sensitive.
Reset your password: open Settings and choose Security. Passwords expire after 90 days.
The password policy changed in 2021. Password: see the vault.
The key is to practise. A token is 4 characters. The key point: speed. Use the key F12.
Exports account for 15000 tonnes. The policy 2023-24 covers 1200 members. A passport costs 120 euros.
The insurance covers 80% of costs, and passport 2025 fees rise. See RFC 2616 and ISO 27001.
Commit 9fceb02d0ae598e95dc970b74767f19372d61af8 calls getUserAccountBalanceById2 in docs/Api/V2/UserGuide.
They address 3 problems. The IP address is 10.0.0.1, and the address bar is wide.
Via the API 3 calls are made, in Room 12 of Building 4, on Route 66, with scikit-learn.
Passwords are hashes. The login is at https://example.org/login. Login: see wiki/Setup.
See Craig v. Boren, 429 U.S. 190 (1976). It spans 90.5-119.5 nm. Use the password manager.
Der Weg ist 5 km lang. Connect pin 13 to ground. password = getpass()
""".strip().split("\n")


@pytest.mark.parametrize("marked", PRIVATE)
def test_a_private_value_goes_and_its_sentence_stays(marked):
    pieces = marked.replace("»", "«").split("«")
    assert PLACEHOLDER.sub("", Mask([])("".join(pieces))) == "[]".join(pieces[::2])


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert Mask([], documents=[text])(text) == text


def test_a_value_that_is_announced_once_is_masked_everywhere():
    mask = Mask([], documents=["The password is Blue!moon. Policy number: 88-4471."])
    assert mask("Type Blue!moon, quote 88-4471, not 88-44712x.").startswith(
        "Type [SECRET_1], quote [ID_1], not"
    )


@pytest.mark.parametrize(
    "piece", ["A ", "password ", "1 Aa ", "born ", "a:", "市", "key=", "|", "Ab1"]
)
def test_no_text_is_slow(piece):
    started = time.process_time()
    Mask([])(piece * (20_000 // len(piece)))
    assert time.process_time() - started < 3


def test_nothing_private_is_sent_or_stored(endpoint, by_words):
    values = ["14 Maple Street", "3 May 1985", "QQ 12 34 56 C", "hunter2x", "sk-a1b2c3d4e5f6g7h8"]
    text = "The cook lives at {}. She was born on {}, has number {}, password {} and the key {}."
    Path("docs").mkdir()
    Path("docs/cook.md").write_text(text.format(*values))
    Path("docs/login.md").write_text(f"Each morning the porter types {values[3]} at the gate. " * 2)
    endpoint.answer = lambda body: completion(f"Question: Where is the cook?\nAnswer: {values[0]}")
    result = etude.make("docs", "docs", name_finder="none", base_url=endpoint.url, progress=False)
    stored = [path.read_bytes() for path in Path("docs-docs.made").rglob("*.txt")]
    assert result.rejected == {"about personal data": 2} and len(stored) == 2
    assert [value for value in values if value in f"{endpoint.requests} {stored}"] == []
