"""Times the web app in headless Chromium: a list of 500 runs, a search of 100,000 attempts, and
what watching a run costs it.

    python benchmarks/web_app.py RUN list search watching

RUN is any finished training run that sampled, such as that of `etude train`.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import psutil
from playwright.sync_api import Page, sync_playwright
from report_size import fill

from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.stats.intervals import mean_interval
from etude.store.run import RunFolder

RUNS, WINDOWS, WINDOW_SECONDS = 500, 12, 20
NO_WEIGHTS = shutil.ignore_patterns("model", "checkpoints", "report.html")


@contextmanager
def app(folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "etude", "ui", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), psutil.Process(process.pid)
        finally:
            process.terminate()


@contextmanager
def timed(what: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{what}: {time.perf_counter() - started:.2f} s", flush=True)


def listing(run: Path, folder: Path, page: Page) -> None:
    for number in range(RUNS):
        shutil.copytree(run, folder / f"runs/run-{number}", ignore=NO_WEIGHTS)
    with app(folder) as (url, _):
        for when in ("first", "again"):
            with timed(f"{RUNS} runs, {when}"):
                page.goto(url)
                page.wait_for_selector(f"#runs tbody tr:nth-child({RUNS})")


def search(run: Path, folder: Path, page: Page) -> None:
    """The replies have 400 words. One in the middle of the store has the words that are sought."""
    copy = RunFolder(shutil.copytree(run, folder / "run", ignore=NO_WEIGHTS))
    fill(copy)
    with copy.database() as database:
        reply = Attempt("A needle, une aiguille trouvée, иголка"), Verdict(0, Outcome.WRONG)
        group = Group(database.tasks("train")[0], *((each,) for each in reply))
        database.add_groups("train", 700, "train", [group], places=[99])
        total = sum(database.counts("train").values())
    with app(folder) as (url, _):
        with timed(f"The page of a run with {total:,} training attempts"):
            page.goto(f"{url}run?run=run")
            page.wait_for_selector("#rows article")
        page.select_option("#part", "Training")
        page.wait_for_selector(f"#found >> text={total:,} found")
        for words, found in (
            ("NEEDLE", 1),
            ("w", total),
            ("TROUVÉE", 1),
            ("no such", 0),
            ("ИГОЛКА", 1),
        ):
            before = page.inner_text("#found")
            with timed(f"Searching for {words!r}, from the last key to the rows"):
                page.fill("#search", words)
                page.evaluate(UNTIL_FOUND, before)
            print(f"  {page.inner_text('#found')}, of about {found:,}")


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


def watching(run: Path, folder: Path, page: Page) -> None:
    """One run of the built-in task, which is watched and left alone by turns. Its rate is 0, so
    that all its steps are alike."""
    flags = "train --steps 100000 --lr 0 --holdout 0 --save-every 100000 --out run"
    with (
        app(folder) as (url, server),
        subprocess.Popen(
            [sys.executable, "-m", "etude", *flags.split()], cwd=folder, stderr=subprocess.DEVNULL
        ) as training,
    ):

        def seconds_of_steps() -> list[float]:
            with RunFolder(folder / "run").database() as database:
                return [step["seconds"] for step in database.metrics().values()]

        def pace() -> float:
            done = len(seconds_of_steps())
            time.sleep(WINDOW_SECONDS)
            return fmean(seconds_of_steps()[done + 1 :])

        try:
            while not (RunFolder(folder / "run").exists and len(seconds_of_steps()) > 3):
                time.sleep(1)
            page.goto(f"{url}run?run=run")
            page.wait_for_selector("#live-curves svg")
            time.sleep(2 * WINDOW_SECONDS)  # The first curves are drawn sooner than later ones.
            watchers = [p for p in psutil.Process().children(True) if "chrom" in p.name()]
            slowdowns, used = [], 0.0
            for _ in range(WINDOWS):
                page.evaluate(SET_HIDDEN, False)
                before = _cpu_seconds([server, *watchers])
                watched = pace()
                used += _cpu_seconds([server, *watchers]) - before
                page.evaluate(SET_HIDDEN, True)
                slowdowns.append(watched / pace() - 1)
        finally:
            training.kill()
    found = mean_interval(slowdowns)
    print(f"Watched steps take {found.value:+.1%} ({found.low:+.1%} to {found.high:+.1%})")
    print(f"The app and the browser use {used / WINDOWS / WINDOW_SECONDS:.1%} of a core")


UNTIL_FOUND = """async before => {
    const found = () => document.getElementById("found").innerText;
    while (found() === before || !found().includes("found"))
        await new Promise(requestAnimationFrame);
}"""
"""Playwright's own waiting looks only every half second."""
SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
"""A hidden page asks the app for nothing."""
BENCHMARKS = {"list": listing, "search": search, "watching": watching}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    given = parser.parse_args()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for name in given.benchmarks:
            with tempfile.TemporaryDirectory() as folder, browser.new_page() as page:
                BENCHMARKS[name](given.run, Path(folder), page)


if __name__ == "__main__":
    main()
