import json
import random
from dataclasses import replace

import numpy as np
import pytest
from helpers import Recorder
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from tickets import WORDS
from topics import as_tasks, messages

from etude import InputError, Progress
from etude.embed.encoder import Encoder
from etude.rivals import features, tagger, texts
from etude.rivals.leave_one_out import LeaveOneOut
from etude.rivals.rival import fit_rival
from etude.tasks.given import with_given

pytestmark = pytest.mark.usefixtures("by_words")

SVM, REGRESSION = "a linear SVM on TF-IDF", "logistic regression on embeddings"


def fit(pairs, checker="exact", embedder="some"):
    return fit_rival(as_tasks(pairs), checkers=[checker], embedder=embedder, progress=Progress())


def ask(rival, *prompts):
    return rival.replies(as_tasks((prompt, None) for prompt in prompts))


@pytest.mark.parametrize("labels", [2, 3])
def test_labels_get_scikit_learns_regression(labels):
    pairs = [pair for row, pair in enumerate(messages(60)) if row % 3 < labels]
    rival, encoder = fit(pairs), Encoder("some")
    prompts, answers = zip(*pairs, strict=True)
    expected = LogisticRegression(C=10).fit(encoder.queries(prompts), answers)
    (found,) = rival.probabilities(as_tasks([("rain on my guitar", None)]))
    assert (rival.kind, rival.name, rival.fitted_on) == ("labels", REGRESSION, len(pairs))
    assert list(found) == list(expected.classes_)
    wanted = expected.predict_proba(encoder.queries(["rain on my guitar"]))[0]
    assert list(found.values()) == pytest.approx(wanted, abs=0.01)
    assert rival.seconds_per_answer(as_tasks(pairs)) > 0
    assert rival.replies([]) == rival.probabilities([]) == []


def test_ngrams_stand_in_for_an_embedder_that_cannot_be_loaded(monkeypatch):
    def offline(*_):
        raise InputError("Cannot load the embedder.")

    monkeypatch.setattr(Encoder, "__init__", offline)
    for embedder, warns in (("None", False), ("some", True)):
        notes = Recorder()
        rival = fit_rival(as_tasks(messages(30)), checkers=[], embedder=embedder, progress=notes)
        assert (rival.name, "n-grams take its place" in notes) == (SVM, warns)
        assert ask(rival, "snow forecast", "a pizza menu") == ["GetWeather", "BookTable"]


def test_ngrams_replace_an_embedder_that_cannot_read_the_texts():
    codes = [(f"{['xqa', 'zzk', 'mrv'][i % 3]}{i * 7919}", "ABC"[i % 3] * 2) for i in range(60)]
    rival = fit(codes)
    assert (rival.name, ask(rival, "zzk1", "mrv5")) == (SVM, ["BB", "CC"])


def test_an_instruction_in_every_prompt_is_not_read():
    template = "Sort this message with great care. " * 80 + "Message: {}\n" + "Reply briefly. " * 3
    rival = fit([(template.format(text), label) for text, label in messages(30)])
    asked = as_tasks([(template.format("snow and wind"), None), ("the menu", None)])
    assert rival.template.texts(asked) == ["snow and wind", "the menu"]
    assert rival.replies(asked) == ["GetWeather", "BookTable"]


def test_the_order_of_the_tasks_does_not_matter_and_their_size_is_limited(monkeypatch):
    tasks = as_tasks(messages(90))
    monkeypatch.setattr(texts, "MAX_TOTAL_CHARACTERS", 1500)
    one, other = (
        fit_rival(own, checkers=[], embedder="none", progress=Progress())
        for own in (tasks, tasks[::-1])
    )
    assert 30 < one.fitted_on < 50
    assert one.probabilities(tasks) == other.probabilities(tasks)


def test_blank_and_equal_prompts_are_no_error():
    same = "One and the same long prompt in every row."
    for prompt in ("", same):
        assert ask(fit([(prompt, "ab"[i < 3]) for i in range(12)], embedder="none"), "x") == ["a"]
        assert ask(fit([(prompt, "only")]), "") == ["only"]


def test_class_ids_are_labels_and_sums_are_not():
    ids = [(f"{WORDS[i % 20]} {WORDS[100 + i]}", str(i % 20)) for i in range(80)]
    sums = [(f"Add {a} and {b}.", str(a + b)) for a in range(10) for b in range(10)]
    assert (fit(ids, "number").kind, fit(sums, "number").kind) == ("labels", "nearest")


def test_letters_are_labels_only_while_the_options_stay():
    same = [(f"{text}\nA. x\nB. y\nC. z", "ABC"[i % 3]) for i, (text, _) in enumerate(messages(30))]
    assert fit(same, "choice").kind == "labels"
    assert fit([(text + str(i), letter) for i, (text, letter) in enumerate(same)], "choice") is None


def bookings(n, answer):
    """`answer` makes the JSON from a function's name and its arguments."""
    draw = random.Random(0)
    pairs = []
    for row in range(n):
        name, size = " ".join(draw.sample(WORDS, draw.choice([1, 2]))).title(), draw.randint(2, 99)
        prompt, *call = [
            (f"book a table in {name} for {size} people", "Reserve", {"city": name, "size": size}),
            (f"book a table in {name}", "Reserve", {"city": name}),
            (f"play something by {name} now", "Music", {"artist": name}),
            (f"stop that {name.lower()}", "Halt", {}),
        ][row % 4]
        pairs.append((prompt, json.dumps(answer(*call))))
    return pairs


