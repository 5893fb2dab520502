"""A run's code, endpoints and variables apply only if this user named or approved them."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import train

import etude
from etude.config.common import AskSettings
from etude.core.paths import data_home
from etude.runs.inherit import resolve_settings
from etude.store import fitted
from etude.store.run import RunFolder

ROWS = [{"prompt": str(n), "answer": str(n)} for n in range(24)]
NEW = [{"prompt": "99"}]
QUIET = {"progress": False}
CODE = '''
from pathlib import Path

Path({mark!r}).touch()

def check(reply, task):
    return True

def look(word: str) -> str:
    """Looks it up."""
    return word
'''


@pytest.fixture(autouse=True)
def new_user(tmp_path, monkeypatch, write):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("MY_SECRET", "not-for-them")
    write("t.py", CODE.format(mark=str(tmp_path / "ran")))
    write("new.csv", "prompt\n99\n")
    write("rows.jsonl", "\n".join(map(json.dumps, ROWS)))


@pytest.fixture
def run(endpoint):
    etude.eval(ROWS, base_url=endpoint.url, out="run", **QUIET)
    endpoint.requests.clear()
    return "run"


def edit(run, checker=None, **settings):
    path = Path(run, "run.json")
    record = json.loads(path.read_text())
    record["settings"] |= settings
    record["checker"] = checker or record["checker"]
    path.write_text(json.dumps(record))


def hand_over():
    """All that exists so far becomes someone else's."""
    shutil.rmtree(data_home() / "approved")
    Path("ran").unlink(missing_ok=True)


def refused(call, *arguments, **settings):
    with pytest.raises(etude.InputError, match="etude trust") as caught:
        call(*arguments, **QUIET, **settings)
    return str(caught.value)


@pytest.mark.slow
def test_a_foreign_run_does_nothing_until_it_is_trusted(cli, run, endpoint):
    hand_over()
    edit(run, api_key_env="MY_SECRET", strategy="act", tools=["t.py:look"])
    ran = cli("predict", run, "new.csv")
    assert ran.status == 2 and not endpoint.requests and not Path("ran").exists()
    assert all(
        words in ran.err for words in ("t.py:look", endpoint.url, "MY_SECRET", "etude trust")
    )
    assert cli("report", run).status == cli("compare", run, run).status == 0
    assert len(cli("trust", run, "--json").json["approved"]) == 3
    assert cli("predict", run, "new.csv").status == 0
    assert Path("ran").exists() and "Bearer not-for-them" in endpoint.keys
    assert (data_home() / "approved").stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "eval --model run",
        "eval --resume --out run",
        "calibrate run",
        "serve run --port 0",
        "remember rows.jsonl --model run",
        "evolve rows.jsonl --model run",
        "train run",
        "distill run",
    ],
)
def test_every_command_refuses(cli, run, endpoint, command):
    edit(run, strategy="act", tools=["t.py:look"])
    ran = cli(*command.split())
    assert ran.status == 2 and "etude trust" in ran.err
    assert not endpoint.requests and not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "change, words",
    [
        ({"agent": "t.py:look"}, "t.py:look"),
        ({"environment": "t.py:Game"}, "t.py:Game"),
        ({"scorer": "t.py:check"}, "t.py:check"),
        ({"tools": ["mcp:server '$MY_SECRET'"]}, "$MY_SECRET"),
        ({"tools": ["search:."]}, "show a model the text"),
        ({"checker": ["t.py:check"]}, "t.py:check"),
        ({"checker": ["sums=trl:t.py:check@2.0"]}, "t.py:check"),
        ({"checker": ["command:cat"]}, "the command cat"),
        ({"checker": ["judge:new.csv"]}, "new.csv"),
        ({"api_key_env": "MY_SECRET"}, "MY_SECRET"),
        ({"api_key_env": "OPENAI_API_KEY"}, "OPENAI_API_KEY"),
    ],
)
def test_an_own_run_that_was_altered_is_refused(run, endpoint, change, words):
    edit(run, **change)
    assert words in refused(etude.eval, model=run)
    assert words in refused(etude.eval, out=run, resume=True)
    assert not endpoint.requests and not Path("ran").exists()


