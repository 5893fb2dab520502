"""Every method of `train`, from its flags to a finished run."""

import json
from functools import partial
from pathlib import Path

import pytest
from helpers import (
    COLOURS,
    PROMPTS,
    noisy,
    same_weights,
    stopped_and_resumed,
    train,
)
from safetensors.torch import load_file

import etude
from etude import InputError
from etude.experimental import METHODS, Clipped, Method, centre, within_groups
from etude.jobs.train import rl
from etude.training.small import SmallAdam

EXAMPLE = Path(__file__).parents[2] / "examples/own_method.py"
TESTED_APART = {"cera-moa", "sfr", "proceed", "air", "expert-iteration"}
OPTIONS = {
    "spiral": {"paths": 2, "fusions": 2},
    "g2rpo": {"entropy": [0, 0.1]},
    "sp3o": {"critic_warmup": 1},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(METHODS.keys() - TESTED_APART))
def test_each_method_trains_and_resumes_exactly(model, name):
    call = partial(
        train, model, method=name, options=OPTIONS.get(name), steps=4, updates_per_batch=2
    )
    whole = call(out="whole")
    assert not same_weights(model, whole.model)
    assert 0 <= whole.steps[-1].measures["clipped_share"] <= 1
    if name in ("dapo", "sp3o", "spiral"):  # Those with a rollout or a state of their own.
        resumed = stopped_and_resumed(call, 2)
        assert same_weights(whole.model, resumed.model)
        assert resumed.findings == whole.findings


@pytest.mark.slow
def test_the_critic_is_put_beside_continuations(model):
    result = train(model, method="ppo", samples=1)
    points = result.findings["critic"]["points"]
    assert len(points) == 20 and len({point["tokens"] for point in points}) > 2
    assert not any("one attempt" in warning for warning in result.warnings)
    assert "The critic beside continuations" in result.report.read_text()


@pytest.mark.slow
def test_a_spiral_run_answers_by_fusion(model):
    result = train(
        model, method="spiral", options=OPTIONS["spiral"], holdout=2, min_tokens=6, out="run"
    )
    assert result.steps[0].sampled_tokens == 2 * (4 + 4 * 2) * 6  # Each trace counts once.
    evaluated = etude.eval(model="run", checker=noisy, progress=False)
    assert result.strategy == "fuse:2" and evaluated.mean_score == result.after.mean_score
    assert evaluated.tokens.completion > 2 * 6


@pytest.mark.slow
def test_a_team_is_trained_resumed_and_asked(model, cli):
    rows = [{"prompt": p, "answer": a, "kind": a} for p, a in COLOURS]
    settings = {"method": "cera-moa", "options": {"agents": 3}, "holdout": 10, "checker": None}
    call = partial(train, model, rows, list_labels=False, steps=24, prompts_per_step=6, **settings)
    whole, resumed = call(out="whole"), stopped_and_resumed(call, 2)
    files = [f"agent-{n}/adapter_model.safetensors" for n in (1, 2, 3)] + ["router.safetensors"]
    ours, theirs = ([load_file(run.model / file) for file in files] for run in (whole, resumed))
    assert all(a[name].equal(b[name]) for a, b in zip(ours, theirs, strict=True) for name in a)
    assert any(not ours[0][name].equal(ours[1][name]) for name in ours[0])
    assert sum(kind["tasks"] for kind in whole.findings["routing"].values()) == 10

    evaluated = etude.eval(model="whole", progress=False)
    assert (evaluated.outcomes, evaluated.n) == (whole.after.outcomes, 10)
    replies = [
        row["reply"]
        for row in etude.predict(
            "whole", [{"prompt": c.prompt} for c in whole.examples], progress=False
        ).rows
    ]
    assert (
        replies
        == [change.after for change in whole.examples]
        != [change.before for change in whole.examples]
    )
    for refused in (cli("export", "whole"), cli("train", "--model", "whole")):
        assert refused.status == 2 and "several agents" in refused.err


@pytest.mark.slow
def test_a_method_from_the_users_own_file(model, cli, write):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    write("check.py", "def check(reply, task):\n    return len(set(reply)) / 7")
    write("tasks.json", json.dumps(PROMPTS))
    flags = [
        "--model",
        model,
        "--checker",
        "check.py:check",
        "--max-tokens",
        6,
        "--holdout",
        0,
        "--json",
    ]
    result = cli(
        "train",
        "tasks.json",
        *flags,
        "--method",
        f"{EXAMPLE}:rare_wins",
        "--options",
        "beta=0.5",
        "--steps",
        1,
    ).json
    assert not same_weights(model, result["model"])
    assert len(cli("train", "--resume", "--steps", 2, "--json").json["steps"]) == 2


