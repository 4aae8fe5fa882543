"""`accelrun exec` with commands that do not end, and on kernels that lack what it needs."""

import os
import signal
import subprocess
import sys

import pytest
import seccomp
from lab import ACCELRUN, alive, parent, require, wait_for

#: It has set itself up when it prints, and any process may trace it.
HANGS = """
import ctypes, os, subprocess
def waits_for_a_peer():
    ctypes.CDLL(None).prctl(0x59616D61, *map(ctypes.c_long, (-1, 0, 0, 0)))
    print(subprocess.Popen(["sleep", "601"], start_new_session=True).pid, flush=True)
    ctypes.PyDLL(None).sleep(600)
waits_for_a_peer()
"""


def under(lab, rule):
    command = (sys.executable, seccomp.__file__, rule)
    require(lab.run(*command, "true").code == 0, "seccomp")
    return command


def hang(lab, **options):
    if not (lab.project / "hangs.py").exists():
        lab.write("hangs.py", HANGS)
    return lab.start(ACCELRUN, "exec", "--timeout", "2", "--", "python", "hangs.py", **options)


def test_a_timeout_shows_the_whole_tree_and_ends_it_even_under_a_stopped_keeper(lab):
    job = hang(lab)
    child = int(wait_for(lambda: job.out))
    os.kill(parent(parent(child)), signal.SIGSTOP)
    result = job.wait().expect(124, "python timed out after 2s", f"pid {child} (sleeping")
    assert "waits_for_a_peer (hangs.py:" in result.err and "): sleep 601\n" in result.err
    assert "leaked" not in result.err and not alive(child) and lab.all_free()


def test_a_py_spy_that_fails_leaves_the_plain_lines(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:3:16G"
    lab.tool("py-spy", 'eval "$FAULT"')
    faults = {
        r"printf 'Permission \a Denied' >&2; exit 1": r"no stack: Permission \u{7} Denied",
        "exec sleep 600": "): python hangs.py",
        "yes | head -c 100000": "[cut]",
    }
    jobs = [hang(lab, env={"FAULT": fault}) for fault in faults]
    for job, words in zip(jobs, faults.values(), strict=True):
        assert len(job.wait().expect(124, words, "sleep 601").err) < 20_000


def test_the_time_counts_from_the_commands_start(lab):
    holder, _ = lab.holding("--devices", "2")
    job = lab.start(ACCELRUN, "exec", "--timeout", "2", "--", "sh", "-c", "sleep 0.1; exit 3")
    wait_for(lambda: any(waiter["age_seconds"] >= 2 for waiter in lab.status()["queue"]))
    holder.process.terminate()
    assert "timed out" not in job.wait().expect(3).err


def test_a_command_that_ended_in_time_keeps_its_status_while_its_leak_is_ended(lab):
    script = "trap '' TERM; sleep 600 & exit 3"
    lab.accelrun("exec", "--timeout", "1.5", "--", "sh", "-c", script).expect(3, "leaked")


def test_an_unkillable_process_is_named_and_keeps_its_lease_after_exec_has_ended(lab):
    """At the deadline, as a leak, and with its keeper killed. They run side by side, for time."""
    lab.env["ACCELRUN_RIG"] = "nvidia:3:16G"
    unkillable = "trap '' TERM; sleep 600 >&- 2>&- & echo $! $PPID"
    command = (*under(lab, "no-sigkill"), ACCELRUN, "exec")
    jobs = [
        subprocess.Popen(
            [*command, *flags, "--", "sh", "-c", f"{unkillable}; exec >&- 2>&-; {rest}"],
            env=lab.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for flags, rest in [(["--timeout", "1"], "wait"), ([], "exit 3"), ([], "wait")]
    ]
    stuck, keepers = zip(*(map(int, job.stdout.readline().split()) for job in jobs), strict=True)
    try:
        os.kill(keepers[2], signal.SIGKILL)
        for job, pid, code in zip(jobs, stuck, (124, 3, 125), strict=True):
            # This reads to the end of both pipes, which a keeper that held them would put off.
            errors = job.communicate(timeout=120)[1]
            assert f"SIGKILL did not end sleep (pid {pid})" in errors and "leaked" not in errors
            assert job.returncode == code
        assert [alive(keeper) for keeper in keepers] == [True, True, False]
        lab.accelrun("exec", "--wait", "0", "--", "true").expect(124)
    finally:
        for pid in stuck:
            os.kill(pid, signal.SIGKILL)
    lab.accelrun("exec", "--devices", "3", "--", "true").expect(0)


@pytest.mark.parametrize(
    ("rule", "words"),
    [("no-locks", "lacks open file description locks"), ("no-subreaper", "lacks child subreapers")],
)
def test_what_the_kernel_lacks_is_named(lab, rule, words):
    lab.module("def test_a(): open('ran', 'w')")
    command = lab.run(*under(lab, rule), ACCELRUN, "exec", "--", "touch", "ran").expect(125)
    run = lab.run(*under(lab, rule), "pytest", "--accel")
    for result in (command, run):
        assert result.code != 0 and words in result.text and "hint" not in result.text, result.text
    assert not (lab.project / "ran").exists() and lab.all_free()
