"""Fuzzes one reader of replies, and fails on a crash or a hang.

    python benchmarks/fuzz_readers.py number --seconds 600

A third of the time goes to long repetitive texts, which show a pattern that backtracks. The rest
goes to short ones, guided by coverage where atheris is installed (`pip install atheris`) and else
drawn at random. Times are processor time, so a busy machine changes only how long a run takes.
"""

import argparse
import importlib.util
import os
import random
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

Reader = Callable[[str, str], object]
"""Takes a reply and a prompt."""

NAMES = (
    "number",
    "math",
    "choice",
    "exact",
    "set",
    "f1",
    "json",
    "regex",
    "thinking",
    "code",
    "judge",
)
LONG, LONG_SHARE = 100_000, 1 / 3
HANG_SECONDS = 10
"""For one text. A linear reader takes about one for a long text, and a quadratic one far more."""
PIECES = (
    *" \n\t.,:;!?-+*/=^_%$#|&<>()[]{}\"'`\\~", "\n\n", "**", "```", "```json\n", "```python\n",
    "####", "0", "1", "12", "000", "3.5", "1,234", "1 234", "3/4", "1e9", "½", "²", "√", "π", "−",
    "٤٣", "４２", "万", " million", "A", "B", "a", "x", "k", "I", "A. ", "B) ", "(C)",
    "\nA. Red\nB. Blue", "Red", "option ", "Ⓐ", "Б", "İ", "ß", "\u0301", "\\boxed{", "\\frac{",
    "\\text{", "\\sqrt{", "\\,", "\\(", "\\)", "\\[", "\\]", "$$", "{,}", "<answer>", "</answer>",
    "Answer:", "The answer is ", "answer", "答案是", "です", "정답은 ", "Ответ — ", "Antwort: ",
    "。", "、", " or ", " and ", " of ", " to ", "not ", " is wrong", "No, wait", "Actually, ",
    "或", "不是", " oder ", "between ", " apples", " after ", "week ", " hours ", " cents", " kg",
    " percent", "How many ", "yes", "no", "<think>", "</think>", "<seed:think>", "<|channel|>",
    "<|im_end|>", "<reasoning>", "</reasoning>", "\nQuestion: ", "\nQ: ", "\nA: ", "\nUser: ",
    "\nAssistant: ", '{"a": ', "true", "null", '"\\ud800"', "\x00",
    " la", " o", " is",
)  # fmt: skip
PROMPTS = (
    "",
    "How many apples, in percent?",
    "Which?\nA. Red\nB. Blue\nC. 12",
    "Wie viel ist das?",
)