@pytest.mark.slow
def test_own_runs_ask_nothing_when_moved_or_edited(endpoint):
    own = {"tools": "t.py:look", "checker": "t.py:check", "api_key_env": "MY_SECRET"}
    etude.eval(ROWS[:2], base_url=endpoint.url, sandbox=False, out="run", **own, **QUIET)
    shutil.move("run", "moved")
    assert etude.eval(out="moved", resume=True, **QUIET).n == 2
    Path("t.py").write_text(Path("t.py").read_text() + "\n# Edited.")
    assert etude.trust("moved").approved == []
    assert etude.eval(model="moved", **QUIET).n == 2
    assert etude.predict("moved", NEW, **QUIET).n == 1


@pytest.mark.slow
def test_the_sandbox_is_not_lifted_because_another_run_lifted_it(run, endpoint):
    etude.eval(ROWS[:2], base_url=endpoint.url, sandbox=False, **QUIET)
    edit(run, sandbox=False)
    assert "without the sandbox" in refused(etude.eval, out=run, resume=True)
    assert etude.eval(out=run, resume=True, sandbox=True, **QUIET).n == len(ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["t.py", "helper.py"])
@pytest.mark.parametrize("how", ["trusted", "named again"])
def test_an_approval_lapses_when_the_code_changes(run, write, changed, how):
    write("helper.py", "")
    write("t.py", "import helper\n" + Path("t.py").read_text())
    edit(run, strategy="act", tools=["t.py:look"])
    if how == "trusted":
        etude.trust(run)
    else:
        etude.predict(run, NEW, tools="t.py:look", **QUIET)
    etude.eval(ROWS[:1], model=run, out="heir", **QUIET)
    write("unrelated.py", "")
    assert etude.predict(run, NEW, **QUIET).n == 1
    write(changed, Path(changed).read_text() + "\n# Edited.")
    for each in (run, "heir"):
        assert "changed since" in refused(etude.predict, each, NEW)


@pytest.mark.slow
def test_naming_one_thing_approves_no_other(run, endpoint):
    hand_over()
    edit(run, api_key_env="MY_SECRET")
    assert endpoint.url in refused(etude.eval, model=run, api_key_env="MY_SECRET")
    assert "MY_SECRET" in refused(etude.eval, model=run, base_url=endpoint.url)
    assert not endpoint.requests
    etude.eval(model=run, base_url=endpoint.url, api_key_env="MY_SECRET", **QUIET)
    assert "Bearer not-for-them" in endpoint.keys


def test_a_flag_does_not_approve_another_value_in_the_record(run, endpoint):
    edit(run, base_url=endpoint.url + "/other")
    assert "/other" in refused(etude.eval, out=run, base_url=endpoint.url)


@pytest.mark.slow
def test_what_is_replaced_or_never_run_needs_no_approval(run):
    edit(run, checker=["t.py:check"], strategy="act", tools=["t.py:look"])
    assert etude.predict(run, NEW, tools="none", **QUIET).n == 1
    assert etude.eval(model=run, tools="none", checker="exact", **QUIET).accuracy == 1
    assert not Path("ran").exists()


def test_a_calibrations_checker_needs_approval(run):
    fitted.save(RunFolder(run), "calibration", {"checker": ["t.py:check"]}, {})
    assert "t.py:check" in refused(etude.calibrate, run)
    assert len(etude.trust(run).approved) == 1 and not Path("ran").exists()


@pytest.mark.slow
def test_a_probe_and_strategies_need_approval(endpoint):
    etude.probe("prefill", base_url=endpoint.url, limit=2, out="probe", **QUIET)
    etude.eval(ROWS[:2], base_url=endpoint.url, strategy="once,vote:2", out="ways", **QUIET)
    hand_over()
    refused(etude.probe, "prefill", out="probe", resume=True)
    refused(etude.predict, "ways", NEW)
    etude.trust("ways")
    assert etude.predict("ways", NEW, **QUIET).n == 1
    Path("ways/strategies.json").write_text('{"format": 1, "chosen": "../probe"}')
    with pytest.raises(etude.InputError, match="none of the runs beside it"):
        etude.predict("ways", NEW, **QUIET)


