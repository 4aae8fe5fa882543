"""Masks and discovery from end to end. Each vendor's details are tested in `accelrun-devices`."""

import os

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
        def test_one(n):
            fakegpu.note(f"began {n}")
            fakegpu.wait_for(lambda: fakegpu.noted(f"began {1 - n}"))
            fakegpu.work()

        @pytest.mark.accel(devices=2)
        def test_two(): fakegpu.work()
    """)
    env = {"ACCELRUN_RIG": f"{vendor}:8", "FAKEGPU_VARIABLE": variable, variable: "2,3"}
    lab.accel("-n", "2", env=env).expect(0, "3 passed")
    assert sorted(sorted(use["cards"]) for use in lab.journal()) == [[2], [2, 3], [3]]


def test_a_runners_rocm_mask_is_narrowed_and_hip_renumbered(lab):
    env = {"ACCELRUN_RIG": "amd:8", "ROCR_VISIBLE_DEVICES": "4,5,6", "HIP_VISIBLE_DEVICES": "2,1"}
    change = lab.accelrun("env", "--worker", "1", "--policy", "pin", "--json", env=env).json
    masks = [change["set"].get(f"{name}_VISIBLE_DEVICES") for name in ("ROCR", "HIP", "CUDA")]
    assert masks == ["5", "0", None]


@pytest.mark.parametrize("caller", [{}, {"HIP": "2,3"}, {"CUDA": "2,3"}, {"ROCR": "2,3"}], ids=str)
def test_a_subprocess_on_rocm_can_narrow_what_it_could_under_plain_pytest(lab, caller):
    lab.write(
        "hip.py",
        """
        import os
        rocr, hip, cuda = (os.getenv(f"{it}_VISIBLE_DEVICES") for it in ("ROCR", "HIP", "CUDA"))
        if hip and cuda and hip != cuda: os.abort()
        print(rocr.split(",")[int(hip or cuda)])
        """,
    )
    lab.module(f"""
        import subprocess, sys
        @pytest.mark.parametrize("name", {sorted(caller.keys() - {"ROCR"}) or ["HIP", "CUDA"]})
        @pytest.mark.accel(devices=2)
        def test_narrows(name):
            env = os.environ | {{name + "_VISIBLE_DEVICES": "1"}}
            seen = subprocess.check_output([sys.executable, "hip.py"], env=env)
            assert int(seen) == {3 if caller else 1}
    """)
    env = {f"{name}_VISIBLE_DEVICES": value for name, value in caller.items()}
    lab.accel("-n", "1", env={"ACCELRUN_RIG": "amd:4", **env}).expect(0, " passed")


def neuron_chip(lab):
    """Gives the variables for a pair of cores, and for each of those cores alone."""
    cores = [f"sys/devices/virtual/neuron_device/neuron0/neuron_core{n}" for n in range(8)]
    lab.host("dev/neuron0", *cores)
    return [
        {"NEURON_LOGICAL_NC_CONFIG": width, "NEURON_RT_VISIBLE_CORES": core}
        for width, core in ["21", "12", "13"]
    ]


def xpu_card(lab):
    """Gives the variables for a card, and for each of its tiles."""
    lab.host("dev/dri/renderD128")
    card = '{"device_id": 0, "pci_bdf_address": "0000:29:00.0", "pci_device_id": "0xbd5"}'
    listing, detail = f'{{"device_list": [{card}]}}', '{"number_of_tiles": "2"}'
    lab.tool("xpu-smi", f"case $* in *-d*) echo '{detail}';; *) echo '{listing}';; esac")
    return [
        {"ZE_FLAT_DEVICE_HIERARCHY": hierarchy, "ZE_AFFINITY_MASK": index}
        for hierarchy, index in [("COMPOSITE", "0"), ("FLAT", "0"), ("FLAT", "1")]
    ]


@pytest.mark.parametrize("hardware", [neuron_chip, xpu_card])
@pytest.mark.parametrize(
    ("held", "codes"), [(0, [124, 124, 124]), (1, [124, 124, 0]), (2, [124, 0, 124])]
)
def test_jobs_that_divide_a_device_differently_exclude_each_other(lab, hardware, held, codes):
    views = hardware(lab)
    lab.holding(env=views[held])
    assert [lab.accelrun("exec", "--wait=0", "--", "true", env=it).code for it in views] == codes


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


def given(lab, *flags, **env):
    """The environment of a command under `exec`."""
    lines = lab.accelrun("exec", *flags, "--", "env", env=env).expect(0).out.splitlines()
    return dict(line.partition("=")[::2] for line in lines)


def test_a_lease_of_a_whole_tpu_host_leaves_its_layout_to_the_framework(lab):
    def layout(devices, **env):
        seen = given(lab, f"--devices={devices}", ACCELRUN_RIG="tpu:4", **env)
        names = ["TPU_VISIBLE_CHIPS", "TPU_PROCESS_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS"]
        return [seen.get(name) for name in names]

    assert layout(4) == [None, None, None]
    preset = {"TPU_VISIBLE_CHIPS": "0,1,2,3", "TPU_PROCESS_BOUNDS": "2,2,1"}
    assert layout(4, **preset) == ["0,1,2,3", "2,2,1", None]
    assert layout(2) == ["0,1", "1,1,1", "1,2,1"]
    assert layout("all", TPU_VISIBLE_CHIPS="2,3") == ["2,3", "1,1,1", "1,2,1"]
    assert layout(4, TPU_WORKER_HOSTNAMES="a,b") == ["0,1,2,3", "1,1,1", "2,2,1"]


def test_tests_of_one_chip_and_of_a_whole_tpu_host_each_see_their_own(lab):
    lab.module("""
        @pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.accel(devices=n))
                                       for n in (1, 4)])
        def test_chips(n):
            assert fakegpu.count() == n
            assert os.environ.get("TPU_PROCESS_BOUNDS") == {1: "1,1,1", 4: None}[n]
    """)
    env = {"ACCELRUN_RIG": "tpu:4", "FAKEGPU_VARIABLE": VARIABLES["tpu"], "FAKEGPU_CARDS": "4"}
    lab.accel(env=env).expect(0, "2 passed")


def test_ascend_holders_get_free_ports_and_torch_npus_own_cap(lab):
    lab.env["ACCELRUN_RIG"] = "ascend:2:32G"
    seen = given(lab, "--memory=8G", HCCL_NPU_SOCKET_PORT_RANGE="61000-61050")
    assert seen["HCCL_HOST_SOCKET_PORT_RANGE"] == "auto"
    assert seen["HCCL_NPU_SOCKET_PORT_RANGE"] == "61000-61050"
    assert seen["PYTORCH_NPU_ALLOC_CONF"] == "per_process_memory_fraction:0.25"
    assert "PYTORCH_CUDA_ALLOC_CONF" not in seen
    seen = given(lab, "--memory=8G", PYTORCH_ALLOC_CONF="max_split_size_mb:32")
    assert seen["PYTORCH_ALLOC_CONF"] == "max_split_size_mb:32,per_process_memory_fraction:0.25"
    assert "PYTORCH_NPU_ALLOC_CONF" not in seen and seen["HCCL_NPU_SOCKET_PORT_RANGE"] == "auto"
    assert "PYTORCH_NPU_ALLOC_CONF" not in given(lab, "--memory=8G", "--no-torch-cap")


def test_a_kept_cache_is_trimmed_in_xlas_autotune_folder_too(lab):
    lab.module("""
        def test_tunes():
            folder = os.environ["JAX_COMPILATION_CACHE_DIR"] + "/per_fusion_autotune_cache_dir"
            os.makedirs(folder)
            for age in (1, 2, 3):
                with open(f"{folder}/{age}", "wb") as entry: entry.write(bytes(400_000))
                os.utime(f"{folder}/{age}", (time.time() - 60 * age,) * 2)
            fakegpu.note("cache", folder=folder)
    """)
    lab.accel("--accel-cache=keep", env={"ACCELRUN_CACHE_LIMIT": "1M"}).expect(0)
    assert sorted(os.listdir(lab.journal("cache")[0]["folder"])) == ["1", "2"]
