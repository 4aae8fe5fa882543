"""One host, many jobs."""

import json
import os
import signal
import socket
import subprocess
import time

import pytest
from lab import ACCELRUN, alive, parent, wait_for

SHOW = ("--", "printenv", "CUDA_VISIBLE_DEVICES")


def queued(lab, count):
    wait_for(lambda: len(lab.status()["queue"]) == count)


def test_devices_are_locked_by_identity_and_not_by_index(lab):
    lab.rig({"id": "A"}, {"id": "B"})
    lab.holding()
    lab.rig({"id": "B"}, {"id": "A"}, name="other container.json")
    lab.accelrun("exec", "--wait", "0", "--", "printenv", "ACCELRUN_DEVICES").expect(0, "B")


def test_waiters_are_served_in_order_and_a_wide_one_is_not_passed(lab):
    holder, _ = lab.holding()
    waiters = []
    for place, devices in enumerate("2121"):
        command = ("--", "sh", "-c", f"echo {place} >> order")
        waiters.append(lab.start(ACCELRUN, "exec", "--devices", devices, *command))
        queued(lab, place + 1)
    wait_for(lambda: "waiting for 2 whole devices: sh (pid" in waiters[0].err)
    wait_for(lambda: "1 waiter ahead" in waiters[1].err)
    holder.process.terminate()
    for waiter in waiters:
        waiter.wait().expect(0)
    assert (lab.project / "order").read_text().split() == list("0123")


def test_a_waiter_holds_up_nobody_who_wants_other_devices(lab):
    first = {"CUDA_VISIBLE_DEVICES": "0"}
    lab.holding(env=first)
    lab.hold(env=first)
    queued(lab, 1)
    lab.accelrun("exec", "--wait", "0", *SHOW).expect(0, "1")


