"""Workers, forks and caches with real frameworks on a real GPU."""

import shutil

import pytest
from gpu_lab import each_framework, source
from lab import REPOSITORY
from reports import REPORT, load

pytestmark = pytest.mark.gpu

SUMS = """
@pytest.mark.parametrize("n", range(1, 9))
def test_sum(n):
    assert float(take(n).sum()) == n << 18
    time.sleep(0.5)
"""


@each_framework
def test_forked_workers_compute_and_their_peaks_are_known(lab, framework):
    lab.write("conftest.py", f"import {framework}")
    lab.write("test_it.py", source(framework, SUMS + "def test_large(): take(3000)"))
    flags = ("-n", "4", "--accel-start=fork", "--accel-require=nvidia", REPORT)
    lab.accel(*flags).expect(0, "9 passed")
    report = load(lab)
    [run], tests = report["runs"], report["tests"]
    assert not run["warnings"]
    assert sum(worker.get("forked", False) for worker in run["workers"]) >= 3
    [large] = [test for test in tests if test["id"].endswith("test_large")]
    assert 3000 <= large["peak_memory_mib"] < 6500


@pytest.mark.parametrize(
    ("framework", "line"),
    [
        ("torch", "torch.cuda.is_available()"),
        ("torch", "torch.cuda.device_count()"),
        ("torch", "torch.ones(1, device='cuda')"),
        ("jax", "jax.devices()"),
        ("jax", "jax.numpy.ones(1)"),
        ("cupy", "cupy.cuda.runtime.getDeviceCount()"),
    ],
)
def test_a_conftest_may_start_the_runtime(lab, framework, line):
    lab.write("conftest.py", f"import {framework}\nkept = {line}")
    whole = "@pytest.mark.accel(devices=1)\ndef test_whole(): take(1000)"
    lab.write("test_it.py", source(framework, SUMS + whole))
    result = lab.accel("-n", "4", REPORT, env={"ACCELRUN_BUSY_TIMEOUT": "15s"})
    result.expect(0, "9 passed")
    assert {test["attempts"] for test in load(lab)["tests"]} == {1}


def test_a_test_without_devices_sees_none(lab):
    tests = """
        @pytest.mark.accel(devices=0)
        def test_none(): assert not torch.cuda.is_available()
        def test_one(): take(1)
    """
    lab.write("test_it.py", source("torch", tests))
    lab.accel("--accel-start=fork").expect(0, "2 passed")


def test_forked_scripts_compute(lab):
    for name in "abc":
        lab.write(f"{name}.py", "import torch\nprint(int(torch.ones(7, device='cuda').sum()))")
    command = 'name = "s"\nfiles = "?.py"\nrun = "python {file}"\nexpect = "^7"'
    lab.write("accelrun.toml", f"[[commands]]\n{command}")
    lab.accel("-n", "1", "accelrun.toml").expect(0, "3 passed")


def test_two_ranks_share_the_gpu(lab):
    tests = """
        @pytest.mark.accel(ranks=2, devices=1, memory="4G")
        def test_all_reduce(accel):
            torch.distributed.init_process_group("gloo")
            total = take(1) * (accel.rank + 1)
            torch.distributed.all_reduce(total)
            assert total[0, 0] == 3
            torch.distributed.destroy_process_group()
    """
    lab.write("test_it.py", source("torch", tests))
    lab.accel().expect(0, "1 passed")


def test_the_example_for_torchrun_runs_with_nccl_on_one_rank(lab):
    shutil.copytree(REPOSITORY / "examples/ranks/torch", lab.project, dirs_exist_ok=True)
    lab.accel("--accel-ranks=1").expect(0, "4 passed, 1 skipped")


def test_the_compilers_use_the_kept_cache(lab):
    torch_test = "def test_it(): assert torch.compile(lambda x: x.sin() + x)(take(1)).sum() > 0"
    lab.write("test_torch.py", source("torch", torch_test))
    for framework in ("jax", "cupy"):
        lab.write(f"test_{framework}.py", source(framework, "def test_it(): take(1).sum()"))
    lab.accel("--accel-cache-dir=cache").expect(0, "3 passed")
    cache = lab.project / "cache"
    filled = {path.relative_to(cache).parts[0] for path in cache.glob("*/**/*") if path.is_file()}
    assert filled >= {f"accelrun-{name}" for name in ("jax", "cupy", "triton", "inductor")}
    lab.accel("--accel-cache-dir=cache").expect(0, "3 passed")
