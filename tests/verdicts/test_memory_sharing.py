"""Sharing a device's memory changes no verdict."""

import pytest
from fakedriver import Driver
from lab import ONE
from reports import REPORT, attempt_logs, by_name, load

#: The first test keeps 9,000 MiB until its worker ends.
AFTER_A_HOARDER = """
    kept = []
    def test_hoards(): kept.append(fakegpu.alloc(9000))
    def test_large():
        if fakegpu.free_mib() < 9000:
            {shortage}
"""


@pytest.mark.parametrize(
    "shortage",
    [
        "raise RuntimeError('CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`')",
        "raise RuntimeError('DNN library initialization failed')",
        "raise ValueError('Free memory on device (6/16 GiB) on startup is less than desired')",
        "pytest.skip('needs 9 GiB of free GPU memory')",
    ],
    ids=["cublas", "dnn", "engine", "skip"],
)
def test_a_shortage_in_a_librarys_own_words_runs_again_in_a_new_worker(lab, shortage):
    Driver(lab.env, lab.home, cards=1, nvml=False)
    lab.module(AFTER_A_HOARDER.format(shortage=shortage))
    lab.accel("-n", "1", REPORT).expect(0, "2 passed")
    assert attempt_logs(lab)["test_large"][-1] == ("more-memory", 1, "passed")


def test_fewer_workers_start_where_imports_alone_fill_the_device(lab):
    Driver(lab.env, lab.home, cards=1)
    tests = "@pytest.mark.parametrize('n', range(6))\ndef test_model(n): time.sleep(0.1)"
    lab.module(f"model = fakegpu.alloc(9000)\n{tests}")
    lab.accel("-n", "3").expect(0, "6 passed")


def test_a_worker_on_a_whole_device_starts_only_once_the_collector_has_let_go(lab):
    Driver(lab.env, lab.home, cards=1, nvml=False)
    lab.module("""
        import atexit
        model = fakegpu.alloc(9000)
        atexit.register(time.sleep, 1)
        @pytest.mark.accel(devices=1)
        def test_model(): pass
    """)
    lab.accel().expect(0, "1 passed")


def test_a_retry_does_not_wait_for_a_card_that_an_outsider_fills(lab):
    Driver(lab.env, lab.home, cards=2).outsider(1, 15900)
    lab.module("def test_broken(): assert not fakegpu.work(), 'a real bug'")
    result = lab.accel(ONE).expect(1, "a real bug", "programs outside accelrun use")
    assert result.verdicts == {"test_broken": "failed"}


def test_torchs_peak_is_left_for_the_suite_to_read(lab):
    lab.write("torch/__init__.py", "from torch import cuda")
    lab.write(
        "torch/cuda.py",
        """
        peak = 0
        def is_initialized(): return True
        def synchronize(): pass
        def device_count(): return 1
        def max_memory_allocated(device=0): return peak
        def reset_peak_memory_stats(device=0): globals().update(peak=0)
    """,
    )
    lab.write(
        "conftest.py",
        "import fakegpu, torch\n"
        "def pytest_sessionfinish(): fakegpu.note('peak', peak=torch.cuda.max_memory_allocated())",
    )
    lab.module("import torch\ndef test_a(): torch.cuda.peak = 3 << 30\ndef test_b(): pass")
    lab.accel("-n", "1", REPORT).expect(0)
    assert max(entry["peak"] for entry in lab.journal("peak")) == 3 << 30
    peaks = {name: test["peak_memory_mib"] for name, test in by_name(load(lab)).items()}
    assert peaks == {"test_a": 3072, "test_b": None}


def test_asking_cupy_for_its_peak_starts_no_runtime(lab):
    lab.write("cupy_backends/cuda/api/driver.py", "from fakegpu import started as ctxGetCurrent")
    lab.write(
        "cupy.py",
        """
        import types, fakegpu, cupy_backends.cuda.api.driver
        def get_default_memory_pool(): return types.SimpleNamespace(total_bytes=fakegpu.count)
    """,
    )
    lab.module("def test_imports(): import cupy\ndef test_next(): assert not fakegpu.started()")
    lab.accel("-n", "1", "--accel-recheck=none").expect(0, "2 passed")


def test_what_a_framework_preallocates_on_whole_devices_is_no_peak(lab):
    Driver(lab.env, lab.home, cards=2)
    lab.module("""
        def test_large():
            preallocates = "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ
            fakegpu.alloc(12000 if preallocates else 20000)
            time.sleep(0.05)
    """)
    lab.accel(REPORT).expect(0)
    assert attempt_logs(lab)["test_large"][1] == ("more-memory", 2, "passed")
    assert (by_name(load(lab))["test_large"]["peak_memory_mib"] or 0) < 1000
