import csv
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import torch

from etude import InputError, lab
from etude.lab.imputation import methods, network
from etude.tasks.writers import writer_for


def rows(count=60):
    chance = np.random.default_rng(0)
    sizes = chance.normal(10, 2, count).round(1)
    return [
        {
            "note": f"=row {n}",
            "size": float(size),
            "mass": round(30 * size),
            "kind": "Big" if size > 10 else "small",
        }
        for n, size in enumerate(sizes)
    ]


def write(path, rows):
    writer_for(Path(path))(Path(path), rows)


def filled(result):
    with (result.out / "filled.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_query_is_standardised_by_the_context_alone():
    found = network.standardised(torch.tensor([1.0, 2, 3, 5, 900])[None, :, None], 3)
    assert float(found[0, 3]) == pytest.approx(3.6742, abs=1e-4)


def test_no_order_and_no_other_query_changes_a_prediction():
    torch.manual_seed(0)
    model, cells = network.CellNetwork(width=16, layers=2), torch.randn(1, 12, 3)
    classes, codes = torch.tensor([[0, 2, 0]]), torch.randn(1, 3, network.CODE)
    cells[..., 1], cells[:, 9:, 0] = cells[..., 1] > 0, torch.nan
    found, turned = model(cells, classes, codes, 9), [2, 0, 1]
    torch.testing.assert_close(
        model(cells[:, [*torch.randperm(9), 9, 10, 11]], classes, codes, 9), found
    )
    torch.testing.assert_close(model(cells[:, :10], classes, codes, 9), found[:, :1])
    torch.testing.assert_close(
        model(cells[..., turned], classes[:, turned], codes[:, turned], 9), found[:, :, turned]
    )
    cells[:, :9, 1] = 1 - cells[:, :9, 1]
    assert not torch.allclose(model(cells, classes, codes, 9), found, atol=1e-4)


def test_a_lucky_lead_does_not_unseat_the_blend_and_no_fold_chooses_for_itself():
    folds = np.repeat([0, 1], 4)
    errors = {methods.BLEND: np.ones(8), "other": np.repeat([0, 1.9], 4)}
    trial = methods.Trial(np.arange(8), np.zeros(8, int), folds, errors)
    assert (trial.winner(0), trial.winner(0, without_fold=1)) == (methods.BLEND, "other")
    assert trial.errors_of_winners().tolist() == [1] * 4 + [1.9] * 4


def test_gaps_are_filled_and_marked_however_the_file_was_saved():
    truth, given = rows(), rows()
    given[0]["size"] = given[1]["kind"] = given[2]["note"] = None
    write("clean.csv", given)
    lines = [
        ";".join("n/a" if v is None else str(v).replace(".", ",") for v in row.values())
        for row in given
    ]
    Path("saved.csv").write_text(
        "\r\n".join(["Our table;;;", "", "note;size;mass;kind", *lines, ";;;"])
    )
    result = lab.fill("clean.csv", progress=False)
    clean, saved = filled(result), filled(lab.fill("saved.csv", progress=False))
    assert [row["filled"] for row in clean[:3]] == ["size", "kind", ""]
    assert float(clean[0]["size"]) == pytest.approx(truth[0]["size"], abs=0.11)
    assert clean[1]["kind"] == truth[1]["kind"] and clean[2]["note"] == ""
    assert (saved[0]["size"], saved[1]["kind"]) == (
        clean[0]["size"].replace(".", ","),
        clean[1]["kind"],
    )
    kinds = result.tables["Error by column"][1]
    assert kinds["IterativeImputer"] < kinds["the mean"] / 2
    assert clean[5]["note"] == "'=row 5" and "--pretrain" in str(result)
    assert (
        result.comparisons[0]["each column's winner"].value
        < result.comparisons[0]["the mean"].value / 4
    )


def test_the_pretrained_model_joins_in(device):
    given = rows(30)
    given[0]["mass"] = None
    write("table.parquet", given)
    lab.fill(pretrain=True, width=8, layers=1, steps=2, device=device, progress=False)
    result = lab.fill("table.parquet", device=device, progress=False)
    assert 0 < result.comparisons[0]["the in-context model"].value < 5
    assert (result.out / "filled.parquet").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [({}, "has no gap"), ({"size": "about 9"}, "line 2: size holds numbers, but here 'about 9'")],
)
def test_refusals(change, words):
    first, *rest = rows()
    write("table.csv", [first | change, *rest])
    with pytest.raises(InputError, match=words):
        lab.fill("table.csv")


def test_an_unnamed_index_thousands_and_postcodes():
    lines = [f'{n},"{1000 + 37 * n:,}",0{2000 + n % 3}' for n in range(30)]
    Path("frame.csv").write_text("\n".join([",price,postcode", *lines, "30,,"]))
    last = filled(lab.fill("frame.csv", progress=False))[-1]
    assert (
        last["index"] == "30"
        and 1900 < int(last["price"]) < 2200
        and last["postcode"] in ("02000", "02001", "02002")
    )


def test_na_among_codes_is_asked_about_and_decimals_stay_decimals():
    given = [
        {"region": ("EU", "NA", "AS")[n % 3], "price": Decimal(n) / 4 if n else None}
        for n in range(30)
    ]
    write("sales.parquet", given)
    with pytest.raises(InputError, match="NA may be a class or a gap"):
        lab.fill("sales.parquet")
    found = pyarrow.parquet.read_table(
        lab.fill("sales.parquet", missing=[""], progress=False).out / "filled.parquet"
    )
    assert found["region"].to_pylist()[:2] == ["EU", "NA"] and isinstance(
        found["price"][0].as_py(), Decimal
    )


def test_the_blend_is_halfway_between_a_line_and_a_step():
    cause = np.repeat([-1.0, 0, 1], 200)
    effect = np.where(np.arange(600) % 200, 3 * np.abs(cause), np.nan)
    gaps = methods.Gaps(np.column_stack([cause, effect]), np.zeros(2, int))
    assert methods.BASELINES[methods.ITERATIVE](gaps, 1) == pytest.approx([2, 2, 2], abs=1e-3)
    assert methods.blended(gaps, 1) == pytest.approx([2.5, 1, 2.5], abs=1e-3)
