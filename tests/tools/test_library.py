from pathlib import Path

import numpy as np
import pytest
import tiny
from scripted import call, results

from etude.embed.encoder import Encoder, nearest
from etude.tools.index import fused
from etude.tools.library import Library


def test_search_names_what_read_shows():
    Path("docs/deep").mkdir(parents=True)
    Path("docs/deep/otters.md").write_text("Filler words. " * 150 + "Otters hold hands.")
    Path("docs/owls.txt").write_text("Owls turn their heads.")
    Path("docs/.hidden.txt").write_text("hands hands hands")
    found, part, *rest = results(
        call("search", query="Who holds HANDS?"),
        call("read", document="deep/otters", part=2),
        call("read", document="../docs/owls.txt"),
        call("read", document="owls", part=0),
        call("search", query="zebra"),
        call("search", query="the"),
        tools="search:docs",
    )
    assert found.startswith("[deep/otters, part 2 of 2]") and "Owls" not in found
    assert part.endswith("Otters hold hands.")
    assert "no such document" in rest[0] and "from 1 to 1" in rest[1]
    assert rest[2:] == ["Nothing was found."] * 2


def test_rankings_are_fused_by_reciprocal_rank():
    assert fused([[1, 2, 3], [3, 4, 2]]) == [3, 2, 1, 4]
    assert nearest(np.array([1, 5, 5, 0, 5, 9]), 3) == [5, 1, 2]


def test_meaning_finds_what_shares_no_word():
    class Animals:
        def documents(self, texts):
            return np.array([["dog" in t or "puppy" in t, "tax" in t] for t in texts], np.float32)

        queries = documents

    documents = {"a": "On tax returns.", "b": "A dog barks."}
    assert "barks" in Library(documents, Animals(), 1).search("puppy")
    assert Library(documents, None, 1).search("puppy") == "Nothing was found."


def test_vectors_are_kept_on_disk_for_each_model(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    one, other = Encoder(tiny.save("a")), Encoder(tiny.save("b", "qwen2"))
    vectors = one.documents(["red", "blue"])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert not np.allclose(vectors, other.documents(["red", "blue"]))
    assert np.array_equal(vectors, one.documents(["red", "blue"]))
    assert len(list(tmp_path.glob("cache/**/*.npy"))) == 2
