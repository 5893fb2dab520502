"""Boxes, polygons and masks, and their gPQ."""

import base64
import json
import random

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from endpoint import completion
from helpers import stored
from tiny_vision import as_bytes, picture
from verdicts import verdicts

import etude
from etude.checkers.regions import match
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.regions import Region, looks_like_regions
from etude.core.task import Task
from etude.rivals.mean_box import MeanBox

CAT, DOG = {"label": "cat", "box": [0, 0, 10, 10]}, {"label": "dog", "box": [20, 0, 30, 10]}


def judged(wanted, reply, checker="regions"):
    reply = reply if isinstance(reply, str) else json.dumps(reply)
    (verdict,) = verdicts(checker, "Find them.", json.dumps(wanted), [reply])
    return verdict.outcome.value, pytest.approx(verdict.score)


def mask(left, right):
    pixels = PIL.Image.new("L", (20, 10))
    pixels.paste(255, (left, 0, right, 10))
    return f"data:image/png;base64,{base64.b64encode(as_bytes(pixels)).decode()}"


def test_the_thresholds_follow_the_matching():
    overlaps = np.array([[0.8, 0.1, 0], [0, 0.6, 0.4]])
    similarities = np.array([[1, 0.2, 0.1], [0.1, 0.7, 1]])
    assert match(overlaps, similarities).gpq == pytest.approx(0.32)


@pytest.mark.parametrize(
    "reply, outcome, score",
    [
        ([DOG, CAT], "right", 1),
        ([CAT, CAT, DOG], "right", 1),
        ([{"Label": "The Cat", "bbox_2d": [0, 0, 10, 8]}, DOG], "right", 0.9),
        (f"Here:\n```json\n{json.dumps([CAT, DOG])}\n```", "right", 1),
        (CAT, "wrong", 2 / 3),
        ([CAT, DOG, CAT | {"box": [50, 50, 60, 60]}], "wrong", 0.8),
        ([CAT | {"box": [0, 0, 10, 4]}, DOG], "wrong", 0.5),
        ([CAT | {"box": [10, 10, 0, 0]}, DOG], "wrong", 0.5),
        ([CAT | {"label": "dog"}, DOG | {"label": "cat"}], "wrong", 0),
        ([], "wrong", 0),
        ([CAT] * 60 + [DOG], "wrong", 0),
        ([CAT | {"label": ["cat", "dog"]}], "no_answer", 0),
        ([CAT | {"box": [0, 0, 10]}], "no_answer", 0),
        ('[{"label": "cat", "box": [0, 0, 1e999, NaN]}]', "no_answer", 0),
        ("A cat and a dog.", "no_answer", 0),
    ],
)
def test_a_reply(reply, outcome, score):
    assert judged([CAT, DOG], reply) == (outcome, score)


def test_nothing_to_find():
    assert judged([], []) == ("right", 1)
    assert judged([], [CAT]) == ("wrong", 0)


def test_any_of_a_references_names_counts():
    assert judged([CAT | {"label": ["kitten", "cat"]}], [CAT]) == ("right", 1)


def test_an_embedder_counts_labels_by_their_cosine(by_words):
    reply = [CAT | {"label": "black cat"}]
    assert judged([CAT], reply, "regions:words") == ("right", 0.5**0.5)
    assert judged([CAT], reply) == ("wrong", 0)


def test_finer_shapes_are_compared_by_their_pixels():
    left, wide = (Region.of({"label": "a", "mask": mask(0, right)}) for right in (6, 10))
    assert (left.box, left.overlap(wide)) == ((0, 0, 6, 10), 0.6)
    corners = ([0, 0, 2000, 0, 0, 2000], [2000, 0, 2000, 2000, 0, 2000])
    upper, lower = (Region.of({"label": "a", "polygon": each}) for each in corners)
    assert upper.box == lower.box and upper.overlap(lower) < 0.01
    assert upper.overlap(Region.of({"label": "a", "box": [0, 0, 2000, 1000]})) == 0.5


def graded(rows, **settings):
    return etude.grade(rows, checker="regions", progress=False, **settings)


def test_the_pooled_score_weighs_an_image_by_its_regions():
    rows = [
        {"prompt": "One", "answer": [CAT, DOG], "reply": json.dumps([CAT, DOG])},
        {"prompt": "Two", "answer": [CAT], "reply": "None that I see."},
    ]
    result = graded(rows)
    assert (result.mean_score, result.gpq.value) == (0.5, pytest.approx(2 / 2.5))
    assert "gPQ over all regions: 0.800" in str(result)


