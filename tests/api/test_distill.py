from functools import partial
from pathlib import Path

import pytest
from endpoint import completion
from helpers import COLOURS, Recorder, same_weights, stopped_and_resumed, stored, teach, train

import etude
from etude import InputError
from etude.store.run import RunFolder
from etude.tasks.given import given_of
from etude.tasks.passages import PASSAGE, cut
from etude.training.offline_stage import OfflineStage

distill = partial(teach, "distill")
PLAIN = {"list_labels": False}


def prompts(run, *splits):
    return {task.prompt for split in splits for task in stored(run, split)}


@pytest.fixture
def learned(monkeypatch):
    """The context and the trained text of each sequence of the last run."""
    found, prepare = [], OfflineStage.prepare

    def watched(stage, step):
        decode = stage.learner.model.chat.tokenizer.decode
        found[:] = [
            (decode(s.ids[: s.targets[0]]), decode(s.ids[s.targets[0] :]))
            for item in stage.items
            for s in item
        ]
        return prepare(stage, step)

    monkeypatch.setattr(OfflineStage, "prepare", watched)
    return found


@pytest.mark.slow
def test_it_learns_a_file_and_stops_at_the_end_token(model, cli, write):
    write("hues.csv", "Hues\n\nText;Label\n" + "\n".join(f"{p};{a}" for p, a in COLOURS))
    result = cli(
        "distill",
        "hues.csv",
        "--model",
        model,
        "--no-list-labels",
        "--lr",
        1e-2,
        "--epochs",
        10,
        "--no-constrain",
        "--json",
    ).json
    assert result["after"]["accuracy"] == 1 and result["gain"]["low"] > 0.5
    assert (
        result["loss"]["change"]["high"] < 0 and result["loss"]["n"] == result["after"]["n"] == 24
    )
    assert len(result["steps"]) == 54 and result["steps"][0]["sampled_tokens"] == 0
    assert "Held-out loss" in Path(result["report"]).read_text()
    assert "sft" in Path(etude.export(result["run"]).out, "README.md").read_text()


@pytest.mark.slow
def test_it_resumes_exactly(model, cli):
    call = partial(distill, model, COLOURS, steps=5, lora=2, **PLAIN)
    whole, resumed = call(out="whole"), stopped_and_resumed(call, 2)
    assert same_weights(whole.model, resumed.model) and whole.loss == resumed.loss
    assert "made by etude distill" in cli("train", "--resume", "--out", "whole").err
    with pytest.raises(InputError, match="other tasks"):
        distill(
            model, [{"q": p, "a": a, "reply": "x"} for p, a in COLOURS], out="whole", resume=True
        )


def turn(role, content):
    return {"role": role, "content": content}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "replies"),
    [
        ({"prompt": "Q", "answer": "4", "Response": "So 4"}, ["So 4"]),
        ({"prompt": "Q", "reply": "Yes"}, ["Yes"]),
        ({"instruction": "Q", "context": "", "response": "Yes", "category": "chat"}, ["Yes"]),
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "Yes"}]}, ["Yes"]),
        ({"prompt": "Q", "messages": [turn("user", "Q"), turn("assistant", "A"), turn("user", "R"), turn("assistant", "B")]}, ["A", "B"]),
        ({"prompt": "Q", "completion": [turn("assistant", "Yes")]}, ["Yes"]),
        ({"messages": [turn("user", "Q"), turn("assistant", "So 4")], "answer": "4"}, ["So 4"]),
        ({"messages": [turn("user", "Q"), turn("assistant", "A"), turn("user", "R"), turn("assistant", "B")]}, ["A", "B"]),
    ],
)  # fmt: skip
def test_what_is_learned_of_a_row(model, learned, row, replies):
    distill(model, [row], holdout=0)
    assert [text for _, text in learned] == [f"{reply}<end>" for reply in replies]


@pytest.mark.slow
def test_examples_that_open_every_chat_are_not_learned(model, learned):
    lead = [turn("user", "Q"), turn("assistant", "A")]
    distill(model, [{"messages": [*lead, turn("user", x)], "answer": x} for x in "yz"], holdout=0)
    assert [text for _, text in learned] == ["y<end>", "z<end>"]


def test_traces_and_their_fusion(model, learned, write):
    write("t.csv", 'prompt,traces,fusion\nQ,"[""a"", ""b""]",c')
    assert distill(model, "t.csv", holdout=0).strategy == "fuse:2"
    (first, a), (second, b), (fused, c) = learned
    assert (
        (a, b, c) == ("a<end>", "b<end>", "c<end>") and first == second and "Attempt" not in first
    )
    assert "Attempt 1:\na\n\nAttempt 2:\nb" in fused


