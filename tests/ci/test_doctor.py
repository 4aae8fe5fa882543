"""`accelrun doctor`, on simulated pools, with small stand-ins for the frameworks."""

import fakegpu
import pytest
from ci_lab import needed
from fakedriver import Driver
from lab import ACCELRUN, alive, wait_for

ARRAYS = """
import os, types
__version__ = "1.0"

class Array(list):
    device = "card " + os.environ.get("ACCELRUN_DEVICES", "with no lease")
    def __mul__(self, other): return Array(a * b for a, b in zip(self, other))
    def sum(self): return Array([sum(self)])
    def item(self): return self[0]
    def __float__(self): return float(self[0])

def arange(count, **options): return Array(range(count))
float32 = None
version = types.SimpleNamespace(cuda="12.4", hip=None)
def devices(): return [types.SimpleNamespace(platform=os.environ.get("JAX_PLATFORMS", "gpu"))]
def device_put(array, device): return array
"""


def install(lab, name, more=""):
    lab.env["PYTHONPATH"] = str(lab.home / "site")
    lab.write(f"../site/{name}/__init__.py", ARRAYS + more)
    lab.write(f"../site/{name}/numpy.py", ARRAYS)


def failures(lab, *flags, **options):
    result = lab.accelrun("doctor", "--json", *flags, **options)
    findings = result.json["findings"]
    assert all(it["hint"] for it in findings if it["level"] != "ok")
    failed = {it["check"]: it["text"] for it in findings if it["level"] == "failure"}
    result.expect(1 if failed else 0)
    return failed


def test_the_pool_is_held_against_what_the_lane_requires(lab):
    lab.accelrun("doctor", "--require", "nvidia:2").expect(0, "2 simulated nvidia devices")
    assert "requires 4 nvidia devices" in failures(lab, "--require", "nvidia:4")["pool"]
    assert "requires 1 amd device" in failures(lab, "--require", "amd")["pool"]
    hidden = failures(lab, "--require", "nvidia", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "CUDA_VISIBLE_DEVICES" in hidden["pool"]
    lab.accelrun("doctor", "--require", "nvidia:0").expect(2)


def test_a_broken_driver_fails_and_a_laptop_passes(lab):
    lab.host()
    assert failures(lab) == {}
    assert "no accelerator" in failures(lab, "--framework", "torch")["framework"]
    lab.host("dev/nvidiactl", "dev/nvidia0")
    lab.tool("nvidia-smi", "echo Driver/library version mismatch; exit 18")
    assert "version mismatch" in failures(lab)["pool"]


def test_an_unfit_card_warns_until_too_few_are_left(lab):
    driver = Driver(lab.env, lab.home)
    lab.accelrun("doctor").expect(0, "no fault is reported")
    driver.count_errors(0, 1)
    lab.accelrun("doctor", "--require=nvidia:2").expect(0, f"{fakegpu.uuid(0)} is still used")
    driver.spoil(0)
    driver.remap(0, failed=True)
    install(lab, "torch")
    unfit, fit = f"warning  health     {fakegpu.uuid(0)} is unfit", f"card {fakegpu.uuid(1)}"
    lab.accelrun("doctor", "--framework=torch").expect(0, unfit, fit)
    assert "leaves 1 healthy device" in failures(lab, "--require=nvidia:2")["health"]
    driver.remap(1, failed=True)
    assert "a row remap has failed" in failures(lab)["health"]


def test_the_health_line_names_a_card_that_is_off_the_bus(lab):
    driver = Driver(lab.env, lab.home, cards=3)
    driver.deny(0)
    lab.accelrun("doctor").expect(0, "no fault is reported")
    driver.lose(2)
    lab.accelrun("doctor").expect(0, "warning  health     GPU 2 is left out")
    assert "GPU 2 is left out" in failures(lab, "--require=nvidia:2")["health"]


def test_each_framework_computes_under_a_lease(lab):
    for name in ("torch", "jax", "cupy"):
        install(lab, name)
    result = lab.accelrun("doctor", "--framework", "torch,jax,cupy").expect(0, "simulated)")
    assert result.out.count("computed on") == 3 and "no lease" not in result.out


def test_torch_xla_computes_on_its_own_device_and_not_on_the_cpu(lab):
    install(
        lab, "torch", "def arange(n, dtype, device): Array.device = device; return Array(range(n))"
    )
    install(lab, "torch_xla")
    lab.write(
        "../site/torch_xla/runtime.py", "import os\ndevice_type = lambda: os.environ['PJRT_DEVICE']"
    )
    flag = "--framework=torch_xla"
    lab.accelrun("doctor", flag, env={"PJRT_DEVICE": "CUDA"}).expect(
        0, "torch_xla 1.0 computed on xla"
    )
    assert "runs on the CPU" in failures(lab, flag, env={"PJRT_DEVICE": "CPU"})["framework"]


@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        ("torch", "version.cuda = None", "CPU-only wheel"),
        ("jax", "os.environ['JAX_PLATFORMS'] = 'cpu'", "sees only the CPU"),
        ("cupy", "def arange(count): raise RuntimeError('no kernel image')", "no kernel image"),
        ("cupy", "def arange(count): return Array([0] * count)", "computed 0.0"),
        ("torch", "raise ImportError('undefined symbol: _Z1f')", "undefined symbol"),
        ("torch", "os.abort()", "status 134"),
        ("torch", "os._exit(0)", "status 0"),
    ],
)
def test_a_framework_that_cannot_use_the_device_fails(lab, name, fault, words):
    install(lab, name, fault)
    assert words in failures(lab, "--framework", name)["framework"]


