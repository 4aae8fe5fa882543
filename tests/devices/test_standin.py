"""The stand-in driver behaves as a driver does, to a test and to accelrun alike."""

import sys

import fakegpu
import pytest
from fakedriver import Driver
from lab import alive, wait_for

NVML = """
import ctypes, struct
nvml, card = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
nvml.nvmlDeviceGetHandleByIndex_v2({card}, ctypes.byref(card))
"""


def python(lab, code, **env):
    return lab.start(
        sys.executable, "-uc", f"import os, time\nfrom fakegpu import *\n{code}", env=env
    )


def printed(lab, code, **env):
    return python(lab, code, **env).wait().expect(0).out.strip()


def holder(lab, code):
    job = python(lab, f"{code}\nprint('ready')\ntime.sleep(600)")
    wait_for(lambda: job.out or job.err)
    assert not job.err
    return job


def used(lab):
    return [device["used_mib"] for device in lab.status()["devices"]]


def test_freed_memory_stays_with_its_process_until_that_ends(lab):
    Driver(lab.env, lab.home)
    job = holder(lab, "alloc(9000).free(); alloc(8000).free(); use(1)")
    assert used(lab) == [9512, 512]
    assert printed(lab, "print(free_mib())") == str(16384 - 9512 - 512)
    python(lab, "alloc(9000)").wait().expect(1, "OutOfMemoryError: CUDA out of memory")
    job.process.kill()
    wait_for(lambda: not alive(job.pid))
    assert used(lab) == [0, 0]
    python(lab, "alloc(9000)").wait().expect(0)


@pytest.mark.parametrize("nvml", [True, False])
def test_a_block_in_use_is_not_handed_out_again(lab, nvml):
    Driver(lab.env, lab.home, nvml=nvml)
    assert lab.status()["simulated"] is not nvml
    python(lab, "alloc(9000).free(); alloc(9000); print('two'); alloc(9000)").wait().expect(
        1, "two\n", "OutOfMemoryError"
    )


def test_an_outsider_counts_but_is_not_listed_and_can_leave_no_room_for_a_context(lab):
    driver = Driver(lab.env, lab.home, cards=1)
    job = holder(lab, "alloc(100)")
    driver.outsider(0, 15500)
    assert used(lab) == [16112]
    listing = """
count, rows = ctypes.c_uint(4), ctypes.create_string_buffer(96)
nvml.nvmlDeviceGetComputeRunningProcesses_v3(card, ctypes.byref(count), rows)
print(count.value, *struct.unpack_from("IQ", rows))"""
    assert printed(lab, NVML.format(card=0) + listing) == f"1 {job.pid} {612 << 20}"
    python(lab, "use()").wait().expect(1, "CUDA error: out of memory")
    driver.outsider(0, 0)
    python(lab, "use()").wait().expect(0)


@pytest.mark.parametrize(("first", "refused"), [("visible()", False), ("count()", True)])
def test_a_fork_is_refused_once_the_runtime_has_started(lab, first, refused):
    result = python(lab, f"{first}\nos.wait() if os.fork() else use()").wait()
    assert ("Cannot re-initialize CUDA in forked subprocess" in result.err) is refused


def test_a_fault_sticks_whether_or_not_it_is_noticed(lab):
    python(lab, "poison(); print('unnoticed'); use()").wait().expect(1, "unnoticed\n", "assert")
    noticed = "try: fault()\nexcept RuntimeError: print('noticed')\nuse()"
    python(lab, noticed).wait().expect(1, "noticed\n", "illegal memory access")


@pytest.mark.parametrize(
    ("mask", "cards"),
    [
        ("2,0", [2, 0]),
        ("1,7,0", [1]),
        ("1,1", []),
        (f"{fakegpu.uuid(2)},{fakegpu.uuid(1)[:12]}", [2, 1]),
        (f"{fakegpu.uuid(2)},0", [2]),
        ("GPU-0", []),
    ],
)
def test_the_runtime_and_accelrun_read_a_mask_alike(lab, mask, cards):
    Driver(lab.env, lab.home, cards=3)
    assert printed(lab, "print(cards())", CUDA_VISIBLE_DEVICES=mask) == str(cards)
    pool = lab.accelrun("devices", "--json", env={"CUDA_VISIBLE_DEVICES": mask}).json
    assert [device["id"] for device in pool["devices"]] == [fakegpu.uuid(card) for card in cards]


def test_a_slice_has_its_own_memory_and_a_process_sees_only_one(lab):
    Driver(lab.env, lab.home, slices=2).outsider(101, 1000)
    found = [(it["id"], it["memory_mib"], it["used_mib"]) for it in lab.status()["devices"]]
    first, second, whole = map(fakegpu.uuid, [100, 101, 1])
    assert found == [(first, 8192, 0), (second, 8192, 1000), (whole, 16384, 0)]
    mask = f"{second},{first},{whole}"
    assert printed(lab, "print(cards(), free_mib())", CUDA_VISIBLE_DEVICES=mask) == "[101] 6680"


def test_a_bad_card_fails_its_users_and_a_lost_one_leaves_the_pool(lab):
    driver = Driver(lab.env, lab.home)
    driver.spoil(1)
    python(lab, "use(0); print('good'); use(1)").wait().expect(1, "good\n", "uncorrectable ECC")
    errors = """
count = ctypes.c_ulonglong()
nvml.nvmlDeviceGetTotalEccErrors(card, 1, 0, ctypes.byref(count))
print(count.value)"""
    assert [printed(lab, NVML.format(card=card) + errors) for card in (0, 1)] == ["0", "1"]
    driver.lose(1)
    pool = lab.accelrun("devices", "--json").json
    assert [device["id"] for device in pool["devices"]] == [fakegpu.uuid(0)]
