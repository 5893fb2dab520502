import json
import subprocess
import sys
from pathlib import Path

import pytest

import etude
from etude import InputError
from etude.store.contribution import Contribution, Setup, Trial
from etude.store.git import Repository
from etude.store.search_folder import SearchClock, SearchFolder
from etude.store.search_record import CLAIMS, CONTRIBUTIONS, FILE, SearchRecord

SITE = "0" * 16
CLAIM = {"kind": "claim", "trial": Trial(site=SITE, run="final", seed=0, minutes=1)}
PUBLISHING = """
import sys, etude
account, folder, *remote = sys.argv[1:]
parent = None
for i in range(20):
    parent = etude.contribute(
        folder, "result", f"{account} {i}", metric=i / 20, parents=parent, account=account,
        remote=remote[0] if remote else None,
    ).id
"""


def git(*words):
    return subprocess.run(["git", *words], check=True, capture_output=True, text=True).stdout


def begin(name="s", remote=None, warn=pytest.fail):
    folder = SearchFolder(name)
    folder.create()
    record = SearchRecord(folder, remote, warn)
    setup = Setup(site=SITE, digests={}, model=None, trial_minutes=1, clusters=[0])
    root = record.join() or record.begin(Contribution(kind="setup", description=name, setup=setup))
    return record, root


@pytest.fixture
def remote():
    git("init", "--quiet", "--bare", "remote.git")
    return str(Path("remote.git").resolve())


@pytest.mark.parametrize("is_remote", [False, True])
def test_two_processes_lose_no_commit_and_the_index_changes_no_score(remote, is_remote):
    remote = remote if is_remote else None
    begin(remote=remote)
    commands = [[name, name, remote] if remote else [name, "s"] for name in ("ann", "bo")]
    writers = [subprocess.Popen([sys.executable, "-c", PUBLISHING, *each]) for each in commands]
    assert [writer.wait() for writer in writers] == [0, 0]
    first = etude.frontier("s", remote=remote)
    assert len({entry.description for entry in first.contributions}) == 40
    Path("s/index.sqlite").unlink()
    assert etude.frontier("s") == first and Path("s/index.sqlite").exists()
    Path("s/index.sqlite").write_text("damaged")
    assert etude.frontier("s") == first
    git("--git-dir=s/record.git", "fsck", "--strict")


def test_of_two_machines_one_gets_a_claim(remote):
    (one, root), (other, same) = begin("a", remote), begin("b", remote)
    assert root == same
    assert one.claim("x", Contribution(description="a", **CLAIM), [root.id])
    assert not other.claim("x", Contribution(description="b", **CLAIM), [root.id])
    assert other.claims()["x"].content.description == "a"


def test_work_goes_on_without_the_remote_and_is_sent_later(remote):
    warnings = []
    record, root = begin(remote=remote, warn=warnings.append)
    Path(remote).rename("away")
    assert record.claim("x", Contribution(description="a", **CLAIM), [root.id])
    record.publish(Contribution(kind="insight", description="Kept."), [root.id])
    Path("away").rename(remote)
    record.sync(insists=True)
    assert len(warnings) == 1
    assert [each.description for each in etude.frontier("c", remote=remote).contributions] == [
        "Kept."
    ]


def test_a_remote_that_cannot_be_used_is_refused(remote):
    begin("own")
    with pytest.raises(InputError, match="No search has begun"):
        etude.frontier("new", remote=remote)
    begin(remote=remote)
    for folder, url, message in [
        ("own", remote, "holds another search"),
        ("new", "./nowhere", "cannot be used"),
        ("new", "--upload-pack=touch ran", "cannot be used"),
        ("new", "https://me:hunter2@localhost/x.git", "must hold no password"),
    ]:
        with pytest.raises(InputError, match=message):
            etude.frontier(folder, remote=url)
    assert not Path("new").exists() and not Path("ran").exists()


def test_commits_that_cannot_be_read_are_left_out(cli):
    _, root = begin()
    repository = Repository(Path("s/record.git"))
    newer = {"format": 2, "kind": "insight", "description": "x"}
    for name, text in [("other", "{}"), (FILE, "{"), (FILE, json.dumps(newer))]:
        commit = repository.commit(name, text.encode(), "x", [root.id])
        repository.add_ref(CONTRIBUTIONS + commit, commit)
    shown = cli("frontier", "s", "--json")
    assert shown.json["contributions"] == [] and "Left out 3 commits" in shown.err
    git("--git-dir=s/record.git", "update-ref", f"{CLAIMS}setup", commit)
    assert "has format 2" in cli("frontier", "s").err


def test_nothing_in_someone_elses_record_is_run():
    begin()
    hook = Path("s/record.git/hooks/reference-transaction")
    hook.parent.mkdir()
    hook.write_text(f"#!/bin/sh\ntouch {Path('ran').resolve()}\n")
    hook.chmod(0o755)
    etude.contribute("s", "insight", "x")
    assert not Path("ran").exists()
    git("--git-dir=s/record.git", "config", "core.sshCommand", "touch ran")
    with pytest.raises(InputError, match="could run a program"):
        etude.frontier("s")


def test_a_person_adds_a_result_an_insight_and_a_verification(cli):
    begin()
    result = cli(
        "contribute", "s", "Result", "Mine", "--metric", 0.7, "--settings", "LR=4e-5", "--json"
    )
    short = result.json["id"][:6]
    cli("contribute", "s", "insight", "Less \x1b[2J", "--parents", short, "--account", "bo")
    verifying = ["--parents", short, "--verdict", "confirmed", "--account", "cy"]
    cli("contribute", "s", "verification", "Again", *verifying)
    found = cli("frontier", "s", "--json").json
    first = found["contributions"][0]
    assert (first["settings"], first["evidence"]) == ({"lr": 4e-5}, 25)
    assert found["slots"]["exploit"] == first["id"]
    assert "\x1b" not in cli("frontier", "s").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rumour", "x"], "The kinds are"),
        (["result", "x"], "needs a --metric"),
        (["result", "x", "--metric", "nan"], "metric cannot be used"),
        (["insight", " "], "description cannot be used"),
        (["insight", "x", "--parents", "abcdef"], "exactly one id"),
        (["insight", "x", "--settings", "checker=a.py:b"], "can vary only"),
        (["insight", "x", "--settings", "lr=fast"], "--lr fast"),
        (["insight", "x", "--account", "etude"], "that of the workers"),
        (["verification", "x", "--verdict", "failed"], "one id in --parents"),
    ],
)
def test_a_bad_contribution_adds_nothing(cli, words, message):
    record, _ = begin()
    ran = cli("contribute", "s", *words)
    assert ran.status == 2 and message in ran.err and not record.nodes()


def test_a_minute_counts_once_and_not_while_no_worker_runs(monkeypatch):
    now = [1000.0]
    for name in ("time", "monotonic"):
        monkeypatch.setattr(f"etude.store.search_folder.time.{name}", lambda: now[0])
    folder = SearchFolder("s")
    folder.create()
    one, other = SearchClock(folder, 1000), SearchClock(folder, 1000)
    now[0] = 1060
    assert (one.spent(), other.spent()) == (60, 60)
    now[0] = 5010
    assert SearchClock(folder, 5000).spent() == 70
