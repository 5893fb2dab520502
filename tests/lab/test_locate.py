from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from etude import InputError, lab
from etude.lab.localisation import steps
from etude.lab.localisation.perception import ByColour, InPhotographs
from etude.lab.localisation.query import Query
from etude.lab.scenes import Camera, frames_of


def camera(*place):
    pose = np.eye(4)
    pose[:3, 3] = place
    return Camera(np.array([[100, 0, 32], [0, 100, 32], [0, 0, 1]]), pose)


@pytest.fixture(scope="module")
def rooms(example, tmp_path_factory):
    example("lab/rooms.py").write(folder := tmp_path_factory.mktemp("rooms"), 4, frames=16)
    return folder


def test_worked_values():
    (point,) = camera(1, 0, 0).lift(np.array([[42, 22]]), np.array([2]))
    assert point == pytest.approx([1.2, -0.2, 2])
    seen = [
        steps.seen_at(point, camera(1.4, 0, -0.5), np.full((64, 64), depth))
        for depth in (2.2, 2, 0)
    ]
    assert seen == [(24, 24), None, None]
    assert steps.seen_at(point, camera(1.2, -0.2, 3), np.full((64, 64), 9)) is None
    cube = np.array([[0, 0, 0], [1, 1, 1]])
    assert steps.box_iou(cube, cube + np.array([0.5, 0, 0])) == pytest.approx(0.3333, abs=1e-4)


def test_strays_do_not_widen_a_box():
    points = np.random.default_rng(0).random((4000, 3)) * 0.3
    assert steps.box_of(np.vstack([points, points[:40] + 2])) == pytest.approx(
        np.array([[0] * 3, [0.3] * 3]), abs=0.02
    )


def test_descriptions():
    classes = ["table", "dining table", "chair"]
    assert Query.parse("The CHAIRS next  to the dining table", classes) == Query(
        "chair", "nearest", "dining table"
    )
    three = [np.full((5, 3), 1.0), np.full((9, 3), 2.0), np.full((5, 3), 3.0)]
    choices = [
        Query("chair", each).choose(three, [np.zeros((1, 3))])
        for each in ("nearest", None, "farthest", "highest")
    ]
    assert choices == [0, 1, 2, 2]
    with pytest.raises(InputError, match="none of the classes"):
        Query.parse("the sofa", classes)


def test_expanding_beats_short_tracking(rooms):
    result = lab.locate(
        rooms / "scenes", queries=rooms / "queries.csv", by="colour", track=3, progress=False
    )
    unique = next(each for each in result.comparisons if "unique" in each.title)
    assert unique["the whole program"].value > max(0.7, unique["tracking alone"].value)
    assert (
        result.comparisons[0]["the whole program"].value
        > result.comparisons[0]["a random instance"].value
    )


def test_no_frame_is_added_from_behind_the_partition(rooms):
    scene = steps.Scene(frames_of(rooms / "scenes/room0", with_depth=True), ByColour(), 1000)
    tracked = scene.track("green", *scene.choose(Query("green")), 3)
    masks = scene.expand(tracked, 32)
    assert len(tracked) == 3 < len(masks) and 0 not in masks and not scene.instances(0, "green")


def test_one_description_and_one_that_is_not_there(rooms):
    found, absent = (
        lab.locate(rooms / "scenes/room1", text, by="colour", progress=False)
        for text in ("blue", "purple")
    )
    assert "The box goes from" in found.notes[0] and absent.notes[0].startswith("Found 0 of 1")


def test_models_give_masks_of_the_pictures_size(device):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {
        f"{side}_{name}": n
        for side in ("encoder", "decoder")
        for name, n in (("layers", 1), ("ffn_dim", 8), ("attention_heads", 1))
    }
    detr = transformers.DetrForObjectDetection(
        transformers.DetrConfig(
            backbone_config=backbone, d_model=8, num_queries=2, id2label={0: "Cup"}, **sizes
        )
    )
    detr.class_labels_classifier.bias.data[0] = 9
    detr.save_pretrained("detr")
    vision = {
        "hidden_size": 8,
        "output_channels": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "image_size": 64,
        "num_pos_feats": 16,
        "mlp_dim": 8,
    }
    config = transformers.SamConfig(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 8},
    )
    transformers.SamModel(config).save_pretrained("sam")
    perception, picture = (
        InPhotographs("detr", "sam", torch.device(device)),
        Image.new("RGB", (50, 10)),
    )
    masks = [*perception.detect(picture, "cup", False), perception.segment(picture, 3, 4)]
    assert [mask.shape for mask in masks] == [(10, 50)] * 3


def test_lost_tracking_is_passed_over_and_a_bad_pose_is_named(example):
    example("lab/rooms.py").write_room(
        Path("room"), np.random.default_rng(0), frames=3, size=(16, 12)
    )
    Path("room/pose/1.txt").write_text("-inf " * 16)
    assert [frame.name for frame in frames_of(Path("room"), with_depth=True)] == ["0", "2"]
    Path("room/pose/1.txt").write_text("1 2 3")
    with pytest.raises(InputError, match=r"1\.txt must hold 12 or 16 numbers"):
        lab.locate("room", "red", by="colour")


def test_queries_keep_their_order_and_words_and_one_that_cannot_be_read_is_a_miss(
    rooms, monkeypatch
):
    texts = ["The sofa", "The BLUE one near the window", "green"]
    (queries := Path("queries.csv").resolve()).write_text("\n".join(["query", *texts]))
    monkeypatch.chdir(rooms / "scenes/room2")
    result = lab.locate(
        ".", queries=queries, by="colour", out=queries.parent / "run", progress=False
    )
    found = [(row["scene"], row["query"], row["x_min"] is None) for row in result.tables["Boxes"]]
    assert found == [
        ("room2", text, text == "The sofa") for text in texts
    ] and "only the class" in str(result)
