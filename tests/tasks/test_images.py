"""Images in files as people save them."""

import base64
import json
import random
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import Recorder
from tiny_vision import as_bytes, picture

from etude.core import images
from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.messages import Message, Text, with_addition
from etude.core.task import Task
from etude.store.database import Database
from etude.tasks import splitting
from etude.tasks.columns import Wanted
from etude.tasks.images import QUESTION, ROOT_VARIABLE
from etude.tasks.loading import Reading, load_tasks

FILES = [as_bytes(picture(seed)) for seed in range(2)]
A, B = map(Image.of, FILES)
ANSWERS = ["cat", "dog"]


def read(source, **wanted):
    return load_tasks(source, Reading(Wanted(**wanted)), Recorder()).tasks


def shown(tasks):
    return [(task.messages[-1].content, task.answer) for task in tasks]


def asked(question):
    return [((A, Text(question)), "cat"), ((B, Text(question)), "dog")]


@pytest.fixture
def data():
    for label, content in zip(ANSWERS, FILES, strict=True):
        Path("data/pics", label).mkdir(parents=True)
        Path("data/pics", label, "1.PNG").write_bytes(content)
    return Path("data")


@pytest.mark.parametrize("header", ["question,image,answer", "Answer;Image Path;Question"])
@pytest.mark.parametrize("path", ["pics/{}/1.PNG", " pics\\{}\\1.PNG", "{here}/data/pics/{}/1.PNG"])
def test_paths_are_read_from_the_files_own_folder(data, header, path):
    rows = [["What?", path.format(label, here=Path.cwd()), label] for label in ANSWERS]
    lines = [";".join(row[::-1]) if ";" in header else ",".join(row) for row in rows]
    (data / "t.csv").write_text("\n".join([header, *lines]))
    assert shown(read(data / "t.csv")) == asked("What?")


@pytest.mark.parametrize("name", ["image", "photo"])
@pytest.mark.parametrize(
    "cell", [bytes, lambda data: {"bytes": data, "path": "x.png"}, lambda data: [{"bytes": data}]]
)
def test_parquet_columns_under_a_fixed_question(name, cell):
    sources = ["cats/1.jpg", "dogs/1.jpg"]
    table = pa.table({name: list(map(cell, FILES)), "label": ANSWERS, "source": sources})
    pq.write_table(table, "t.parquet")
    tasks = read("t.parquet", prompt_template="Which?")
    assert shown(tasks) == asked("Which?") and tasks[0].id != tasks[1].id
    assert json.dumps(dict(tasks[0].fields))


def test_a_folder_for_each_label_and_split(data):
    assert shown(read(data / "pics")) == asked(QUESTION)
    (data / "pics").rename(data / "train")
    (data / "test/cat").mkdir(parents=True)
    (data / "test/cat/2.png").write_bytes(FILES[1])
    (data / "train/cat/.thumbnail.png").write_bytes(b"hidden")
    assert shown(read(data)) == asked(QUESTION)
    (task,) = load_tasks(data, Reading(usual_split="test"), Recorder()).tasks
    assert (task.images, task.answer) == ([B], "cat")


ENCODED = base64.b64encode(FILES[0]).decode()


@pytest.mark.parametrize(
    ("part", "more"),
    [
        ({"type": "image_url", "image_url": {"url": A.url()}}, {}),
        ({"type": "input_image", "image_url": A.url()}, {}),
        ({"type": "image", "image": "data/pics/cat/1.PNG"}, {}),
        ({"type": "image", "source": {"type": "base64", "data": ENCODED}}, {}),
        ({"type": "image", "text": None}, {"images": ["data/pics/cat/1.PNG"]}),
    ],
)
def test_chat_parts(data, part, more):
    content = [{"type": "text", "text": "Is "}, part, {"type": "text", "text": " a cat?"}]
    chat = [{"role": "user", "content": content}, {"role": "assistant", "content": "yes"}]
    assert shown(read([{"messages": chat, **more}])) == [((Text("Is "), A, Text(" a cat?")), "yes")]