def test_a_waiter_wakes_only_for_its_heartbeat_until_something_changes(lab):
    lab.holding("--devices", "2")
    waiter = lab.hold()
    wait_for(lambda: "waiting" in waiter.err)

    def switches():
        with open(f"/proc/{waiter.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("voluntary"))

    before = switches()
    wait_for(lambda: lab.status()["queue"][0]["age_seconds"] >= 2)
    assert switches() - before <= 2 + lab.status()["queue"][0]["age_seconds"] // 2


def test_a_long_run_gives_devices_back_between_tests(lab):
    lab.module("""
        @pytest.mark.parametrize("n", range(2000))
        @pytest.mark.accel(devices=1)
        def test_a(n):
            if not os.path.exists("served"): fakegpu.work(0.1)
    """)
    run = lab.start_pytest("--accel")
    wait_for(lab.journal)
    work = "import fakegpu; fakegpu.work(0.3); open('served', 'w')"
    lab.accelrun("exec", "--devices", "2", "--", "python", "-c", work).expect(0)
    run.wait().expect(0, "2000 passed")
    assert len(lab.journal()) < 2000 and lab.collisions() == []


def test_another_jobs_lease_stalls_only_the_tests_that_need_its_device(lab):
    holder, _ = lab.holding()
    lab.module("@pytest.mark.accel(devices=2)\ndef test_wide(): pass\ndef test_a(): fakegpu.work()")
    run = lab.start_pytest("--accel")
    assert wait_for(lab.journal)[0]["cards"] == [1]
    wait_for(lambda: "waiting for devices: sh (pid" in run.out)
    holder.process.terminate()
    run.wait().expect(0, "2 passed")


def test_a_nested_lease_is_carved_out_of_the_outer_one(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.holding()
    inner = "accelrun exec -- python -c 'import fakegpu; fakegpu.work(0.3)'"
    script = f"{inner} & {inner} & unset CUDA_VISIBLE_DEVICES; {inner} & wait"
    lab.accelrun("exec", "--devices", "2", "--", "sh", "-c", script).expect(0)
    assert {tuple(use["cards"]) for use in lab.journal()} <= {(1,), (2,)}
    assert len(lab.journal()) == 3 and lab.collisions() == []


@pytest.mark.parametrize(
    ("outer", "inner", "code"),
    [
        ([], ["--devices", "2"], 125),
        (["--memory", "4G"], [], 125),
        (["--memory", "4G"], ["--memory", "5G"], 125),
        (["--memory", "4G"], ["--memory", "4G"], 0),
    ],
)
def test_what_does_not_fit_the_outer_lease_is_refused_at_once(lab, outer, inner, code):
    result = lab.accelrun("exec", *outer, "--", ACCELRUN, "exec", *inner, "--", "true")
    result.expect(code, "should declare" if code else "")


def test_a_run_inside_a_lease_stays_inside_it(lab):
    lab.holding()
    lab.module("@pytest.mark.accel(devices='all')\ndef test_a(): assert fakegpu.cards() == [1]")
    lab.accelrun("exec", "--", "pytest", "--accel").expect(0, "1 passed")


def test_ports_are_free_and_no_two_holders_share_one(lab):
    for _ in range(4):
        lab.holding("--memory", "1G")
    ports = [port for holder in lab.status()["holders"] for port in holder["ports"]]
    assert len(set(ports)) == len(ports) == 32
    for port in ports:
        with socket.socket() as server:
            server.bind(("127.0.0.1", port))


def test_ports_that_another_program_uses_are_passed_over(lab):
    """In a network of its own, where one port of every block but one is taken."""
    script = """if True:
        import resource, socket, subprocess
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        taken = [socket.socket() for _ in range(1099)]
        for block, server in enumerate(taken):
            server.bind(("127.0.0.1", 20008 + 8 * block + block % 8))
        subprocess.run(["accelrun", "exec", "--", "printenv", "MASTER_PORT"])
    """
    lab.run(*lab.unshare("--net"), "python", "-c", script).expect(0, "20000")


@pytest.mark.parametrize("end", ["exit", "timeout"])
def test_a_survivor_is_ended_before_the_next_grant_and_blamed_on_its_test(lab, end):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:22G"
    bystander = lab.start("sleep", "600")
    lab.module(f"""
        @pytest.mark.accel(memory="20G")
        class TestLarge:
            def test_before(self): pass
            def test_leaks(self):
                daemon = "trap '' TERM; echo $$ > pid; exec sleep 600"
                subprocess.run(["env", "-i", "setsid", "-f", "sh", "-c", daemon])
                time.sleep({600 if end == "timeout" else 0.2})
            def test_after(self): pass

        @pytest.mark.accel(memory="10G")
        def test_next(): assert not os.path.exists(f"/proc/{{int(open('pid').read())}}")
    """)
    result = lab.accel("-p", "pytest_timeout", "--timeout=2", "-n", "1")
    assert "test_leaks leaked a process, sleep" in result.out
    assert result.verdicts["test_leaks"] == ("passed" if end == "exit" else "failed")
    assert result.verdicts["test_next"] == "passed" and alive(bystander.pid)


def test_exec_ends_what_its_command_leaves(lab):
    result = lab.accelrun("exec", "--", "sh", "-c", "setsid sleep 600 & echo $!")
    result.expect(0, "sh leaked a process, sleep")
    assert not alive(int(result.out))


@pytest.mark.parametrize("victim", ["command", "keeper", "owner", "group"])
def test_sigkill_frees_the_device_once_the_tree_is_gone(lab, victim):
    holder, command = lab.holding("--devices", "2")
    waiter = lab.start(ACCELRUN, "exec", "--", "sh", "-c", f"! kill -0 {command}")
    queued(lab, 1)
    pids = {
        "command": command,
        "keeper": parent(command),
        "owner": holder.pid,
        "group": -holder.pid,
    }
    os.kill(pids[victim], signal.SIGKILL)
    waiter.wait().expect(0)


def test_with_owner_and_keeper_killed_the_device_waits_for_all_who_carry_the_lease(lab):
    script = """if True:
        import os, subprocess
        print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
        input()
    """
    holder = lab.start(
        ACCELRUN, "exec", "--devices", "2", "--", "python", "-c", script, stdin=subprocess.PIPE
    )
    command, child = map(int, wait_for(lambda: holder.out.endswith("\n") and holder.out).split())
    keeper = parent(command)
    os.kill(holder.pid, signal.SIGSTOP)
    for pid in (keeper, holder.pid, command):
        os.kill(pid, signal.SIGKILL)
        lab.accelrun("exec", "--wait", "0.5", "--", "true").expect(124)
    assert [job["state"] for job in lab.status()["holders"]] == ["orphaned"]
    os.kill(child, signal.SIGKILL)
    lab.accelrun("exec", "--devices", "2", "--", "true").expect(0)
    assert not list(lab.locks.iterdir())


@pytest.mark.parametrize("damage", ["garbage", "empty", "removed", "link", "pipe"])
def test_a_damaged_ledger_forgets_no_live_holder(lab, damage):
    holder, _ = lab.holding()
    precious = lab.write("precious", "kept")
    for path in [*lab.locks.iterdir(), lab.locks / "1.json"]:
        if damage in ("garbage", "empty"):
            path.write_bytes(os.urandom(500) if damage == "garbage" else b"")
            continue
        path.unlink(missing_ok=True)
        if damage != "removed":
            path.symlink_to(precious) if damage == "link" else os.mkfifo(path)
    lab.accelrun("exec", "--wait", "0", *SHOW).expect(0, "1")
    assert [device["state"] for device in lab.status()["devices"]] == ["held", "free"]
    waiter = lab.start(ACCELRUN, "exec", "--devices", "2", "--", "true")
    wait_for(lambda: "record is damaged" in waiter.err)
    holder.process.kill()
    waiter.wait().expect(0)
    assert precious.read_text() == "kept"


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        ("export ACCELRUN_LOCK_DIR=$PWD/no/such", "No such file"),
        ("mount -t tmpfs -o ro none $ACCELRUN_LOCK_DIR", "Read-only"),
        (
            "mount -t tmpfs -o size=4k none $ACCELRUN_LOCK_DIR; echo > $ACCELRUN_LOCK_DIR/x",
            "No space",
        ),
    ],
    ids=["missing", "read-only", "full"],
)
def test_an_unusable_lock_folder_is_an_error_and_never_a_run_without_a_lease(lab, prepare, words):
    lab.locks.mkdir()
    lab.module("def test_a(): fakegpu.work()")
    shell = (*lab.unshare("--mount"), "sh", "-c")
    lab.run(*shell, f"{prepare}; accelrun exec -- touch ran").expect(125, "lock folder", words)
    result = lab.run(*shell, f"{prepare}; pytest --accel")
    assert result.code in (1, 2) and words in result.text
    assert not (lab.project / "ran").exists() and lab.journal() == []


