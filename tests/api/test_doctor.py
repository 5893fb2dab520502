import shutil

import tiny

import etude
from etude.engine.cpu import library


def test_it_shows_the_machine_and_the_checks(cli):
    found = cli("doctor", "--device", "cpu", "--dtype", "float32", "--json").json
    assert (found["device"], found["dtype"]) == ("cpu", "float32")
    assert {"python", "etude", "torch"} <= found["versions"].keys()
    assert "the prefix tree" in found["fast_paths"] and "dev" not in found["extras"]
    assert found["extras"]["hub"] is True
    if library.is_available():
        assert found["kernels"] == library.load().target.name and not found["without"]


def test_it_says_what_is_missing_and_why(monkeypatch):
    monkeypatch.setattr(library, "load", lambda: "they are not built")
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    monkeypatch.setattr("etude.jobs.doctor._version", lambda _: None)
    result = etude.doctor(device="cpu", progress=False)
    assert result.kernels is None and not any(result.extras.values())
    assert "the CPU kernels, because they are not built" in str(result)
    assert "bubblewrap" in result.sandbox_problem


def test_it_tries_a_named_model(cli):
    found = cli("doctor", "--model", tiny.save("m", "falcon_h1"), "--json").json
    assert found["without"] == {"the prefix tree": "it has hybrid layers"}
    assert "a cache for decoding" in found["fast_paths"]
    for flags, cause in ((["--model", "./none"], "none"), (["--device", "tpu"], "--device")):
        ran = cli("doctor", *flags)
        assert ran.status == 2 and cause in ran.err
