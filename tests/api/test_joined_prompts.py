"""Every command builds a row's prompt in the same way."""

import pytest
from endpoint import completion, prompt_of

import etude
from etude import InputError
from etude.store.run import RunFolder

ROW = {"context": "Saturn has rings.", "question": "Which has rings?", "A": "Mars", "B": "Saturn"}
JOINED = "Context: Saturn has rings.\n\nWhich has rings?\nA. Mars\nB. Saturn"


@pytest.fixture
def run(endpoint):
    endpoint.answer = lambda body: completion("B")
    rows = [ROW | {"answer": "Saturn", "email": "ann@example.org"}]
    result = etude.eval(rows, base_url=endpoint.url, model="m", out="run", progress=False)
    assert result.accuracy == 1 and prompt_of(endpoint.requests[-1]) == JOINED
    return "run"


def test_predict_joins_what_the_run_joined(run, endpoint):
    etude.predict(run, [dict(reversed(ROW.items())) | {"A": "Venus"}], progress=False)
    assert prompt_of(endpoint.requests[-1]) == JOINED.replace("Mars", "Venus")
    with pytest.raises(InputError, match="no column 'context'"):
        etude.predict(run, [{"question": "Q?", "A": "x", "B": "y"}], progress=False)


def test_a_run_that_recorded_no_reading_is_asked_the_bare_question(run, endpoint):
    folder = RunFolder(run)
    folder.write_record(folder.record().without("reading"))
    etude.predict(run, [ROW], progress=False)
    assert prompt_of(endpoint.requests[-1]) == ROW["question"]


def test_an_extracted_answer_may_be_a_new_one(endpoint):
    cities = ["Oslo", "Lima", "Rome"]
    rows = [{"text": f"Day {i} in {city}.", "answer": city} for i, city in enumerate(cities * 4)]
    endpoint.answer = lambda body: completion("Porto")
    etude.eval(rows, base_url=endpoint.url, model="m", out="run", progress=False)
    result = etude.predict("run", [{"text": "Day 1 in Porto."}], progress=False)
    assert result.rows[0]["prediction"] == "Porto"
