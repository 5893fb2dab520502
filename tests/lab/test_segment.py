import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch

from etude import InputError, lab
from etude.lab.segmentation import network, patches, study
from etude.lab.segmentation.volumes import cases_in, read_volume

TINY = {"channels": 4, "levels": 2, "progress": False}
TURNED = np.array([[0, -1, 0, 9], [0, 0, 2, 0], [1, 0, 0, 3], [0, 0, 0, 1.0]])


def save(voxels, path, affine=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)


def write_cubes(folder="scans", count=8):
    chance = np.random.default_rng(0)
    for number in range(count):
        mask, (x, y, z) = np.zeros((12, 10, 12), np.uint8), chance.integers(0, 6, 3)
        mask[x : x + 5, y : y + 5, z : z + 5] = 1
        image = (mask + chance.normal(0, 0.1, mask.shape)) * 10.0**number
        save(image, f"{folder}/images/c{number}.nii.gz", TURNED)
        save(mask, f"{folder}/labels/c{number}.nii.gz", TURNED)


def test_worked_values():
    first, second = np.zeros((2, 20, 1, 1), int)
    first[:8], second[2:12], first[19] = 1, 1, 3
    assert study.dice(first, second, [[1], [2], [3]]) == pytest.approx([0.6667, 1, 0], abs=1e-4)
    assert network.plan([35, 50, 36], 4, 64**3) == ([40, 56, 40], [[2, 2, 2]] * 3)
    corner = np.zeros((3, 3, 3), bool)
    corner[0, 0, 0] = corner[1, 1, 1] = True
    assert study.properties(corner, np.array([1, 1, 2])) == {
        "volume": 4,
        "components": 1,
        "largest share": 1,
    }


def test_a_patch_shrinks_to_fit_and_a_thin_axis_is_not_halved():
    patch, strides = network.plan([240, 240, 6], 4, 30_000)
    assert 20_000 < np.prod(patch) <= 30_000 and strides == [[2, 2, 1]] * 3


def test_nested_regions_become_labels_again():
    regions, mask = [[1, 2, 3], [2, 3], [3]], np.arange(4).reshape(4, 1, 1)
    chances = network.in_regions(mask, regions) * 0.8 + 0.1
    assert (network.as_labels(chances, regions, mask.shape) == mask).all()


def test_volume_is_regressed_out():
    chance = np.random.default_rng(0)
    volume = chance.normal(size=200)
    first, second = volume + chance.normal(0, 0.5, (2, 200))
    assert (
        study.spearman(first, second)[0] > 0.7
        and abs(study.spearman(first, second, volume)[0]) < 0.2
    )


def test_windows_cover_any_shape_and_a_mirroring_is_undone():
    ensemble = network.Ensemble(
        patch=[8] * 3, regions=[[1]], inputs=1, channels=1, strides=[], folds=1
    )
    ensemble.folds[0] = torch.nn.Identity()
    voxels = torch.randn(1, 19, 5, 8)
    torch.testing.assert_close(ensemble.chances(voxels, 0, (-3, -1)), voxels.sigmoid())


def test_labels_that_name_a_side_are_found_along_their_axis():
    sizes = {"patch": [8] * 3, "inputs": 1, "channels": 1, "strides": [], "folds": 1}
    ensemble = network.Ensemble(regions=[[1], [2], [1, 2]], **sizes)
    ensemble.mean_mask[0, :3, :4] = ensemble.mean_mask[1, :3, 4:] = ensemble.mean_mask[2, :3] = 1
    assert [ensemble.names_a_side(axis) for axis in network.AXES] == [False, True, False]


def test_it_beats_the_mean_mask_and_its_masks_lie_as_the_files_do(device):
    write_cubes()
    result = lab.segment("scans", steps=120, out="run", device=device, **TINY)
    (dice,) = result.comparisons
    assert dice["the U-Net"].value > 0.85 > 0.5 > dice["the mean mask"].value
    again = lab.segment("scans/images", model="run", out="again", progress=False)
    found, truth = (nibabel.load(f"{each}/c0.nii.gz") for each in ("again/masks", "scans/labels"))
    assert not again.comparisons and (found.affine == truth.affine).all()
    assert study.dice(found.get_fdata(), truth.get_fdata(), [[1]]) > 0.85
    assert json.loads(Path("run/result.json").read_text()) == result.to_dict()


def test_a_site_is_held_out_whole_with_its_patients(monkeypatch):
    learned, prepare = [], patches.store
    monkeypatch.setattr(
        patches, "store", lambda cases, *rest: learned.extend(cases) or prepare(cases, *rest)
    )
    write_cubes(count=14)
    rows = [f"C{n}.nii.gz;{n % 13};{'north' if n < 7 else 'south'}" for n in range(14)]
    Path("scans/cases.csv").write_text("\n".join(["Our cases", "Case;Patient ID;Site", *rows]))
    result = lab.segment("scans", by="site", steps=1, folds=2, mirror=False, **TINY)
    names = {int(row["case"][1:]) for row in result.tables["Cases, the worst first"]}
    assert names in (set(range(7)), set(range(7, 14)))
    assert {int(case.name[1:]) for case in learned} == set(range(1, 13)) - names
    assert {score.method for score in result.comparisons[0].scores} == {
        "the U-Net",
        "the first fold",
        "the mean mask",
    }


def test_the_study_alone_names_volume_when_only_small_masks_fail():
    for number in range(20):
        mask = np.zeros((12, 12, 30), np.uint8)
        mask[2:8, 2:8, 1 : 3 + number] = 1
        save(mask, f"truth/{number}.nii")
        save(np.roll(mask, 3 * (number < 6), 0), f"found/{number}.nii.gz")
    notes = lab.segment("truth", predictions="found", progress=False).notes
    assert notes == ["Region 1 fails more with lower volume."]


