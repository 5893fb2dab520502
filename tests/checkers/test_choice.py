import pytest
from helpers import task
from verdicts import misjudged, verdicts

from etude.checkers.choosing import choose_checker
from etude.checkers.options import options

FUSES = "Which fuse?\nA. Red\nB. Blue\nC. Grey\nD. White"
EVEN = "Which are even? Name all.\nA. 2\nB. 3\nC. 4\nD. 6"


def test_a_stray_letter_is_no_choice():
    replies = [
        "The lamp draws 4 A, so we need", "Point D lies on the wire, and then", "Taking part (b) first, we",
        "The current is 4 A.", "It is 20 °C.", "Water boils at 100 C.", "Oranges have vitamin C.", "D lies on the wire",
        "Let B be the field, and", "C is the capacitance, so", "We have C = 3 here.", "So D lies between them and",
        "Let us look at option B first, we", "Consider option C.", "Answer: The lamp draws 4 A", "f(a) is large",
        "In the U.S.A. they differ", "We need a plan B.", "The matrix $A$ has rank two", "B-cells divide", "See figure C.",
        "The line through A and B meets it", "Triangle ABC is acute", "If B, then the wire melts", "C++ is fast",
        "Der Punkt D liegt auf dem Draht", "点D在导线上", "C. elegans is a worm", "D. H. Lawrence wrote", "(a) First we find the current",
        "The value is C, in coulombs, and", "A, B and C are points on a line, so",
    ]  # fmt: skip
    assert misjudged("choice", FUSES, "A", no_answer=replies) == []


def test_ways_to_choose():
    right = [
        "B", "b.", "**B**", "[B]", "'B'", "B: Blue", "B - Blue", "B Blue", "B (Blue)", "B)Blue", "Ｂ", "（Ｂ）", "Ⓑ",
        "B, because it is rated higher.", "B\nIt is rated higher.", "It's B.", "I think it is B.", "I'd go with B.",
        "My choice is B.", "I would say B", "It must be B.", "The lamp draws 4 A, so B.", "Option B.", "I believe (B).",
        "The fuse that fits is **B**.", "The best fuse is B) Blue, as it is rated higher.", "Option B is rated higher.",
        "After some thought:\n\nB", "B is the only one that fits.", "Point D is live. The answer is B.",
        "The answer is B, and C is too weak.", "B. The others melt.", "Blue.", "I think B", "Looks like B",
        "Answer - B", "The answer is Blue because it is rated higher.",
        "Based on the rating, B.", "The answer is option B", "Answer: (b) Blue", "B would be the best.",
        "A. Red - wrong\nB. Blue - correct\nC. Grey - wrong", "The answer is B as A melts.", "Answer: B\n\nA. Red melts.",
        "Die Antwort ist B.", "Es ist B.", "La réponse est B", "C'est B.", "Respuesta: B", "Ответ: B", "答案是B", "答案：B。",
        "故选B。", "我选择B", "B选项正确", "答えはBです。", "Bです", "정답은 B입니다.", "Nicht A, sondern B.",
    ]  # fmt: skip
    unpaid = [
        "A oder B", "B ou C", "B o C", "A of B", "A или B", "A或B", "AかB", "A 또는 B", "Es ist nicht B.", "不是B",
        "Bではありません", "答案是B或C", "Answer: B/C", "Answer: B\nor C", "Answer:\nB\nC", "A and B are wrong.", "BC",
        "B is correct. C is correct.", "Anything but B.", "\\boxed{A}, \\boxed{B}", "Answer: B\nAnswer: none of them",
        "Answer: B\nAnswer: E", "Maybe it is A. Maybe it is B.",
    ]  # fmt: skip
    assert misjudged("choice", FUSES, "B", right=right, no_answer=unpaid) == []


@pytest.mark.parametrize(
    "listing",
    [
        "\nA)Mars\nB)Saturn", "\nA.Mars\nB.Saturn", "\nA:Mars\nB:Saturn", "\n(A)Mars\n(B)Saturn", "\n[a]Mars\n[b]Saturn",
        "\nA - Mars\nB - Saturn", "\nA-Mars\nB-Saturn", "\nA – Mars\nB – Saturn", "\nA、Mars\nB、Saturn", "\nＡ．Mars\nＢ．Saturn",
        "\n（A）Mars\n（B）Saturn", "\n【A】Mars\n【B】Saturn", "\nA：Mars\nB：Saturn", "\nA。Mars\nB。Saturn", "\nⒶ Mars\nⒷ Saturn",
        "\n**A.** Mars\n**B.** Saturn", "\n- **A**: Mars\n- **B**: Saturn", "\nA.) Mars\nB.) Saturn", "\nA\tMars\nB\tSaturn",
        "\nA Mars\nB Saturn", "\n<A> Mars\n<B> Saturn", "\nA, Mars\nB, Saturn", "\nA = Mars\nB = Saturn", "\nA ) Mars\nB ) Saturn",
        " A)Mars B)Saturn", " (a) Mars, (b) Saturn", "A.Mars B.Saturn", " A、Mars B、Saturn", "\r\nA)Mars\r\nB)Saturn\r\n",
        "\nOption A: Mars\nOption B: Saturn",
    ],
)  # fmt: skip
def test_labels_with_any_stop(listing):
    prompt = f"Which planet has rings?{listing}"
    assert options(prompt) == {"A": "mars", "B": "saturn"}
    assert choose_checker([task(prompt, "B")])[0] == "choice"
    assert misjudged("choice", prompt, "B", right=["B) Saturn", "Saturn"], wrong=["Mars"]) == []


def test_other_layouts():
    assert list(options("Which?\nA. one  B. two\nC. three  D. four")) == list("ABCD")
    assert options("哪个有环？A.火星B.土星") == {"A": "火星", "B": "土星"}
    russian = "У какой планеты кольца?\nА) Марс\nБ) Сатурн\nВ) Венера"
    assert misjudged("choice", russian, "Б", right=["Ответ: Б", "б)", "Сатурн"], wrong=["В"]) == []
    assert options("A man walks in.\nBut why?") == {}


@pytest.mark.parametrize(
    "answer", ["A, C, D", "ACD", "D,C,A", "A, C and D", '["A", "C", "D"]', "a;c;d", "A C D"]
)
def test_several_right_options_are_a_set(answer):
    assert choose_checker([task(EVEN, answer), task(EVEN, "B")])[0] == "choice"
    assert misjudged(
        "choice", EVEN, answer,
        right=[
            "Answer: A, C, and D", "D, A, C", "ACD", "A C D", "The answers are A, C and D.", "A, C and D are even.",
            "(A), (C), (D)", "A. 2\nC. 4\nD. 6", "Answer:\n- A\n- C\n- D", "A. 2, C. 4, and D. 6", "2, 4 and 6", "\\boxed{A, C, D}",
            "\\boxed{A}, \\boxed{C}, \\boxed{D}", "答案：ACD", "A、C和D", "A, C und D", '["A", "C", "D"]', "a, c, d",
            "Answer: A, C and D, since B is odd.", "Options A, C, and D are correct. B is odd.", "A, C, D, not B",
        ],
        unpaid=["A", "A, C", "A, B, C, D", "A, C or D", "Answer: A and C", "Answer: A, C, D or B"],
    ) == []  # fmt: skip


def test_a_set_has_one_spelling():
    assert verdicts("choice", EVEN, "A, C", ["C and A"])[0].extracted == "A, C"
