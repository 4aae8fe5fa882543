"""What accelrun makes of a driver's word and of its silence. The driver is the stand-in."""

import contextlib
import sys
from pathlib import Path

import fakedriver
import fakegpu
import pytest
from fakedriver import Driver
from lab import ACCELRUN, alive, parent, wait_for

CARDS = [sys.executable, "-c", "import fakegpu; print(fakegpu.cards())"]


def faults(lab):
    return lab.accelrun("devices", "--json").expect(0).json.get("faults", {})


def test_an_unfit_card_is_named_and_stays_in_the_pool(lab):
    driver = Driver(lab.env, lab.home, cards=3)
    assert faults(lab) == {}
    driver.spoil(1)
    driver.remap(2, failed=True)
    assert faults(lab) == {
        fakegpu.uuid(1): "the driver counts 1 uncorrectable ECC error",
        fakegpu.uuid(2): "a row remap has failed",
    }
    line = f"fault: {fakegpu.uuid(2)} is unfit: a row remap has failed"
    lab.accelrun("devices").expect(0, "3 nvidia devices", line, f"{fakegpu.uuid(1)} is still used")


def test_slices_have_their_cards_health_and_a_saved_rig_has_none(lab):
    Driver(lab.env, lab.home, slices=2).spoil(0)
    assert set(faults(lab)) == {fakegpu.uuid(100), fakegpu.uuid(101)}
    lab.env["ACCELRUN_RIG"] = str(lab.write("rig.json", lab.accelrun("devices", "--json").out))
    assert faults(lab) == {}


@pytest.fixture
def impatient(lab):
    lab.env["ACCELRUN_TOOL_TIMEOUT"] = "500ms"
    return Driver(lab.env, lab.home)


def test_a_stuck_driver_ends_every_command_with_its_name(lab, impatient):
    impatient.stick("start")
    lab.tool("nvidia-smi", "touch asked")
    lab.module("def test_a(): pass")
    words = "nvidia discovery is stuck: the driver did not answer NVML within 500ms"
    assert lab.accelrun("devices", "--json").expect(1, words).json["state"] == "stuck"
    lab.accelrun("exec", "--", "true").expect(125, words)
    lab.accelrun("doctor").expect(1, words)
    lab.accel().expect(1, words)
    assert not (lab.project / "asked").exists()


def test_a_driver_that_sticks_after_discovery_is_not_called_healthy(lab, impatient):
    impatient.stick("health")
    assert lab.accelrun("devices", "--json").expect(1).json["state"] == "stuck"
    lab.accelrun("doctor").expect(1, "FAILED   health", "is stuck")


def test_a_driver_that_sticks_at_the_end_holds_no_command_back(lab, impatient):
    impatient.stick("shutdown")
    lab.accelrun("exec", "--", "true").expect(0)


def test_the_process_that_asks_nvml_outlives_no_command(lab):
    driver = Driver(lab.env, lab.home)
    lab.module("def test_a(): pass")
    for inner in ([ACCELRUN, "exec", "--", "true"], [sys.executable, "-m", "pytest", "--accel"]):
        assert "leaked" not in lab.accelrun("exec", "--", *inner).expect(0).text
    driver.stick("start")
    job = lab.start(ACCELRUN, "devices")
    helper = wait_for(lambda: child_with_nvml(job.pid))
    job.process.kill()
    wait_for(lambda: not alive(helper))


def child_with_nvml(owner):
    for process in Path("/proc").glob("[0-9]*"):
        # Any process may end while it is read.
        with contextlib.suppress(OSError, TypeError):
            if parent(int(process.name)) == owner and "nvidia-ml" in (process / "maps").read_text():
                return int(process.name)
    return None


CRASH = "NVML (libnvidia-ml.so.1) crashed with SIGSEGV"


def test_a_driver_that_crashes_ends_every_command_with_its_name(lab):
    Driver(lab.env, lab.home).crash("start")
    lab.module("def test_a(): pass")
    assert lab.accelrun("devices", "--json").expect(1, CRASH).json["state"] == "broken"
    lab.accelrun("exec", "--", "true").expect(125, CRASH)
    lab.accelrun("doctor").expect(1, CRASH, "ok       locks")
    for command in (["status"], ["selftest"], ["env", "--worker=0"]):
        lab.accelrun(*command).expect(1, CRASH)
    lab.accel().expect(1, CRASH)


def test_a_driver_that_crashes_after_discovery_is_named_and_work_goes_on(lab):
    driver = Driver(lab.env, lab.home)
    driver.crash("health")
    lab.module("def test_a(): fakegpu.use()")
    lab.accelrun("devices").expect(1, CRASH)
    lab.accelrun("doctor").expect(1, "FAILED   health", CRASH)
    lab.accel().expect(0, "1 passed", CRASH)
    driver.crash("use")
    lab.accelrun("exec", "--", *CARDS).expect(0, CRASH, "[0]")
    lab.accelrun("status").expect(0, CRASH, "2 nvidia devices")


