import asyncio
import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from endpoint import Endpoint
from helpers import COLOURS, train
from sklearn.feature_extraction.text import HashingVectorizer

from etude import InputError
from etude.cli.main import run
from etude.embed.encoder import DEFAULT_EMBEDDER, Encoder
from etude.sandbox.limits import Limits
from etude.sandbox.running import Sandbox

SHARED = Path(__file__).parents[2] / "shared"

torch.set_num_threads(1)  # Tiny models only lose by more.


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of a tiny random Llama."""
    return tiny.save(tmp_path_factory.mktemp("llama"))


def pytest_make_parametrize_id(val, argname):
    """An archive's bytes hold the time, and the test processes must agree on the names."""
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def sandboxed():
    try:
        asyncio.run(Sandbox(Limits()).require("python3"))
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def chromium_program():
    pytest.importorskip("playwright")
    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("needs Chromium")
    return program


@pytest.fixture(scope="module")
def chromium(chromium_program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium_program)


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data in ../shared")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def own_home(tmp_path_factory):
    """No test reads or writes the approvals and receipts of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_default_embedder():
    """No test downloads it, so the rival for labels uses n-grams."""
    load = Encoder.__init__

    def offline(encoder, name):
        if name == DEFAULT_EMBEDDER:
            raise InputError("Tests download no embedder.")
        load(encoder, name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Encoder, "__init__", offline)
        yield


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def by_words(monkeypatch):
    """Embeds a text as its bag of words."""

    def queries(_, texts):
        return (
            HashingVectorizer(n_features=512, token_pattern=r"\w+")
            .transform(texts)
            .toarray()
            .astype("float32")
        )

    monkeypatch.setattr(Encoder, "__init__", lambda *_: None)
    monkeypatch.setattr(Encoder, "queries", queries)
    monkeypatch.setattr(Encoder, "documents", queries)


@pytest.fixture
def write():
    def write(name, text):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write


class Ran:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, " ".join(err.split())

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs the command in this process."""

    def cli(*arguments):
        capfd.readouterr()
        status = run([str(argument) for argument in arguments])
        return Ran(status, *capfd.readouterr())

    return cli


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    server = Endpoint()
    yield server
    server.close()


@pytest.fixture(scope="session")
def colours(model, tmp_path_factory):
    """A finished run that has learned two labels. Tests must not change it."""
    options = {"steps": 60, "prompts_per_step": 8, "max_tokens": None, "holdout": 40}
    out = tmp_path_factory.mktemp("runs") / "colours"
    return train(model, COLOURS, checker=None, system="Hue", list_labels=False, out=out, **options)


@pytest.fixture
def blank_reports(monkeypatch):
    """For tests that read no report, since drawing one takes longer than all else that they do."""
    monkeypatch.setattr("etude.reporting.page.render", lambda *_: "")
