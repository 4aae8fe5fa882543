"""Runs every cell of the README's comparison with pytest-xdist, on the stand-in runtime.

Each row has a function that runs one suite under a setup, and words what it saw as the README does.
"""

import os
import re
import signal

import pytest
from fakedriver import Driver
from lab import REPOSITORY, alive, wait_for

XDIST, PINNED, ACCELRUN = SETUPS = ("pytest-xdist", "Pinned by hand", "accelrun")
PINNING_CONFTEST = """
    import os
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        os.environ["CUDA_VISIBLE_DEVICES"] = str(int(worker[2:]) % int(os.environ["FAKEGPU_CARDS"]))
"""


def start(lab, setup, workers):
    """The two peers run without accelrun's plugin, so its marker means nothing to them."""
    if setup == ACCELRUN:
        return lab.start_pytest("--accel", f"-n{workers}")
    if setup == PINNED:
        lab.write("conftest.py", PINNING_CONFTEST)
    return lab.start_pytest(f"-n{workers}", env={"PYTEST_PLUGINS": "xdist.plugin"})


def simulate_gpus(lab, count):
    Driver(lab.env, lab.home, cards=count, nvml=False)


def cards_used(lab):
    return sorted(entry["card"] for entry in lab.journal("ran"))


def default_gpu(lab, setup):
    simulate_gpus(lab, 2)
    lab.module("""
        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            fakegpu.note("ran", card=fakegpu.use())
            fakegpu.meet(2)
    """)
    start(lab, setup, 2).wait().expect(0, "2 passed")
    return {(0, 0): "crowd onto one", (0, 1): "spread out"}[tuple(cards_used(lab))]


def two_gpus(lab, setup):
    simulate_gpus(lab, 2)
    lab.module("""
        def work_until_both_began():
            # Tests that take turns never meet, so the wait has to end by itself.
            give_up = time.monotonic() + 3
            with fakegpu.using():
                fakegpu.note("began")
                fakegpu.wait_for(lambda: fakegpu.noted("began")[1:] or time.monotonic() > give_up)
        @pytest.mark.accel(devices=2)
        def test_pair():
            if fakegpu.count() < 2:
                fakegpu.note("began")
                pytest.skip("needs two GPUs")
            work_until_both_began()
        def test_other(): work_until_both_began()
    """)
    verdicts = start(lab, setup, 2).wait().expect(0).verdicts
    assert verdicts["test_other"] == "passed"
    if verdicts["test_pair"] == "skipped":
        return "is skipped"
    assert lab.widths("test_pair") == [2]
    return "shares them with others" if lab.overlaps() else "has them to itself"


def two_jobs(lab, setup):
    simulate_gpus(lab, 2)
    lab.module("""
        @pytest.mark.accel(devices=1)
        def test_it():
            fakegpu.note("ran", card=fakegpu.use())
            fakegpu.meet(2)
    """)
    first = start(lab, setup, 1)
    wait_for(lambda: lab.journal("ran"))
    for job in (start(lab, setup, 1), first):
        job.wait().expect(0, "1 passed")
    return {(0, 0): "take the same one", (0, 1): "get one each"}[tuple(cards_used(lab))]


def greedy_neighbour(lab, setup):
    simulate_gpus(lab, 1)
    lab.module("""
        @pytest.mark.parametrize("n", range(2))
        def test_large(n):
            try:
                fakegpu.alloc(9000)
            finally:
                fakegpu.note("tried")
            fakegpu.wait_for(lambda: len(fakegpu.noted("tried")) >= 2)
    """)
    result = start(lab, setup, 2).wait()
    assert "CUDA out of memory" in result.text
    seen = (result.code, len(lab.journal("tried")), *sorted(result.verdicts.values()))
    return {
        (1, 2, "failed", "passed"): "fails",
        (0, 3, "passed", "passed"): "runs again and passes",
    }[seen]


def killed_job(lab, setup):
    simulate_gpus(lab, 2)
    lab.module("""
        def test_it():
            server = subprocess.Popen(["sleep", "600"], start_new_session=True)
            fakegpu.note("serving", server=server.pid)
            server.wait()
    """)
    job = start(lab, setup, 1)
    (serving,) = wait_for(lambda: lab.journal("serving"))
    # A CI service kills the job's whole process group, which has pytest-xdist's workers in it.
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    wait_for(lambda: not alive(serving["pid"]) and lab.all_free())
    if not alive(serving["server"]):
        return "is ended"
    os.kill(serving["server"], signal.SIGKILL)
    return "keeps running"


def two_ranks(lab, setup):
    simulate_gpus(lab, 2)
    lab.module("""
        @pytest.mark.accel(ranks=2)
        def test_it(): fakegpu.note("ran", rank=os.environ.get("RANK"))
    """)
    start(lab, setup, 2).wait().expect(0, "1 passed")
    ranks = sorted(entry["rank"] for entry in lab.journal("ran"))
    return {(None,): "gets one process", ("0", "1"): "gets two processes"}[tuple(ranks)]


ROWS = {
    "Tests that use the default GPU": default_gpu,
    "A test that needs two GPUs": two_gpus,
    "Two jobs that each need a GPU": two_jobs,
    "A test whose neighbour took the GPU's memory": greedy_neighbour,
    "A killed job's detached server": killed_job,
    "A test for two ranks, without torchrun": two_ranks,
}


def readme_table():
    """The comparison's cells, by row and then by setup."""
    section = (REPOSITORY / "README.md").read_text().split("## Compared")[1].split("\n## ")[0]
    lines = re.findall(r"^\|( .*)\|$", section, re.M)
    (_, *setups), *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    return {row: dict(zip(setups, cells, strict=True)) for row, *cells in rows}


def test_the_table_has_no_cell_that_is_not_run():
    table = {row: tuple(cells) for row, cells in readme_table().items()}
    assert table == dict.fromkeys(ROWS, SETUPS)


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("row", ROWS, ids=[run.__name__ for run in ROWS.values()])
@pytest.mark.slow
def test_a_cell_says_what_happens(lab, row, setup):
    assert ROWS[row](lab, setup) == readme_table()[row][setup]
