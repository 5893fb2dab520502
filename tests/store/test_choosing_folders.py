import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import etude
from etude.store.run import new_folder, newest_run


def test_runs_that_start_together_get_folders_of_their_own():
    together = threading.Barrier(4)

    def choose(_):
        path = new_folder("job").path
        together.wait(30)
        return path.name

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(choose, range(4))) == [f"job-{n}" for n in (1, 2, 3, 4)]
    assert not Path("runs").exists()


def test_a_run_that_never_began_leaves_its_name_free():
    assert new_folder("job").path == new_folder("job").path


def test_a_servers_folder_is_no_evaluation_to_resume(endpoint):
    run = etude.eval([("1", "1")], base_url=endpoint.url, progress=False).run
    etude.serve(base_url=endpoint.url, port=0, background=True, progress=False).close()
    assert newest_run("eval").path == run


@pytest.mark.parametrize("damage", ["", "[1]", '{"format": 1}', '{"format": 99}'])
def test_a_damaged_record_hides_no_other_run(endpoint, damage):
    run = etude.eval([("1", "1")], base_url=endpoint.url, progress=False).run
    Path("runs/broken").mkdir()
    Path("runs/broken/run.json").write_text(damage)
    assert newest_run("eval").path == run
    with pytest.raises(etude.InputError, match=r"broken/run\.json"):
        newest_run("train")
