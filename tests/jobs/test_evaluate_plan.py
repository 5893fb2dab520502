"""Which tasks an evaluation asks, and when it refuses to go on."""

from pathlib import Path

import pytest
from helpers import teach
from tickets import copies, random_texts

import etude
from etude import InputError
from etude.store.record import NO_TASKS
from etude.store.run import RunFolder

ROWS = [("1", "1"), ("2", "2")]
TOOL = 'def double(n: int) -> int:\n    """Doubles it."""\n    return {}\n'


@pytest.fixture
def evaluate(endpoint):
    def evaluate(tasks=None, **options):
        return etude.eval(tasks, base_url=endpoint.url, progress=False, **options)

    return evaluate


@pytest.mark.slow
def test_rows_that_the_run_was_trained_on_are_left_out_and_their_copies_named(model, evaluate):
    rows = copies(random_texts(12, words=4), times=2)
    learned = rows[:16:2]
    run = teach("distill", model, learned, steps=1, holdout=0).run

    result = evaluate(rows, model=run)
    assert result.n == 16 and "Left out 8 tasks that the run was trained on." in result.warnings
    assert len(RunFolder(result.run).record().near_copies) == 8
    with pytest.raises(InputError, match="trained on all 8 tasks"):
        evaluate(learned, model=run)
    assert evaluate(learned, model=run, keep_trained=True).n == 8

    sample = evaluate(rows, model=run, limit=4)
    assert sample.n == 4 and evaluate(rows, model=run, limit=24, out=sample.run).n == 16


@pytest.mark.parametrize("edited", ["tool.py", "factor.py"])
def test_an_edited_tool_is_refused_on_resume(edited, write, evaluate):
    write("factor.py", "FACTOR = 2\n")
    write("tool.py", "import factor\n" + TOOL.format("n * factor.FACTOR"))
    run = evaluate(ROWS, tools="tool.py", temperature=1).run
    before = Path(edited).read_text()
    write(edited, before.replace("FACTOR", "FACTOR = 3; _" if edited == "factor.py" else "OTHER"))
    with pytest.raises(InputError, match=r"tool\.py has changed since"):
        evaluate(out=run, samples=2)
    write(edited, before)
    assert evaluate(out=run, samples=2).samples == 2


def test_edited_documents_are_refused_on_resume(write, evaluate):
    Path("notes").mkdir()
    write("notes/a.md", "One is one.")
    run = evaluate(ROWS, tools="search:notes", embedder="none").run
    write("notes/a.md", "One is two.")
    with pytest.raises(InputError, match="notes has changed since"):
        evaluate(out=run)


def test_a_servers_folder_is_no_evaluation(evaluate):
    folder = RunFolder(evaluate(ROWS).run)
    folder.write_record(folder.record().updated(tasks=NO_TASKS))
    with pytest.raises(InputError, match="feedback of a server"):
        evaluate(out=folder.path, resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("command", [etude.train, etude.distill, etude.prefer])
def test_a_probe_is_nothing_to_learn_from(command, model, endpoint):
    run = etude.probe("icl", base_url=endpoint.url, limit=2, progress=False).run
    with pytest.raises(InputError, match="holds a probe"):
        command(run, model=model, progress=False)