def test_llavas_marks_and_pil_images(data):
    chat = [{"from": "human", "value": "<image>\nWhat?"}, {"from": "gpt", "value": "cat"}]
    assert (
        shown(read([{"conversations": chat, "image": "data/pics/cat/1.PNG"}])) == asked("What?")[:1]
    )
    (task,) = read([{"picture": picture(0), "question": "What?", "answer": "cat"}])
    assert task.images[0].pixels().tobytes() == picture(0).tobytes()


def test_doubt_is_settled_by_the_flag():
    rows = [{"before": FILES[0], "after": FILES[1], "question": "Same?", "answer": "no"}]
    with pytest.raises(InputError, match=r"both 'before' and 'after'.*--image-column"):
        read(rows)
    assert read(rows, image_column=("After", "before"))[0].images == [B, A]
    assert read(rows, image_column=("none",))[0].images == []
    assert read(rows, prompt_template="{question}")[0].images == []
    with pytest.raises(InputError, match="one fixed question only beside images"):
        read([{"question": "Q", "answer": "A"}], prompt_template="Which?")


def huge():
    return as_bytes(PIL.Image.new("1", (9000, 9000)))


def pages():
    return as_bytes(picture(0), "TIFF", save_all=True, append_images=[picture(1)])


@pytest.mark.parametrize(
    ("cell", "content", "cause"),
    [
        ("gone.png", None, "'gone.png': there is no such image"),
        ("", None, "it has no image in 'image'"),
        ("https://example.com/a.png", None, "etude fetches none"),
        ("bad.png", lambda: b"<svg/>", "damaged, or is none of JPEG"),
        ("bad.png", lambda: as_bytes(picture(0, (64, 64)), "JPEG")[:-400], "is damaged"),
        ("bad.png", huge, "over 70,000,000 pixels"),
        ("bad.png", pages, "several pages"),
        ("data:image/png;base64,A", None, "not valid base64"),
    ],
)
def test_a_bad_image_is_refused_with_its_row(data, write, cell, content, cause):
    if content:
        Path(cell).write_bytes(content())
    write("t.csv", f'question,image,answer\nQ,data/pics/cat/1.PNG,a\nQ,"{cell}",b\n')
    with pytest.raises(InputError, match=f"t.csv, line 3: .*{cause}"):
        read("t.csv")


def test_limits_of_size_and_place(data, monkeypatch):
    rows = [{"image": "data/pics/cat/1.PNG", "answer": "a"}]
    (task,) = read(rows)
    Path("inside").mkdir()
    Path("inside/link.png").symlink_to(Path("data/pics/cat/1.PNG").resolve())
    with monkeypatch.context() as patch:
        patch.setenv(ROOT_VARIABLE, "inside")
        for name in ("data/pics/cat/1.PNG", "inside/link.png"):
            with pytest.raises(InputError, match="not within inside"):
                read([{"image": name, "answer": "a"}])
    with monkeypatch.context() as patch, pytest.raises(InputError, match="the limit is"):
        patch.setattr(images, "MAX_BYTES", 100)
        read(rows)
    Path("data/pics/cat/1.PNG").write_bytes(FILES[1])
    with pytest.raises(InputError, match="has changed since"):
        task.images[0].pixels()


