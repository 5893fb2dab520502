import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

TASKS = "question,answer\n" + "".join(f"Item {i},{'yes' if i % 2 else 'no'}\n" for i in range(12))
GRADED = "question,answer,reply\nA?,4,It is 4.\nB?,5,=1+1\nC?,-6,\n"
QUICK = ("--steps", 2, "--prompts-per-step", 2, "--samples", 2, "--device", "cpu")


@pytest.mark.slow
def test_train_prints_one_json_object(cli, write, model):
    ran = cli("train", write("t.csv", TASKS), "--model", model, *QUICK, "--json")
    result = ran.json
    assert result["before"].keys() >= {"accuracy", "n"} <= result["after"].keys()
    assert result["gain"].keys() == {"value", "low", "high"}
    assert all(step.keys() >= {"seconds", "reward", "sampled_tokens"} for step in result["steps"])
    assert Path(result["model"], "config.json").is_file()
    assert "Checker: exact" in ran.err
    assert "2/2: reward" in ran.err and "tokens/s" in ran.err and "left" in ran.err


@pytest.mark.slow
def test_train_ends_with_a_summary(cli, write, model):
    ran = cli("train", write("t.csv", TASKS), "--model", model, *QUICK)
    for words in (
        "Held-out accuracy on 2 tasks",
        "95% interval",
        "constant reply",
        "runs/t-1/model",
    ):
        assert words in ran.out
    assert "labels: no, yes" in ran.out


@pytest.mark.slow
def test_flags_override_the_config_file(cli, write, model):
    write("t.csv", TASKS)
    write(
        "c.toml",
        f"tasks = ['t.csv']\nmodel = '{model}'\nout = 'run'\nsteps = 9\nlora = 2\nholdout = 0\n"
        "lora-targets = ['q_proj']\nchecker = ['exact', 'regex:y@0.5']\n"
        "[chat_template_kwargs]\nthink = false\n",
    )
    result = cli("train", "--config", "c.toml", *QUICK, "--no-learn-from-reference", "--json").json
    settings = json.loads(Path("run/run.json").read_text())["settings"]
    assert (len(result["steps"]), result["before"], result["reference_share"]) == (2, None, None)
    assert (settings["lora_targets"], settings["chat_template_kwargs"]) == (
        ["q_proj"],
        {"think": False},
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("gone.csv", "gone.csv does not exist"),
        ("t.csv --test gone.csv", "gone.csv does not exist"),
        ("t.csv --model ./gone", "model folder ./gone does not exist"),
        ("t.csv --model .", "no config.json"),
        ("t.csv --model a/b/c", "Cannot load the model a/b/c"),
        ("t.csv --answer-column gold", "no column 'gold'"),
        ("t.csv --checker number", "t.csv, line 2: the number checker cannot read"),
        ("long.csv --holdout 0 --model MODEL", "long.csv, line 3: the prompt is too long"),
        ("t.csv --lora 2 --lora-targets nope --model MODEL", "no module nope"),
        ("t.csv --method ppo2", "Unknown method"),
        ("t.csv --steps 0", "--steps 0"),
        ("t.csv --steps many", "--steps"),
        ("t.csv --lr nan", "--lr"),
        ("t.csv --min-tokens 9 --max-tokens 3", "--min-tokens is above"),
        ("t.csv --chat-template-kwargs nope", "JSON object"),
        ("~nobody_here/a.csv", "does not exist"),
        ("a" * 300 + ".csv", "too long"),
        ("t.csv --stepz 3", "--stepz"),
        ("t.csv --config typo.toml", "Did you mean 'samples'"),
        ("t.csv --config top.toml", "no --top-p"),
        ("--resume", "no run under runs/"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(cli, write, model, arguments, words):
    write("t.csv", TASKS)
    write("long.csv", f"prompt,answer\nshort,a\n{'x' * 600},b")
    write("typo.toml", "sampels = 3")
    write("top.toml", "top_p = 0.9")
    ran = cli("train", *arguments.replace("MODEL", model).split(), "--json")
    assert (ran.status, ran.out) == (2, "")
    assert words in ran.err
    assert not Path("runs").exists()


def test_grade(cli, write):
    result = cli("grade", write("g.csv", GRADED), "--json", "--out", "out.csv").json
    assert (result["accuracy"], result["n"]) == (pytest.approx(1 / 3), 3)
    verdicts = [(v["correct"], v["outcome"], v["extracted"]) for v in result["verdicts"]]
    assert verdicts == [
        (True, "right", "4"),
        (False, "no_answer", None),
        (False, "no_answer", None),
    ]
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["answer"], row["reply"], row["outcome"]) for row in csv.DictReader(file)]
    assert rows == [
        ("4", "It is 4.", "right"),
        ("5", "'=1+1", "no_answer"),
        ("-6", "", "no_answer"),
    ]
    assert "Accuracy 33.3%" in cli("grade", "g.csv").out


@pytest.mark.parametrize("out", ["g.csv", "out.docx", "gone/out.csv"])
def test_grade_refuses_a_bad_target(cli, write, out):
    assert cli("grade", write("g.csv", GRADED), "--out", out).status == 2
    assert Path("g.csv").read_text() == GRADED


@pytest.mark.slow
def test_help_and_grade_do_not_import_torch(write):
    script = (
        "import sys; from etude.cli.main import run\n"
        "for line in ('--help', 'train --help', 'grade g.csv'): assert run(line.split()) == 0\n"
        "assert 'torch' not in sys.modules"
    )
    write("g.csv", GRADED)
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "--prompts-per-step" in ran.stdout


def test_a_flag_may_need_a_setting_from_the_config_file(cli, write):
    write("c.toml", "lora = 4")
    assert "need --lora RANK" in cli("train", "gone.csv", "--lora-alpha", 8).err
    ran = cli("train", "gone.csv", "--config", "c.toml", "--lora-alpha", 8)
    assert "gone.csv does not exist" in ran.err


def test_flags_reach_the_function_as_python_would_give_them(cli, monkeypatch):
    calls = []
    monkeypatch.setattr("etude.serve", lambda model, out, **given: calls.append(given))
    flags = "--port 0 --memory 8GB --temperature 0.5 --no-sandbox --tools python --tools a.py"
    assert cli("serve", *flags.split(), "--extra-body", '{"a": 1}').status == 0
    assert calls == [
        {
            "port": 0,
            "memory": "8GB",
            "temperature": 0.5,
            "sandbox": False,
            "tools": ["python", "a.py"],
            "extra_body": '{"a": 1}',
        }
    ]


@pytest.mark.parametrize(
    "arguments",
    ["eval --base-url sk-hidden", "eval --api-key-env sk-hidden", "serve --api-key sk-hiddené"],
)
def test_an_error_shows_no_value_that_may_be_a_key(cli, arguments):
    ran = cli(*arguments.split())
    assert ran.status == 2
    assert arguments.split()[1] in ran.err
    assert "hidden" not in ran.err


def test_help_opens_with_the_essential_flags(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    text = cli("train", "--help").out
    opening, rest = text.split("─ Method ─")
    assert all(f"│ {flag} " in opening for flag in ("--model", "--steps", "--lora", "--checker"))
    assert opening.count("│ --") <= 14
    assert "batch size" in opening
    assert all(words in rest for words in ("gradient accumulation", "KV cache", "QLoRA"))
    text = cli("eval", "--help").out
    assert "few-shot" in text and "self-consistency" in text