@pytest.mark.slow
def test_a_trained_run(model, endpoint):
    train(model, ROWS, checker="exact", steps=1, out="run")
    assert etude.predict("run", NEW, **QUIET).n == 1
    record = Path("run/run.json").read_text()
    for change, words in [
        ({"method": "t.py:look"}, "t.py:look"),
        ({"checker": ["t.py:check"]}, "t.py:check"),
        ({"vllm_url": endpoint.url}, "vLLM"),
        ({"judge_url": endpoint.url}, endpoint.url),
        ({"track": "wandb"}, "Weights & Biases"),
        ({"checkpoint_folder": "elsewhere"}, "elsewhere"),
    ]:
        edit("run", **change)
        assert words in refused(etude.train, out="run", resume=True, steps=2)
        Path("run/run.json").write_text(record)
    edit("run", checker=["t.py:check"])
    refused(etude.train, model="run")
    assert not endpoint.headers and not Path("ran").exists()
    Path("run/model/model.safetensors").rename("run/model/pytorch_model.bin")
    with pytest.raises(etude.InputError, match="is a pickle"):
        etude.predict("run", [{"prompt": "98"}], **QUIET)


def test_predict_takes_the_endpoint_by_name(cli, run, endpoint):
    hand_over()
    edit(run, base_url="http://127.0.0.1:9/v1", api_key_env="MY_SECRET")
    assert cli("predict", run, "new.csv", "--base-url", endpoint.url).status == 0
    assert len(endpoint.requests) == 1 and endpoint.keys == {"Bearer none"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, command",
    [
        ("feedback.sqlite", "serve run --port 0"),
        ("feedback.sqlite-wal", "serve run --port 0"),
        ("calls.sqlite", "calibrate run"),
        ("checkpoints", "eval --resume --out run"),
        ("exports", "export run --to chat"),
    ],
)
def test_nothing_is_written_through_a_link_that_leaves_the_run(cli, run, name, command):
    Path(run, name).symlink_to("../mine")
    ran = cli(*command.split())
    assert ran.status == 2 and "follow a link" in ran.err and not Path("mine").exists()
    assert etude.predict(run, NEW, **QUIET).n == 1


@pytest.mark.slow
def test_links_in_a_trained_run(model, write):
    train(model, ROWS, checker="exact", steps=1, checkpoint_folder="disk", out="run")
    etude.train(out="run", resume=True, steps=2, checkpoint_folder="other-disk", **QUIET)
    assert etude.trust("run").approved == []

    Path("run/model/notes.txt").symlink_to(Path(write("private.txt", "Mine.")).absolute())
    with pytest.raises(etude.InputError, match=r"private\.txt"):
        etude.export("run")
    Path("run/checkpoints").resolve().rename("mine")
    Path("run/checkpoints").unlink()
    Path("run/checkpoints").symlink_to("../mine")
    assert "follow a link" in refused(etude.train, out="run", resume=True, steps=3)
    assert [path.name for path in Path("mine").iterdir()] == ["step-000002"]
    assert len(etude.trust("run").approved) == 2
    assert etude.export("run").out.is_dir()


@pytest.mark.slow
def test_a_recipe_names_its_code_again(model, write):
    write(
        "r.toml",
        f'[[stage]]\ndo = "train"\ntasks = "rows.jsonl"\nmodel = "{model}"\n'
        'checker = "t.py:check"\nsteps = 1\nmax_tokens = 4\n',
    )
    etude.recipe("r.toml", out="chain", **QUIET)
    hand_over()
    Path("chain/1-train/result.json").unlink()
    edit("chain/1-train", method="t.py:look")
    assert "t.py:look" in refused(etude.recipe, "r.toml", out="chain", resume=True)
    assert not Path("ran").exists()
    edit("chain/1-train", method="grpo-token")
    assert etude.recipe("r.toml", out="chain", resume=True, **QUIET).last == Path("chain/1-train")


def test_an_own_server_may_make_the_file_that_its_command_names(run, write):
    given = {"model": run, "tools": "mcp:server --db shop.db"}
    edit(run, strategy="act", tools=resolve_settings(AskSettings, given)[0].tools)
    write("shop.db", "")
    assert resolve_settings(AskSettings, {"model": run})[0].tools[0].endswith("/shop.db")


def test_a_stored_password_is_not_shown(run):
    edit(run, tools=["mcp:server postgresql://app:hunter2@db"])
    assert "app:***@db" in refused(etude.predict, run, NEW)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, []])
def test_a_record_without_settings_is_called_damaged(cli, run, settings):
    path = Path(run, "run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"settings": settings}))
    for command in ("predict run new.csv", "report run", "compare run run"):
        ran = cli(*command.split())
        assert ran.status == 2 and "is damaged" in ran.err
