import pytest
from verdicts import misjudged, misjudged_rows, verdicts

APPLES = "How many apples are left?"
CASES = {
    "circumstances": (APPLES, "12", {
        "right": [
            "12 apples after 3 days", "She has 12 apples after 3 days.", "After 3 days she has 12 apples.",
            "12 apples in 3 boxes", "There are 12 apples and 3 pears.", "5 + 7 = 12 apples after 3 days",
            "12 apples on day 3", "12 is what the answer is.", "12 (after 3 days)", "Answer: She has 12 after 3 days.",
            "Answer:\n1. Add 5 and 7.\n2. That makes 12.", "12 apples after 3 days and 2 nights",
        ],
        "unpaid": ["3 apples after 12 days", "3 apples on day 12", "11 12", "10\n11\n12", "11 of 12"],
    }),
    "circumstances with no hint": ("Q", "12", {
        "right": ["12 apples after 3 days", "3 pens for $12", "The cost for 3 days is 12.", "It takes 3 men 12 days.",
                  "So 5 workers finish in 12 days.", "With 3 more he ends on 12.", "Total: 12 (5 + 7)", "It rose by 5 to 12."],
        "unpaid": ["3 apples after 12 days", "5 + 12", "12 or more", "12 and a half", "12 hundredths", "It could be 11. It could be 12."],
    }),
    "the circumstance is asked for": ("After how many days has she 12 apples?", "3", {
        "right": ["12 apples after 3 days"], "unpaid": ["3 apples after 12 days"],
    }),
    "a measure word": ("还有多少个苹果？", "12", {"right": ["12个苹果，用了3天"]}),
    "a given number": ("Ann has 16 eggs and eats 3. What remains?", "13", {
        "right": ["13 remain of the 16.", "Answer: Ann has 16 eggs. She eats 3. So 13 remain."],
    }),
    "a label before a number": ("Sales?", "250", {"right": ["week 3 250", "In week 3 250 were sold.", "Answer: day 3 250"]}),
    "spaces in a number": ("Sales?", "3250", {
        "right": ["3 250", "The total is 3 250 units.", "Each week 3 250 are sold.", "3'250", "3\u202f250", "3\\,250"],
        "unpaid": ["week 3 250", "Room 3 250", "3 250-gram bags"],
    }),
    "variables": (APPLES, "2", {"right": ["2 apples", "2x = 4, so x = 2"], "unpaid": ["2x apples", "Answer: 2x", "2n", "2y apples", "2×"]}),
    "a multiple": ("How many times faster is it?", "2", {"right": ["2x", "It is 2x faster."]}),
    "languages": (APPLES, "43", {
        "right": [
            "Die Antwort ist 43, denn 40 + 3.", "La réponse est 43. Il y avait 50 pommes.", "Respuesta: 43 (de 50)",
            "A resposta é 43, pois havia 50.", "La risposta è 43, non 42.", "Het antwoord is 43 en niet 42.",
            "Ответ: 43. Было 50.", "Ответ — 43, а было 50", "答案是43。原来有50个。", "答：43个，原来有50个。",
            "答えは43です。最初は50個でした。", "정답은 43입니다. 처음에는 50개였습니다.", "Es ist nicht 42, sondern 43.",
            "不是42，而是43。", "42ではなく43です。", "42가 아니라 43입니다.", "Die Antwort ist 42. Nein, warte, es sind 43.",
            "答案是42。不对，是43。", "٤٣", "۴۳", "४३", "４３個", "๔๓", "الجواب هو ٤٣", "Cevap: 43", "还剩43个苹果",
            "Es sind 43 Äpfel.", "43개입니다.",
        ],
        "no_answer": [
            "42 oder 43", "Es ist nicht 43", "42 ou 43", "42 o 43", "42 oppure 43", "Het is 42 of 43", "42 of 43",
            "42 или 43", "42或43", "42个或者43个", "42还是43", "42か43です", "42または43", "42 또는 43", "42 lub 43",
            "42 veya 43", "42 eller 43", "42 atau 43", "٤٢ أو ٤٣", "42 या 43", "Die Antwort ist 43 oder 42.",
            "Antwoord: 43 of 42", "答案是43或42", "Ce n'est pas 43.", "No es 43.", "Não é 43.", "Non è 43.",
            "Het is niet 43.", "Это не 43.", "Не равно 43", "不是43", "答案不是43。", "43ではありません。", "43個ではない",
            "43이 아닙니다.", "43 değil", "43 नहीं है", "43 ist falsch.", "Die Antwort ist nicht 43.",
            "Ich glaube nicht, dass es 43 ist.", "Je ne pense pas que ce soit 43.", "No creo que sea 43.",
            "zwischen 42 und 43", "entre 42 et 43", "42 bis 43", "42到43", "42〜43", "42、43", "42 und 43",
            "Vielleicht 42, vielleicht 43", "Die Antwort ist 43. Oder 42.", "43 or forty-two", "42? 43?",
            "Answer: <43", "42 red apples or 43 red apples", "Die Antwort ist 43. Nein, das ist falsch.",
        ],
    }),
    "decimal commas": ("Wie lang?", "3.5", {"right": ["3,5", "Es sind 3,5 Meter.", "٣٫٥", "３．５", "3{,}5", "3 and 1/2"]}),
    "the digits after a comma": ("Wie lang?", "5", {"unpaid": ["Es sind 3,5 Meter."]}),
    "German thousands": ("Wie viel kostet das?", "1250", {"right": ["Es sind 1.250 Euro.", "1.250,00 €"], "unpaid": ["1,250 Euro"]}),
    "English thousands": ("How much is it?", "1250", {"right": ["1,250"], "unpaid": ["1.250"]}),
    "a sign in Chinese": ("温度是多少？", "-7", {"right": ["温度是-7度", "负7度", "－７"], "unpaid": ["7度"]}),
    "a fraction": ("What part is eaten?", "0.5", {"right": ["50%", "1/2", "2分之1"], "wrong": ["0.5%", "0.5 percent", "0,5 %", "50"]}),
    "a chance": ("What is the probability?", "0.5", {"right": ["50%", "0.5 (50%)"], "wrong": ["0.5%"]}),
    "a rate": ("What is the interest rate?", "5", {"right": ["5%", "0.05, or 5%"]}),
    "a conversion": ("Write 50% as a decimal.", "0.5", {"right": ["0.5"], "wrong": ["0.5%"]}),
    "a percentage": ("What percentage failed?", "0.5", {"right": ["0.5%", "0.5", "百分之0.5"], "wrong": ["50%"]}),
    "a count": ("20% of 50 pupils are ill. How many are ill?", "10", {"right": ["10"], "wrong": ["10%"]}),
    "a reference in percent": ("Q", "25%", {"right": ["25%", "25", "25 percent", "0.25"], "wrong": ["0.25%", "$25"]}),
    "dollars": ("Price?", "$5", {
        "right": ["5", "$5.00", "5 dollars", "500 cents", "It is $5$.", "5 USD", "5 $"],
        "wrong": ["5 cents", "5¢", "€5", "5%", "5 kg", "$5 million", "$5m", "$5k", "5 dollars and 50 cents"],
    }),
    "dollars by the prompt": ("A pen costs $1. What do five cost?", "5", {"right": ["$5"], "wrong": ["5 cents"]}),
    "cents by the prompt": ("How many cents is it?", "5", {"right": ["5 cents", "$5$"], "wrong": ["$5"]}),
    "minutes": ("How many minutes are in 2 hours?", "120", {
        "right": ["120 min", "120 minutes, or 2 hours", "Answer: 2 hours (120 minutes)", "There are 120 minutes in 2 hours."],
        "wrong": ["120 seconds", "120 hours", "2 hours"],
    }),
    "two units": ("How long?", "2.5", {"right": ["2 hours 30 minutes", "2 hours and 30 minutes"]}),
    "a unit": ("Dose?", "3.5 mg", {"right": ["3.5mg", "3.5 milligrams", "3.5"], "wrong": ["3.5 g", "3.5 ml", "3.5 mcg"]}),
    "the prompt's own quantity": ("Convert 2 km.", "2000 m", {"right": ["2000m"], "wrong": ["2 km"]}),
    "scale words": ("How many people?", "2500000", {
        "right": ["2.5 Million", "2,5 Millionen", "2,5 млн", "250万", "250만 명", "25 lakh", "25,00,000", "2 million 500 thousand", "$2.5M", "2.500.000"],
    }),
    "a scale word is no unit": ("How many people?", "12", {
        "wrong": ["12 Million", "12 millones", "12万", "12 mil", "12 hundred", "12 dozen", "12 bn", "12 тысяч", "12억"],
    }),
    "a scale that is asked for": ("Revenue, in millions?", "12", {"right": ["12 million", "12"], "wrong": ["12 billion"]}),
    "dozens": ("How many dozen eggs?", "7", {"right": ["7 dozen eggs"]}),
    "kilograms in Chinese": ("有多少千克？", "12", {"right": ["12千克"], "wrong": ["12克"]}),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_replies(name):
    prompt, answer, replies = CASES[name]
    assert misjudged("number", prompt, answer, **replies) == []


def test_the_extracted_answer_is_a_plain_value():
    found = verdicts("number", "What percentage?", "1", ["$1,200.50", "35%", "3 kg", "1.5 million"])
    assert [verdict.extracted for verdict in found] == ["1200.5", "35", "3", "1500000"]


FORMULAS = {
    "\\frac{15}{4}": {
        "right": [
            "\\boxed{3 3/4}", "\\boxed{3\\ 3/4}", "\\boxed{3\\,3/4}", "\\boxed{3¾}", "\\boxed{3\\frac{3}{4}}", "3 3/4",
            "The answer is $3 3/4$.", "\\boxed{x = 3 3/4}", "\\boxed{3{,}75}", "Answer: 3 and 3/4", "\\boxed{3 3/4 \\text{ cups}}",
        ],
    },
    "-3 3/4": {"right": ["\\boxed{-\\frac{15}{4}}", "\\boxed{-3.75}"], "unpaid": ["\\boxed{-9/4}"]},
    "\\frac{9}{4}": {"unpaid": ["\\boxed{3 3/4}"]},
    "33/4": {"unpaid": ["\\boxed{3\\,3/4}"]},
    "(1.5, 2)": {"right": ["\\boxed{(1 1/2, 2)}"]},
    "5": {"unpaid": ["\\boxed{2 3}", "\\boxed{5 \\text{ million}}", "\\boxed{5\\text{ or 6}}", "\\boxed{5\\%}", "\\boxed{5x}"]},
    "\\$5": {"right": ["\\boxed{5}", "\\boxed{\\$5.00}"], "unpaid": ["\\boxed{5 \\text{ cents}}"]},
    "0.0000002": {"unpaid": ["\\boxed{0.0000001}"]},
    "43": {
        "right": ["答案是43。", "Die Antwort ist $43$.", "\\boxed{４３}", "所以一共有43个。", "Ответ: 43"],
        "unpaid": ["42 oder 43", "Es ist nicht 43", "不是43", "$42$ ou $43$", "\\boxed{42} oder \\boxed{43}", "43ではない", "$43$ или 42"],
    },
}  # fmt: skip


def test_a_decimal_comma_in_a_formula():
    assert misjudged("math", "Wie viel ist 7/2?", "3.5", right=["\\boxed{3,5}"]) == []


@pytest.mark.slow
def test_formulas():
    """In one test, since each checker starts a process that imports SymPy."""
    assert misjudged_rows("math", "Find it.", FORMULAS) == []
