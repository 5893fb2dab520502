"""Commands on tasks with images, with a tiny model."""

import csv
import json
import shutil
import textwrap
from pathlib import Path

import openai
import PIL.Image
import pytest
import tiny_vision
import torch
from endpoint import completion
from helpers import Recorder, noisy, stored, train, weights
from pages import assert_usable
from tiny_vision import as_bytes, picture

import etude
from etude.core.errors import InputError
from etude.core.images import Image
from etude.jobs.train.plan import plan
from etude.store.feedback import graded_in

pytestmark = pytest.mark.slow
COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
FIXTURES = Path(__file__).parents[1] / "fixtures"
QUIET = {"progress": False}


def new_image(colour, seed=1000):
    return as_bytes(picture(seed, colour=COLOURS[colour]))


def rows(n=6):
    colours = [list(COLOURS)[i % 2] for i in range(n)]
    return [{"image": new_image(colour, i), "label": colour} for i, colour in enumerate(colours)]


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    return tiny_vision.save(tmp_path_factory.mktemp("smol"))


@pytest.fixture(scope="module")
def seen(smol, tmp_path_factory):
    """A run on a folder of images, which is gone by now. Tests must not change it."""
    folder = tmp_path_factory.mktemp("seen")
    for number, row in enumerate(rows(80)):
        (path := folder / "pics" / row["label"]).mkdir(parents=True, exist_ok=True)
        (path / f"{number}.png").write_bytes(row["image"])
    settings = {"prompt_template": "Hue?", "image_size": 32, "lr": 1e-3, "holdout": 24}
    result = etude.train(
        folder / "pics", model=smol, out=folder / "run", dtype="float32", **settings, **QUIET
    )
    shutil.rmtree(folder / "pics")
    return result


def test_it_learns_from_the_image_and_proves_that(seen):
    assert seen.before.accuracy < 0.75 and seen.after.accuracy == 1
    assert seen.other_image.accuracy < 0.75
    assert (seen.rival.name, seen.rival.accuracy) == (
        "logistic regression on the image's features",
        1,
    )
    assert "with another task's image" in str(seen)
    assert etude.eval(model=seen.run, **QUIET).accuracy == 1


def test_the_report_shows_the_images(seen, chromium):
    page = chromium.new_page()
    page.goto(seen.report.as_uri())
    assert page.locator("img.picture").first.evaluate("image => image.naturalWidth") == 24
    assert "another task's image" in page.inner_text("#baselines")
    assert_usable(page)


def test_new_images_are_answered_as_the_run_was_asked(seen, write):
    for colour in COLOURS:
        Path(f"{colour}.png").write_bytes(new_image(colour))
    write("new.csv", "id,file\n1,red.png\n2,\n3,blue.png\n")
    with etude.predict(seen.run, "new.csv", **QUIET).out.open() as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["red", "", "blue"]
    with etude.load(seen.run, **QUIET) as model:
        assert model("blue.png").reply == "blue"
        assert model({"image": PIL.Image.open("red.png")}).reply == "red"
    with pytest.raises(InputError, match="has no images, and the run had them"):
        etude.eval([("Hue?", "red")], model=seen.run, **QUIET)


def test_the_export_answers_in_plain_transformers_by_its_own_card(seen, capsys):
    etude.export(seen.run, out="merged")
    card = Path("merged/README.md").read_text()
    code = card[card.index("    from transformers") : card.index("With etude")]
    code = textwrap.dedent(code).replace("PATH_OF_THIS_FOLDER", "merged")
    for colour in COLOURS:
        Path("new.png").write_bytes(new_image(colour))
        capsys.readouterr()
        exec(code.replace("PATH_OF_AN_IMAGE", "new.png"), {})
        assert capsys.readouterr().out.strip() == colour
        with etude.load("merged", **QUIET) as model:
            assert model("new.png").reply == colour
    assert json.loads(Path("merged/preprocessor_config.json").read_text())["size"] == {
        "longest_edge": 32
    }
    with pytest.raises(InputError, match="only the text model"):
        etude.export(seen.run, to="gguf")