@pytest.mark.slow
def test_long_demonstrations_are_counted_and_never_cut(model):
    notes, long = Recorder(), ("Q", "x" * 600)
    distill(model, [long, ("R", "y")], holdout=0, progress=notes)
    assert "Left out 1 demonstration, too long" in notes
    with pytest.raises(InputError, match="Every demonstration is too long"):
        distill(model, [long], holdout=0, out="run")
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_runs_right_attempts(colours):
    result = teach("distill", None, colours.run, epochs=12, keep_attempts=1)
    assert (
        result.before == colours.before and result.after.accuracy > 0.9 and result.system == "Hue"
    )
    assert prompts(result.run, "test") == prompts(colours.run, "test")
    assert prompts(result.run, "train") <= prompts(colours.run, "train")
    assert all(
        len(given_of(t)) == 1 and t.answer in given_of(t)[0][0].lower()
        for t in stored(result.run, "train")
    )


@pytest.mark.slow
def test_a_teacher_sees_only_training_tasks_and_only_its_right_replies_are_learned(
    model, colours, learned
):
    rows = [*COLOURS[:40], ("777r", "green")]
    result = distill(
        model, rows, teacher=colours.run, system="Hue", holdout=8, max_tokens=8, out="run", **PLAIN
    )
    assert prompts(*Path().glob("run-teacher-*"), "test") == {
        prompt for prompt, _ in rows
    } - prompts("run", "test", "validation")
    assert "777r" not in prompts("run", "train") and len(set(learned)) == len(learned) > 25
    assert {text for _, text in learned} == {"red<end>", "blue<end>"}
    assert all(context.count("Hue") == 1 for context, _ in learned) and result.after.n == 8


@pytest.mark.slow
def test_a_teacher_behind_an_endpoint_is_not_asked_twice(model, endpoint):
    endpoint.answer = lambda body: completion("nothing")
    call = partial(
        distill,
        model,
        [("1+1", "2"), ("2+1", "3")],
        base_url=endpoint.url,
        samples=2,
        holdout=0,
        out="run",
    )
    for _ in range(2):
        with pytest.raises(InputError, match="Try a stronger --teacher"):
            call()
    assert len(endpoint.requests) == 4
    endpoint.answer = lambda body: completion("It is 2")
    assert len(call(max_tokens=99).steps) == 1  # The advice can be followed.


@pytest.mark.slow
def test_plain_text(model, cli, write, learned):
    Path("notes/.git").mkdir(parents=True)
    for number in range(10):
        write(
            f"notes/{number}.{'md' if number % 2 else 'TXT'}",
            f"{number} " + "the cat sat, <end> " * 40,
        )
    write("notes/.git/hidden.txt", "secret")
    result = cli("distill", "notes", "--model", model, "--lr", 1e-2, "--steps", 15, "--json").json
    assert result["before"] is None and result["loss"]["after"] < result["loss"]["before"] / 2
    assert result["verdict"] == "The model predicts held-out text better."
    assert len(learned) == 7 * 2 and not any("secret" in text for _, text in learned)
    assert train(result["run"], holdout=2).after.n == 2
    assert "Give files" in cli("train", "--model", result["run"]).err


@pytest.mark.slow
def test_a_txt_file_with_a_header_is_a_table(model, write, learned):
    distill(model, write("rows.txt", "Title\nprompt\treply\nQ\tA\n"), holdout=0)
    assert [text for _, text in learned] == ["A<end>"]
    with pytest.raises(InputError, match="--method text"):
        distill(model, [{"text": "Some prose."}])
    distill(model, [{"text": "Some prose."}], method="text", holdout=0)
    assert learned == [("S", "ome prose.")]


@pytest.mark.parametrize(
    "text", ["word " * 2000, "x" * 5000, "A line.\n" * 900, "Para graph.\n\n" * 700]
)
def test_passages_lose_nothing(text):
    passages = list(cut(text, PASSAGE))
    assert max(map(len, passages)) <= PASSAGE and len(passages) <= 2 * len(text) / PASSAGE
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert " " not in text or set(" ".join(passages).split()) == set(text.split())


@pytest.mark.slow
def test_a_run_as_the_model_hands_down_its_prompt_split_and_checker(colours):
    for tasks in (None, COLOURS):
        child = train(
            str(colours.run), tasks, checker=None, holdout=None, split_seed=5, lr=0, **PLAIN
        )
        assert (child.system, child.checker, child.before) == ("Hue", ["exact"], colours.after)
        assert stored(child.run, "test") == stored(colours.run, "test")


