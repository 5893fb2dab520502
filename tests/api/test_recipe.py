import runpy
from pathlib import Path

import pytest
from helpers import COLOURS, StopAt, same_weights

import etude
from etude import InputError
from etude.jobs.recipe_file import read_recipe

EXAMPLE = Path(__file__).parents[2] / "examples/k2_think"
STAGES = """
tasks = "hues.csv"
list-labels = false
lr = 0.01
samples = 4
device = "cpu"

[[stage]]
do = "text"
tasks = "notes.md"
steps = 2
holdout = 0

[[stage]]
do = "distill"
steps = 50
system = "Hue"

[[stage]]
do = "train"
steps = 4
lr = 1e-4

[[stage]]
do = "Evaluate"
"""


@pytest.fixture
def recipe(model, write):
    write("hues.csv", "text,label\n" + "\n".join(f"{p},{a}" for p, a in COLOURS))
    write("notes.md", "Red and blue are hues.")
    return write("hues.toml", f"model = '{model}'{STAGES}")


@pytest.mark.slow
def test_stages_build_on_each_other_and_resume_as_a_whole(recipe, cli, write):
    result = cli("recipe", recipe, "--out", "whole", "--json").json
    _, distilled, trained, evaluated = result["stages"].values()
    assert list(result["stages"]) == ["1-text", "2-distill", "3-train", "4-evaluate"]
    assert trained["before"] == distilled["after"] and trained["system"] == "Hue"
    assert evaluated["accuracy"] == trained["after"]["accuracy"] > 0.9
    assert result["gain"]["value"] == pytest.approx(
        evaluated["accuracy"] - distilled["before"]["accuracy"]
    )

    with pytest.raises(KeyboardInterrupt, match="toml --resume --out runs/hues-1"):
        etude.recipe(recipe, progress=StopAt(10))
    assert "Add --resume" in cli("recipe", recipe, "--out", "runs/hues-1").err
    original = Path(recipe).read_text()
    write(recipe, original.replace('"Hue"', '"Tint"'))
    assert "2-distill has begun" in cli("recipe", recipe, "--resume").err
    write(recipe, original.partition('[[stage]]\ndo = "Eval')[0])
    Path("notes.md").unlink()
    resumed = cli("recipe", recipe, "--resume")
    assert "1-text is done" in resumed.err and "In all" in resumed.out
    assert same_weights("whole/3-train/model", "runs/hues-1/3-train/model")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("steps = 4", "stepz = 4", "stage 3: There is no setting 'stepz'. Did you mean 'steps'"),
        ("steps = 4", "method = 'gpro'", "stage 3: Unknown method"),
        ("lr = 0.01", "rate = 0.01", "no setting 'rate'"),
        ('do = "train"', 'do = "rl"', "stage 3: it needs a line like"),
        ("steps = 4", "tasks = 'none.csv'", "3-train: the file none.csv does not exist"),
        ("[[stage]]", "[[step]]", "has no stages"),
        ("steps = 4", "steps = ", "Cannot read"),
    ],
)
def test_a_fault_in_any_stage_is_found_before_the_first_begins(recipe, write, old, new, words):
    write(recipe, Path(recipe).read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        etude.recipe(recipe, out="run", progress=False)
    assert not Path("run").exists()


def test_minutes_are_for_each_stage_that_learns_and_a_schema_is_not_for_text(recipe, write):
    write("form.json", '{"type": "object"}')
    write(recipe, f"minutes = 2\nschema = 'form.json'\n{Path(recipe).read_text()}")
    arguments = [stage.arguments for stage in read_recipe(Path(recipe))]
    assert [each.get("minutes") for each in arguments] == [2, 2, 2, None]
    assert [each.get("schema") for each in arguments[:3]] == [None, "form.json", "form.json"]


def test_the_shipped_recipe_finds_its_files():
    runpy.run_path(EXAMPLE / "make_tasks.py")
    stages = read_recipe(EXAMPLE / "recipe.toml")
    assert [stage.command for stage in stages] == ["distill", "train", "eval"]
    for stage in stages:
        stage.require_files()
    assert etude.grade("traces.jsonl", progress=False).accuracy == 1


def steps_after_mixed_replies(model, write, method, rows):
    """Half of the demonstrations or more are wrong, so only the checker can tell what to keep."""
    write("taught.csv", f"prompt,answer,reply\n{rows}")
    write(
        "k2.toml",
        f'''model = "{model}"
        holdout = 0
        constrain = false
        [[stage]]
        do = "distill"
        tasks = "taught.csv"
        epochs = 20
        lr = 0.01
        [[stage]]
        do = "train"
        method = "{method}"
        learn_from_reference = false
        steps = 12
        lr = 0.003
        ''',
    )
    return etude.recipe("k2.toml", progress=False).stages["2-train"]["steps"]


@pytest.mark.slow
def test_rewards_add_to_a_supervised_start(model, write):
    rows = "".join(f"Q{i // 2},a,{'ab'[i % 2]}\n" for i in range(64))
    steps = steps_after_mixed_replies(model, write, "grpo-token", rows)
    assert 0.25 < steps[0]["accuracy"] < 0.7 and steps[-1]["accuracy"] > 0.9


@pytest.mark.slow
def test_a_search_adds_to_a_start_whose_greedy_reply_is_wrong(model, write):
    rows = "".join(f"Q{i},a,{'abb'[i % 3]}\n" for i in range(64))
    steps = steps_after_mixed_replies(model, write, "expert-iteration", rows)
    assert steps[0]["accuracy"] < 0.5 and steps[-1]["accuracy"] > 0.9
