import shutil
from pathlib import Path

import pytest
from pages import HOSTILE, assert_usable

import etude

pytestmark = pytest.mark.slow
FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_search_is_drawn_in_the_app_and_in_its_report(page, app):
    shutil.copytree(FIXTURES / "search-1", "runs/night")
    etude.contribute("runs/night", "insight", HOSTILE, settings={"system": HOSTILE}, account="<i>")
    page.goto(app.url)
    page.get_by_role("link", name="runs/night").click()
    for _ in ("app", "report"):
        assert "beats the defaults" in page.inner_text("#verdict")
        assert page.locator("#graph svg").count() == 1
        assert "lr=0.01" in page.inner_text("#effects") and HOSTILE in page.inner_text("#record")
        assert_usable(page)
        page.goto("about:blank")
        page.set_content(etude.report("runs/night").out.read_text())
    assert app.client.get("search", params={"search": "../elsewhere"}).status_code == 400
