"""Each fast path is made to fail in turn. The next takes over, and the result stays the same."""

import pytest
import tiny
import torch
from helpers import Recorder, load, train, weights

from etude.core.errors import InputError
from etude.engine.cpu import activation_cache, layer, library, product
from etude.engine.forward import head, linear, norms, plain_runner, selfcheck, tree_runner
from etude.engine.forward.fast_paths import FastPath
from etude.engine.memory import device_check, hardware, options
from etude.store.run import RunFolder


def raising(*arguments, **keywords):
    raise RuntimeError("no kernel image is available")


def spoiling(name, place, when=lambda *arguments: True):
    def call(called, *arguments):
        library.call(called, *arguments)
        if called == name and when(*arguments):
            arguments[place].mul_(1.5)

    return call


def without_cache(run):
    def broken(runner, ids, **options):
        return raising() if options.get("use_cache") else run(runner, ids, **options)

    return broken


FAULTS = {
    FastPath.TREE: ("llama", tree_runner.TreeRunner, "_on_tree", raising),
    FastPath.NORMS: ("llama", norms._RmsNorm, "backward", raising),
    FastPath.PRODUCTS: ("falcon_h1", linear, "_onednn", raising),
    FastPath.KERNELS: ("llama", layer, "call", spoiling("swiglu", 1)),
    FastPath.INTEGERS: ("llama", product, "call", spoiling("product", 3, lambda *a: a[5] == 16)),
    FastPath.REUSE: ("llama", activation_cache, "call", spoiling("read_records", 0)),
    FastPath.HEAD: ("falcon_h1", head._Logprobs, "backward", raising),
    FastPath.CACHE: (
        "falcon_h1",
        plain_runner.PlainRunner,
        "run",
        without_cache(plain_runner.PlainRunner.run),
    ),
}
ON_KERNELS = (FastPath.KERNELS, FastPath.INTEGERS, FastPath.REUSE)


def replies(run):
    with RunFolder(run).database() as database:
        return [a.reply for s in (1, 2) for g in database.groups("train", s) for a in g.attempts]


@pytest.mark.slow
@pytest.mark.usefixtures("blank_reports")
@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.name)
def test_a_run_goes_on_without_it(path, monkeypatch):
    if path in ON_KERNELS and not library.is_available():
        pytest.skip("needs the CPU kernels")
    if path is FastPath.PRODUCTS and not linear.has_onednn(torch.float32):
        pytest.skip("needs oneDNN")
    family, *fault = FAULTS[path]
    folder, settings = tiny.save("m", family), {"steps": 2, "lr": 1e-3, "schedule": "constant"}
    expected = train(folder, **settings)
    monkeypatch.setattr(*fault)
    if path is FastPath.INTEGERS:
        monkeypatch.setattr(options, "choose_dtype", lambda *_: "float32")
        monkeypatch.setattr(options, "has_quick_integers", lambda: True)
        settings["dtype"] = "auto"
    told = Recorder()
    found = train(folder, progress=told, **settings)

    lines = [line for line in told.lines if "more slowly without" in line]
    if path is FastPath.TREE:
        assert not lines and "plain path, because its layers do not take a tree" in told
    else:
        (line,) = lines
        assert line.startswith(f"This runs more slowly without {path.value}, because")
    assert replies(found.run) == replies(expected.run)
    found, expected = weights(found.model), weights(expected.model)
    assert max(float((found[name] - expected[name]).abs().mean()) for name in found) < 2e-6


def test_a_model_that_fails_on_the_plain_path_too_is_named(model, monkeypatch):
    monkeypatch.setattr(tree_runner.TreeRunner, "_on_tree", raising)
    monkeypatch.setattr(plain_runner.PlainRunner, "run", raising)
    with pytest.raises(InputError, match=r"This model fails on cpu \(.*no kernel image"):
        load(model)


def test_a_fault_after_which_the_device_is_dead_is_named(model, monkeypatch):
    def fatal(*_):
        monkeypatch.setattr(torch, "tensor", raising)
        raising()

    monkeypatch.setattr(tree_runner.TreeRunner, "_on_tree", fatal)
    with pytest.raises(selfcheck.ModelFailed, match="no kernel image"):
        load(model)


@pytest.fixture
def listed_gpu(monkeypatch):
    """torch lists it, and the first operation there fails, as on a card older than its wheels."""
    step = device_check.small_step
    monkeypatch.setattr(hardware, "present_devices", lambda: ["cuda", "cpu"])
    monkeypatch.setattr(
        device_check, "small_step", lambda d, t: raising() if d == "cuda" else step(d, t)
    )
    device_check.objection_to_device.cache_clear()
    yield
    device_check.objection_to_device.cache_clear()


def test_a_gpu_that_does_not_compute_is_passed_over(listed_gpu, model, cli):
    told = Recorder()
    run = train(model, device="auto", steps=1, progress=told).run
    assert RunFolder(run).record().plan["device"] == "cpu"
    (line,) = (line for line in told.lines if "cuda" in line)
    assert line.startswith("The cuda device is not used") and "no kernel image" in line
    assert cli("doctor", "--json").json["passed_over"] == [line]
    with pytest.raises(InputError, match=r"no kernel image.*--device cpu"):
        train(model, device="cuda")


def test_bfloat16_that_computes_wrongly_is_passed_over(listed_gpu, monkeypatch):
    assert device_check.objection_to_device.__wrapped__("cpu", "bfloat16") is None
    step = device_check.small_step
    monkeypatch.setattr(hardware, "_has_bfloat16", lambda _: True)
    monkeypatch.setattr(device_check, "small_step", lambda d, t: step(d, t) * (t == "float32"))
    assert hardware.choose_dtype("auto", "cpu") == "float32"
    assert hardware.passed_over("cpu", "auto") == [
        "bfloat16 is not used, because a small pass was wrong by 100%."
    ]


def test_a_model_that_fails_on_a_gpu_alone_runs_on_the_cpu(model, monkeypatch):
    from etude.policy import loading

    def local_model(name, plan, **more):
        if plan.device == "auto":
            raise selfcheck.ModelFailed("mps", "an operation is not implemented")
        return load(name)

    monkeypatch.setattr(loading, "LocalModel", local_model)
    told = Recorder()
    assert train(model, device="auto", steps=1, progress=told).steps
    assert "The mps device is not used: this model fails (an operation is not" in told
