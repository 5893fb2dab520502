"""What `make` does with the files that it finds where it writes."""

from pathlib import Path

import pytest
from endpoint import completion

import etude

ROWS = [{"prompt": f"What is {n} + 0? {'Think. ' * 100}", "answer": 1} for n in range(60)]


def verify(endpoint, rows=ROWS):
    options = {"base_url": endpoint.url, "routes": "solve", "progress": False}
    return etude.make("verified", rows, out="o.jsonl", **options)


@pytest.mark.slow
def test_a_damaged_journal_is_named_and_nothing_is_asked_twice(endpoint):
    endpoint.answer = lambda body: completion("Answer: 1")
    verify(endpoint)
    asked, journal = len(endpoint.requests), Path("o.made/journal.sqlite")
    whole, middle = journal.read_bytes(), journal.stat().st_size // 2
    for damaged in (
        whole[:middle] + bytes(8192) + whole[middle + 8192 :],
        whole[:middle],
        b"no database" * 100,
        whole.replace(b'{"row"', b'["row"'),
    ):
        journal.write_bytes(damaged)
        with pytest.raises(etude.InputError, match=r"journal\.sqlite is damaged .* Remove it"):
            verify(endpoint)
    journal.unlink()
    Path("o.jsonl").unlink()
    assert verify(endpoint).kept == len(ROWS) and len(endpoint.requests) == asked


def test_a_file_that_is_saved_meanwhile_stays(endpoint):
    def answer(body):
        Path("o.jsonl").write_text("mine")
        return completion("Answer: 1")

    endpoint.answer = answer
    with pytest.raises(etude.InputError, match="exists already"):
        verify(endpoint, ROWS[:1])
    Path("o.jsonl").rename("mine.jsonl")
    assert verify(endpoint, ROWS[:1]).kept == 1 and Path("mine.jsonl").read_text() == "mine"


def test_the_users_files_in_the_folder_stay(write):
    Path("o.made").mkdir()
    write("o.made/notes.txt", "mine")
    write("o.made/make.json", "{}")
    with pytest.raises(etude.InputError, match=r"make\.json"):
        etude.make("puzzles", "sorting", out="o.jsonl", limit=1, progress=False)
    write("o.made/make.json", '{"format": 1, "kind": "docs"}')
    assert etude.make("puzzles", "sorting", out="o.jsonl", limit=1, progress=False).kept == 1
    assert Path("o.made/notes.txt").read_text() == "mine"