@pytest.mark.slow
def test_an_ancestors_training_task_is_never_held_out(model):
    first = distill(model, COLOURS[:40], holdout=0, steps=1, out="first")
    second = distill("first", COLOURS[40:60], holdout=0, steps=1, out="second")
    Path("first").rename("gone")
    shouted = [(prompt.upper() + "?", answer) for prompt, answer in COLOURS]
    for options in ({"holdout": 100}, {"test": shouted[:80], "holdout": None}):
        third = train(
            "second", shouted[:100] if "test" in options else shouted[:90], checker=None, **options
        )
        assert min(int(prompt[:3]) for prompt in prompts(third.run, "test")) == 60
    assert first.system == second.system == third.system
    evaluated = etude.eval(COLOURS, model="second", progress=False)
    assert evaluated.n == 60 and "Left out 60 tasks" in evaluated.warnings[0]
    notes = Recorder()
    assert distill("second", COLOURS[:40], steps=1, progress=notes).after is None
    assert "No task can be held out" in notes


@pytest.mark.slow
def test_the_diagnosis_points_to_it(model):
    (warning,) = train(model, checker=lambda reply, task: False, max_tokens=400).warnings[-1:]
    assert "etude distill" in warning


def test_an_instruction_and_its_input_are_one_prompt(model):
    run = distill(model, [{"instruction": "Add", "input": "1, 2", "output": "3"}], holdout=0).run
    assert prompts(run, "train") == {"Add\n\n1, 2"}


@pytest.mark.slow
def test_free_replies_are_measured_by_their_loss_and_then_by_ranking(model, cli):
    rows = [{"prompt": f"Q{i}", "response": f"{'Well, so. ' * 20}"} for i in range(10)]
    first = distill(model, rows, steps=5, out="sft")
    assert first.after is None and first.verdict == "The model predicts held-out text better."
    assert "had no checker" in cli("eval", "--model", "sft").err
    assert distill("sft", None, steps=1).loss.before == pytest.approx(first.loss.after, abs=1e-5)
    pairs = [{"prompt": row["prompt"], "chosen": "a", "rejected": "b"} for row in rows]
    assert "ranks held-out pairs" in teach("prefer", "sft", pairs).verdict


@pytest.mark.slow
def test_working_that_was_taught_keeps_its_room_and_is_not_trained_away(colours):
    traces = [{"prompt": p, "answer": a, "reply": f"{'Hm. ' * 20}Answer: {a}"} for p, a in COLOURS]
    worked = distill(str(colours.run), traces, steps=1, holdout=0)
    later = train(
        str(worked.run),
        [(f"{i}?", "cat") for i in range(9)],
        checker=None,
        max_tokens=None,
        steps=1,
    )
    assert later.reference_share is None
    assert all(RunFolder(r.run).record().max_tokens > 90 for r in (worked, later))


@pytest.mark.slow
def test_new_tasks_in_a_chain_get_their_own_checker_and_the_old_split_survives(model, write):
    write("hues.csv", "name,note,a\n" + "\n".join(f"{p},x,{a}" for p, a in COLOURS[:50]))
    write("sums.csv", "name,note,a\n" + "\n".join(f"{i},y,{i}" for i in range(50)))
    go = partial(train, checker=None, holdout=None, steps=1)
    hues = go(model, "hues.csv", prompt_template="{name} {note}")
    both = go(str(hues.run), [Path("hues.csv").resolve(), Path("sums.csv")])
    assert (both.checker, both.system) == (["hues=exact", "sums=number"], None)
    assert prompts(hues.run, "test") < prompts(both.run, "test") and both.after.n == 20
    sums = go(str(hues.run), "sums.csv", prompt_template="{name} {note}")
    again = go(str(sums.run), "hues.csv", prompt_template="{name} {note}", split_seed=9)
    assert sums.system is None and prompts(again.run, "test") == prompts(hues.run, "test")


@pytest.mark.slow
def test_trained_passages_are_not_held_out_later(model):
    rows = [{"text": f"Passage {i}"} for i in range(20)]
    first = distill(model, rows[:15], method="text", holdout=0, steps=1)
    second = distill(str(first.run), rows, method="text", steps=1)
    assert prompts(second.run, "test") and not prompts(second.run, "test") & prompts(
        first.run, "train"
    )


@pytest.mark.parametrize("reply", ["3+4=7\nSo: ab", "ab" * 9])
def test_rewards_on_new_tasks_leave_room_for_the_replies_that_were_taught(model, reply):
    rows = [{"prompt": f"Q{n}", "answer": "ab", "reply": reply} for n in range(4)]
    taught = RunFolder(distill(model, rows, holdout=0, **PLAIN).run)
    later = train(
        taught.path, [("R", "ab"), ("S", "cd")], checker="exact", max_tokens=None, steps=1
    )
    assert RunFolder(later.run).record().max_tokens >= taught.record().max_tokens
    assert (later.reference_share is None) == (" " in reply)