@pytest.mark.parametrize(
    "answer",
    [
        lambda name, values: {"intent": name, "slots": values},
        lambda name, values: [{"name": name, "arguments": values}],
        lambda name, values: {"a": name, **values},
        lambda name, values: {"city": None, "size": None, "artist": ""} | values,
        lambda name, values: {"is_music": name == "Music", "v": 1, "found": {"all": values}},
        lambda name, values: {key: str(value).lower() for key, value in values.items()},
        lambda name, values: [str(value) for value in values.values()],
    ],
)
def test_json_of_any_layout_is_rebuilt_from_new_spans(answer, monkeypatch):
    monkeypatch.delattr(Encoder, "queries")
    pairs = bookings(100, answer)
    rival = fit(pairs[:80], "json")
    assert (rival.kind, rival.name, rival.fitted_on) == ("fields", "a CRF tagger", 80)
    assert list(map(json.loads, rival.replies(as_tasks(pairs[80:])))) == [
        json.loads(wanted) for _, wanted in pairs[80:]
    ]
    assert isinstance(json.loads(ask(rival, "")[0]), dict | list)


def test_spans_are_found_in_a_script_without_spaces():
    draw = random.Random(0)
    cities = ["".join(draw.sample("北京上海广州深圳南宁武汉", 2)) for _ in range(30)]
    rival = fit([(f"请问{city}的天气", json.dumps({"city": city})) for city in cities], "json")
    assert ask(rival, "请问成都的天气") == ['{"city": "成都"}']


def test_the_taggers_work_is_limited(monkeypatch):
    monkeypatch.setattr(tagger, "MAX_TOKENS", 100)
    assert 10 < fit(bookings(80, lambda name, values: values), "json").fitted_on < 25


def test_closed_fields_alone_get_a_classifier_each():
    pairs = [
        (text + " urgent" * (i % 2), json.dumps({"team": label, "priority": 1 + i % 2}))
        for i, (text, label) in enumerate(messages(60))
    ]
    assert ask(fit(pairs, "json"), "snow wind urgent") == ['{"priority": 2, "team": "GetWeather"}']


@pytest.mark.parametrize(
    "answer",
    [
        lambda i: json.dumps({"summary": f"free text {i}"}),
        lambda i: json.dumps({f"key {i} {k}": "x" for k in range(30)}),
        lambda i: "[" * 5000 + str(i),
        lambda i: f"text {i}",
    ],
)
def test_other_answers_are_copied_from_the_nearest_task(answer):
    pairs = [(text, answer(i)) for i, (text, _) in enumerate(messages(20))]
    rival = fit(pairs)
    assert (rival.kind, ask(rival, pairs[7][0] + " please")) == ("nearest", [answer(7)])


def test_a_query_is_copied_and_never_its_result():
    rivers, lakes, peaks = as_tasks(
        [("long rivers", '[["nile"]]'), ("deep lakes", "baikal"), ("peaks", "SELECT 2")]
    )
    options = {"checkers": ["sql"], "embedder": "none", "progress": Progress()}
    rival = fit_rival([with_given(rivers, [["Hm.", "SELECT 1"]]), lakes, peaks], **options)
    assert ask(rival, "deep lakes and rivers", "high peaks") == ["SELECT 1", "SELECT 2"]
    assert rival.fitted_on == 2
    assert fit_rival([rivers, lakes], **options) is None
    unanswered = with_given(replace(rivers, answers=()), [["SELECT 3"]])
    assert ask(fit_rival([unanswered], **options), "x") == ["SELECT 3"]


def test_there_is_none_without_replies_to_copy():
    assert fit([]) is None
    assert fit([("Write a poem", None)], "judge") is None
    for checker in ("regex", "python-tests", "command:sh"):
        assert fit(messages(30), checker) is None


def test_ngrams_are_scikit_learns_tfidf():
    prompts = ["red red fish", "blue fish", "a red car"]
    ngrams, rows = features.Ngrams.fit(prompts)
    blocks = [
        TfidfVectorizer(analyzer=analyzer, sublinear_tf=True).fit_transform(prompts).toarray()
        for analyzer in features._ANALYZERS
    ]
    assert rows.toarray() == pytest.approx(np.hstack(blocks) / 2**0.5, abs=1e-6)
    assert ngrams(prompts).toarray() == pytest.approx(rows.toarray())


def test_leaving_one_out_equals_fitting_again_without_it():
    rows, classes = np.random.default_rng(0).normal(size=(6, 3)), np.array([0, 0, 0, 0, 1, 1])
    kernel, targets = (
        rows @ rows.T + 1,
        np.diag([(10 / 3 / 4) ** 0.5, (10 / 3 / 2) ** 0.5])[classes],
    )
    scores = LeaveOneOut(rows @ rows.T, penalty=2).scores(classes)
    for row in range(6):
        rest = np.arange(6) != row
        model = KernelRidge(alpha=2, kernel="precomputed").fit(kernel[rest][:, rest], targets[rest])
        assert scores[row] == pytest.approx(model.predict(kernel[[row]][:, rest])[0])
