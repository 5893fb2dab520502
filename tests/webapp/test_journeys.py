"""The app in Chromium, as a user goes through it."""

import json
import random
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
import tiny_vision
from helpers import COLOURS, stored
from pages import HOSTILE, assert_usable

import etude
from etude.store.feedback import graded_in

pytestmark = pytest.mark.slow


def workbook(name, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(name)
    return name


def set_up(page, app, file, minutes):
    page.goto(f"{app.url}new?file={file}")
    page.fill("[name=minutes]", str(minutes))
    page.fill("[name=model]", "tiny")
    page.wait_for_selector("#plan code >> text=--model tiny")


def status(page, word):
    page.wait_for_selector(f"#run .badge.{word}")


def statuses():
    return {run.path.name: run.status for run in etude.list_runs().runs}


def test_from_a_workbook_to_an_answered_sheet(page, app, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("desk")
    rows = [(prompt, HOSTILE, answer) for prompt, answer in COLOURS]
    book = workbook(
        elsewhere / "my colours.xlsx", ["All colours"], ["Code", "Remark", "Hue"], *rows
    )
    page.goto(app.url)
    assert_usable(page)
    page.click("text=Start from a file")
    assert_usable(page)
    page.set_input_files("#upload", book)
    page.wait_for_selector("#read .problem")
    page.check("[name=prompt][value=Code]")
    page.check("[name=answer][value=Hue]")
    page.fill("[name=minutes]", "0.7")
    page.fill("[name=model]", "tiny")
    page.wait_for_selector("#plan code >> text=--model tiny")
    assert page.locator(".rows tr").nth(1).inner_text().split() == ["row", "3", "000r", "red"]
    assert "exact" in page.inner_text("#checking")
    page.wait_for_selector("#audit p:not(.working)")
    page.click("#estimate")
    page.wait_for_selector("#estimated >> text=GB")
    assert_usable(page)
    shown = shlex.split(page.inner_text("#plan code"))
    assert shown[:7] == [
        *("etude", "train", "uploads/my colours.xlsx"),
        *("--prompt-column", "Code", "--answer-column", "Hue"),
    ]

    page.click("#start")
    status(page, "finished")
    (run,) = etude.list_runs().runs
    assert (
        page.inner_text("#verdict") == json.loads((run.path / "result.json").read_text())["verdict"]
    )
    repeating = page.inner_text("#repeat code").replace(f"{Path.cwd()}/", "")
    assert sorted(shlex.split(repeating)) == sorted(shown[:-2])
    page.wait_for_selector(f"#found >> text={len(stored(run, 'test'))} found")
    assert_usable(page)

    page.click("text=Try it")
    page.fill("#prompt", "777b")
    page.keyboard.press("Control+Enter")
    for side in ("start", "trained"):
        page.wait_for_selector(f"#{side}[aria-busy=false]")
        assert page.inner_text(f"#{side} .answer") in ("red", "blue")
    assert page.inner_text("#trained .answer") == "blue"

    page.set_input_files(
        "#upload", workbook(elsewhere / "new.xlsx", ["Id", "Tag"], [1, "888r"], [2, "889b"])
    )
    page.wait_for_selector("#predictions .problem >> text=Tag")
    page.select_option("#prompt-column", "Tag")
    page.click("text=Try again")
    with page.expect_download() as download:
        page.click("#predictions a")
    download.value.save_as(elsewhere / "answered.xlsx")
    answered = list(openpyxl.load_workbook(elsewhere / "answered.xlsx").active.values)
    assert [row[:3] for row in answered[1:]] == [(1, "888r", "red"), (2, "889b", "blue")]
    assert page.locator("#predictions .problem").count() == 0
    assert_usable(page)


def test_runs_wait_stop_resume_and_outlive_the_app(page, app, write):
    chance = random.Random(0)
    write(
        "sums.csv",
        "prompt,answer\n" + "".join(f"Q{i},{chance.randrange(999)}\n" for i in range(300)),
    )
    for _ in range(2):
        set_up(page, app, "sums.csv", 30)
        page.click("#start")
        page.wait_for_url("**/run?*")
    status(page, "waiting")
    assert_usable(page)
    page.goto(f"{app.url}run?run=runs/sums-web-1")
    page.wait_for_selector("#live-curves svg")
    page.wait_for_selector("#latest article")
    page.wait_for_selector("#left >> text=min left")
    assert_usable(page)

    app.stop(kills=True)
    page.wait_for_selector("#offline:visible")
    assert statuses() == {"sums-web-1": "running"}
    app.start()
    page.goto(app.url)
    assert page.locator(".badge").all_inner_texts() in (
        ["running", "waiting"],
        ["waiting", "running"],
    )
    page.click("text=runs/sums-web-1")
    page.click("#stop")
    status(page, "stopped")
    saved = len(etude.steps("runs/sums-web-1"))
    assert_usable(page)

    page.click("#resume")
    status(page, "waiting")
    page.goto(f"{app.url}run?run=runs/sums-web-2")
    status(page, "running")
    page.click("#stop")
    status(page, "stopped")
    page.goto(f"{app.url}run?run=runs/sums-web-1")
    page.wait_for_selector(f"#log >> text=after step {saved}.", state="attached")
    while len(etude.steps("runs/sums-web-1")) <= saved:
        time.sleep(0.2)
    assert app.stop() == 0
    assert statuses() == {"sums-web-1": "running", "sums-web-2": "stopped"}
    app.start()


def test_a_run_from_a_shell_appears_and_can_be_stopped(page, app, write):
    write("sums.csv", "prompt,answer\n" + "".join(f"Q{i},{i}\n" for i in range(40)))
    page.goto(app.url)
    command = "-P -m etude train sums.csv --model tiny --steps 100000 --max-tokens 4"
    with subprocess.Popen([sys.executable, *command.split()], stderr=subprocess.DEVNULL) as shell:
        try:
            page.click("text=runs/sums-1")
            page.wait_for_selector("progress")
            page.click("#stop")
            assert shell.wait(120) == 130
        finally:
            shell.kill()
    status(page, "stopped")


def test_each_fault_shows_its_cause(page, app, write, colours):
    for name in ("good", "cut", "no-store"):
        shutil.copytree(colours.run, f"runs/{name}")
    write("runs/cut/run.json", '{"format": 1, "kind"')
    write("runs/no-store/store.sqlite", "This is no database. " * 20)
    page.goto(f"{app.url}new")
    page.set_input_files("#upload", write("notes.pdf", "%PDF"))
    page.wait_for_selector("#uploading >> text=not a kind of file")
    page.set_input_files("#upload", write("<img src=x>.xlsx", "no workbook"))
    page.wait_for_selector("main .problem >> text=uploads/_img src=x_.xlsx")
    assert_usable(page)

    write("sums.csv", "prompt,answer\n" + "".join(f"Q{i},{i}\n" for i in range(40)))
    write("tiny/model.safetensors", "cut off")
    set_up(page, app, "sums.csv", 1)
    page.click("#start")
    status(page, "failed")
    assert "tiny" in page.inner_text(".problem >> visible=true")
    assert_usable(page)

    page.click("nav >> text=Runs")
    assert sorted(page.locator(".badge").all_inner_texts()) == [
        "damaged",
        "damaged",
        "failed",
        "finished",
    ]
    assert_usable(page)
    for name, cause in (("cut", "Cannot read runs/cut/run.json"), ("no-store", "not a database")):
        page.goto(f"{app.url}run?run=runs/{name}")
        assert cause in page.inner_text("#run .problem")
    page.goto(f"{app.url}run?run=runs/good")
    page.wait_for_selector("#found >> text=40 found")
    page.goto(f"{app.url}run?run=runs/sums-web-1")
    page.click("#dismiss")
    page.wait_for_url(app.url)
    assert page.locator(".badge").count() == 3


def test_runs_are_sorted_searched_and_compared(page, app, colours):
    shutil.copytree(colours.run, "runs/trained")
    tasks = [(task.prompt, task.answer) for task in stored(colours.run, "test")]
    for name, model in ((HOSTILE.replace("/", ""), "tiny"), ("again", "runs/trained")):
        etude.eval(
            tasks,
            model=model,
            system="Hue",
            max_tokens=8,
            list_labels=False,
            out=f"runs/{name}",
            progress=False,
        )
    page.goto(app.url)

    def names():
        return [name[5:9] for name in page.locator("#runs a:visible").all_inner_texts()]

    page.click("th >> text=Score")
    assert names()[-1] == "<scr"
    page.keyboard.press("Enter")
    assert names()[0] == "<scr"
    page.locator("#runs input").first.check()
    page.fill("#find", " AGAIN ")
    assert names() == ["agai"]
    page.check("#runs input:visible")
    assert_usable(page)
    page.click("#compare")
    assert "The second is better" in page.inner_text("#verdict")
    assert_usable(page)
    page.go_back()
    assert (names(), page.inner_text("#chosen")) == (["agai"], "2 ticked")


def test_corrections_by_keyboard_feed_the_next_run(page, app, write):
    chance, topics = (
        random.Random(0),
        {"cards": "card pin bank cash", "post": "parcel van box stamp"},
    )
    rows = [
        [f"{' '.join(chance.choices(words.split(), k=4))} {chance.randrange(10**6)}", label]
        for _ in range(60)
        for label, words in topics.items()
    ]
    rows[0][1], rows[2][1] = "post", "post"
    content = "prompt,answer\n" + "".join(f"{prompt},{label}\n" for prompt, label in rows)
    write("tickets.csv", content)
    settings = {"model": "tiny", "steps": 1, "holdout": 40, "dtype": "float32", "progress": False}
    etude.train("tickets.csv", **settings)
    page.goto(f"{app.url}try?run=runs/tickets-1")
    for prompt in (HOSTILE, "parcel van"):
        page.fill("#prompt", prompt)
        page.click("#ask")
        page.wait_for_selector("#trained[aria-busy=false] .answer >> text=/cards|post/")

    page.click("text=Review")
    page.wait_for_selector("#suspects .item")
    assert_usable(page)
    first = page.locator("#replies .item .text").first.inner_text()
    page.keyboard.type("3cart\n")
    page.wait_for_selector(".said >> text=The nearest is 'cards'")
    page.keyboard.press("Control+a")
    page.keyboard.type("CARDS\n")
    for key in ("ArrowDown", "2", "1"):
        page.keyboard.press(key)
    page.wait_for_selector("#suspects .said >> text=Kept: post")
    page.wait_for_selector("#suspects .said >> text=Corrected to: cards")
    corrected = page.locator("#suspects .item > .text").first.inner_text()
    (graded,) = graded_in(Path("runs/tickets-1/feedback.sqlite"))
    assert (graded.task.prompt, graded.answer) == (first, "cards")

    page.click("text=Start a new run on this file")
    page.wait_for_selector("#corrections >> text=2 corrections")
    words = shlex.split(page.inner_text("#plan code"))
    second = etude.train(
        "tickets.csv", corrections=words[words.index("--corrections") + 1], **settings
    )
    answers = {
        t.prompt: t.answer
        for part in ("train", "validation", "test")
        for t in stored(second.run, part)
    }
    assert (
        answers
        == dict(rows) | {corrected: "cards", first: "cards"}
        != dict(rows) | {first: "cards"}
    )
    assert Path("tickets.csv").read_text() == content


def test_images_are_previewed_tried_and_corrected(page, app, write, tmp_path_factory):
    files = [tiny_vision.as_bytes(tiny_vision.picture(seed)) for seed in range(30)]
    columns = {"Note": ["x"] * 30, "Photo": files, "Kind": ["cat", "dog"] * 15}
    pyarrow.parquet.write_table(pyarrow.table(columns), "pets.parquet")
    page.goto(f"{app.url}new?file=pets.parquet")
    page.check("[name=prompt][value=Photo]")
    page.check("[name=answer][value=Kind]")
    page.wait_for_selector("#plan code >> text=--answer-column Kind")
    assert page.locator(".rows img").count() == 5
    assert_usable(page)

    outside = tmp_path_factory.mktemp("desk") / "private.png"
    outside.write_bytes(files[0])
    write("out.csv", f"image,label\n{outside},cat\n")
    page.goto(f"{app.url}new?file=out.csv")
    page.wait_for_selector("#read .problem >> text=is not within")

    settings = {"answer_column": "Kind", "model": tiny_vision.save("smol"), "image_size": 16}
    etude.train("pets.parquet", steps=1, progress=False, **settings)
    page.goto(f"{app.url}try?run=runs/pets-1")
    outside.write_bytes(tiny_vision.as_bytes(tiny_vision.picture(99, (2400, 400))))
    page.set_input_files("#image", outside)
    assert (
        page.locator("#shown-image img").evaluate("i => i.decode().then(() => i.naturalWidth)")
        == 2048
    )
    page.click("#ask")
    page.wait_for_selector("#trained[aria-busy=false] .answer >> text=/cat|dog/")
    assert_usable(page)
    page.click(".tabs >> text=Review")
    page.wait_for_selector("#replies .item img")
    page.keyboard.type("3dog\n")
    page.wait_for_selector(".said >> text=dog")
    (corrections,) = Path("corrections").glob("*.jsonl")
    second = etude.train(
        "pets.parquet", corrections=corrections, steps=1, progress=False, **settings
    )
    tasks = [task for part in ("train", "validation", "test") for task in stored(second.run, part)]
    assert [task.answer for task in tasks if task.images[0].size[0] == 2048] == ["dog"]
