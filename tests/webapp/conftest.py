import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest


class App:
    """`etude ui` in a process of its own, on the working directory."""

    def __init__(self):
        self.process = None

    def start(self):
        # With no hub, the rival and the audit do without their embedder.
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(Path(".hub").absolute())}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "etude", "ui", "--port", "0"],
            stdout=subprocess.PIPE,
            env=os.environ | offline | {"OMP_NUM_THREADS": "1"},
            text=True,
        )
        self.url = self.process.stdout.readline().strip()
        self.origin = self.url.rsplit("/", 2)[0]
        self.client = httpx.Client(
            base_url=self.url, headers={"Origin": self.origin}, timeout=120, trust_env=False
        )

    def stop(self, *, kills=False):
        self.client.close()
        with self.process:
            self.process.kill() if kills else self.process.terminate()
        return self.process.returncode


@pytest.fixture
def app(in_own_folder, model):
    shutil.copytree(model, "tiny")
    started, folder = App(), str(Path.cwd())
    started.start()
    yield started
    started.stop()
    for process in psutil.process_iter(["cwd", "cmdline"]):
        if process.info["cwd"] == folder and "-P" in process.info["cmdline"]:
            process.kill()


@pytest.fixture
def page(chromium, app):
    """An error in a script, a breach of the content policy or a request elsewhere fails the test."""
    opened, troubles = chromium.new_context().new_page(), []
    opened.set_default_timeout(90_000)
    opened.on("pageerror", troubles.append)
    opened.on(
        "console", lambda said: "Content Security" in said.text and troubles.append(said.text)
    )
    opened.on("request", lambda made: "//127.0.0.1:" in made.url or troubles.append(made.url))
    yield opened
    opened.context.close()
    assert troubles == []
