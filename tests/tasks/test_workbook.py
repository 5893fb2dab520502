import datetime

import openpyxl
import pytest
from helpers import Recorder

import etude
from etude import InputError
from etude.tasks.columns import Wanted
from etude.tasks.loading import Reading, load_prompts, load_tasks
from etude.tasks.readers.number_formats import shown_moment, shown_number

ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
MOMENT = datetime.datetime(2024, 3, 5, 14, 7, 9)


def save(rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, code in dict(formats).items():
        book.active[place].number_format = code
    book.save("a.xlsx")
    return "a.xlsx"


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (10 / 3, "0.00", "3.33"),
        (2.675, "0.00", "2.68"),
        (2.5, "0", "3"),
        (-0.001, "0.00", "0.00"),
        (1.5, "0.0##", "1.5"),
        (0.25, "#.00", "0.25"),
        (1 / 3, "0.0%", "33.3%"),
        (0.126, "0 %", "13 %"),
        (23.988, '"$"0.00', "$23.99"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-1234.5, ACCOUNTING, "-$1,234.50"),
        (0, ACCOUNTING, "$0.00"),
        (-5, "0.0;[Red]-0.0", "-5.0"),
        (1234567.8, "#,##0", "1,234,568"),
        (1234567, '0.0,,"M"', "1.2M"),
        (12345.678, "0.00E+00", "1.23E+04"),
        (0.0009996, "0.00E+00", "1.00E-03"),
        (12345, "##0.0E+0", "12.3E+3"),
        (42.0, "00000", "00042"),
        (12345678, "000\\-00\\-0000", "012-34-5678"),
        (3.333, '0.0" kg"', "3.3 kg"),
        (10 / 3, "# ?/?", "3 1/3"),
        (0.3, "# ?/4", "1/4"),
        (1500, '[>=1000]0.0,"k";0', "1.5k"),
        (10 / 3, "General", None),
        (7, "@", None),
    ],
)
def test_number_formats(value, code, text):
    assert shown_number(value, code) == text


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (MOMENT, "dd/mm/yyyy", "05/03/2024"),
        (MOMENT, "[$-409]mmmm\\ d\\,\\ yyyy;@", "March 5, 2024"),
        (MOMENT, "ddd d-mmm-yy h:mm AM/PM", "Tue 5-Mar-24 2:07 PM"),
        (MOMENT.time(), "mm:ss", "07:09"),
        (datetime.timedelta(hours=26, minutes=5), "[h]:mm", "26:05"),
        (MOMENT, "mm-dd-yy", None),
    ],
)
def test_date_formats(value, code, text):
    assert shown_moment(value, code) == text


def test_answers_and_replies_are_graded_as_shown():
    rows = [
        ["prompt", "answer", "reply"],
        ["a", 10 / 3, "3.33"],
        ["b", 1 / 3, "33.3%"],
        ["c", 23.988, "$23.99"],
        ["d", "0.67", 2 / 3],
        ["e", 12345.678, "12300"],
    ]
    formats = {"B2": "0.00", "B3": "0.0%", "B4": '"$"0.00', "C5": "0.00", "B6": "0.00E+00"}
    assert etude.grade(save(rows, formats), progress=False).accuracy == 1


def test_a_prompt_is_as_shown_but_its_cells_stay_numbers():
    file = save([["price", "gain"], [10 / 3, 1 / 8]], {"A2": "0.00", "B2": "0.0"})
    reading = Reading(Wanted(prompt_template="Buy at {price}?"))
    table, (task,) = load_prompts(file, reading, Recorder())
    assert task.prompt == "Buy at 3.33?"
    assert task.fields == table.rows[0] == pytest.approx({"price": 10 / 3, "gain": 1 / 8})


@pytest.mark.parametrize(
    "rows",
    [
        [["prompt", "answer"], ["q", "=1+1"]],
        [["prompt"], ['="q"&1']],
        [["question", "context", "answer"], ["q", '="c"&1', 2]],
        [["prompt", "answer"], ['="q"&1', "=1+1"], ["r", 2]],
    ],
)
def test_a_formula_with_no_stored_value_is_named(rows):
    with pytest.raises(InputError, match=r"row 2 has a formula .* Open and save it in a spread"):
        load_tasks(save(rows), Reading(), Recorder())


def test_formulas_that_nothing_reads_and_far_empty_cells_do_no_harm():
    rows = [["id", "prompt", "answer", "size"], ["=ROW()", "q", 2, "=LEN(B2)"]]
    file = save([*rows, [None, "Total", "=SUM(C2)"]], {"Z100000": "0.00", "XFD2": "0.00"})
    table, _ = load_prompts(file, Reading(), Recorder())
    assert table.rows == [{"id": None, "prompt": "q", "answer": 2, "size": None}]