def test_a_corner_and_a_size_are_refused():
    row = {"prompt": "One", "answer": [CAT | {"box": [50, 50, 10, 10]}], "reply": "[]"}
    with pytest.raises(InputError, match="not a corner and a size"):
        graded([row])


def test_regions_of_images_choose_the_checker_and_lose_their_other_keys(endpoint):
    rows = [
        {"image": picture(0), "objects": [CAT | {"id": 7, "area": 100}]},
        {"image": picture(1), "objects": []},
    ]
    endpoint.answer = lambda _: completion("[]")
    settings = {"answer_column": "objects", "out": "run", "progress": False}
    result = etude.eval(rows, base_url=endpoint.url, **settings)
    assert (result.checker, result.accuracy) == (["regions"], 0.5)
    assert {task.answer for task in stored("run", "test")} == {"[]", json.dumps([CAT])}


def test_the_mean_box_leaves_out_rare_labels():
    answers = [[CAT, DOG], [CAT | {"box": [6, 0, 16, 13]}], [CAT]]
    tasks = [Task("", (Message.of("user", "Find."),), (json.dumps(a),)) for a in answers]
    (reply,) = MeanBox(tasks).replies(tasks[:1])
    assert json.loads(reply) == [{"label": "cat", "box": [2, 0, 12, 11]}]


@pytest.mark.slow
def test_cocos_references_score_one_in_any_order_and_zero_under_other_names(shared):
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(shared / "data/coco/images.parquet").slice(0, 20)
    references = [row["objects"] for row in table.to_pylist()]

    def score(change):
        rows = []
        for number, regions in enumerate(references):
            given = [change(Region.of(region).as_dict()) for region in regions]
            random.Random(number).shuffle(given)
            rows.append(
                {"prompt": f"Image {number}", "answer": regions, "reply": json.dumps(given)}
            )
        return graded(rows).gpq.value

    assert score(lambda region: region) == 1
    assert score(lambda region: region | {"label": "nothing"}) == 0


@pytest.mark.parametrize("unit", [0.001, 1, 1000])
def test_polygons_overlap_alike_in_any_units(unit):
    def triangle(*numbers):
        return Region.of({"label": "a", "polygon": [number * unit for number in numbers]})

    upper = triangle(0, 0, 1, 0, 0, 1)
    assert upper.overlap(triangle(1, 1, 1, 0.2, 0.2, 1)) == 0
    assert upper.overlap(triangle(0, 0, 1, 0, 1, 1)) == pytest.approx(1 / 3, abs=0.005)


@pytest.mark.parametrize(
    "mode, outside, inside, kind",
    [
        ("RGBA", (0, 0, 0, 0), "white", "PNG"),
        ("RGBA", (255, 255, 255, 0), "black", "PNG"),
        ("RGBA", "black", "white", "PNG"),
        ("RGB", "black", (1, 0, 0), "PNG"),
        ("I;16", 0, 1, "PNG"),
        ("L", 0, 255, "JPEG"),
    ],
)
def test_masks_as_people_save_them(mode, outside, inside, kind):
    pixels = PIL.Image.new(mode, (40, 40), outside)
    pixels.paste(PIL.Image.new(mode, (10, 10), inside), (11, 11))
    assert Region.of({"label": "a", "mask": as_bytes(pixels, kind)}).box == (11, 11, 21, 21)


def test_a_copy_of_references_that_repeat_is_right():
    assert judged([CAT, CAT, DOG], [CAT, CAT, DOG]) == ("right", 1)


def test_a_box_of_cardboard_is_no_region():
    assert not looks_like_regions({"label": "fragile", "box": "cardboard", "mask": True})
    assert looks_like_regions({"label": "cat", "box": "0, 0, 10, 10"})


def test_regions_that_went_through_pandas():
    picture(0).save("a.png")
    row = {"image": "a.png", "answer": [CAT, DOG], "reply": json.dumps([DOG, CAT])}
    pd.DataFrame([row]).to_csv("rows.csv", index=False)
    pd.DataFrame([row]).to_parquet("rows.parquet")
    for rows in ("rows.csv", pd.read_parquet("rows.parquet")):
        result = etude.grade(rows, progress=False)
        assert result.accuracy == 1 and result.gpq is not None