def test_the_ledger_holds_no_secret_and_its_text_stays_text(lab):
    lab.tool("\x1b[31mred", "echo up; sleep 600")
    job = lab.start(
        ACCELRUN, "exec", "--devices", "2", "--", "\x1b[31mred", "hunter2", env={"TOKEN": "hunter2"}
    )
    wait_for(lambda: job.out)
    assert "hunter2" not in "".join(path.read_text() for path in lab.locks.iterdir())
    for result in (lab.accelrun("status"), lab.accelrun("exec", "--wait", "0", "--", "true")):
        assert "[31mred" in result.text and "\x1b" not in result.text


def test_status_follows_holders_and_the_queue(lab):
    watch = lab.start(ACCELRUN, "status", "--watch")
    wait_for(lambda: "0 holders, 0 waiting" in watch.out)
    lab.holding("--memory", "4G")
    lab.hold("--devices", "2")
    wait_for(lambda: "1 holder, 1 waiting" in watch.out)
    status = lab.status()
    assert [(d["state"], d["booked_mib"]) for d in status["devices"]] == [
        ("shared", 4096),
        ("free", 0),
    ]
    assert [(job["command"], job["count"]) for job in status["holders"] + status["queue"]] == [
        ("sh", 1),
        ("sh", 2),
    ]


def test_status_shows_the_test_that_a_lease_has_noted_and_no_earlier_holders(lab):
    lab.holding()
    lease = json.loads((lab.locks / "0.json").read_text())["id"]
    note = {"schema": 1, "test": "a.py::test_slow", "since": int(time.time() - 7200) * 1000}
    (lab.locks / "tests").mkdir()
    (lab.locks / "tests/0.json").write_text(json.dumps({**note, "lease": "0-earlier"}))
    assert "tests" not in lab.status()
    (lab.locks / "tests/0.json").write_text(json.dumps({**note, "lease": lease}))
    lab.accelrun("status").expect(0, "RUNNING FOR", "a.py::test_slow  2h")
    [test] = lab.status()["tests"]
    assert test["age_seconds"] >= 7200 and test["devices"] == ["sim-nvidia-0"]
