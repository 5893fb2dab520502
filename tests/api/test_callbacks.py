"""Callbacks, and what is left when the user's own code raises."""

from dataclasses import replace

import pytest
from helpers import COLOURS, noisy, same_weights, teach, train

import etude
from etude import EtudeError, InputError
from etude.experimental import METHODS
from etude.store.run import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_reports")]


def test_a_callback_gets_each_step_and_ends_the_run_with_a_measured_model(model):
    seen = []

    async def watch(step, attempts):
        seen.append((step.step, step.parts, attempts))
        return 1  # Only True ends a run.

    def reward(reply, task):
        return {"noise": noisy(reply, task)}

    callbacks = [watch, lambda step, attempts: step.step == 2]
    result = train(model, checker=reward, steps=9, holdout=2, validation=1, callbacks=callbacks)
    assert result.ended_by_callback and len(result.steps) == 2 and result.after.n == 2
    assert list(result.validation) == ["0", "2"] and result.model.is_dir()
    assert [row for _, _, rows in seen for row in rows] == etude.attempts(result, "train")
    assert seen[1][:2] == (2, {"noise": pytest.approx(result.steps[1].reward)})


def test_ending_the_supervised_start_skips_the_rewards(model):
    options = {"checker": None, "supervised_steps": 5, "holdout": 10}
    result = train(model, COLOURS, callbacks=lambda step, attempts: step.step == 2, **options)
    assert [step.reward for step in result.steps] == [None, None] and result.after.n == 10


def test_distill_takes_callbacks(model):
    result = teach("distill", model, COLOURS, holdout=0, callbacks=lambda step, attempts: True)
    assert len(result.steps) == 1


class Fault(Exception):
    pass


def ways_to_raise(error):
    """Each raises in the second step, and until `armed` is emptied."""
    armed, calls = [True], []

    def fault(*_):
        calls.append(1)
        if armed and len(calls) == 2:
            raise error
        return {}

    class Shown(etude.Progress):
        def advance(self, status=""):
            return status and fault()

    def after_step(run):
        return replace(METHODS["grpo-token"](run), after_step=fault)

    def credit(run):
        usual = METHODS["grpo-token"](run)
        return replace(usual, credit=lambda groups: [*fault(), *usual.credit(groups)])

    return armed, {
        "callback": ({"callbacks": lambda step, attempts: fault()}, 2),
        "progress": ({"progress": Shown()}, 2),
        "after_step": ({"method": after_step}, 2),
        "credit": ({"method": credit}, 1),
    }


@pytest.mark.parametrize("error", [Fault, etude.Interrupted])
@pytest.mark.parametrize("where", ["callback", "progress", "after_step", "credit"])
def test_an_exception_leaves_a_checkpoint_that_goes_on_to_the_same_weights(model, where, error):
    armed, ways = ways_to_raise(error("mine"))
    options, saved = ways[where]
    with pytest.raises(error, match=f"(?s)mine.*checkpoint of step {saved} is saved"):
        train(model, out="broken", **options)
    assert list(RunFolder("broken").checkpoints()) == [saved]
    armed.clear()
    resumed = train(model, out="broken", resume=True, **options)
    assert same_weights(resumed.model, train(model).model)


@pytest.mark.parametrize("error", [StopIteration, SystemExit])
def test_a_callback_that_tries_to_stop_another_way_is_told_how(model, error):
    def stop(step, attempts):
        raise error

    with pytest.raises(EtudeError, match=r"(?s)return True.*checkpoint of step 1"):
        train(model, callbacks=stop)


def test_a_checker_that_breaks_later_leaves_a_checkpoint(model):
    steps = []

    def check(reply, task):
        return noisy(reply, task) / (2 - len(steps))

    with pytest.raises(EtudeError, match=r"(?s)in check: return noisy.*checkpoint of step 2"):
        train(model, checker=check, callbacks=lambda step, attempts: steps.append(step))


def test_the_command_shows_only_the_users_lines(model, cli, write):
    write("c.py", "def late(step, attempts):\n    return 1 / (step.step - 2) > 0\n")
    flags = "--steps 3 --holdout 0 --max-tokens 4 --callbacks c.py:late --out r"
    ran = cli("train", "--model", model, *flags.split())
    shown = ran.err.partition("Error: Your code raised")[2]
    assert ran.status == 1 and shown.count("File ") == 1 and "line 2, in late" in shown
    assert "ZeroDivisionError" in shown and "checkpoint of step 2 is saved" in shown


@pytest.mark.parametrize("callback", [lambda step: None, object(), "stop"])
def test_what_is_no_callback_is_refused_before_any_work(callback):
    with pytest.raises(InputError, match=r"function\(step, attempts\)"):
        train("no model", callbacks=[callback])
