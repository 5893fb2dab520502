"""Times writing a report on 100,000 attempts, and opening it in headless Chromium.

It copies a finished training run and fills the copy's store with long made-up replies.
"""

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import etude
from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.store.run import RunFolder

ATTEMPTS, GROUP, GROUPS, WORDS = 100_000, 8, 8, 400


def fill(folder: RunFolder) -> None:
    draw = random.Random(0)
    vocabulary = [f"w{i}" for i in range(1000)]
    with folder.database() as database:
        tasks, metrics = database.tasks("train"), database.metrics()
        missing = ATTEMPTS - sum(database.counts("train").values())
        for step in range(len(metrics) + 1, len(metrics) + missing // (GROUP * GROUPS) + 2):
            replies = [Attempt(" ".join(draw.choices(vocabulary, k=WORDS))) for _ in range(GROUP)]
            verdicts = (Verdict(0, Outcome.WRONG),) * GROUP
            groups = [
                Group(task, tuple(replies), verdicts) for task in draw.choices(tasks, k=GROUPS)
            ]
            database.add_groups("train", step, "train", groups, draw.choice(list(metrics.values())))
        database.add_groups("after", step, "test", database.groups("after", len(metrics)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        copy = Path(name, "run")
        shutil.copytree(
            parser.parse_args().run, copy, ignore=shutil.ignore_patterns("*.safetensors")
        )
        fill(RunFolder(copy))
        started = time.perf_counter()
        path = etude.report(copy).out
        print(
            f"written in {time.perf_counter() - started:.1f} s, {path.stat().st_size / 1e6:.1f} MB"
        )
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("article")
        print(f"opened in {time.perf_counter() - started:.2f} s")
        print(page.inner_text("#left-out"))


if __name__ == "__main__":
    main()
