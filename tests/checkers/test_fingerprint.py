"""A checker's fingerprint changes with whatever decides its verdicts, and with nothing else."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from etude.checkers.fingerprint import stable_part
from etude.checkers.specs import Conditions, files_digest, parse_specs

CELL = """
import dataclasses, functools, re
import numpy as np
import etude

LIMIT, WORDS, WEIGHTS, UNUSED = 3, {"ant", "bee", "cow"}, np.array([0.25, 2.0]), "idle"
PATTERN = re.compile("x+")

@functools.cache
def helper(text):
    return len(text) < LIMIT or helper(text[1:])

@dataclasses.dataclass
class Rule:
    bonus: float
    def __call__(self, reply, task):
        return self.bonus * self.factor
    @property
    def factor(self):
        return 11

def make(offset):
    def reward(reply, task, scale=12, *, rule=Rule(13), extra=0):
        found = any(word in WORDS for word in reply.split()) or PATTERN.search(reply)
        return helper(reply) * scale + offset + rule(reply, task) + WEIGHTS[0] - bool(found)
    return reward

check = etude.from_trl(functools.partial(make(14), extra=15))
"""


def digest(checker, **conditions):
    return files_digest(parse_specs(checker), Conditions(**conditions))


def of_cell(source):
    exec(source, names := {"__name__": "__main__"})
    return digest(names["check"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ offset", "- offset"),
        ("= 3,", "= 4,"),
        ("cow", "dog"),
        ("0.25", "0.5"),
        ("x+", "y+"),
        ("< LIMIT", "<= LIMIT"),
        *((str(number), "99") for number in range(11, 16)),
    ],
)
def test_an_edit_to_anything_that_a_function_uses_is_noticed(old, new):
    assert stable_part(of_cell(CELL.replace(old, new))) != stable_part(of_cell(CELL))


def test_other_edits_and_other_processes_change_nothing():
    assert of_cell(f"# A comment\n{CELL.replace('idle', 'other')}") == of_cell(CELL)
    script = (
        f"{CELL}\nfrom etude.checkers.specs import files_digest, parse_specs\n"
        "print(files_digest(parse_specs(check)))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == of_cell(CELL)


def test_what_cannot_be_covered_never_passes_for_unchanged(write):
    lock, huge = threading.Lock(), bytes(2**27)
    file = write("c.py", "import os\ndef check(reply, task): return os.environ['X'] == reply")
    for checker in (lambda reply, task: lock, lambda reply, task: huge, f"{file}:check"):
        first, second = digest(checker), digest(checker)
        assert first != second and stable_part(first) == stable_part(second)


@pytest.mark.parametrize("edited", ["c.py", "near.py", "rules/deep.py", "words.txt"])
def test_a_files_neighbours_and_data_count(write, edited):
    Path("rules").mkdir()
    write("c.py", "import json, near\ndef check(reply, task): return near.ok(reply)")
    write("near.py", "def ok(reply):\n    from rules import deep\n    return reply in deep.WORDS")
    write("rules/deep.py", "WORDS = open('words.txt').read()")
    write("words.txt", "ant")
    before = digest("c.py:check")
    write("unrelated.py", "X = 1")
    assert digest("c.py:check") == before
    write(edited, Path(edited).read_text() + "\n")
    assert digest("c.py:check") != before


def test_the_judge_and_the_rules_count(write):
    rubric, usual = write("rubric.md", "It is kind."), Conditions(judge_model="a")
    specs = parse_specs(f"judge:{rubric}")
    changes = [{}, {"judge_model": "b"}, {"judge_url": "u"}, {"score_truncated": True}]
    found = {files_digest(specs, replace(usual, **change)) for change in changes}
    write("rubric.md", "It is brief.")
    assert len(found | {files_digest(specs, usual)}) == 5
    assert digest("python-tests", timeout=1) != digest("python-tests")
    assert digest("number", timeout=1, judge_model="a") == digest("number")