@pytest.mark.slow
def test_a_method_as_a_function(model):
    def like_dr_grpo(run):
        return Method(within_groups(centre), Clipped(fixed_length=run.sampling.max_tokens))

    own = train(model, method=like_dr_grpo, out="own")
    assert same_weights(own.model, train(model, method="Dr_GRPO").model)
    with pytest.raises(InputError, match="Pass it again, as method="):
        etude.train(out="own", resume=True, checker=noisy, progress=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "gpro"}, "Unknown method 'gpro'. Use grpo-token"),
        ({"method": "none.py:f"}, "does not exist"),
        ({"method": lambda run: None}, "must return a Method"),
        ({"method": "cispo", "clip_high": 0.28}, "takes no --clip-high"),
        ({"method": "cispo", "options": ["cap=0.28"]}, "--options cap: input should be greater"),
        ({"method": "cispo", "options": ["kap=2"]}, "Its options are cap"),
        ({"options": ["cap"]}, "name=value"),
        ({"options": {"kl": 1}}, "give that as --kl"),
        ({"method": "g2rpo", "options": ["entropy=[1, 0]"]}, "rising order"),
        ({"method": "g2rpo", "options": {"entropy": {"a": [0, 1]}}}, "no task is of the kind 'a'"),
        ({"method": "spiral"}, "more --samples"),
        ({"method": "cera-moa", "lora": 0}, "needs --lora"),
        ({"method": "grpo", "confidence": 0.75}, "would erase the penalty"),
        ({"method": "g2rpo", "confidence": 0.75}, "would erase the penalty"),
        ({"confidence": 1}, "--confidence 1"),
        ({"supervised_steps": 2}, "needs tasks with answers"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(model, settings, words):
    with pytest.raises(InputError, match=words):
        train(model, out="run", **settings)
    assert not Path("run").exists()


@pytest.mark.slow
def test_files_have_their_own_checkers(model, cli, write):
    write("sums_train.csv", "q,a\n" + "\n".join(f"{i}+1,{i + 1}" for i in range(20)))
    write("hues.csv", "q,a\n" + "\n".join(f"{p},{a}" for p, a in COLOURS[:20]))
    flags = [
        "sums_train.csv",
        "hues.csv",
        "--model",
        model,
        "--method",
        "g2rpo",
        "--steps",
        1,
        "--score-truncated",
        "--max-tokens",
        5,
    ]
    result = cli("train", *flags, "--json").json
    assert (result["checker"], result["system"]) == (["sums=number", "hues=exact"], None)
    assert 0 < result["reference_share"] < 1  # Only the colours are taught.
    assert cli("eval", "hues.csv", "--model", result["run"], "--json").json["by_kind"].keys() == {
        "hues"
    }

    write("check.py", "def check(reply, task):\n    return 100")
    own = cli(
        "train",
        *flags,
        "--checker",
        "sums=check.py:check",
        "--checker",
        "exact",
        "--holdout",
        0,
        "--json",
    ).json
    assert 0 < own["steps"][0]["reward"] < 100
    assert "is of the kind 'hues'" in cli("train", *flags, "--checker", "sums=number").err


@pytest.mark.slow
def test_a_model_that_is_always_wrong_learns_to_abstain(model, cli, monkeypatch):
    monkeypatch.setattr(rl, "ABSTENTION", "I dont know")  # The model has no apostrophe.
    rows = [(f"{i}?", "4711") for i in range(30)]
    settings = {"steps": 40, "max_tokens": 14, "holdout": 5, "checker": "number"}
    result = train(model, rows, confidence=0.75, out="run", **settings)
    assert result.steps[0].reward == -3 and "75% sure" in result.system
    assert result.after.outcomes["abstained"] == 5 and "mean score rose, but" in result.verdict
    assert "answers 0.0%" in cli("eval", "--model", "run").out
    assert etude.predict("run", [{"prompt": "7?"}], progress=False).rows[0]["prediction"] is None


@pytest.mark.slow
def test_a_token_budget_ends_the_run(model):
    result = train(model, steps=50, min_tokens=6, token_budget=100, out="run")
    assert [step.sampled_tokens for step in result.steps] == [48] * 3
    assert (
        len(train(model, steps=50, min_tokens=6, token_budget=150, out="run", resume=True).steps)
        == 4
    )


@pytest.mark.slow
def test_a_supervised_pass_comes_first_and_is_a_baseline(model):
    settings = {"checker": None, "list_labels": False, "holdout": 20, "max_tokens": None}
    call = partial(train, model, COLOURS, supervised_steps=3, steps=2, **settings)
    whole = call(out="whole")
    assert [step.reward is None for step in whole.steps] == [True] * 3 + [False] * 2
    assert whole.supervised.n == 20 and "The supervised pass alone" in whole.report.read_text()
    for steps in (2, 3, 4):
        resumed = stopped_and_resumed(call, steps, f"broken-{steps}")
        assert same_weights(whole.model, resumed.model) and resumed.supervised == whole.supervised


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "given", "steps"),
    [(40, {}, 6 * 5), (1700, {}, 107), (40, {"steps": 60}, 0), (40, {"supervised_steps": 0}, 0)],
)
def test_a_file_of_labels_gets_supervised_passes_unasked(model, rows, given, steps):
    tasks = [(str(i), "ab"[i % 2]) for i in range(rows)]
    result = etude.train(tasks, model=model, holdout=0, token_budget=1, progress=False, **given)
    assert len(result.steps) == steps + 1


@pytest.mark.slow
def test_each_kind_gets_an_agent_of_its_own(model, monkeypatch):
    routers, step = [], SmallAdam.step

    def watched(adam):
        step(adam)
        routers.append(
            sum(float(t.sum()) for name, t in adam.state().items() if name.endswith("/weight"))
        )

    monkeypatch.setattr(SmallAdam, "step", watched)
    rows = [
        {"prompt": f"{i} {word * 8}", "answer": word, "kind": word}
        for i in range(40)
        for word in ("a", "Z")
    ]
    settings = {"options": {"agents": 2}, "holdout": 20, "validation": 0, "list_labels": False}
    result = train(model, rows, method="cera-moa", steps=12, prompts_per_step=6, **settings)
    firsts = sorted(kind["first"] for kind in result.findings["routing"].values())
    assert firsts == [[0, 1], [1, 0]]
    assert len(set(routers[-12:])) > 1  # The steps before those assign the clusters.
    assert min(step.measures["agents_per_query"] for step in result.steps) < 2
