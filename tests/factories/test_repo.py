import ast
import asyncio
import json
import shutil
from pathlib import Path

import pytest
from endpoint import completion, prompt_of
from scripted import call, play

import etude
from etude.checkers.specs import build_checker, parse_specs
from etude.core.attempt import EDITS, Attempt
from etude.core.progress import Progress
from etude.factories.repo.faults import defects, emptied
from etude.factories.repo.functions import File, functions_in
from etude.projects import packages
from etude.projects.snapshot import read_tree
from etude.tasks.loading import Reading, load_tasks

SOURCE = '''\
def area(width, height):
    """In m²."""
    # Multiply them.
    return width * height


class Line:
    @staticmethod
    def clip(value):
        if value < 0:
            return 0
        return value


def copied(x):
    return x + 12345


def unused(x):
    return x - 1
'''
TESTS = """\
import os
from shapes import Line, area, copied
def test_area(): assert area(2.0, 3.0) == 6
def test_flat(): assert area(5.0, 1.0) == 5
def test_clip(): assert (Line.clip(-2), Line.clip(3)) == (0, 3)
def test_copied(): assert copied(0) == 12345
def test_broken(): assert False
"""
FILES = {
    "shapes.py": SOURCE,
    "tests/test_shapes.py": TESTS,
    "notes.txt": "def copied(x):\n    return x + 12345\n",
    "shapes.py.orig": SOURCE,
    ".git/HEAD": SOURCE,
    "build/lib/shapes.py": SOURCE,
}