def test_the_server_takes_data_urls_only(seen):
    shutil.copytree(seen.run, "run")
    Path("red.png").write_bytes(new_image("red"))
    with etude.serve("run", port=0, background=True, **QUIET) as server:
        client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)

        def ask(*urls):
            parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            chat = [{"role": "user", "content": [*parts, {"type": "text", "text": "Hue?"}]}]
            return client.chat.completions.create(model="any", messages=chat)

        for colour in ("red", "blue", "red"):
            image = Image.of(new_image(colour))
            reply = ask(image.url())
            assert reply.choices[0].message.content == colour
        client.post("/feedback", body={"id": reply.id, "answer": "blue"}, cast_to=object)
        for urls, cause in (
            ([f"{server.url}/models"], "must be a data URL"),
            ([Path("red.png").resolve().as_uri()], "must be a data URL"),
            (["data:image/png;base64,AAAA"], "is damaged"),
            ([image.url()] * 17, "16 images at most"),
        ):
            with pytest.raises(openai.BadRequestError, match=cause):
                ask(*urls)
    (graded,) = graded_in(Path("run/feedback.sqlite"))
    assert graded.task.images == [image]


@pytest.mark.parametrize(
    "more", [{}, {"kl": 0.1}, {"method": "ppo", "options": {"critic_warmup": 0}}, {"lora": 2}]
)
def test_a_resumed_run_equals_one_that_went_through(smol, blank_reports, more):
    settings = {"image_size": 16, "schedule": "constant", "learn_from_reference": False, **more}
    whole = train(smol, rows(), steps=3, out="whole", **settings)
    train(smol, rows(), steps=2, out="parts", **settings)
    parts = etude.train(resume=True, out="parts", steps=3, checker=noisy, **QUIET)
    one, other = weights(whole.model), weights(parts.model)
    assert all(one[name].equal(other[name]) for name in one)
    start = weights(smol)
    changed = {name.split(".")[1] for name in start if not start[name].equal(one[name])}
    assert "text_model" in changed and changed.isdisjoint({"vision_model", "connector"})


def test_distill_and_prefer_keep_a_chats_images(smol, blank_reports):
    def chat(row, reply):
        return chat_about(row["image"], reply)

    settings = {"model": smol, "steps": 1, "holdout": 0, "image_size": 16, **QUIET}
    images = {Image.of(row["image"]) for row in rows()}
    for result in (
        etude.distill([{"messages": chat(row, row["label"])} for row in rows()], **settings),
        etude.prefer(
            [{"chosen": chat(row, row["label"]), "rejected": chat(row, "no")} for row in rows()],
            **settings,
        ),
    ):
        assert {image for task in stored(result.run, "train") for image in task.images} == images


def test_an_endpoint_gets_the_image_upright_and_without_its_metadata(endpoint):
    exif = PIL.Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "My camera"
    endpoint.answer = lambda body: completion("red")
    tasks = [{"image": as_bytes(picture(0), "JPEG", exif=exif), "label": "red"}]
    assert etude.eval(tasks, base_url=endpoint.url, model="any", **QUIET).accuracy == 1
    sent = Image.from_url(endpoint.requests[-1]["messages"][-1]["content"][0]["image_url"]["url"])
    assert sent.size == (16, 24) and b"My camera" not in sent.read()


def test_what_cannot_show_an_image_says_so(model, smol):
    with pytest.raises(InputError, match="reads only text, and was given an image"):
        etude.eval(rows(), model=model, **QUIET)
    with pytest.raises(InputError, match="item 1 has an image, and learning without weights"):
        etude.remember(rows(), model=smol, **QUIET)
    assert not Path("runs").exists()


def test_a_stored_run_with_images_opens():
    shutil.copytree(FIXTURES / "store-3", "run")
    assert [task.images[0].pixels().size for task in stored("run", "test")] == [(24, 16)] * 2
    etude.report("run")
    assert "data:image/jpeg" in Path("run/report.html").read_text()


def chat_about(image, reply, **marks):
    part = {"type": "image_url", "image_url": {"url": Image.of(image).url()}}
    return [{"role": "user", "content": [part]}, {"role": "assistant", "content": reply, **marks}]


def planned(command, tasks, **settings):
    return plan(command, {"tasks": tasks, "holdout": 0, **settings}, Recorder())


def test_only_what_is_meant_is_learned_from_chats():
    a, b = (row["image"] for row in rows(2))
    chats = [{"messages": chat_about(a, "red")}, {"messages": chat_about(b, "bad", weight=0)}]
    (task,) = planned("distill", chats).splits.train
    assert task.images == [Image.of(a)] and "base64" not in str(task.fields)
    pairs = [{"chosen": chat_about(i, "red"), "rejected": chat_about(a, "no")} for i in (a, b)]
    assert [task.images for task in planned("prefer", pairs).splits.train] == [[Image.of(a)]]
    bare = [{"image": a, "chosen": "red", "rejected": "no"}]
    assert planned("prefer", bare).splits.train[0].images == [Image.of(a)]
    marked = [{"role": "user", "content": "<image>Hue?"}, {"role": "assistant", "content": "red"}]
    (task,) = planned("distill", [{"image": a, "messages": marked}]).splits.train
    assert (task.images, task.prompt) == ([Image.of(a)], "Hue?")


