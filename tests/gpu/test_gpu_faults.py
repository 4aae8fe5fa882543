"""Real faults of a real GPU: a lack of memory, a poisoned context and a kernel that hangs."""

import pytest
from gpu_lab import each_framework, source
from reports import REPORT

pytestmark = pytest.mark.gpu

#: Each leaves a kernel that will fault, and defines `wait()`, which waits for it.
FAULTS = {
    "torch": """
def fault(): take(1)[torch.tensor([5], device="cuda")]
wait = torch.cuda.synchronize
""",
    "cupy": """
def fault():
    take(1)
    write = 'extern "C" __global__ void write_at(int* place) { *place = 1; }'
    cupy.RawKernel(write, "write_at")((1,), (1,), (cupy.uint64(8),))
wait = cupy.cuda.runtime.deviceSynchronize
""",
}


@each_framework
def test_a_test_whose_neighbour_took_the_memory_runs_again(lab, card, framework):
    tests = f"""
        @pytest.mark.parametrize("name", "ab")
        def test_large(name):
            try:
                held = take({card.most})
            finally:
                pathlib.Path(name).touch()
            while not (os.path.exists("a") and os.path.exists("b")):
                time.sleep(0.02)
    """
    lab.write("test_it.py", source(framework, tests))
    result = lab.accel("-n", "2", "--accel-timeout=60s")
    result.expect(0, "2 passed", "ran out of device memory that other tests were holding")


@each_framework
def test_a_test_that_needs_more_than_the_gpu_has_fails_alone(lab, card, framework):
    tests = f"def test_huge(): take({2 * card.most})\ndef test_next(): take(1)"
    lab.write("test_it.py", source(framework, tests))
    assert lab.accel("-n", "1").expect(1).verdicts == {"test_huge": "failed", "test_next": "passed"}


@pytest.mark.parametrize("framework", FAULTS)
def test_a_fault_fails_only_its_own_test(lab, framework):
    tests = "def test_fault(): fault(); wait()\ndef test_next(): take(1)"
    lab.write("test_it.py", source(framework, FAULTS[framework] + tests))
    verdicts = lab.accel("-n", "1").expect(1).verdicts
    assert verdicts == {"test_fault": "failed", "test_next": "passed"}


@pytest.mark.parametrize("framework", FAULTS)
def test_a_fault_that_its_test_does_not_wait_for_fails_the_run(lab, framework):
    tests = "def test_fault(): fault()\ndef test_next(): time.sleep(0.5); take(1)"
    lab.write("test_it.py", source(framework, FAULTS[framework] + tests))
    assert lab.pytest().expect(1).verdicts == {"test_fault": "passed", "test_next": "failed"}
    assert lab.accel("-n", "1").expect(1, "test_fault").verdicts["test_next"] == "passed"


def test_a_kernel_that_hangs_is_timed_out(lab):
    tests = """
        @pytest.mark.accel(timeout="4s")
        def test_hangs():
            torch.cuda._sleep(100 * 10**9)
            torch.cuda.synchronize()
        def test_next(): take(1)
    """
    lab.write("test_it.py", source("torch", tests))
    result = lab.accel("-n", "1").expect(1, "timed out after 4s", "in test_hangs")
    assert result.verdicts == {"test_hangs": "failed", "test_next": "passed"}


def test_explain_finds_the_test_that_kept_the_memory(lab, card):
    tests = f"""
        kept = []
        def test_small(): take(1)
        def test_keeps(): kept.append(take({card.most}))
        def test_needs(): assert cupy.cuda.Device().mem_info[0] >> 20 > {card.most}
    """
    lab.write("test_it.py", source("cupy", tests))
    lab.accel("-n", "1", REPORT).expect(1, "1 failed, 2 passed")
    lab.accelrun("replay", "run.json", "test_it.py::test_needs").expect(1, "1 failed")
    answer = lab.accelrun("explain", "--json", "run.json", "test_it.py::test_needs").expect(0).json
    assert (answer["cause"], answer["culprits"]) == ("earlier-test", ["test_it.py::test_keeps"])