def test_an_empty_mig_index_is_skipped_whatever_the_driver_calls_it(lab):
    Driver(lab.env, lab.home, cards=1, slices=3)
    pool = lab.accelrun("devices", "--json").json
    assert [it["id"] for it in pool["devices"]] == [fakegpu.uuid(n) for n in (100, 101, 102)]


def test_beside_a_card_that_may_not_be_opened_masks_are_not_off_by_one(lab):
    Driver(lab.env, lab.home, cards=4).deny(0)
    lab.accelrun("exec", "--devices=3", "--", *CARDS).expect(0, "[1, 2, 3]")
    inherited = {"CUDA_VISIBLE_DEVICES": "1"}
    lab.run(*CARDS, env=inherited).expect(0, "[2]")
    lab.accelrun("exec", "--", *CARDS, env=inherited).expect(0, "[2]")


def test_a_lost_card_in_a_list_of_uuids_does_not_hide_those_after_it(lab):
    Driver(lab.env, lab.home, cards=4).lose(2)
    mask = {"CUDA_VISIBLE_DEVICES": ",".join(map(fakegpu.uuid, [2, 1, 9, 0]))}
    pool = lab.accelrun("devices", "--json", env=mask).json
    assert [it["id"] for it in pool["devices"]] == [fakegpu.uuid(1)]


def test_pages_that_a_numa_gpu_keeps_for_no_process_block_no_lease(lab):
    Driver(lab.env, lab.home, cards=1, numa=True).outsider(0, 9000)
    script = "import fakegpu, os; fakegpu.alloc(100); os.system('accelrun status --json')"
    inside = lab.accelrun("exec", "--wait=0", "--", sys.executable, "-c", script).expect(0)
    assert inside.json["devices"][0]["used_mib"] == 612


def test_the_drivers_reserve_cannot_be_booked(lab):
    Driver(lab.env, lab.home, cards=1, mib=81559, reserved_mib=480)
    for size in ("80G", "81500M"):
        refused = lab.accelrun("exec", f"--memory={size}", "--", "true")
        refused.expect(125, "to have all of a device, ask for devices and leave memory out")
    assert "all of a device" not in lab.accelrun("exec", "--memory=160G", "--", "true").text
    lab.accelrun("exec", "--memory=81079M", "--", "env").expect(0, "memory_fraction:1.0")
    lab.holding("--memory=81000M")
    lab.accelrun("exec", "--memory=100M", "--wait=0", "--", "true").expect(124)


def test_a_gpu_with_no_memory_of_its_own_is_booked_against_the_hosts(lab):
    Driver(lab.env, lab.home, cards=1, unified=True)
    lab.host("dev/nvidia0", "proc/meminfo")
    (fakedriver.install(lab.env) / "proc/meminfo").write_text(f"MemTotal: {128 << 20} kB\n")
    lab.module("""
        @pytest.mark.accel(memory="900G")
        def test_huge(): pass

        @pytest.mark.accel(memory="8G")
        def test_small(): assert os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] == "0.0625"
    """)
    lab.accel().expect(0, "1 passed, 1 skipped", "needs 900 GiB")
    lab.accelrun("exec", "--memory=900G", "--", "true").expect(125, "128 GiB")
    lab.holding("--memory=100G")
    lab.accelrun("exec", "--memory=30G", "--wait=0", "--", "true").expect(124)


def test_a_wsl_container_with_nvml_and_no_tool_has_its_gpus(lab):
    Driver(lab.env, lab.home)
    lab.host("dev/dxg")
    fakedriver.install(lab.env)
    lab.module("@pytest.mark.accel(devices=2)\ndef test_it(): assert fakegpu.count() == 2")
    lab.accel().expect(0, "2 nvidia devices", "1 passed")


def test_slices_of_one_gpu_instance_do_not_each_hand_out_its_memory(lab):
    Driver(lab.env, lab.home, cards=1, slices=2, one_instance=True)
    lab.accelrun("devices").expect(0, "1 nvidia device", f"{fakegpu.uuid(101)} is left out")
    lab.holding("--memory=5G")
    for mask in (fakegpu.uuid(100), fakegpu.uuid(101)):
        for size, code in (("4G", 124), ("3G", 0)):
            flags = [f"--memory={size}", "--wait=0", "--", "true"]
            lab.accelrun("exec", *flags, env={"CUDA_VISIBLE_DEVICES": mask}).expect(code)