def test_channels_may_be_files_and_hidden_files_are_passed_over():
    for name in ("imagesTr/a_0000", "imagesTr/a_0001", "labelsTr/a"):
        save(np.ones((2, 3, 4)), f"set/{name}.nii.gz")
    Path("set/imagesTr/._a_0000.nii.gz").write_text("x")
    (case,) = cases_in(Path("set"), need_masks=True)
    assert case.read()[0].voxels.shape == (2, 2, 3, 4)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: Path("scans/labels/c1.nii.gz").unlink(), "c1 does not have both"),
        (lambda: Path("scans/images/c1.nii.gz").write_text("no"), "Cannot read"),
        (lambda: save(np.ones((3, 3, 3)), "scans/labels/c1.nii.gz"), r"is \(3, 3, 3\), and"),
        (
            lambda: save(
                np.ones((12, 10, 12)), "scans/labels/c1.nii.gz", np.diag([-1, -1, 1, 1]) @ TURNED
            ),
            "does not lie where",
        ),
        (lambda: save(np.ones((12, 10, 12)), "scans/labels/c1.nii.gz"), "does not lie where"),
        (lambda: save(np.full((12, 10, 12), 0.5), "scans/labels/c1.nii.gz", TURNED), "is no mask"),
        (lambda: save(-np.ones((12, 10, 12)), "scans/labels/c1.nii.gz", TURNED), "is no mask"),
    ],
)
def test_a_bad_case_is_named_before_training(spoil, words):
    write_cubes()
    spoil()
    with pytest.raises(InputError, match=words):
        lab.segment("scans", out="run", **TINY)
    assert not Path("run").exists()


def test_a_cut_off_file_is_refused():
    save(np.random.default_rng(0).random((9, 9, 9)), "cut.nii.gz")
    Path("cut.nii.gz").write_bytes(Path("cut.nii.gz").read_bytes()[:2000])
    with pytest.raises(InputError, match="Cannot read"):
        read_volume(Path("cut.nii.gz"))


def test_a_small_label_that_was_missed_counts():
    mask = np.zeros((240, 8, 8), np.uint8)
    mask[50:99] = 1
    save(mask, "found/a.nii")
    mask[0, 0, 0] = 2
    save(mask, "truth/a.nii")
    assert (
        lab.segment("truth", predictions="found", progress=False)
        .comparisons[0]["the segmenter"]
        .value
        == 0.5
    )


def test_what_the_test_folder_has_is_not_trained_on():
    write_cubes()
    write_cubes("other", count=2)
    notes = lab.segment("scans", test="other", steps=1, mirror=False, **TINY).notes
    assert "Not trained on, for a tested patient or image: 2 cases." in notes


def test_a_tested_patient_may_be_named_as_its_case_is():
    write_cubes()
    save(np.random.default_rng(1).random((12, 10, 12)), "other/images/later.nii")
    save(np.ones((12, 10, 12)), "other/labels/later.nii")
    Path("scans/cases.csv").write_text("case,patient\n" + "".join(f"c{n},c{n}\n" for n in range(8)))
    Path("other/cases.csv").write_text("case,patient\nlater,C3\n")
    notes = lab.segment("scans", test="other", steps=1, mirror=False, **TINY).notes
    assert "Not trained on, for a tested patient or image: 1 case." in notes


def test_a_tested_image_is_known_however_it_was_saved_and_by_all_its_channels():
    chance = np.random.default_rng(0)
    for number in range(7):
        channels = np.stack([np.zeros((8, 8, 8)), chance.random((8, 8, 8))], 3)
        save(channels, f"scans/images/{number}.nii.gz")
        save(np.ones((8, 8, 8)), f"scans/labels/{number}.nii.gz")
    save(channels.astype(np.float32), "other/images/again.nii")
    save(np.ones((8, 8, 8)), "other/labels/again.nii")
    notes = lab.segment("scans", test="other", steps=1, mirror=False, **TINY).notes
    assert "Not trained on, for a tested patient or image: 1 case." in notes


@pytest.mark.parametrize(
    ("label", "millimetres", "words"),
    [
        (255, 1, r"No true label is in the regions \[\[1\]\]: \[255\]"),
        (1, 1000, "has a spacing of"),
    ],
)
def test_a_model_refuses_other_labels_and_other_units(label, millimetres, words):
    write_cubes()
    lab.segment("scans", steps=1, mirror=False, out="run", **TINY)
    affine = np.diag([millimetres] * 3 + [1.0])
    save(np.random.default_rng(0).random((9, 9, 9)), "new/images/a.nii", affine)
    save(np.full((9, 9, 9), label, np.uint8), "new/labels/a.nii", affine)
    with pytest.raises(InputError, match=words):
        lab.segment("new", model="run", progress=False)


def test_spacing_is_the_affines_whatever_the_header_says():
    file = nibabel.Nifti1Image(np.ones((2, 2, 2)), None)
    file.header.set_sform(np.diag([2, 2, 3, 1]), "scanner")
    nibabel.save(file, "a.nii")
    assert read_volume(Path("a.nii")).spacing.tolist() == [2, 2, 3]


@pytest.mark.parametrize(
    ("given", "words"), [({"by": "site"}, "only one of"), ({"regions": ["1"]}, "its own regions")]
)
def test_a_flag_that_a_model_cannot_follow_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        lab.segment("scans", model="run", **given)