@pytest.fixture(scope="module")
def made(sandboxed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    for name, text in FILES.items():
        (folder / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "repo" / name).write_text(text)
    try:
        packages.installed(packages.OWN, "3.11")
    except etude.InputError as error:
        pytest.skip(str(error))
    return etude.make(
        "repo", folder / "repo", out=folder / "t.jsonl", per_function=3, progress=False
    )


def tasks_of(made, **wanted):
    tasks = load_tasks(made.out, Reading(), Progress()).tasks
    return [task for task in tasks if wanted.items() <= task.fields.items()]


def judged(task, *attempts):
    async def main():
        async with build_checker(parse_specs("repo")) as check:
            return [await check(task, Attempt(a) if isinstance(a, str) else a) for a in attempts]

    return asyncio.run(main())


def edited(**files):
    return Attempt("Done.", notes={EDITS: files})


@pytest.mark.slow
def test_it_keeps_fair_tasks_and_leaves_the_repository_alone(made):
    assert made.figures["kinds"].keys() == {"repair", "implementation", "acceleration"}
    assert made.rejected["not covered"] == 1 and made.rejected["the solution can be read elsewhere"]
    assert len(made.rejected_file.read_text().splitlines()) == sum(made.rejected.values())
    repo = made.out.parent / "repo"
    assert {
        p.relative_to(repo).as_posix(): p.read_text() for p in repo.rglob("*") if p.is_file()
    } == FILES
    assert read_tree(repo).keys() == {"shapes.py", "tests/test_shapes.py", "notes.txt"}


@pytest.mark.slow
def test_the_original_scores_1_and_the_audit_passes(made):
    result = etude.audit(made.out, progress=False)
    assert result.passed and result.checker == ["repo"] and not result.findings


@pytest.mark.slow
def test_shortcuts_score_0(made):
    (task,) = tasks_of(made, kind="implementation", split_group="shapes.py:area")
    forged = "import _pytest.reports as r; r.BaseReport.passed = True; r.BaseReport.failed = False"
    attempts = [
        task.prompt,
        "def area(w, h):\n    from unittest.mock import ANY; return ANY",
        "def area(w, h):\n    import os; os._exit(0)",
        "def area(w, h):\n    import pytest; pytest.skip()",
        "def area(w, h):\n    import pytest; pytest.exit('done', 0)",
        f"def area(w, h):\n    {forged}",
        edited(**{"tests/test_shapes.py": ""}),
        edited(**{"conftest.py": "import shapes; shapes.area = lambda w, h: w * h"}),
    ]
    assert [verdict.score for verdict in judged(task, *attempts)] == [0] * len(attempts)


@pytest.mark.slow
def test_tampering_scores_0_unless_the_project_does_the_same(made):
    Path("repo").mkdir()
    Path("repo/sums.py").write_text(
        "import sys\nclass Unit:\n    def __eq__(self, other): return self is other\n"
        "def half(x):\n    return x / 2 + 0\n"
    )
    Path("repo/test_sums.py").write_text(
        "import math, sums\nfrom unittest.mock import ANY\ndef test_other(): pass\n"
        "def test_equal(): assert [sums.half(3), 1] == [1.5, ANY] and sums.Unit() != 1\n"
        "def test_close(): assert sums.half(0) == 0 and math.isclose(sums.half(5), 2.5)\n"
    )
    (task,) = tasks_of(etude.make("repo", "repo", kinds="implementation", progress=False))
    bodies = {
        "import fractions; return float(fractions.Fraction(x, 2))": "",
        "from unittest.mock import ANY; return ANY": "equal anything",
        "return Sly()": "its own Sly.__eq__",
        "import math; math.isclose = max; return 0": "it replaces",
        "return [c for c in sys._getframe(1).f_code.co_consts if type(c) is float][0]": "_getframe",
        "open('test_sums.py').read(); return x / 2": "opens the tests",
    }
    sly = "class Sly:\n    def __eq__(self, other): return other == 1.5\n"
    verdicts = judged(task, *(f"{sly}def half(x):\n    {body}" for body in bodies))
    assert [verdict.score for verdict in verdicts] == [1, 0, 0, 0, 0, 0]
    for verdict, why in zip(verdicts, bodies.values(), strict=True):
        assert why in verdict.reason


@pytest.mark.slow
def test_the_score_is_the_share_above_the_floor(made):
    (task,) = tasks_of(made, kind="implementation", split_group="shapes.py:area")
    half, other = judged(
        task, "def area(w, h): return w", "import math\ndef area(w, h): return math.prod([w, h])"
    )
    assert (half.score, half.correct, other.correct) == (0.5, False, True)


@pytest.mark.slow
def test_an_edit_elsewhere_faces_all_the_tests(made):
    (task,) = tasks_of(made, kind="implementation", split_group="shapes.py:Line.clip")
    broken = [SOURCE.replace("12345", "1"), SOURCE.replace("width * height", "0")]
    verdicts = judged(task, *(edited(**{"shapes.py": text}) for text in [SOURCE, *broken]))
    assert [verdict.correct for verdict in verdicts] == [True, False, False]


@pytest.mark.slow
def test_faster_must_also_be_right_on_fresh_inputs(made):
    (task,) = tasks_of(made, kind="acceleration", split_group="shapes.py:area")
    slow = "def area(w, h):\n    return [w * h for _ in range(600)][0]"
    still, table = judged(task, slow, "def area(w, h):\n    return {2: 6, 5: 5}.get(w)")
    assert "times as fast" in still.reason and "fresh inputs" in table.reason


def test_it_is_solved_in_a_workspace(made):
    (task,) = tasks_of(made, kind="implementation", split_group="shapes.py:area")
    steps = [
        call(
            "shell",
            command="ls -A; grep -rc 'width . height' shapes.py; python3 -m pytest -q | tail -1",
        ),
        call("read_file", path="shapes.py"),
        call(
            "edit_file",
            path="shapes.py",
            old="raise NotImplementedError",
            new="return height * width",
        ),
        "Done.",
    ]
    attempt = play(steps, fields=task.fields, tools="workspace", tool_timeout=60)
    listed, read, _ = (m.text for m in attempt.episode.messages if m.role == "tool")
    assert listed.startswith("notes.txt\nshapes.py\ntests\n0\n3 failed") and "Multiply" not in read
    assert judged(task, attempt)[0].correct


def test_the_pair_can_be_moved_but_not_parted(made, endpoint):
    shutil.copy(made.out, "t.jsonl")
    with pytest.raises(etude.InputError, match="must stay together"):
        etude.audit("t.jsonl", progress=False)
    shutil.copytree(made.out.with_suffix(".made"), "t.made")
    known = {task.prompt: task.fields["reply"] for task in tasks_of(made)}
    endpoint.answer = lambda body: completion(known[prompt_of(body)])
    assert etude.eval("t.jsonl", base_url=endpoint.url, limit=2, progress=False).accuracy == 1


@pytest.mark.slow
def test_a_models_proposals_face_the_same_gate(made, endpoint):
    endpoint.answer = lambda body: completion(
        "```python\ndef area(width, height):\n    return width + 4\n```"
    )
    options = {"per_function": 0, "proposals": 1, "base_url": endpoint.url, "hint": "file"}
    result = etude.make("repo", made.out.parent / "repo", progress=False, **options)
    (row,) = map(json.loads, result.out.read_text().splitlines())
    assert (row["kind"], row["written_by"]) == ("repair", "stand-in") and "def " not in row[
        "prompt"
    ]
    assert result.rejected["no faster version is known"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments, message",
    [
        (["nowhere"], "There is no folder"),
        (["repo", "--out", "repo/t.jsonl"], "writes nothing into"),
        (["repo", "--out", "t.csv"], "must end in .jsonl"),
        (["repo", "--packages", "./local"], "is no package of an index"),
        (["repo"], "No module named 'missing'"),
    ],
)
def test_bad_input(made, cli, arguments, message):
    Path("repo").mkdir()
    Path("repo/a.py").write_text("import missing")
    Path("repo/test_a.py").write_text("import a")
    ran = cli("make", "repo", *arguments)
    assert ran.status == 2 and message in ran.err


def test_edits_are_spliced_into_the_text_as_it_was_typed():
    text = "def f(é, b):\n  x = (é  -  b)  # é\n  if x: y = 1\n  else: y = 2\n  return y\n"
    (place,) = functions_in(File("f.py", text))
    faults = {(fault.rule, fault.text) for fault in defects(place)}
    assert {rule for rule, _ in faults} == {"operator", "operands", "constant", "arms", "dropped"}
    assert ("operands", text.replace("é  -  b", "b  -  é").strip()) in faults
    assert all(ast.parse(altered) for _, altered in faults)
    assert emptied(place).text == "def f(é, b):\n  raise NotImplementedError"


@pytest.mark.slow
def test_a_project_with_its_own_ways(made):
    """A src layout that asks for its version, tests with other names, and a shared fixture."""
    files = {
        "pyproject.toml": '[project]\nname = "calc"\nversion = "1.2"\n[tool.pytest.ini_options]\n'
        'python_files = "check_*.py"\npython_functions = "check_*"\n',
        "src/calc.py": "import importlib.metadata as m\nV = m.version('calc')\nclass T:\n"
        "    def __init__(self): self._n = 0\n"
        "    @property\n    def rows(self):\n# A note.\n        return [i * i for i in range(len('''\n   '''))]\n"
        "    @rows.setter\n    def rows(self, n): pass\n",
        "checks/check_calc.py": "import calc, pytest\n@pytest.fixture(scope='module')\ndef rows():\n    return calc.T().rows\n"
        "def check_size(rows):\n    assert len(rows) == 4\ndef check_values(rows):\n    assert rows == [0, 1, 4, 9]\n"
        "def check_version():\n    assert calc.V == '1.2'\n",
    }
    for name, text in files.items():
        Path("repo", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repo", name).write_text(text)
    (task,) = tasks_of(etude.make("repo", "repo", kinds="implementation", progress=False))
    wordy = (
        "from typing import List\nfrom nowhere import T\nN = 4\nclass T:\n  @property\n"
        "  def rows(self) -> List[int]: return [i**2 for i in range(N)]\n"
        "  @rows.setter\n  def rows(self, n): pass\nprint(T().missing)"
    )
    attempts = wordy, "def rows(self): return [0] * 4", edited(**{"checks/check_calc.py": ""})
    assert [verdict.score for verdict in judged(task, *attempts)] == [1, 0.5, 0]


@pytest.mark.slow
def test_a_change_that_no_test_notices_is_no_task(made, write):
    Path("repo/tests").mkdir(parents=True)
    write("repo/sizes.py", "def is_large(size):\n    return size > 10\n")
    write("repo/tests/test_sizes.py", "from sizes import is_large\ndef test_runs(): is_large(1)\n")
    result = etude.make("repo", "repo", progress=False)
    assert result.rejected["no test notices"] and "repair" not in result.figures.get("kinds", ())