def finished(coroutine: Any) -> object:
    """The result of a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("the reader waited")


def readers() -> dict[str, Reader]:
    """Imported late, so that atheris can instrument them."""
    from etude.checkers import maths, reading
    from etude.checkers.base import AnswerChecker
    from etude.checkers.choosing import choose_checker
    from etude.checkers.code.base import code_blocks
    from etude.checkers.judge import ruling_in
    from etude.checkers.pairwise import preferred_in
    from etude.checkers.specs import bare_checker, parse_specs
    from etude.core.attempt import Attempt
    from etude.core.errors import InputError
    from etude.core.messages import Message
    from etude.core.task import Task

    def checking(name: str, answer: str) -> Reader:
        checker = bare_checker(parse_specs(name)[0])
        assert isinstance(checker, AnswerChecker)

        def read(reply: str, prompt: str) -> None:
            task = Task("", (Message.of("user", prompt),), (answer,))
            checker.mentions(reply, task)
            if name == "math":  # Its algebra runs in a process that is killed when it hangs.
                extracted = checker.extract(checker.answering(reply, task), prompt)
                maths.plain_ruling(extracted or "", answer, prompt)
            else:
                assert 0 <= finished(checker(task, Attempt(reply))).score <= 1
            if name != "regex" and reply.strip():  # Any text may also be a reference.
                as_reference = Task("", task.messages, (reply,))
                with suppress(InputError):
                    checker.validate(as_reference)
                with suppress(InputError):
                    choose_checker([as_reference])

        return read

    patterns = checking("regex", r"\d+ \w+"), checking(r"regex:<answer>(\w{1,9})</answer>", "12")
    return {
        "number": checking("number", "$12"),
        "math": checking("math", "3 3/4"),
        "choice": checking("choice", "A"),
        "exact": checking("exact", "red"),
        "set": checking("set", "red, salt and pepper"),
        "f1": checking("f1", "12 kg of apples"),
        "json": checking("json", '{"a": 1}'),
        "regex": lambda reply, prompt: [read(reply, prompt) for read in patterns],
        "thinking": reading.answer_part,
        "code": lambda reply, prompt: code_blocks(reply),
        "judge": lambda reply, prompt: (ruling_in(reply), preferred_in(reply)),
    }


def shown(text: str) -> str:
    return (
        ascii(text) if len(text) <= 300 else f"{text[:60]!a} … {text[-30:]!a}, {len(text):,} long"
    )


@dataclass
class Trial:
    """Runs a reader on texts, and keeps count."""

    name: str
    read: Reader
    executions: int = 0
    long_ones: int = 0
    slowest: tuple[float, str] = (0.0, "")

    def __call__(self, reply: str, prompt: str) -> None:
        started = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            self.read(reply, prompt)
        except Exception:
            traceback.print_exc()
            self.end(f"FAILED on the reply {shown(reply)} to {shown(prompt)}")
        signal.setitimer(signal.ITIMER_PROF, 0)
        self.executions += 1
        self.slowest = max(
            self.slowest, (time.process_time() - started, max(reply, prompt, key=len))
        )

    def end(self, failure: str = "") -> NoReturn:
        """Exits at once, since libFuzzer never returns."""
        seconds, text = self.slowest
        print(f"{self.name}: {self.executions:,} executions, {self.long_ones:,} of them long")
        print(f"slowest: {seconds:.3f} s on {shown(text)}")
        print(failure or "no crash and no hang", flush=True)
        os._exit(1 if failure else 0)


def hang(*_: object) -> NoReturn:
    raise RuntimeError(f"one text took more than {HANG_SECONDS} s")


def drawn(draw: random.Random, most: int) -> str:
    return "".join(draw.choices(PIECES, k=draw.randint(0, most)))


def long_text(draw: random.Random) -> str:
    """A few pieces many times over, between an opening and an ending that may not match."""
    unit = "".join(draw.choices(PIECES, k=draw.choice((1, 1, 2, 2, 3, 5))))
    return drawn(draw, 3) + unit * (LONG // len(unit)) + drawn(draw, 2)


def try_long_texts(trial: Trial, draw: random.Random, until: float) -> None:
    while time.process_time() < until:
        trial.long_ones += 1
        if draw.random() < 0.15:
            trial(drawn(draw, 8), long_text(draw))
        else:
            trial(long_text(draw), draw.choice(PROMPTS))


def decoded(data: bytes) -> tuple[str, str]:
    """A reply and a prompt. A byte is one piece or else one character, so that a mutation of a
    byte reaches the words that the readers look for."""
    reply, _, prompt = data[1:].partition(b"\xff")
    texts = (
        "".join(
            PIECES[byte] if byte < len(PIECES) else chr(byte - len(PIECES) + 32) for byte in part
        )
        for part in (reply, prompt)
    )
    return next(texts), PROMPTS[sum(data[:1]) % len(PROMPTS)] + next(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reader", choices=NAMES)
    parser.add_argument("--seconds", type=float, default=600, help="of processor time")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    atheris = importlib.import_module("atheris") if importlib.util.find_spec("atheris") else None
    with atheris.instrument_imports(include=["etude"]) if atheris else nullcontext():
        trial = Trial(args.reader, readers()[args.reader])
    signal.signal(signal.SIGPROF, hang)
    draw, started = random.Random(args.seed), time.process_time()
    try_long_texts(trial, draw, started + args.seconds * LONG_SHARE)

    def try_bytes(data: bytes) -> None:
        trial(*decoded(data))
        if time.process_time() > started + args.seconds:
            trial.end()

    print("short texts:", "guided by coverage" if atheris else "at random", flush=True)
    if atheris:
        flags = [f"-seed={args.seed}", "-max_len=96", "-len_control=0", "-verbosity=0"]
        atheris.Setup([sys.argv[0], *flags], try_bytes)
        atheris.Fuzz()
    while True:
        try_bytes(draw.randbytes(draw.randint(0, 40)))


if __name__ == "__main__":
    main()
