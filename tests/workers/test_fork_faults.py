"""Promises 3 and 4 hold when any process on the way to a forked worker is killed."""

import os
import signal

import pytest
from fork_lab import conftest, imports
from lab import alive, parent, wait_for

SUITE = """
    pytestmark = pytest.mark.accel(devices=1)
    def test_done(): pass
    def test_waits():
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        fakegpu.note("waits", child=child.pid)
        while not os.path.exists("go on"): time.sleep(0.02)
        child.kill()
    def test_later(): pass
    def test_last(): pass
"""


def waiting_run(lab):
    """Gives the job, and the ids of its processes from the top down."""
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    conftest(lab)
    lab.module(SUITE)
    job = lab.start_pytest("--accel", "-n", "1", "--accel-isolate=test")
    waits = wait_for(lambda: lab.journal("waits"))[0]
    pids = {"child": waits["child"], "worker": waits["pid"], "keeper": parent(waits["pid"])}
    pids["standby"] = parent(pids["keeper"])
    pids["scheduler"] = parent(pids["standby"])
    assert parent(pids["scheduler"]) == job.pid
    return job, {**pids, "controller": job.pid}


def next_holder_finds_them_gone(lab, pids):
    is_there = "grep -qs '^State:.[^Z]' /proc/{}/status"
    script = " && ".join("! " + is_there.format(pids[name]) for name in ("worker", "child"))
    lab.accelrun("exec", "--", "sh", "-c", script).expect(0)


@pytest.mark.parametrize("victim", ["worker", "keeper", "scheduler", "controller"])
def test_the_device_is_freed_only_once_the_forks_processes_are_gone(lab, victim):
    job, pids = waiting_run(lab)
    os.kill(pids[victim], signal.SIGKILL)
    next_holder_finds_them_gone(lab, pids)
    result = job.wait()
    if victim in ("worker", "keeper"):
        result.expect(1, "1 failed, 3 passed")
        assert imports(lab) == 1, "the snapshot must outlive its forks"
    wait_for(lambda: not any(map(alive, pids.values())))


def test_a_fork_that_has_lost_its_keeper_and_owner_is_found_by_its_lease(lab):
    job, pids = waiting_run(lab)
    with (
        open(f"/proc/{pids['worker']}/environ") as own,
        open(f"/proc/{pids['child']}/environ") as its,
    ):
        leases = [[e for e in f.read().split("\0") if "ACCELRUN_LEASE" in e] for f in (own, its)]
    assert leases[0] == leases[1] and len(leases[0]) == 1
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for name in ("keeper", "scheduler"):
            os.kill(pids[name], number)
    os.kill(pids["child"], signal.SIGKILL)
    assert not lab.all_free()
    (lab.project / "go on").touch()
    next_holder_finds_them_gone(lab, pids)
    job.wait()


def test_a_killed_standby_costs_no_test(lab):
    job, pids = waiting_run(lab)
    os.kill(pids["standby"], signal.SIGKILL)
    wait_for(lambda: not alive(pids["standby"]))
    (lab.project / "go on").touch()
    job.wait().expect(0, "4 passed", "a snapshot was lost")
    assert imports(lab) == 2 and lab.all_free()


def test_an_interrupt_ends_a_run_whose_standby_has_stopped(lab):
    job, pids = waiting_run(lab)
    os.kill(pids["standby"], signal.SIGSTOP)
    (lab.project / "go on").touch()
    wait_for(lambda: not alive(pids["worker"]))
    os.kill(job.pid, signal.SIGINT)
    job.wait().expect(2, "2 passed")
    assert not any(map(alive, pids.values())) and lab.all_free()


def test_a_process_that_a_fork_leaks_is_named_and_ended(lab):
    lab.module("""
        def test_leaks(): fakegpu.note("leak", child=int(subprocess.getoutput(
            "setsid sleep 600 >/dev/null 2>&1 & echo $!")))
    """)
    lab.accel("--accel-isolate=test").expect(0, "(1 forked)", "test_leaks leaked a process")
    assert not alive(lab.journal("leak")[0]["child"])
