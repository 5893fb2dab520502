import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
import trimesh
from PIL import Image

from etude import InputError, lab
from etude.lab.labelling import classifier, job, points
from etude.lab.pictures import read_levels, read_picture
from etude.lab.scenes import Camera

COLOURS = {"leaf": (30, 160, 30), "sea": (20, 40, 200), "brick": (190, 50, 30)}


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=28,
        initializer_range=0.1,
    )
    model = transformers.Dinov2Model(config)
    model.embeddings.position_embeddings.data.zero_()
    model.save_pretrained(folder := tmp_path_factory.mktemp("dino"))
    return {"encoder": str(folder), "image_size": 56, "progress": False}


def paint(path, name, border=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture = Image.new("RGB", (40 + 2 * border, 30 + 2 * border), "white")
    picture.paste(COLOURS[name], (border, border, 40 + border, 30 + border))
    picture.save(path)


def test_worked_values():
    assert classifier.prototype(np.array([[1, 0], [0, 2], [3, 4]])) == pytest.approx(
        [0.6644, 0.7474], abs=1e-4
    )
    truth, found = (
        np.repeat([0, 0, 1, 1, -1], [8, 2, 1, 4, 9]),
        np.repeat([0, 1, 0, 1, 0], [8, 2, 1, 4, 9]),
    )
    counts = classifier.overlaps(truth, found, 2)
    assert classifier.ious(counts) == pytest.approx([0.7273, 0.5714], abs=1e-4)
    assert classifier.mean_iou(counts) == pytest.approx(0.6494, abs=1e-4)


def test_pictures_with_a_border_and_a_class_of_two_parts(given, device):
    for name, place in (("leaf", "nature/leaf"), ("sea", "nature/sea"), ("brick", "wall")):
        paint(f"examples/{place}/0.png", name, border=40)
        paint(f"new/{place.split('/')[0].upper()}/={name}.jpg", name)
    paint("new/=loose.png", "sea")
    shutil.copy("examples/wall/0.png", "new/WALL/example.png")
    result = lab.label("new", examples="examples", out="run", device=device, **given)
    assert (result.comparisons[0].n, result.comparisons[0]["logistic regression"].value) == (3, 1)
    with Path("run/labels.csv").open(encoding="utf-8-sig") as file:
        assert ["'=loose.png", "nature"] in list(csv.reader(file))


def test_pixels(given):
    for name in COLOURS:
        paint(f"examples/{name}/0.png", name)
    levels = np.repeat([[0, 0, 1, 255]], 56, 0).repeat(14, 1).astype(np.uint8)
    for part, pixels in (
        ("images", np.where(levels[..., None], COLOURS["leaf"], COLOURS["sea"])),
        ("masks", levels),
    ):
        Path("new", part).mkdir(parents=True)
        Image.fromarray(pixels.astype(np.uint8)).save(f"new/{part}/a.png")
    Path("new/classes.txt").write_text("Sea\nleaf\n")
    (scores,) = lab.label("new", examples="examples", unit="pixels", out="run", **given).comparisons
    assert (scores["logistic regression"].value, scores["the commonest class"].value) == (
        1,
        pytest.approx(1 / 3),
    )
    assert (
        Path("run/classes.txt").read_text().split()[Image.open("run/masks/a.png").getpixel((0, 0))]
        == "sea"
    )
    Path("new/classes.txt").write_text("sea\ncloud\n")
    with pytest.raises(InputError, match="'cloud', with no examples"):
        lab.label("new", examples="examples", unit="pixels", **given)


def test_a_hidden_point_takes_no_patch():
    wall = np.array([[x / 20, y / 20, 2] for x in range(-10, 11) for y in range(-10, 11)])
    camera = Camera(np.array([[100, 0, 32], [0, 100, 32], [0, 0, 1]]), np.eye(4))
    shown, _ = points.visible(np.vstack([wall, [[0.03, 0.03, 4], [0, 0, -1]]]), camera, (64, 64))
    assert shown.tolist() == list(range(len(wall)))


def test_a_new_class_needs_no_training_and_no_camera(given, example, device):
    example("lab/rooms.py").write(Path(), 2, frames=6, size=(48, 36))
    shutil.move("examples/sphere", "sphere")
    for room in Path("scenes").iterdir():
        (room / "labels.txt").write_text((room / "labels.txt").read_text().replace("sphere", ""))
    given = given | {"examples": "examples", "unit": "points", "device": device}
    (scores,) = lab.label("scenes", steps=300, width=16, out="run", **given).comparisons
    assert scores.n == 1 and len(scores.scores) == 5
    assert scores["logistic regression"].value > scores["the commonest class"].value

    shutil.move("sphere", "examples/sphere")
    Path("scan").mkdir()
    cloud = np.load("scenes/room0/points.npy")
    trimesh.PointCloud(cloud).export("scan/points.ply")
    result = lab.label("scan", model="run", out="again", **given)
    assert "4 classes" in result.notes[0] and not Path("again/model.safetensors").exists()
    assert len(Path("again/scans/scan/labels.txt").read_text().split()) == len(cloud)


def test_the_white_around_a_cut_out_is_left_out_of_its_prototype():
    patches, picture = np.arange(4).reshape(2, 2, 1), Image.new("RGB", (28, 28), "white")
    assert classifier.without_white(picture, patches).size == 4
    picture.paste("yellow", (14, 0, 28, 14))
    assert classifier.without_white(picture, patches).tolist() == [[1]]
    paper = Image.new("RGB", (56, 56), "white")
    paper.paste("black", (0, 0, 9, 9))
    assert classifier.without_white(paper, np.ones((4, 4, 1))).size == 16


def test_a_mask_is_turned_as_its_picture_is():
    (exif := Image.Exif())[274] = 3
    Image.fromarray(np.array([[0, 200]], np.uint8)).save("a.png", exif=exif)
    assert read_levels(Path("a.png")).tolist() == [[200, 0]]
    assert np.array(read_picture(Path("a.png")))[..., 0].tolist() == [[200, 0]]


def test_a_class_may_end_within_a_patch():
    examples = classifier.Examples([], [("left",), ("right",)], ["left", "right"])
    classify = classifier.Classifier(examples, np.eye(2), classifier.LOGISTIC)
    mostly_left = np.array([[[0.8, 0.6], [0, 1]]], np.float32)
    for mask in job._by_pixel(mostly_left, classify, (120, 1)).values():
        assert (mask == 0).sum() == pytest.approx(40, abs=1)
