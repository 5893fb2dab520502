import pytest


@pytest.fixture
def blank_reports(monkeypatch):
    """For tests that read no report, since drawing one takes longer than all else that they do."""
    monkeypatch.setattr("etude.reporting.page.render", lambda _: "")
