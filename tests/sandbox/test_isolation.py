"""What sandboxed code cannot do, tried on files and a server that the tests set up themselves."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import pytest

from etude import InputError
from etude.sandbox.limits import MB, Limits
from etude.sandbox.running import Sandbox

pytestmark = pytest.mark.usefixtures("sandboxed")


def run(code, isolated=True, **limits):
    sandbox = Sandbox(Limits(**limits), isolated=isolated)
    return asyncio.run(sandbox.run([sandbox.python, "main.py"], files={"main.py": code.encode()}))


def test_whoever_holds_the_last_slot_can_still_ask_for_a_program():
    async def main():
        sandbox = Sandbox(Limits())
        sandbox.slots = asyncio.Semaphore(1)
        async with asyncio.timeout(60), sandbox.slots:
            await sandbox.require("no-such-program")

    with pytest.raises(InputError, match="There is no program"):
        asyncio.run(main())


def running(mark):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if mark in (process.info["cmdline"] or ())]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def lingering(mark):
    """Code that starts a detached child, which `running(mark)` finds."""
    child = ["python3", "-c", "import time; time.sleep(600)", mark]
    return f"import subprocess, time\nsubprocess.Popen({child}, start_new_session=True)\n"


@pytest.fixture
def open_folder():
    """One that any user may read and write, so that only the sandbox keeps code out of it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o777)
        Path(name, "note").write_text("private")
        Path(name, "note").chmod(0o666)
        yield Path(name)


def test_it_has_a_folder_input_and_output():
    code = (
        b"import sys; open('a', 'w').write('x'); print(sys.stdin.read(), open('a').read()); exit(3)"
    )
    ran = asyncio.run(Sandbox(Limits()).run(["python3", "p.py"], "é", {"p.py": code}))
    assert (ran.status, ran.stdout, ran.trouble) == (3, "é x\n", "it exited with 3")
    assert "FileNotFoundError" in run("open('a')").trouble  # Nothing stays for the next run.


def test_it_cannot_read_or_write_outside(open_folder):
    read, write = f"print(open('{open_folder}/note').read())", f"open('{open_folder}/new', 'w')"
    assert "FileNotFoundError" in run(read).trouble and "FileNotFoundError" in run(write).trouble
    assert [path.name for path in open_folder.iterdir()] == ["note"]
    assert run(read, isolated=False).stdout == "private\n"  # The test can fail.
    for path in ("/new", "/usr/new", "/dev/new"):
        assert "Read-only" in run(f"open('{path}', 'w')").trouble


def test_it_sees_neither_the_environment_nor_other_processes(monkeypatch):
    monkeypatch.setenv("TEST_KEY", "hush")
    ran = run(
        "import glob\nfor p in glob.glob('/proc/[0-9]*/environ'):\n  try: print(open(p).read())\n  except OSError: print()"
    )
    assert "LANG=" in ran.stdout and "hush" not in ran.stdout and ran.stdout.count("\n") <= 2


def test_it_cannot_connect():
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert "ConnectionRefusedError" in run(code).trouble
        assert run(code, isolated=False).trouble is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending", ["", "import signal; signal.signal(15, signal.SIG_IGN)\nwhile True: pass"]
)
def test_nothing_outlives_it(ending):
    mark = uuid.uuid4().hex
    ran = run(lingering(mark) + ending, seconds=1 if ending else 60)
    assert ran.exceeded == ("time" if ending else None)
    assert eventually(lambda: not running(mark))


def test_memory_is_limited_for_one_process_and_for_all_together():
    assert "MemoryError" in run("bytearray(200 * 2**20)", memory=128 * MB).trouble
    code = "import os, time\nos.fork(); os.fork()\nheld = b'x' * (60 * 2**20); time.sleep(600)"
    assert run(code, memory=128 * MB, seconds=60).exceeded == "memory"
    assert "PermissionError" in run("import os; os.memfd_create('x')").trouble
    assert run("import ctypes; print(ctypes.CDLL(None).shmget(0, 4096, 0o600))").stdout == "-1\n"
    assert run("import ctypes; print(ctypes.CDLL(None).unshare(0x10000000))").stdout == "-1\n"


def test_processes_are_limited():
    code = "import os, time\nfor n in range(40):\n  try: os.fork() or time.sleep(600)\n  except OSError: break\nprint(n)"
    assert 4 < int(run(code, processes=10).stdout) < 10


@pytest.mark.parametrize("folder", [".", "/tmp", "/dev/shm"])
def test_the_disk_is_limited(folder):
    assert (
        "No space" in run(f"open('{folder}/a', 'wb').write(bytes(3 * 2**20))", disk=2 * MB).trouble
    )


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_output_is_limited(stream):
    ran = run(
        f"import sys\nwhile True: print('x' * 999, file=sys.{stream})", output=5000, seconds=60
    )
    assert ran.exceeded == "output" and len(getattr(ran, stream)) <= 5001


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_running_when_etude_is_stopped(stop, write):
    mark = uuid.uuid4().hex
    write(
        "rows.json",
        json.dumps([{"test": "assert True", "reply": lingering(mark) + "time.sleep(600)"}] * 4),
    )
    command = [sys.executable, "-m", "etude", "grade", "rows.json", "--checker-timeout", "600"]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as etude:
        try:
            assert eventually(lambda: running(mark))
        finally:
            etude.send_signal(stop)
    assert etude.returncode == (130 if stop == signal.SIGINT else -stop)
    assert eventually(lambda: not running(mark))


def test_without_bubblewrap_it_says_how_to_get_it(cli, write, monkeypatch):
    write("rows.json", json.dumps([{"test": "assert f() == 1", "reply": "def f(): return 1"}]))
    monkeypatch.setenv("PATH", str(Path.cwd()))
    refused = cli("grade", "rows.json")
    assert refused.status == 2 and "apt install bubblewrap" in refused.err
    assert cli("grade", "rows.json", "--no-sandbox", "--json").json["accuracy"] == 1