def test_images_read_as_a_person_sees_them():
    def seen(pixels, kind="PNG", **options):
        return np.asarray(Image.of(as_bytes(pixels, kind, **options)).pixels()).astype(int)

    upright, exif = picture(0), PIL.Image.Exif()
    exif[0x0112] = 6
    assert (seen(upright.rotate(90, expand=True), exif=exif) == np.asarray(upright)).all()
    assert (seen(PIL.Image.new("RGBA", (2, 2), (0, 0, 0, 0))) == 255).all()
    assert (seen(PIL.Image.new("P", (2, 2)), transparency=0) == 255).all()
    assert (seen(PIL.Image.fromarray(np.full((2, 2), 128 * 257, np.uint16))) == 128).all()
    cyan = seen(PIL.Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG")
    assert np.abs(cyan - (0, 255, 255)).max() < 4


def task_about(image, question="What?"):
    return Task(image.digest + question, (Message("user", (image, Text(question))),), ("a",))


def test_tasks_are_related_by_their_image_and_not_by_their_question():
    chance = random.Random(0)
    scenes = [picture(seed, (8, 8)).resize((320, 240), 3) for seed in range(12)]
    tasks = [task_about(Image.of(as_bytes(scene))) for scene in scenes]
    again = task_about(tasks[0].images[0], "How many are there?")
    smaller = as_bytes(scenes[1].resize((200, 150)), "JPEG", quality=80)
    tasks += [again, task_about(Image.of(smaller), "Why?")]
    assert splitting.cluster_ids(tasks) == [*range(12), 0, 1]
    chance.shuffle(tasks)
    assert len(set(splitting.cluster_ids(tasks))) == 12
    assert splitting.not_trained_on([task_about(A), task_about(B)], [task_about(A)]) == [
        task_about(B)
    ]


def test_messages_keep_their_images():
    message = Message("user", (Text("Is "), A, Text(" like "), B))
    assert Message.from_dict(message.as_dict()) == message
    assert with_addition([message], "Say.")[0].content == (*message.content, Text("\n\nSay."))
    assert message.with_text("So?").content == (A, B, Text("So?"))

    tasks = [Task(name, (message,)) for name in "ab"]
    with Database(Path("store.sqlite"), mode="rwc") as store:
        store.add_tasks("train", tasks)
        assert store._select("SELECT COUNT(*) FROM images") == [(2,)]
        stored = store.tasks("train")
    assert stored == tasks and [image.read() for image in stored[1].images] == FILES


@pytest.mark.parametrize(
    "row",
    [
        {"text": "Nice", "avatar": A.url()},
        {"text": "Nice", "image_url": "https://example.com/a.png"},
        {"text": "Nice", "image1": "https://example.com/a.png"},
        {"question": "Nice", "icon": "data:image/svg+xml;utf8,<svg/>"},
        {"body": "Nice", "photo": "gone.jpg"},
    ],
)
def test_bookkeeping_beside_a_text_is_no_image(row):
    assert shown(read([row | {"label": "a"}])) == [((Text("Nice"),), "a")]


def test_a_prompt_of_another_name_stays_beside_its_image():
    assert shown(read([{"body": "Nice", "image": FILES[0], "label": "a"}])) == [
        ((A, Text("Nice")), "a")
    ]


def test_a_stray_image_does_not_make_labels_of_the_splits(data):
    (data / "pics").rename(data / "train")
    (data / "preview.png").write_bytes(FILES[0])
    assert shown(read(data)) == asked(QUESTION)


def test_a_data_sets_files_are_read_as_they_are():
    datasets = pytest.importorskip("datasets")
    files = [as_bytes(picture(seed), "JPEG") for seed in range(2)]
    rows = datasets.Dataset.from_dict({"image": [{"bytes": f} for f in files], "label": ANSWERS})
    tasks = read(rows.cast_column("image", datasets.Image()))
    assert [task.images[0].read() for task in tasks] == files


def test_an_earlier_turns_image_relates_and_a_reference_does_not():
    own = [Image.of(as_bytes(picture(seed))) for seed in range(2, 14)]
    tasks = [Task("", (Message("user", (A, image, Text("Same?"))),), ("no",)) for image in own[1:]]
    turns = Message("user", (own[1],)), Message.of("assistant", "Hm"), Message("user", (own[0],))
    assert splitting.cluster_ids([*tasks, Task("", turns, ("no",))]) == [*range(11), 0]
