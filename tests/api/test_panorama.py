"""`etude distill --method panorama`, and the model that it makes."""

import json
import random
from functools import partial
from pathlib import Path

import PIL.Image
import PIL.ImageDraw
import pytest
import tiny_vision
import torch
from helpers import Recorder, same_weights, stopped_and_resumed, stored, teach
from safetensors.torch import load_file

import etude
from etude import InputError
from etude.core.selection import SELECTOR_FILE
from etude.engine.selection.segmenter import Masks, Segmenter
from etude.engine.vision import feature_cache
from etude.jobs.train import panorama

pytestmark = pytest.mark.slow
COLOURS = {"r": (255, 0, 0), "b": (0, 0, 255)}
QUARTERS = [(x, y, x + 16, y + 16) for x in (0, 16) for y in (0, 16)]


def scenes(count, seed=0):
    """A red and a blue quarter on noise."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        image, regions = tiny_vision.picture(1000 * seed + number, (32, 32)), []
        for label, box in zip(COLOURS, chance.sample(QUARTERS, 2), strict=True):
            image.paste(COLOURS[label], box)
            regions.append({"label": label, "box": list(box)})
        rows.append({"image": image, "question": "Find.", "answer": regions})
    return rows


@pytest.fixture
def distill(blank_reports, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "cache_home", lambda: tmp_path / "cache")
    options = {"segmenter": tiny_vision.save_segmenter("sam")}
    settings = {"method": "panorama", "options": options, "image_size": 16, "validation": 0}
    return partial(teach, "distill", **settings)


@pytest.fixture
def smol():
    return tiny_vision.save("smol")


@pytest.fixture
def proposed(monkeypatch):
    """The segmenter proposes the four quarters. This lists the images that it was asked about."""
    masks, asked = torch.zeros(4, 32, 32, dtype=torch.bool), []
    for mask, (left, top, right, bottom) in zip(masks, QUARTERS, strict=True):
        mask[top:bottom, left:right] = True
    monkeypatch.setattr(
        Segmenter, "masks_of", lambda _, image: asked.append(image) or Masks(masks, torch.ones(4))
    )
    return asked


def test_each_phrase_learns_to_select_its_own_mask(distill, smol, proposed):
    result = distill(smol, scenes(32), test=scenes(8, seed=1), epochs=10, prompts_per_step=4)
    assert (result.before.accuracy, result.after.accuracy) == (0, 1)
    assert result.findings["proposals"] == {"regions": 16, "found": 16, "gpq": 1}
    assert len(proposed) == 40
    assert result.before.gpq.value == 0 and result.before.fields is None  # No reply was read.

    (row,) = scenes(1, seed=2)
    wanted = row.pop("answer")
    etude.export(result.run, out="exported")
    for source in (result.run, "exported"):
        (answer,) = etude.predict(source, [row], progress=False).rows
        regions = json.loads(answer["reply"])
        assert all(region.pop("mask").startswith("data:image") for region in regions)
        assert regions == sorted(wanted, key=lambda region: region["label"])
    asked = [row | {"answer": wanted}]
    voted = etude.eval(asked, model=result.run, strategy="vote:2", progress=False)
    assert [each["outcome"] for each in etude.attempts(voted.run)] == ["right"]
    plain = etude.eval(asked, model=result.run, strategy="once", progress=False)
    assert [each["reply"] for each in etude.attempts(plain.run)] == ["b <SEG>\nr <SEG>"]


def test_the_selectors_loss_reaches_the_model(distill, smol, proposed, monkeypatch):
    call = partial(distill, smol, scenes(4), holdout=0, steps=1)
    norm = call().steps[0].grad_norm
    monkeypatch.setattr(panorama, "selection_loss", lambda logits, _: 0 * logits.sum())
    assert call().steps[0].grad_norm != pytest.approx(norm, rel=1e-5)


@pytest.mark.parametrize("lora", [0, 2])
def test_it_resumes(distill, smol, proposed, lora):
    call = partial(distill, smol, scenes(6), holdout=0, steps=4, prompts_per_step=2, lora=lora)
    whole, broken = call(out="whole"), stopped_and_resumed(call, 2)
    assert same_weights(whole.model, broken.model)
    selectors = (load_file(result.model / SELECTOR_FILE) for result in (whole, broken))
    torch.testing.assert_close(*selectors, rtol=0, atol=0)
    assert len(proposed) == 6


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "qwen3_vl", "gemma3"])
def test_sam_proposes_for_each_family_and_references_keep_their_masks(distill, family):
    rows = scenes(2)
    mask = PIL.Image.new("1", (32, 32), 1)
    rows[0]["answer"] = [{"label": "r", "mask": tiny_vision.as_bytes(mask)}]
    rows.append({"image": tiny_vision.picture(9, (40, 8)), "question": "Find.", "answer": []})
    result = distill(tiny_vision.save("model", family), rows, holdout=0, steps=1)
    assert result.steps[0].grad_norm > 0
    assert sum("mask" in task.answer for task in stored(result.run, "train")) == 1


def test_only_its_own_method_goes_on_from_it(distill, smol, proposed):
    first = distill(smol, scenes(2), holdout=0, steps=1)
    second = distill(first.run, scenes(2), holdout=0, steps=1, options={"selector_lr": 1e-9})
    torch.testing.assert_close(*(load_file(r.model / SELECTOR_FILE) for r in (first, second)))
    with pytest.raises(InputError, match="selects masks"):
        etude.train(model=first.run, progress=False)


@pytest.mark.parametrize(
    "answer, words",
    [
        ("a cat", "needs an image, and its regions"),
        ([{"label": "r", "box": [0, 0, 0.5, 0.5]}], "in the image's pixels"),
        ([{"label": "r", "box": [0, 0, 500, 500]}], "in the image's pixels"),
        ([{"label": "r <SEG>", "box": [0, 0, 9, 9]}], "a label holds"),
    ],
)
def test_answers_that_are_refused_before_a_model_loads(distill, answer, words):
    Path("empty").mkdir()
    with pytest.raises(InputError, match=words):
        distill("empty", [row | {"answer": answer} for row in scenes(2)], holdout=0)


def test_models_that_are_refused(distill, smol):
    with pytest.raises(InputError, match="is no SAM model"):
        distill(smol, scenes(2), holdout=0, options={"segmenter": smol})
    with pytest.raises(InputError, match="Where the patches"):
        distill(tiny_vision.save("llava", "llava"), scenes(2), holdout=0)
    with pytest.raises(InputError, match="needs a local model from etude distill"):
        etude.eval(scenes(1), model=smol, strategy="panorama", progress=False)


def with_frames(rows):
    """Each reference becomes a mask of only the edge of its quarter."""
    for region in (region for row in rows for region in row["answer"]):
        left, top, right, bottom = region.pop("box")
        PIL.ImageDraw.Draw(frame := PIL.Image.new("1", (32, 32))).rectangle(
            (left, top, right - 1, bottom - 1), outline=1
        )
        region["mask"] = tiny_vision.as_bytes(frame)
    return rows


def test_calibration_compares_the_masks_as_eval_does(distill, smol, proposed):
    run = distill(smol, scenes(32), test=scenes(4, seed=1), epochs=10, prompts_per_step=4)
    assert run.after.accuracy == 1
    framed = with_frames(scenes(40, seed=2))
    assert etude.calibrate(run, framed, progress=False).accuracy < 0.3  # Only its own 4 are right.


def test_masks_that_cannot_be_learned_are_named(distill, smol, proposed):
    distill(smol, with_frames(scenes(2)), holdout=0, steps=1, progress=(told := Recorder()))
    assert "Only 0 of the 4 regions" in told
    small = [row | {"image": row["image"].resize((64, 64))} for row in with_frames(scenes(2))]
    with pytest.raises(InputError, match="32 by 32 is not of its image's size, 64 by 64"):
        distill(smol, small, holdout=0)
    with pytest.raises(InputError, match="one update a step"):
        distill(smol, scenes(2), holdout=0, updates_per_batch=2)
