"""`accelrun exec` and `accelrun devices`, one command at a time."""

import os
import signal
import subprocess

import pytest
from lab import ACCELRUN, wait_for


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--", "sh", "-c", "exit 42"], 42, ""),
        (["--", "sh", "-c", "kill -SEGV $$"], 139, ""),
        (["--", "/etc/passwd"], 126, "/etc/passwd"),
        (["--", "no-such-command"], 127, "no-such-command"),
        (["--devices", "3", "--", "true"], 125, "needs 3 devices, but the pool has 2"),
        (["--memory", "24G", "--", "true"], 125, "needs 24 GiB, but the largest device has 16 GiB"),
        (["--memory", "lots", "--", "true"], 125, "lots"),
        (["--wait", "soon", "--", "true"], 125, "soon"),
        (["--timeout", "0", "--", "true"], 125, "above zero"),
        (["--devcies", "1", "--", "true"], 125, "--devcies"),
        ([], 125, "COMMAND"),
    ],
)
def test_exit_codes(lab, arguments, code, words):
    assert lab.accelrun("exec", *arguments).expect(code, words).out == ""
    assert lab.all_free()


def test_arguments_and_stdin_are_passed_untouched(lab):
    arguments = ["a b", "", "--help", "--", "$HOME", "*", os.fsdecode(b"\xff")]
    script = "import sys; print(ascii(sys.argv[1:]), input())"
    with open(lab.write("input", "typed\n")) as stdin:
        result = lab.accelrun("exec", "--", "python", "-c", script, *arguments, stdin=stdin)
    assert (result.out, result.err) == (f"{arguments!a} typed\n", "")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_a_signal_reaches_the_command_once(lab, name, send):
    script = f"""if True:
        import signal, sys
        signal.signal(signal.{name}, lambda *_: print("got it", flush=True))
        print("ready", flush=True)
        sys.exit(int(input()))
    """
    job = lab.start(ACCELRUN, "exec", "--", "python", "-c", script, stdin=subprocess.PIPE)
    wait_for(lambda: job.out)
    send(job.pid, getattr(signal, name))
    wait_for(lambda: "got it" in job.out)
    job.process.communicate(b"5\n")
    assert job.wait().expect(5).out == "ready\ngot it\n"


def test_the_command_starts_with_the_callers_signal_state(lab):
    show = "grep -E '^Sig(Blk|Ign)' /proc/self/status"
    result = lab.run("sh", "-c", f"trap '' HUP; {show}; accelrun exec -- {show}").expect(0)
    # The C library keeps the signals from 32 for itself.
    masks = [int(line.split()[1], 16) & 0x7FFFFFFF for line in result.out.splitlines()]
    assert masks[:2] == masks[2:] and masks[1] & 1


def test_a_need_is_granted_whole_or_not_at_all(lab):
    lab.holding()
    lab.accelrun("exec", "--devices", "2", "--wait", "0.2s", "--", "true").expect(124, "sh (pid")
    lab.accelrun("exec", "--wait", "0", "--", "printenv", "CUDA_VISIBLE_DEVICES").expect(0, "1")


def test_shares_add_up_to_the_device_and_no_further(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.holding("--memory", "12G")
    for flags, code in [(["--memory", "4G"], 0), (["--memory", "4097M"], 124), ([], 124)]:
        lab.accelrun("exec", *flags, "--wait", "0", "--", "true").expect(code)


def test_cpus_are_leased_only_when_chosen(lab):
    del lab.env["ACCELRUN_RIG"]
    count = ["python", "-c", "import os; print(len(os.sched_getaffinity(0)))"]
    assert int(lab.accelrun("exec", "--vendor", "cpu", "--", *count).expect(0).out) >= 1
    lab.host()
    lab.accelrun("exec", "--", "true").expect(125, "no accelerator")


def test_devices_as_json_can_be_used_as_a_rig(lab):
    env = {"ACCELRUN_RIG": "nvidia:4:16G", "CUDA_VISIBLE_DEVICES": "3,1"}
    listed = lab.accelrun("devices", "--json", env=env).expect(0)
    pool = listed.json
    assert (pool["schema"], pool["vendor"], pool["simulated"]) == (1, "nvidia", True)
    assert [(d["selector"], d["memory_mib"]) for d in pool["devices"]] == [
        ("3", 16384),
        ("1", 16384),
    ]
    again = lab.accelrun(
        "devices", "--json", env={"ACCELRUN_RIG": str(lab.write("rig", listed.out))}
    )
    assert {d["id"] for d in again.json["devices"]} == {d["id"] for d in pool["devices"]}


def test_the_table_explains_a_mask_that_leaves_nothing(lab):
    lab.accelrun("devices").expect(0, "2 simulated nvidia devices", "sim-nvidia-1", "16 GiB")
    masked = lab.accelrun("devices", env={"CUDA_VISIBLE_DEVICES": "7"})
    masked.expect(0, "0 simulated nvidia devices", "CUDA_VISIBLE_DEVICES", "7")


def test_a_bad_rig_is_a_usage_error(lab):
    lab.accelrun("devices", env={"ACCELRUN_RIG": "nvidia:4:huge"}).expect(2, "huge")
