"""Switching `--accel` off, and stopping in a debugger."""

import sys

import pytest
from lab import wait_for
from terminal import Terminal


@pytest.mark.parametrize("switch", [["--no-accel"], ["-n", "0"], ["-p", "xdist.plugin", "-n0"]])
def test_accel_in_addopts_can_be_switched_off_with_the_options_that_need_it(lab, switch):
    lab.write("pytest.ini", "[pytest]\naddopts = --accel --accel-timeout 9 --accel-report run.json")
    lab.module("def test_it(): assert 'ACCELRUN_LEASE' not in os.environ")
    assert "accelrun:" not in lab.pytest(*switch).expect(0, "1 passed").out
    assert not (lab.project / "run.json").exists()


@pytest.mark.parametrize("flag", ["--pdb", "--trace"])
def test_a_debugger_runs_the_test_in_the_users_process_under_the_lease_that_it_needs(lab, flag):
    lab.write("pytest.ini", "[pytest]\naddopts = --accel -n 2 --accel-timeout 9")
    lab.write("accelrun.toml", "[variants.shm]\nenv = { WIRE = 'shm' }")
    lab.module("""
        AT_IMPORT = fakegpu.cards()
        @pytest.mark.accel(devices=1, variants=["shm"])
        def test_it(accel):
            assert not AT_IMPORT
        @pytest.mark.accel(devices=2)
        def test_other(): pass
    """)
    lab.holding()
    with Terminal(lab, sys.executable, "-m", "pytest", flag, "test_it.py::test_it[shm]") as it:
        assert "these do nothing: --accel-timeout" in it.read_until("(Pdb)")
        lab.accelrun("exec", "--wait=0", "--", "true").expect(124)
        it.type("p AT_IMPORT, accel.variant, os.environ['WIRE'], accel.devices\n")
        it.read_until("([1], 'shm', 'shm', ['sim-nvidia-1'])")
        it.type("c\n")
        assert it.wait() == 1
    wait_for(lambda: lab.accelrun("exec", "--wait=0", "--", "true").code == 0)


def test_under_a_debugger_one_lease_serves_all_tests_and_what_it_cannot_serve_is_refused(lab):
    lab.write("accelrun.toml", "[[commands]]\nname = 'line'\nrun = 'test -n \"$ACCELRUN_LEASE\"'")
    lab.module("""
        def test_unmarked(): assert fakegpu.count() == 2
        @pytest.mark.accel(roles={"a": 1, "b": 1})
        def test_roles(accel): assert accel.numbers("a") != accel.numbers("b")
        @pytest.mark.accel(devices=3)
        def test_unmet(): pass
        @pytest.mark.accel(ranks=2)
        def test_gang(): pass
    """)
    lab.accel("--pdb").expect(4, "test_it.py::test_gang needs ranks", "accelrun replay")
    lab.accel("--pdb", "-k", "not gang").expect(0, "3 passed, 1 skipped, 1 deselected")


@pytest.mark.parametrize("call", ["breakpoint()", "pytest.set_trace()"])
def test_a_breakpoint_in_a_worker_says_what_to_do_and_the_run_goes_on(lab, call):
    lab.module(f"def test_stops(): {call}\ndef test_next(): print('captured')")
    result = lab.accel("-n", "1").expect(1, "run: pytest --accel --pdb test_it.py::test_stops")
    assert result.verdicts == {"test_stops": "failed", "test_next": "passed"}
    assert "captured" not in result.out
