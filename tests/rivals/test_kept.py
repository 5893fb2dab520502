"""The rival's file. `fixtures/rival-1` stands for what users have stored: never make it again."""

import shutil
from pathlib import Path

import pytest
from topics import as_tasks, messages

from etude import InputError, Progress
from etude.embed.encoder import Encoder
from etude.rivals import kept
from etude.rivals.blend import Blend
from etude.rivals.kept import FILE, find_rival, save_rival
from etude.rivals.rival import fit_rival

pytestmark = pytest.mark.usefixtures("by_words")

FIXTURE = Path(__file__).parents[1] / "fixtures/rival-1"
BLEND = Blend(0.5, 2.0, 0.5)
ASKED = as_tasks([("Snow forecast", None), ("a pizza menu", None)])


def load_rival(folder, embedder):
    found = find_rival(folder)
    return found and (found.load(embedder), found.blend)


def fitted(embedder):
    return fit_rival(as_tasks(messages(30)), checkers=[], embedder=embedder, progress=Progress())


@pytest.mark.parametrize("embedder", ["some", "none"])
def test_it_answers_as_before_it_was_saved(embedder, tmp_path):
    rival = fitted(embedder)
    save_rival(tmp_path, rival, BLEND)
    again, blend = load_rival(tmp_path, embedder)
    assert (again.name, again.fitted_on, blend) == (rival.name, 30, BLEND)
    assert again.probabilities(ASKED) == rival.probabilities(ASKED)


@pytest.mark.parametrize(("features", "chance"), [("embeddings", 0.5907), ("ngrams", 0.9842)])
def test_format_1_opens(features, chance):
    rival, blend = load_rival(FIXTURE / features, "some")
    assert (rival.replies(ASKED), blend) == (["GetWeather", "BookTable"], BLEND)
    assert rival.probabilities(ASKED)[0]["GetWeather"] == pytest.approx(chance, abs=1e-3)


def test_nothing_is_loaded_where_the_model_answers_alone(tmp_path, monkeypatch):
    assert load_rival(tmp_path, "some") is None
    save_rival(tmp_path, fitted("some"), Blend())
    monkeypatch.delattr(Encoder, "queries")
    assert load_rival(tmp_path, "some") is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-4] + b"\x01\x02\x03\x04",
        lambda data: data.replace(b"GetWeather", b"GetLeather"),
        lambda data: data.replace(b"checksum", b"checksun"),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    (tmp_path / FILE).write_bytes(damage((FIXTURE / "ngrams" / FILE).read_bytes()))
    with pytest.raises(InputError, match=r"rival\.safetensors is damaged"):
        load_rival(tmp_path, "none")


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(kept, "FORMAT", "2")
        save_rival(tmp_path, fitted("none"), BLEND)
    with pytest.raises(InputError, match="has format 2, and this etude reads 1"):
        load_rival(tmp_path, "none")


@pytest.mark.parametrize("change", [lambda rows: rows[:, ::-1], lambda rows: rows[:, :100]])
def test_a_changed_embedder_is_refused(change, tmp_path, monkeypatch):
    shutil.copy(FIXTURE / "embeddings" / FILE, tmp_path)
    queries = Encoder.queries
    monkeypatch.setattr(Encoder, "queries", lambda *given: change(queries(*given)))
    with pytest.raises(InputError, match="fitted with another embedder"):
        load_rival(tmp_path, "some")
