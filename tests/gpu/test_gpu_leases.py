"""The pool, caps and leases against a real driver."""

import os
import signal
import sys

import pytest
from gpu_lab import each_framework, holder, source
from lab import ACCELRUN, wait_for

pytestmark = pytest.mark.gpu


def test_the_pool_is_what_the_driver_tells(lab, card):
    pool = lab.accelrun("devices", "--json").expect(0).json
    [device] = pool["devices"]
    assert (pool["vendor"], pool["simulated"], device["id"]) == ("nvidia", False, card.uuid)
    assert device["memory_mib"] == pytest.approx(card.mib("total") - card.mib("reserved"), abs=2)
    assert not lab.accelrun("devices", "--json", env={"CUDA_VISIBLE_DEVICES": ""}).json["devices"]


def test_the_doctor_finds_nothing_wrong(lab):
    flags = ("--require=nvidia", "--framework=torch", "--framework=jax", "--json")
    findings = lab.accelrun("doctor", *flags).expect(0).json["findings"]
    assert [it["level"] for it in findings if it["check"] == "framework"] == ["ok", "ok"]


@each_framework
def test_a_command_is_capped_at_its_share(lab, framework):
    lab.write("take.py", source(framework, "take(int(sys.argv[1]))"))
    command = ("exec", "--memory", "4G", "--", sys.executable, "take.py")
    lab.accelrun(*command, "3000").expect(0)
    assert "out of memory" in lab.accelrun(*command, "5000").expect(1).err.lower()


def test_the_next_holder_of_a_killed_jobs_gpu_finds_it_empty(lab, card):
    lab.write("holder.py", holder(card.most))
    test = """
        def test_server():
            command = [sys.executable, "holder.py"]
            subprocess.Popen(command, start_new_session=True)
            time.sleep(600)
    """
    lab.write("test_it.py", source("cupy", test))
    job = lab.start_pytest("--accel")
    wait_for(lambda: card.mib("used") > card.most)
    query = ("nvidia-smi", f"--id={card.uuid}", "--query-gpu=memory.used", "--format=csv,noheader")
    waiter = lab.start(ACCELRUN, "exec", "--", *query)
    wait_for(lambda: "waiting" in waiter.err)
    assert lab.status()["devices"][0]["used_mib"] > card.most
    os.kill(job.pid, signal.SIGKILL)
    assert int(waiter.wait().expect(0).out.split()[0]) < 200


def test_an_outsider_is_waited_for(lab, card):
    lab.write("holder.py", holder(card.most))
    outsider = lab.start(sys.executable, "holder.py")
    wait_for(lambda: outsider.out)
    lab.accelrun("exec", "--memory", "2G", "--wait", "0", "--", "true").expect(0)
    waiter = lab.start(ACCELRUN, "exec", "--", "true")
    wait_for(lambda: "outside accelrun" in waiter.err)
    outsider.process.kill()
    waiter.wait().expect(0)


def test_two_jobs_that_each_need_most_of_the_gpu_take_turns(lab, card):
    tests = f"""
        @pytest.mark.accel(memory="{card.most + 1024}M")
        @pytest.mark.parametrize("n", range(3))
        def test_large(n):
            held = take({card.most})
            time.sleep(0.5)
    """
    lab.write("test_it.py", source("cupy", tests))
    for job in [lab.start_pytest("--accel", "-p", "no:cacheprovider") for _ in range(2)]:
        assert "ran out" not in job.wait().expect(0, "3 passed").out
