"""What the copy of a project leaves out."""

import shutil
import subprocess
from pathlib import Path

import pytest

from etude.projects.snapshot import read_tree

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "made/up+" * 20


def project(files):
    for name, text in files.items():
        Path("p", name).parent.mkdir(parents=True, exist_ok=True)
        Path("p", name).write_text(text)
    return Path("p")


RULES = {
    ".gitignore": "*.log\r\n/top.txt\ncache/\n!keep.log\n# a.py\ndeep/**/x\ndata/*\n!data/in\nbad\\\n",
    "s[1]/.gitignore": "/own.txt\n!b.log\nany.txt\n!open\n",
    "only/.gitignore": "*\n!*/\n!*.py\n",
}
KEPT = {"a.py", "keep.log", "s[1]/top.txt", "s[1]/b.log", "s[1]/t/own.txt", "any.txt", "t/cache"}
KEPT |= {"data/in/a", "only/t/a.py", "s[1]/open/a"}
IGNORED = {"a.log", "top.txt", "cache/keep.log", "deep/1/2/x", "s[1]/own.txt", "s[1]/t/any.txt"}
IGNORED |= {"data/a", "only/t/a.txt", "s[1]/open/a.log"}


def test_it_leaves_out_what_git_would_without_a_checkout():
    root = project(RULES | dict.fromkeys(KEPT | IGNORED, ""))
    assert read_tree(root).keys() == KEPT
    if shutil.which("git"):
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)
        listing = ["git", "ls-files", "--others", "--exclude-standard"]
        listed = subprocess.check_output(listing, cwd=root, text=True).split()
        assert set(listed) - RULES.keys() == KEPT


def test_a_checkouts_own_rules_count_also_from_above():
    files = dict.fromkeys(["dist/index.html", "dist/mine.txt", "dist/a.log", "mine.txt"], "")
    root = project(files | {".git/info/exclude": "mine.txt", ".gitignore": "dist/\n*.log"})
    assert read_tree(root, ()) == {} and read_tree(root / "dist").keys() == {"index.html"}


def test_a_worktree_has_the_rules_of_its_repository():
    files = {"main/.git/info/exclude": "a", "main/.git/worktrees/w/commondir": "../..\n"}
    root = project(files | {"w/.git": "gitdir: ../main/.git/worktrees/w\n", "w/a": "", "w/b": ""})
    assert read_tree(root / "w").keys() == {"b"}


def test_secrets_are_left_out_though_nothing_ignores_them():
    secret = ["secrets.json", "deploy/id_rsa", "prod.env", "client_secret_1.json", "a.p12"]
    secret += ["conf/Credentials.yml", "terraform.tfstate", "token.json", "local_settings.py"]
    ordinary = ["credentials.py", "secrets/store.py", "tokens.txt", "ca.pem", "secretary.json"]
    root = project(dict.fromkeys(secret + ordinary, "") | {"tls.pem": KEY, "test_key.py": KEY})
    assert read_tree(root).keys() == {*ordinary, "test_key.py"}


@pytest.mark.parametrize("included", ["data/b", "./data/b/"])
def test_what_is_needed_can_be_included(included):
    files = dict.fromkeys(["data/a", "data/b/c", "_version.py"], "")
    root, withheld = project(files | {".gitignore": "data\n_version.py"}), []
    tree = read_tree(root, included=[included], withheld=withheld)
    assert (tree.keys(), withheld) == ({"data/b/c", "_version.py"}, ["data/a"])
