"""Runs in the sandbox: a project's files, and a shell in them. It answers a line with a line."""

# mypy: ignore-errors

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

LINES, MOST = 60, 200_000


def read_file(path, line=1):
    lines = Path(path).read_text().split("\n")
    shown = list(enumerate(lines, 1))[max(0, line - 1) :][:LINES]
    return "\n".join([f"{path} has {len(lines)} lines", *(f"{n} {text}" for n, text in shown)])


def edit_file(path, old, new):
    text = Path(path).read_text()
    if text.count(old) != 1:
        raise ValueError(f"old must occur once in the file, and occurs {text.count(old)} times")
    Path(path).write_text(text.replace(old, new))
    return "Done."


def shell(command):
    with tempfile.TemporaryFile() as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        try:
            status = subprocess.run(command, shell=True, timeout=seconds, **options).returncode
        except subprocess.TimeoutExpired:
            raise ValueError(f"it took more than {seconds:g} seconds") from None
        output.seek(0)
        return f"{output.read(MOST).decode(errors='replace')}\nExit status {status}".strip()


def edits():
    found = {}
    for name in archive.namelist():
        with suppress(OSError, ValueError):
            if (content := Path(name).read_bytes()) != archive.read(name):
                found[name] = content.decode()
    return found


if __name__ == "__main__":
    seconds, archive = float(sys.argv[1]), zipfile.ZipFile("project.zip")
    archive.extractall("repo")
    os.chdir("repo")
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [f"{Path.cwd()}/src", f"{Path.cwd()}", *sys.argv[2:]]
    )
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    for request in sys.stdin:
        name, arguments = json.loads(request)
        try:
            result = [globals()[name](**arguments), True]
        except (OSError, ValueError) as error:
            result = [str(error), False]
        print(json.dumps([*result, edits()]), flush=True)
