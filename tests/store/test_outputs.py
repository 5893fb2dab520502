import os
import stat
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from etude import InputError
from etude.core.files import atomically
from etude.store.outputs import check_output, replacing

REPLIES = "question,answer,reply\nq,1,1\n"


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture
def grade(cli, write):
    write("in.csv", REPLIES)
    return lambda out: cli("grade", "in.csv", "--out", out)


def test_a_command_replaces_its_own_output_and_leaves_nothing_beside_it(grade):
    assert grade("out.csv").status == 0
    Path("out.csv").chmod(0o600)
    assert grade("out.csv").status == 0
    assert mode("out.csv") == 0o600
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_a_file_of_the_users_is_refused(grade, write, link):
    out = write("mine.csv", "mine")
    if link:
        link(Path(out := "link.csv"), "mine.csv")
    ran = grade(out)
    assert ran.status == 2 and "etude grade did not write it" in ran.err
    assert Path("mine.csv").read_text() == "mine"


def test_an_output_that_was_edited_copied_or_protected_is_refused(grade, write):
    grade("out.csv")
    written = Path("out.csv").read_bytes()
    assert grade(write("copy.csv", written)).status == 2
    assert "has changed since" in grade(write("out.csv", written.replace(b"q,", b"Q,"))).err
    Path(write("out.csv", written)).chmod(0o444)
    assert "read-only" in grade("out.csv").err


def test_one_command_does_not_replace_the_output_of_another(grade):
    with replacing(Path("out.csv"), "predict") as path:
        path.write_text("paid for")
    assert grade("out.csv").status == 2


def test_an_empty_file_has_nothing_to_lose(grade, write):
    assert grade(write("out.csv", "")).status == 0


def test_a_link_stays_a_link(grade):
    Path("latest.csv").symlink_to("out.csv")
    assert [grade(name).status for name in ("latest.csv", "latest.csv", "out.csv")] == [0, 0, 0]
    assert Path("latest.csv").is_symlink()


def test_a_pipe_and_a_loop_of_links_are_refused(grade):
    os.mkfifo("pipe.csv")
    Path("loop.csv").symlink_to("loop.csv")
    assert [grade(name).status for name in ("pipe.csv", "loop.csv")] == [2, 2]


def test_a_file_that_is_saved_during_the_work_stays(write):
    check_output(Path("out.csv"), "grade")
    with pytest.raises(InputError), replacing(Path("out.csv"), "grade") as path:
        path.write_text("etude's")
        write("out.csv", "mine")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_the_temporary_name_is_no_file_of_the_users(grade, write):
    write(".out.csv.partial", "mine")
    assert grade("out.csv").status == 0
    assert Path(".out.csv.partial").read_text() == "mine"


def test_a_user_with_no_home_can_repeat_a_command(grade, write, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", write("not-a-folder", ""))
    assert [grade("out.csv").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(("umask", "expected"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_weights_follow_the_umask_and_private_files_stay_private(umask, expected):
    before = os.umask(umask)
    try:
        with atomically(Path("model")) as folder:
            (folder / "adapter").mkdir(parents=True)
            save_file({"w": torch.zeros(1)}, folder / "adapter/a.safetensors")
            (folder / "private").touch(0o600)
    finally:
        os.umask(before)
    assert (mode("model/adapter/a.safetensors"), mode("model/private")) == (expected, 0o600)
    assert sorted(path.name for path in Path("model").iterdir()) == ["adapter", "private"]
