"""Two pages of MiniWoB++ for the screen environment. After `pip install --no-deps miniwob`,
`python tasks.py` copies its pages, and writes train.jsonl and test.jsonl, which share no seed.

etude make steps train.jsonl --environment screen:pages --out steps.jsonl
etude train steps.jsonl --holdout 0 --out runs/taught
etude eval test.jsonl --environment screen:pages --max-turns 1 --model runs/taught
"""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

TARGETS = {"click-test": "#subbtn", "click-dialog": "button.ui-dialog-titlebar-close"}
SETUP = """
Math.seedrandom("{seed}");
core.EPISODE_MAX_TIME = 1e9;
core.startEpisodeReal();
scrollTo(0, 0);
core.getUtterance()
"""


def row(page, seed):
    return {
        "id": f"{page}-{seed}",
        "kind": page,
        "prompt": "Do the task on the screen.",
        "page": f"miniwob/{page}.html",
        "width": 160,
        "height": 210,
        "setup": SETUP.format(seed=seed),
        "done": "WOB_DONE_GLOBAL",
        "check": "WOB_RAW_REWARD_GLOBAL === 1",  # Less is paid for some that fail.
        "actions": [f'click("{TARGETS[page]}")'],
    }


def write(name, seeds):
    rows = (row(page, seed) for seed in seeds for page in TARGETS)
    Path(name).write_text("".join(json.dumps(each) + "\n" for each in rows))


if __name__ == "__main__":
    shutil.copytree(
        Path(find_spec("miniwob").origin).with_name("html"), "pages", dirs_exist_ok=True
    )
    write("train.jsonl", range(120))
    write("test.jsonl", range(1000, 1030))
