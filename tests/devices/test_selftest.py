"""`accelrun selftest`, against the stand-in driver and a stand-in for PyTorch."""

import os

import fakedriver
import pytest
from fakedriver import Driver
from lab import ACCELRUN, REPOSITORY

CHECKS = ["lease", "holders", "fork", "cap", "out-of-memory", "sticky-fault", "kill", "ranks"]


def host(lab, **driver):
    lab.env["PYTHONPATH"] += os.pathsep + str(REPOSITORY / "tests" / "standin" / "frameworks")
    return Driver(lab.env, lab.home, **driver)


def selftest(lab, *before, **env):
    """The result, and the checks that did not pass."""
    result = lab.run(*before, ACCELRUN, "selftest", "--framework=torch", "--json", env=env)
    (framework,) = result.json["frameworks"]
    assert [it["check"] for it in framework["checks"]] == CHECKS
    others = {it["check"]: it for it in framework["checks"] if it["outcome"] != "passed"}
    return result, {name: (it["outcome"], it["text"]) for name, it in others.items()}


def test_every_check_passes_on_a_sound_host_whatever_the_project_around_it_says(lab):
    host(lab, cards=3)
    lab.write("accelrun.toml", "quarantine = ['.']")
    result = lab.accelrun("selftest", env={"PYTEST_ADDOPTS": "-x --no-such-flag"})
    result.expect(0, "3 nvidia devices (", "torch 2.11.0", "3 devices used, compared by UUID")
    assert result.out.count("  passed ") == len(CHECKS)
    assert lab.all_free() and not list((lab.home / "tmp").iterdir())


@pytest.mark.parametrize(
    ("fault", "failing", "words"),
    [
        ("ignores the mask", ["lease", "holders", "fork", "ranks"], "both saw 00000000"),
        ("stale in a fork", ["fork"], "in a forked worker did not see its lease"),
        ("no cap", ["cap"], "2560 MiB were granted under a share of 2048 MiB"),
        ("other words", ["out-of-memory"], "add it to [faults]: ValueError: status 2"),
        ("silent fault", ["sticky-fault"], "the fault went unnoticed"),
        ("fault spoils the card", ["sticky-fault"], "a sum on the device is wrong"),
        ("leaks", ["kill"], "and 2048 MiB once it was killed"),
        ("no reduction", ["ranks"], "1 and 2 gave"),
        ("old driver", ["lease"], "driver on your system is too old"),
        ("broken install", CHECKS, "could not be imported: ImportError: libtorch_cuda.so"),
    ],
)
@pytest.mark.slow
def test_each_check_fails_on_a_fault_of_its_own(lab, fault, failing, words):
    host(lab, cards=2)
    result, others = selftest(lab, FAKETORCH_FAULT=fault)
    assert [name for name in others if others[name][0] == "failed"] == failing, others
    assert result.expect(1, words).json["passed"] is False


def test_what_cannot_be_checked_is_not_run_and_says_why_also_inside_a_lease(lab):
    host(lab, cards=2)
    result, others = selftest(lab, ACCELRUN, "exec", "--", FAKETORCH_VERSION="2.9.1")
    assert result.code == 0 and others == {
        "holders": ("not-run", "the pool has one device"),
        "cap": ("not-run", "PyTorch takes a cap only from 2.10"),
    }


@pytest.mark.parametrize(
    ("boards", "partitions", "outcome"),
    [("aabb", 2, "passed"), ("aa", 2, "not-run"), ("aabb", 4, "failed")],
)
@pytest.mark.slow
def test_partitions_of_one_board_may_share_a_uuid_and_two_boards_may_not(
    lab, boards, partitions, outcome
):
    host(lab, cards=len(boards), nvml=False)
    lab.rig(*({"details": {"uuid": f"GPU-{board * 16}"}} for board in boards), vendor="amd")
    runtime = {"FAKEGPU_VARIABLE": "ROCR_VISIBLE_DEVICES", "FAKETORCH_PARTITIONS": str(partitions)}
    result, others = selftest(lab, **runtime)
    assert others.get("holders", ["passed"])[0] == outcome, others
    assert ("the devices share a UUID" in result.out) == (outcome == "not-run")


@pytest.mark.parametrize(("node", "unified"), [("dev/dxg", False), ("dev/nvidia0", True)])
def test_too_much_is_not_asked_of_a_gpu_that_would_take_it_from_the_host(lab, node, unified):
    host(lab, cards=2, unified=unified)
    lab.host(node, "proc/meminfo")
    (fakedriver.install(lab.env) / "proc/meminfo").write_text(f"MemTotal: {16 << 20} kB\n")
    _, others = selftest(lab)
    assert {outcome for outcome, _ in others.values()} == {"not-run"}, others
    assert "the host's memory" in others["out-of-memory"][1]


def test_a_rig_is_named_as_simulated_and_is_no_hardware(lab):
    host(lab, cards=2, nvml=False)
    result, others = selftest(lab)
    assert result.expect(1, "nothing ran on hardware: the pool is simulated").json["simulated"]
    assert list(others) == ["kill"] and others["kill"][0] == "not-run"


def test_with_no_framework_or_no_accelerator_nothing_has_run(lab):
    lab.accelrun("selftest").expect(1, "nothing ran on hardware", "has none of torch, jax, cupy")
    lab.accelrun("selftest", "--framework=cupy").expect(1, "not run", "cupy is not installed")
    lab.accelrun("selftest", "--python=no/python").expect(2, "could not be run", "--python")
    host(lab, cards=1)
    result, others = selftest(lab, FAKETORCH_FAULT="cpu build")
    assert result.code == 1 and len(others) == len(CHECKS)
    assert set(others.values()) == {("not-run", "this PyTorch was not built for nvidia devices")}
    lab.host()
    lab.accelrun("selftest").expect(1, "no accelerator is in view")
