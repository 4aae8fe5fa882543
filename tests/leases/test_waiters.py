"""Waiters that cannot take their turn: those that are stopped, and those below a holder."""

import fcntl
import os
import signal

import pytest
from lab import ACCELRUN, state, wait_for

SCRUBBED = ("env", "-u", "ACCELRUN_LEASE", "-u", "CUDA_VISIBLE_DEVICES")


def waiting(lab, *command, devices="2", before=()):
    job = lab.start(*before, ACCELRUN, "exec", "--devices", devices, "--", *(command or ["true"]))
    wait_for(lambda: "waiting" in job.err)
    return job


def stop(lab, job):
    """Not while it has the folder's lock, for which everybody would wait."""
    folder = os.open(lab.locks, os.O_DIRECTORY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    os.kill(job.pid, signal.SIGSTOP)
    wait_for(lambda: state(job.pid) == "T")
    os.close(folder)


def test_a_stopped_waiter_is_passed_and_has_its_place_again_when_continued(lab):
    holder, _ = lab.holding()
    wide = waiting(lab, "sh", "-c", "echo wide >> order")
    narrow = waiting(lab, devices="1")
    stop(lab, wide)
    narrow.wait().expect(0)
    lab.accelrun("exec", "--wait", "0", "--", "true").expect(0)
    assert [job["stopped"] for job in lab.status()["queue"]] == [True]
    assert "\nstopped " in lab.accelrun("status").out

    later = waiting(lab, "sh", "-c", "echo later >> order")
    os.kill(wide.pid, signal.SIGCONT)
    wait_for(lambda: not any(job.get("stopped") for job in lab.status()["queue"]))
    holder.process.terminate()
    later.wait().expect(0)
    assert (lab.project / "order").read_text().split() == ["wide", "later"]


def test_from_another_container_silence_tells_a_stopped_waiter_from_a_live_one(lab):
    container = lab.unshare("--pid", "--fork", "--mount-proc")
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    pairs = [("env", f"CUDA_VISIBLE_DEVICES={pair}") for pair in ("0,1", "2,3")]
    lab.holding("--devices", "2", env={"CUDA_VISIBLE_DEVICES": "0,2"})
    _live, stopped = (waiting(lab, before=pair) for pair in pairs)
    held_up = waiting(lab, devices="1", before=(*container, *pairs[0]))
    stop(lab, stopped)
    lab.run(*container, *pairs[1], ACCELRUN, "exec", "--", "true").expect(0)
    assert held_up.process.poll() is None
    lab.run(*container, *pairs[0], ACCELRUN, "exec", "--wait", "0", "--", "true").expect(124)


def test_no_worker_retires_for_a_stopped_waiter(lab):
    holder, _ = lab.holding()
    stop(lab, waiting(lab))
    holder.process.terminate()
    lab.module("""
        @pytest.mark.parametrize("n", range(8))
        @pytest.mark.accel(devices=1)
        def test_a(n):
            print(os.getpid(), file=open("workers", "a"), flush=True)
            time.sleep(0.4)
    """)
    lab.accel("-n", "1").expect(0, "8 passed")
    assert len(set((lab.project / "workers").read_text().split())) == 1


@pytest.mark.parametrize(
    "inner",
    [(ACCELRUN, "exec", "--devices", "2", "--", "true"), ("pytest", "--accel")],
    ids=["exec", "pytest"],
)
def test_nothing_waits_for_its_own_ancestor(lab, inner):
    lab.module("@pytest.mark.accel(devices=2)\ndef test_a(): pass")
    result = lab.accelrun("exec", "--", *SCRUBBED, *inner)
    assert result.code == 125 if inner[0] == ACCELRUN else result.code in (1, 2)
    result.expect(result.code, "held by env (pid", "an ancestor", "ACCELRUN_LEASE")


@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_a_worker_is_such_an_ancestor(lab, start):
    lab.module(f"""
        @pytest.mark.accel(devices=1)
        def test_a():
            inner = [*{SCRUBBED}, "accelrun", "exec", "--devices", "2", "--", "true"]
            done = subprocess.run(inner, capture_output=True, text=True)
            assert done.returncode == 125 and "an ancestor" in done.stderr
    """)
    lab.accel(f"--accel-start={start}").expect(0, "1 passed")


def test_a_descendant_may_wait_for_strangers_and_passes_who_waits_for_its_ancestor(lab):
    script = (
        f"echo up; until [ -e go ]; do sleep .02; done; {' '.join(SCRUBBED)} accelrun exec true"
    )
    outer = lab.start(ACCELRUN, "exec", "--", "sh", "-c", script)
    wait_for(lambda: outer.out)
    stranger, _ = lab.holding()
    wide = waiting(lab)
    lab.write("go", "")
    wait_for(lambda: "waiting" in outer.err)
    stranger.process.terminate()
    outer.wait().expect(0)
    wide.wait().expect(0)
