"""The report in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from endpoint import completion

import etude
from etude.reporting import browser as attempts

HOSTILE = "</script><script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'><!--"


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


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
    page.select_option("#part", "train")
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
