"""What the app refuses."""

import asyncio
import shutil
from pathlib import Path

import httpx
import pytest

from etude import InputError
from etude.webapp import workspace

pytestmark = pytest.mark.slow
SUMS = "prompt,answer\n" + "".join(f"Q{i},{i}\n" for i in range(40))


def test_only_its_own_pages_may_ask(app, cli):
    client = app.client
    assert app.url.startswith("http://127.0.0.1:") and client.get("").status_code == 200
    for path in ("/", "/new", "/assets/app.js", f"/{'x' * 32}/", "/é/"):
        assert httpx.get(app.origin + path, trust_env=False).status_code == 403
    for headers in ({"Host": "example.test"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}):
        assert client.get("", headers=headers).status_code == 403
    assert httpx.post(f"{app.url}stop", json={"run": "x"}, trust_env=False).status_code == 403
    assert client.post("preview", json={"file": "x" * 3_500_000}).status_code == 413
    assert "frame-ancestors 'none'" in client.get("").headers["content-security-policy"]
    assert "Another etude ui has" in cli("ui", "--port", "0").err


def test_nothing_outside_its_folder_is_read(app, write, tmp_path_factory, colours):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "secret.csv").write_text("prompt,answer\nclassified,1\n")
    Path("link.csv").symlink_to(outside / "secret.csv")
    Path("folder").symlink_to(outside)
    Path("linked").symlink_to(colours.run)
    shutil.copytree(colours.run, "run")
    Path("run/store.sqlite").unlink()
    Path("run/store.sqlite").symlink_to(colours.run / "store.sqlite")
    write("sums.csv", SUMS)
    for name in (
        "link.csv",
        "folder/secret.csv",
        f"../{outside.name}/secret.csv",
        str(outside / "secret.csv"),
    ):
        assert "not within the app" in app.client.get("new", params={"file": name}).text
        for form in (
            {"file": name},
            {"file": "sums.csv", "test": name},
            {"file": "sums.csv", "model": name},
        ):
            assert "not within the app" in app.client.post("start", json=form).text
    assert "link.csv" not in app.client.get("new").text
    for page in ("run", "report", "attempts", "try", "review"):
        assert "not within the app" in app.client.get(page, params={"run": "linked"}).text
        assert "link out of the app" in app.client.get(page, params={"run": "run"}).text


def test_no_code_or_flag_comes_from_the_browser(app, write):
    write("sums.csv", SUMS)
    write("check.py", "def check(reply, task): return 1")
    for more in (
        {"checker": "check.py:check"},
        {"checker": "command:true"},
        {"tools": "python"},
        {"model": "--help"},
    ):
        assert app.client.post("start", json={"file": "sums.csv", **more}).status_code == 400
    write("code.jsonl", '{"prompt": "Add", "tests": "assert add(1, 2) == 3"}\n')
    for route in ("start", "audit", "estimate"):
        assert app.client.post(route, json={"file": "code.jsonl"}).status_code == 400
    assert app.client.put("upload?name=check.py", content=b"1").status_code == 400
    write("--resume.csv", SUMS)
    plan = app.client.post(
        "preview", json={"file": "--resume.csv", "system": "--no-sandbox"}
    ).json()
    assert f"train {Path.cwd()}/--resume.csv --system=--no-sandbox " in plan["parts"]["plan"]
    assert not Path("runs").exists()


def test_an_upload_replaces_nothing(app):
    def upload(name, content):
        return app.client.put("upload", params={"name": name}, content=content).json()["file"]

    assert upload("../a.csv", b"1") == upload("../a.csv", b"1") == "uploads/_a.csv"
    assert upload("../a.csv", b"2") == "uploads/_a-2.csv"
    assert len(upload("é" * 300 + ".CSV.gz", b"2")) < 100
    assert Path("uploads/_a.csv").read_text() == "1"


def test_an_upload_past_the_limit_leaves_nothing(monkeypatch):
    async def chunks():
        while True:
            yield b"12345"

    monkeypatch.setattr(workspace, "MAX_UPLOAD", 12)
    with pytest.raises(InputError, match="at most"):
        asyncio.run(workspace.Workspace(".").upload("a.csv", chunks()))
    assert not list(Path("uploads").iterdir())
