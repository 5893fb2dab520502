"""The report in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from endpoint import call_of, calling, completion
from helpers import teach
from pages import HOSTILE, assert_usable

import etude
from etude.reporting import browser as attempts

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def show(chromium):
    """Opens a file offline. Any error, and any request for more than the file, fails the test."""
    page, troubles = chromium.new_context(offline=True).new_page(), []
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on(
        "request", lambda request: request.is_navigation_request() or troubles.append(request.url)
    )

    def show(path):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield show
    page.close()
    assert troubles == []


@pytest.mark.slow
def test_a_training_report(show, colours):
    page = show(colours.report)
    assert page.locator("h1").inner_text() == colours.verdict
    assert page.locator("#curves svg").count() == 5
    assert "Learning" in page.locator("#times").inner_text()
    before, after = (
        box.bounding_box() for box in page.locator("article").first.locator(".reply").all()
    )
    assert before["y"] == after["y"] and before["x"] < after["x"]

    assert (page.inner_text("#found"), page.locator("article").count()) == ("40 found", 25)
    page.click("#more")
    assert page.locator("article").count() == 40
    page.select_option("#filter", "fixed")
    assert page.inner_text("#found") == f"{etude.compare(colours.run).fixed} found" != "0 found"
    page.select_option("#filter", "")
    page.fill("#search", colours.examples[0].prompt.upper())
    assert page.inner_text("#found") == "1 found"
    page.fill("#search", "")
    page.select_option("#part", "Training")
    assert page.inner_text("#found") == f"{sum(step.attempts for step in colours.steps):,} found"
    assert "left out" not in page.inner_text("#left-out")


def test_markup_stays_text_everywhere(show, endpoint):
    endpoint.answer = lambda body: completion(HOSTILE)
    rows = [
        {"prompt": f"{HOSTILE}{i}", "answer": "<b>x</b>" * (1 + i % 2), "kind": HOSTILE * (i % 2)}
        for i in range(12)
    ]
    result = etude.eval(
        rows, base_url=endpoint.url, system=HOSTILE, model="<i>m</i>", progress=False
    )
    page = show(etude.report(result.run).out)
    assert page.locator(".reply .text").first.inner_text() == HOSTILE
    assert page.evaluate("window.hacked") is None
    assert (page.locator("img, b, i").count(), page.locator("script").count()) == (0, 2)


@pytest.mark.slow
def test_a_large_report_says_what_it_left_out(show, endpoint, monkeypatch):
    monkeypatch.setattr(attempts, "MAX_HELD_OUT_ROWS", 10)
    endpoint.answer = lambda body: completion("word " * 1000 + "1")
    result = etude.eval([(f"Q{i}", "1") for i in range(30)], base_url=endpoint.url, progress=False)
    page = show(etude.report(result.run).out)
    assert "holds 10 of the 30 attempts" in page.inner_text("#left-out")
    assert "Long texts are cut" in page.inner_text("#left-out")
    assert page.inner_text("h1") == "100.0% right, on 30 tasks."


def offered(page, name):
    return page.locator(f"#{name} option").evaluate_all("all => all.map(each => each.value)")


@pytest.mark.slow
def test_filters_offer_only_what_can_match(show, colours):
    page = show(colours.report)
    assert offered(page, "part") == ["", "Held out", "Validation", "Training"]
    assert "abstained" not in offered(page, "filter") and page.is_hidden("#step")
    page.select_option("#part", "Validation")
    assert offered(page, "step") == ["", *colours.validation]
    page.select_option("#part", "Training")
    page.select_option("#step", "7")
    assert page.inner_text("#found") == f"{colours.steps[6].attempts} found"
    assert "fixed" not in offered(page, "filter")
    page.locator("article summary").first.click()
    assert "system: Hue" in page.locator("article").first.inner_text()

    page.fill("#search", f"  {colours.examples[0].prompt} ")
    assert page.inner_text("#found") == "0 found"
    page.click("#elsewhere")
    assert page.inner_text("#found") == "1 found"
    page.click("#clear")
    assert (page.inner_text("#found"), page.input_value("#search")) == ("40 found", "")
    page.focus("#more")
    page.keyboard.press("Enter")
    assert page.evaluate("[...byId('rows').children].indexOf(document.activeElement)") == 25


@pytest.mark.slow
def test_back_keeps_the_filter_and_its_rows(show, colours, write):
    page, fixed = show(colours.report), etude.compare(colours.run).fixed
    assert f"Fixed\n{fixed}\n" in page.inner_text(".figures")
    assert f"Kept step\n{colours.best_step}\n" in page.inner_text(".figures")
    page.click("text=See the fixed tasks")
    show(write("other.html", "<title>Other</title>"))
    page.go_back()
    assert (page.input_value("#filter"), page.inner_text("#found")) == ("fixed", f"{fixed} found")
    page.go_back()
    page.wait_for_selector("#found >> text=40 found")
    assert page.input_value("#filter") == ""


def evaluation(endpoint, **settings):
    endpoint.answer = lambda body: completion("1")
    tasks = [(f"Question {i}", str(i % 3)) for i in range(30)]
    return etude.eval(tasks, base_url=endpoint.url, progress=False, **settings).run


def stored(name):
    shutil.copytree(FIXTURES / "format-1/base", "base")
    return shutil.copytree(FIXTURES / "release-0.1" / name, name)


def calibrated(colours):
    shutil.copytree(colours.run, "run")
    more = [(f"{i}{'rb'[i % 2]}", ["red", "blue"][i % 2 if i % 5 else 0]) for i in range(200, 400)]
    return etude.calibrate("run", more, signals="logprob", progress=False).run


def worse(colours):
    """It is taught the other colour, and tested on the right one."""
    other = {"red": "blue", "blue": "red"}
    rows = [(f"{i}{'rb'[i % 2]}", ["red", "blue"][i % 2]) for i in range(200, 280)]
    swapped = [(prompt, other[answer]) for prompt, answer in rows[:40]]
    settings = {"test": rows[40:], "validation": 0, "steps": 30, "list_labels": False}
    return teach("distill", colours.run, swapped, **settings).run


def with_turns(endpoint):
    def look(word: str) -> str:
        """Looks it up."""
        return HOSTILE

    def answer(body):
        if body["messages"][-1]["role"] == "tool":
            return completion("1")
        return calling(call_of("look", '{"word": "x"}'))

    endpoint.answer = answer
    return etude.eval([("Q", "1")], base_url=endpoint.url, tools=[look], progress=False).run


REPORTS = {
    "labels": (lambda colours, _: colours.run, ".breakdown", "red"),
    "confidence": (lambda colours, _: calibrated(colours), "#confidence", "logprob, chosen"),
    "strategies": (lambda _, api: evaluation(api, strategy="once,vote:3"), "#strategies", "vote:3"),
    "lineage": (lambda *_: stored("evolved"), "#lineage", "kept"),
    "probe": (lambda *_: stored("probe"), "#measures", "Control."),
    "turns": (lambda _, api: with_turns(api), "article .seen", HOSTILE),
    "worse": (lambda colours, _: worse(colours), "#verdict.worse", ""),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", REPORTS)
def test_every_kind_of_report_is_usable(kind, show, colours, endpoint):
    make, section, words = REPORTS[kind]
    page = show(etude.report(make(colours, endpoint), out="report.html").out)
    assert words in page.inner_text(section)
    assert bool(page.locator("#next >> text=etude serve").count()) == (
        kind in ("labels", "confidence", "lineage")
    )
    assert_usable(page)