def test_a_test_file_shows_its_images_under_another_name():
    Path("a.png").write_bytes(new_image("red"))
    test = [{"picture": "a.png", "question": "Hue?", "label": "red"}]
    job = planned("train", [row | {"question": "Hue?"} for row in rows()], test=test, holdout=None)
    assert job.splits.test[0].images and "SmolVLM" in job.settings.model


def test_a_checker_of_ones_own_gets_the_cells_of_the_tasks_own_row(smol, write, blank_reports):
    for name, seed in (("one", 0), ("two", 50)):
        for i in range(12):
            Path(f"{name}{i}.png").write_bytes(new_image("red", seed + i))
        lines = [f"{name}{i}.png,{'ab'[i % 2]},{name}" for i in range(12)]
        write(f"{name}.csv", "\n".join(["image,label,note", *lines]))
    first = etude.train("one.csv", test="two.csv", model=smol, image_size=16, steps=1, **QUIET)
    job = planned("train", first.run, checker=noisy, holdout=None)
    assert {task.fields["note"] for task in job.splits.train} == {"one"}


def test_graded_rows_are_told_apart_by_images_that_are_not_opened(write):
    lines = [f"Hue?,https://example.com/{i}.png,red,{['red', 'no'][i % 2]}" for i in range(40)]
    write("replies.csv", "\n".join(["question,image,answer,reply", *lines]))
    for out in ("one.csv", "two.csv"):
        assert etude.grade("replies.csv", out=out, **QUIET).low > 0.3
    assert etude.compare("one.csv", "two.csv").n == 40
    assert "https://example.com/39.png" in Path("one.csv").read_text()


def test_a_judge_is_shown_the_image(endpoint):
    endpoint.answer = lambda body: completion("yes")
    judging = {"checker": "judge:It is true", "judge_url": endpoint.url, "judge_model": "any"}
    etude.grade([{"image": new_image("red"), "reply": "red"}], **judging, **QUIET)
    assert endpoint.requests[-1]["messages"][-1]["content"][0]["type"] == "image_url"


def test_a_run_keeps_its_tower_and_can_be_calibrated(seen, blank_reports):
    shutil.copytree(seen.run, "run")
    new = [{"image": new_image(c, 500 + i), "label": c} for i, c in enumerate([*COLOURS] * 20)]
    etude.calibrate("run", new, signals=["logprob"], **QUIET)
    assert etude.predict("run", new[:1], **QUIET).rows[0]["confidence"] > 0.5
    later = etude.distill([{"prompt": "Hi", "reply": "red"}], model="run", holdout=0, **QUIET)
    assert any("vision_model" in name for name in weights(later.model))
    swapped = {task.id: task.images for task in stored("run", "other_image")}
    assert all(task.images != swapped[task.id] for task in stored("run", "test"))


@pytest.mark.gpu
@pytest.mark.parametrize("family", sorted(tiny_vision.CONFIGS.keys() - {"qwen3_5"}))
def test_images_do_not_cost_a_gpu_its_graphs(family, blank_reports, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda own: replays.append(replay(own)))
    settings = {"image_size": 16, "min_tokens": 6, "learn_from_reference": False}
    train(tiny_vision.save("m", family), rows(), steps=4, device="cuda", **settings)
    assert len(replays) > 15  # Of 20 passes, beside the two of the self-check.


def test_predictions_keep_pil_images_or_are_refused(seen):
    asked = [{"image": picture(1000, colour=COLOURS["red"])}]
    with pytest.raises(InputError, match=r"an image\. Give --out a \.parquet"):
        etude.predict(seen, asked, out="out.csv", **QUIET)
    etude.predict(seen, asked, out="out.parquet", **QUIET)
    (again,) = etude.predict(seen, "out.parquet", **QUIET).rows
    assert Image.of(again["image"]).pixels().tobytes() == asked[0]["image"].tobytes()


def test_predictions_never_take_the_place_of_a_folders_images(seen):
    Path("new").mkdir()
    Path("new/a.png").write_bytes(new_image("red"))
    with pytest.raises(InputError, match="in place of the images in new"):
        etude.predict(seen, "new", out="new/out.csv", **QUIET)
    assert etude.predict(seen, "new", out="out.csv", **QUIET).rows[0]["prediction"] == "red"
