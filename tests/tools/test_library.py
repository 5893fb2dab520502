from pathlib import Path

import numpy as np
import pytest
import tiny
import transformers
from scripted import call, results

from etude import InputError
from etude.embed.encoder import Encoder, nearest
from etude.embed.reranker import Reranker
from etude.tools.documents import pieces_of, sections_in, sentences_in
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


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_section_has_the_headings_above_it_and_no_text_is_lost(newline):
    lines = [
        "Preface",
        "# A",
        "## B",
        "b",
        "```",
        "# code",
        "```",
        "### C",
        "c",
        "",
        "D",
        "--",
        "d",
    ]
    sections = list(sections_in(newline.join(lines)))
    assert [headings for headings, _ in sections] == ["", "A > B", "A > B > C", "A > D"]
    assert "\n".join(text for _, text in sections) == "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "headings"),
    [
        (
            "====\nTop\n====\n\na\n\nOne\n~~~~\n\nb\n\nTwo\n----\n\nc",
            ["Top", "Top > One", "Top > Two"],
        ),
        ("---\ntitle: x\ndraft: no\n---\n\na\n\n# A\nb", ["", "A"]),
        ("Call Ann about the valve\n---\nBuy milk.\n---\nMore", [""]),
        (f"# {'a' * 200}\nb", ["a" * 100]),
    ],
)
def test_headings_in_other_kinds_of_text(text, headings):
    assert [each for each, _ in sections_in(text)] == headings


@pytest.mark.parametrize(
    "sentences",
    [
        ["Он ушёл.", "Use a GPU.", 'He said "no."', "See e.g. this."],
        ["下雨了！", "为什么？"],
    ],
)
def test_sentences_in_any_script(sentences):
    assert sentences_in(" ".join(sentences)) == sentences
    assert sentences_in("9. Stop it\n10. Copy it") == ["9. Stop it", "10. Copy it"]
    assert sentences_in("# Only this") == ["# Only this"]


def test_no_quote_is_cut_at_a_wrapped_line_or_joined_from_commands():
    sentence = "They did not approve the launch\nof the rocket because\nthe valve had failed."
    commands = [f"run --step {i}" for i in range(60)]
    text = " ".join([sentence] * 20) + "\n\n```\n" + "\n".join(commands) + "\n```\nAll\ndone."
    found = [
        each
        for piece in pieces_of(text, 600)
        for each in sentences_in(piece.text, starts_in_code=piece.starts_in_code)
    ]
    assert found == [" ".join(sentence.split())] * 20 + commands + ["All done."]


def test_words_find_chinese_and_the_sentence_after_a_match():
    library = Library(
        {"a": "发射推迟的原因是天气", "b": "The launch slipped. A valve failed."}, None, 1
    )
    assert library.find("发射为什么推迟")[0].document == "a"
    assert library.find_sentences("Why did the launch slip?")[1][1] == "A valve failed."


def test_a_passage_far_below_its_heading_is_found_by_it():
    text = "# Otters\n\n" + "Filler words. " * 90 + "They sleep.\n\n# Owls\n\nThey sleep."
    (found,) = Library({"a": text}, None, 1).find("When do otters sleep?")
    assert found.section == "Otters" and "Otters" not in found.text and "sleep" in found.text


def test_a_reranker_is_fused_with_the_first_order():
    class Prefers:
        def ranked(self, query, texts):
            return [2, 1, 3, 0]

    documents = {name: "owl " * (4 - place) + "x " * place for place, name in enumerate("pqrs")}
    found = Library(documents, None, 3, Prefers()).find("owl")
    # 1/63 + 1/61 for r, 2/62 for q, and 1/61 + 1/64 for p.
    assert [passage.document for passage in found] == ["r", "q", "p"]


def test_a_reranker_orders_every_text_whatever_their_order():
    config = transformers.AutoConfig.from_pretrained(tiny.save("m"), num_labels=1, pad_token_id=0)
    transformers.LlamaForSequenceClassification(config).save_pretrained("m")
    reranker, texts = Reranker("m"), ["red", "a blue sky", "green tea"]
    order = [texts[place] for place in reranker.ranked("sky", texts)]
    assert order == [texts[::-1][place] for place in reranker.ranked("sky", texts[::-1])]
    assert sorted(order) == sorted(texts)
    with pytest.raises(InputError, match="Cannot load the reranker"):
        Reranker("./nowhere")


def test_vectors_are_kept_on_disk_for_each_model(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    one, other = Encoder(tiny.save("a")), Encoder(tiny.save("b", "qwen2"))
    vectors = one.documents(["red", "blue"])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert not np.allclose(vectors, other.documents(["red", "blue"]))
    assert np.array_equal(vectors, one.documents(["red", "blue"]))
    assert len(list(tmp_path.glob("cache/**/*.npy"))) == 2