def test_a_framework_that_hangs_is_ended_and_its_device_comes_back(lab):
    lab.tool("stuck-python", "echo $$ >pid; trap '' TERM; exec sleep 600")
    flags = ["--framework=torch", "--python=stuck-python", "--timeout=3s"]
    assert "did not end within 3s" in failures(lab, *flags)["framework"]
    pid = int((lab.project / "pid").read_text())
    wait_for(lambda: not alive(pid) and lab.all_free())


def test_an_installed_copy_that_hides_the_checkout(lab):
    lab.write("src/jax/__init__.py", "")
    assert failures(lab, "--checkout", "jax") == {}
    assert "not in the tree" in failures(lab, "--checkout", "other")["checkout"]
    install(lab, "jax")
    assert "site/jax" in failures(lab, "--checkout", "jax")["checkout"]
    lab.write("accelrun.toml", 'checkout = ["jax"]')
    lab.accelrun("doctor").expect(0, "jax is imported from the tree")


def test_masks_that_contradict_each_other(lab):
    lab.accelrun("doctor", env={"HIP_VISIBLE_DEVICES": "0"}).expect(0, "hides no nvidia device")
    lab.env["ACCELRUN_RIG"] = "amd:4"
    differing = {"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}
    assert "differ" in failures(lab, env=differing)["masks"]
    twice = {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "2,3"}
    assert "counts from 0" in failures(lab, env=twice)["masks"]
    lab.accelrun("exec", "--devices=2", "--", ACCELRUN, "doctor", "--require=amd:2").expect(0)


def test_a_lock_folder_that_cannot_be_made(lab):
    absent = str(lab.home / "no/mount")
    assert absent in failures(lab, env={"ACCELRUN_LOCK_DIR": absent})["locks"]


def test_a_small_dev_shm_is_a_warning(lab):
    private = ["unshare", "--map-root-user", "--mount"]
    needed(lab.run(*private, "true").code == 0, "a mount namespace")
    script = 'mount -t tmpfs -o size=$1 tmpfs /dev/shm && "$0" doctor'
    lab.run(*private, "sh", "-c", script, ACCELRUN, "64m").expect(0, "warning", "--shm-size")
    assert "warning" not in lab.run(*private, "sh", "-c", script, ACCELRUN, "2g").expect(0).out
