"""Masks and discovery from end to end. Each vendor's details are tested in `accelrun-devices`."""

import pytest

VARIABLES = {
    "nvidia": "CUDA_VISIBLE_DEVICES",
    "amd": "ROCR_VISIBLE_DEVICES",
    "neuron": "NEURON_RT_VISIBLE_CORES",
    "xpu": "ZE_AFFINITY_MASK",
    "gaudi": "HABANA_VISIBLE_MODULES",
    "ascend": "ASCEND_RT_VISIBLE_DEVICES",
    "biren": "SUPA_VISIBLE_DEVICES",
    "tpu": "TPU_VISIBLE_CHIPS",
}
NVIDIA_NODES = ("dev/nvidiactl", "dev/nvidia0")
LANE = """
    @pytest.mark.parametrize("n", range(10))
    @pytest.mark.accel(devices=1)
    def test_device(n): pass

    @pytest.mark.parametrize("n", range(5))
    def test_cpu(n): pass
"""


@pytest.mark.parametrize(("vendor", "variable"), VARIABLES.items())
def test_each_vendors_own_variable_is_read_and_narrowed(lab, vendor, variable):
    lab.module("""
        @pytest.mark.parametrize("n", range(2))
        @pytest.mark.accel(devices=1)
        def test_one(n): fakegpu.work(0.1)

        @pytest.mark.accel(devices=2)
        def test_two(): fakegpu.work()
    """)
    env = {"ACCELRUN_RIG": f"{vendor}:8", "FAKEGPU_VARIABLE": variable, variable: "2,3"}
    lab.accel("-n", "2", env=env).expect(0, "3 passed")
    assert sorted(sorted(use["cards"]) for use in lab.journal()) == [[2], [2, 3], [3]]


def test_a_runners_rocm_mask_is_narrowed_and_hip_renumbered(lab):
    env = {"ACCELRUN_RIG": "amd:8", "ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "2,1"}
    change = lab.accelrun("env", "--worker", "1", "--policy", "pin", "--json", env=env).json
    masks = [change["set"][f"{name}_VISIBLE_DEVICES"] for name in ("ROCR", "HIP", "CUDA")]
    assert masks == ["5", "0", "0"]


def test_a_group_size_that_the_vendor_refuses_is_explained(lab):
    result = lab.accelrun("exec", "--devices", "3", "--", "true", env={"ACCELRUN_RIG": "tpu:8"})
    result.expect(125, "aligned blocks")


def test_a_broken_driver_fails_the_lane_and_a_laptop_counts_its_skips(lab):
    lab.module(LANE)
    lab.host()
    assert lab.accelrun("devices", "--json").expect(0).json["state"] == "absent"
    lab.accel().expect(0, "5 passed, 10 skipped", "[10] needs 1 device, but this host has no acc")
    lab.accel("--accel-require", "nvidia").expect(1, "requires 1 nvidia device")

    lab.host(*NVIDIA_NODES)
    lab.tool("nvidia-smi", "echo 'Failed to initialize NVML: Driver/library mismatch'; exit 18")
    assert lab.accelrun("devices", "--json").expect(1).json["state"] == "broken"
    lab.accel().expect(1, "Driver/library mismatch")
    lab.pytest().expect(1, "Driver/library mismatch", "5 passed, 10 errors")
    lab.accelrun("exec", "--", "true").expect(125, "Driver/library mismatch")


def test_a_tool_that_never_returns_is_named_and_not_taken_for_no_devices(lab):
    lab.module(LANE)
    lab.host(*NVIDIA_NODES)
    lab.tool("nvidia-smi", "trap '' TERM; sleep 600 & sleep 600")
    result = lab.accel("-n", "8", env={"ACCELRUN_TOOL_TIMEOUT": "1s"})
    result.expect(1, "nvidia-smi", "1s")


@pytest.mark.parametrize("workers", ["auto", "4"])
@pytest.mark.parametrize("mode", ["--accel", "--accel-policy=pin"])
def test_a_device_that_admits_one_process_is_never_opened_twice(lab, mode, workers):
    lab.write("conftest.py", "import fakegpu\nfakegpu.open_exclusively()")
    lab.module(
        "@pytest.mark.parametrize('n', range(4))\ndef test_a(n): assert fakegpu.work() == [0]"
    )
    env = {"ACCELRUN_RIG": "tpu:1", "FAKEGPU_VARIABLE": VARIABLES["tpu"], "FAKEGPU_CARDS": "1"}
    env["PYTEST_XDIST_AUTO_NUM_WORKERS"] = "56"
    result = lab.pytest(mode, "-p", "xdist.plugin", "-n", workers, env=env).expect(0, "4 passed")
    assert workers == "auto" or "admits one process" in result.out
