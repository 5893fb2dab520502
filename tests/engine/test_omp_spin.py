import threading
import time

import torch

from etude.engine import omp_spin


def test_idle_teams_exist_only_while_others_take_one_of_torchs_cores(monkeypatch):
    clock, used = [0.0], [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(omp_spin.SpinControl, "_used_by_others", lambda self: used[0])
    monkeypatch.setattr(omp_spin.SpinControl, "_cpus", lambda self: range(8))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    polite, before = omp_spin.SpinControl(), set(threading.enumerate())

    def added_after(cores):
        with polite.working():
            clock[0] += 2
            used[0] += 2 * cores
        with polite.working():
            pass
        return set(threading.enumerate()) - before

    assert not added_after(4)
    clock[0] += 100
    used[0] += 800  # While the engine pauses.
    assert not added_after(4)
    teams = added_after(5)
    assert 4 + 3 * (len(teams) - 1) <= 8 < 4 + 3 * len(teams)
    assert added_after(6) == teams
    added_after(1)
    for thread in teams:
        thread.join(10)
    assert not any(thread.is_alive() for thread in teams)
