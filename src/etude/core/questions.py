"""The labels that head questions, turns and answers, and whether two questions are the same."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Self


def _words(text: str) -> frozenset[str]:
    return frozenset(word.strip() for word in text.split(","))


QUESTION_LABELS = _words(
    "q, question, problem, exercise, task, instruction, input, prompt, query, example, puzzle,"
    "riddle, problem statement, word problem, math problem,"
    "pregunta, problema, ejercicio, pergunta, questão, exercício, domanda, esercizio, problème,"
    "exercice, frage, aufgabe, vraag, opgave, fråga, spørgsmål, spørsmål, kysymys, pytanie,"
    "zadanie, otázka, kérdés, întrebare, soru, pertanyaan, soal, swali, câu hỏi, bài toán, вопрос,"
    "задача, задание, питання, ερώτηση, שאלה, سؤال, السؤال, سوال, प्रश्न, सवाल, প্রশ্ন, ప్రశ్న,"
    "คำถาม, โจทย์, 问题, 問題, 题目, 題目, 问, 問, 質問, 질문, 문제"
)
TURN_LABELS = _words(
    "user, human, usuario, usuário, utilisateur, benutzer, nutzer, utente, gebruiker, użytkownik,"
    "kullanıcı, пользователь, 用户, 用戶, 人类, ユーザー, 사용자"
)
ANSWER_LABELS = _words(
    "a, ans, answer, final answer, assistant, ai, response, output, result, respuesta, resposta,"
    "risposta, réponse, antwort, antwoord, svar, vastaus, odpowiedź, odpověď, válasz, răspuns,"
    "cevap, jawaban, jibu, đáp án, trả lời, ответ, відповідь, απάντηση, תשובה, الجواب, الإجابة,"
    "پاسخ, उत्तर, উত্তর, సమాధానం, คำตอบ, 答案, 答, 答え, 回答, 助手, 답, 정답, 답변"
)
_WORKING_LABELS = _words("step, note, hint, solution, explanation, reasoning, option, choice")

_LABEL = re.compile(
    r"[ \t]{0,3}(?:\d{1,3}[.)] )?(?P<dress>(?:[#>*_\[【<]|\\textbf\{|(?<=[#>]) ){0,9})"
    r"(?P<is_new>(?i:new|next|another|similar|practice|bonus) )?"
    r"(?P<name>[^\W\d_][^\d:：#*_\[\]【】<>{}().?!,=\n]{0,23}+)"
    r"(?P<number>[#(]?\d{1,4}(?:\.\d{1,2})?\)?)?[*_} ]{0,3}"
    r"(?P<stop>[:：\]】>.)]|\s*$)[*_}:： ]{0,4}"
)
_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[\u3040-\u9fff]|[^\W\d_]+|[+*/^×÷]|-(?![^\W\d])")
_OPERATORS = {"times": "*", "multiplied": "*", "×": "*", "÷": "/", "plus": "+", "minus": "-"}
_FILLERS = _words(
    "a, an, the, of, to, in, by, is, are, was, be, do, does, s, what, which, how, much, many,"
    "find, compute, calculate, evaluate, solve, value, result, equal, again, x"
)
NEW_WORD_SHARE = 0.15
"""A question that is asked again may have this share of new words, and no new number."""


@dataclass(frozen=True, slots=True)
class Label:
    """As in `Problem 2:`, `**Q:**`, `[Question]` or `## Task`, with the rest of its line.

    Attributes:
        is_new: It calls itself new, as `Next question:` does.
    """

    name: str
    number: str
    rest: str
    is_new: bool

    @classmethod
    def of(cls, line: str) -> Self | None:
        if not (found := _LABEL.match(line)):
            return None
        stop = found["stop"].strip()
        if stop not in (":", "：") and not (found["dress"] or found["number"]):
            return None
        name, number = found["name"].strip().casefold(), found["number"] or ""
        return cls(name, number.strip("#()"), line[found.end() :].strip(), bool(found["is_new"]))


@dataclass(frozen=True, slots=True)
class Wording:
    """What a text asks, without its grammar."""

    words: tuple[str, ...]
    figures: tuple[str, ...]
    """Its numbers and operators, in order."""

    @classmethod
    def of(cls, text: str) -> Self:
        plain = unicodedata.normalize("NFKC", text).casefold().replace("**", "")
        tokens = [_OPERATORS.get(token, token) for token in _TOKEN.findall(plain)]
        words = (token for token in tokens if token.isalpha() and token not in _FILLERS)
        figures = (token.replace(",", "") for token in tokens if not token.isalpha())
        return cls(tuple(words), tuple(figures))

    @property
    def numbers(self) -> set[str]:
        return {figure for figure in self.figures if figure[0].isdigit()}


class Asked:
    """What a prompt asks, and the labels that it uses.

    Attributes:
        labels: Those that head its questions.
        has_examples: Whether it begins with answered questions.
        cue: The label that it ends with, for the reply to fill in, or "".
        parts: Its numbered labels.
        question: Its last question, without any worked examples before it.
    """

    def __init__(self, prompt: str) -> None:
        lines = prompt.strip().split("\n")
        labelled = {i: label for i, line in enumerate(lines) if (label := Label.of(line))}
        last = labelled.get(len(lines) - 1)
        self.cue = last.name if last and not last.rest else ""
        self.parts = {(label.name, label.number) for label in labelled.values() if label.number}

        # Single letters head options.
        others = ANSWER_LABELS | _WORKING_LABELS | {self.cue}
        heads = {
            i: label.name
            for i, label in labelled.items()
            if label.name in QUESTION_LABELS or (len(label.name) > 1 and label.name not in others)
        }
        counts = Counter(heads.values())
        repeated = [name for name, times in counts.items() if times > 1]
        has_answers = any(label.name in ANSWER_LABELS for label in labelled.values())
        self.has_examples = bool(repeated and (self.cue or has_answers))
        self.labels = {*repeated[:1], *(QUESTION_LABELS & counts.keys())}
        if not repeated and heads and (self.cue or 0 in heads):
            self.labels.add(next(iter(heads.values())))

        first = next((name for name in heads.values() if name in self.labels), None)
        start = max((i for i, name in heads.items() if name == first), default=0)
        if first is not None and counts[first] == 1:
            start = 0
        self.question = "\n".join(lines[start:])
        self._wording = Wording.of(self.question)
        self._figures = "".join(f"{figure} " for figure in self._wording.figures)
        self.words, self.numbers = set(self._wording.words), self._wording.numbers

    def is_repeated_by(self, wording: Wording) -> bool:
        new_words = sum(word not in self.words for word in wording.words)
        if new_words > NEW_WORD_SHARE * len(wording.words):
            return False
        if len(wording.words) > 3:  # A story may be retold in another order.
            return wording.numbers <= self.numbers
        figures = "".join(f"{figure} " for figure in wording.figures)
        return f" {figures}" in f" {self._figures}"
