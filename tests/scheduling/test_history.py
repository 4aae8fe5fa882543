"""History chooses a first lease, and can never change a verdict."""

import json

import pytest
from lab import ONE

SUITE = """
    def test_a(): fakegpu.work()
    def test_wide():
        if len(fakegpu.work()) < 2: pytest.skip()
"""
HISTORY = "--accel-history=state/history.json"


def entries(lab):
    stored = json.loads((lab.project / "state/history.json").read_text())
    assert stored["schema"] == 1
    return {
        test.rpartition("::")[2]: entry
        for pool in stored["pools"].values()
        for test, entry in pool.items()
    }


def test_partial_runs_at_once_both_leave_their_entries(lab):
    lab.module(SUITE)
    flags = ("--accel", ONE, HISTORY, "-n", "1")
    for job in [lab.start_pytest(*flags, "-k", name) for name in ("test_a", "wide")]:
        job.wait().expect(0)
    assert {name: entry["width"] for name, entry in entries(lab).items()} == {
        "test_a": "own",
        "test_wide": "wide",
    }
    assert "peak_mib" not in entries(lab)["test_a"]


def test_another_kind_of_pool_starts_afresh(lab):
    lab.module(SUITE)
    for rig in ("nvidia:2:16G", "nvidia:3:16G", "nvidia:2:16G"):
        lab.accel(ONE, env={"ACCELRUN_RIG": rig}).expect(0)
    assert lab.widths("test_wide") == [1, 2, 1, 3, 2]


@pytest.mark.parametrize(
    "damage", [b'{"schema": 1, "pools": {"x', b"\xff\x00\xfe", b"[" * 100_000], ids=range(3)
)
def test_a_damaged_file_gives_one_warning_and_is_kept_aside(lab, damage):
    lab.module(SUITE)
    path = lab.write("state/history.json", "")
    path.write_bytes(damage)
    assert lab.accel(HISTORY).expect(0, "2 passed", "damaged").out.count("warning:") == 1
    assert path.with_suffix(".json.damaged").read_bytes() == damage and len(entries(lab)) == 2


def test_a_newer_file_gives_one_warning_and_is_left_alone(lab):
    lab.module(SUITE)
    path = lab.write("state/history.json", '{"schema": 2}')
    assert lab.accel(HISTORY).expect(0, "2 passed", "version 2").out.count("warning:") == 1
    assert path.read_text() == '{"schema": 2}'


def test_a_remembered_peak_is_booked(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.write("torch/__init__.py", "from torch import cuda")
    lab.write(
        "torch/cuda.py",
        """
        def is_initialized(): return True
        def synchronize(): pass
        def device_count(): return 1
        def max_memory_allocated(device): return 10 << 30
        def reset_peak_memory_stats(device): pass
    """,
    )
    lab.module(
        "import torch\n@pytest.mark.parametrize('n', 'ab')\ndef test_a(n): fakegpu.work(1.5)"
    )
    lab.accel(HISTORY, "-n", "2").expect(0)
    assert entries(lab)["test_a[a]"]["peak_mib"] == 10240
    before = lab.overlaps()
    lab.accel(HISTORY, "-n", "2").expect(0)
    assert lab.overlaps() == before
