"""A failure with a known sign that fits its situation runs once more, without that cause."""

import pytest
from fakedriver import Driver
from lab import ONE, wait_for
from reports import REPORT, attempt_logs, by_name, load, own_attempts

#: Each is near a known sign, and is none.
MISLEADING = [
    "the GPU memory that was used is off by a little",
    "out of memory",
    "expected 2 devices, got 1",
    "RESOURCE_EXHAUSTED: too many requests",
    "cuFFT: no plan on cuda:0",
    "the port is in use",
    "[Errno 28] No space left on device: '/tmp/x'",
    "an ECC key is invalid",
]


def test_a_clash_over_a_port_or_shared_memory_runs_again_with_no_test_beside_it(lab):
    lab.module("""
        import errno, socket
        @pytest.mark.accel(devices=0)
        def test_serves():
            with socket.create_server(("127.0.0.1", 0)) as server:
                fakegpu.note("serving", port=server.getsockname()[1])
                fakegpu.wait_for(lambda: len(fakegpu.noted("tried")) >= 2)
            fakegpu.note("closed")
        @pytest.fixture
        def port():
            fakegpu.wait_for(lambda: fakegpu.noted("serving"))
            yield fakegpu.noted("serving")[0]["port"]
            fakegpu.note("tried")
        def test_port(port): socket.create_server(("127.0.0.1", port)).close()
        @pytest.mark.accel(memory="1G")
        def test_shm(port):
            if not fakegpu.noted("closed"):
                raise OSError(errno.ENOSPC, "No space left on device", "/dev/shm/batch")
    """)
    result = lab.accel("-n", "3", REPORT).expect(0, "3 passed", "2 tests failed beside other tests")
    result.expect(0, "need = { alone = true }", "test_port: OSError: [Errno 98]", "/dev/shm/batch")
    tests = by_name(load(lab))
    for name in ("test_port", "test_shm"):
        assert own_attempts(lab, name) == [("first", "failed"), ("alone", "passed")]
        own = tests[name]
        for other in (it for it in tests.values() if it is not own):
            assert not other["start"] <= own["start"] < other["start"] + other["seconds"]


def test_an_invalid_ordinal_gets_all_devices_unless_the_size_was_declared(lab):
    lab.module("""
        def test_guessed(): fakegpu.use(1)
        @pytest.mark.accel(devices=1)
        def test_declared(): fakegpu.use(1)
    """)
    result = lab.accel(ONE, REPORT, "--accel-recheck=skips").expect(1, "1 test widened")
    assert result.verdicts == {"test_guessed": "passed", "test_declared": "failed"}
    assert attempt_logs(lab) == {
        "test_guessed": [("first", 1, "failed"), ("more-devices", 2, "passed")]
    }
    first = by_name(load(lab))["test_guessed"]["attempt_log"][0]
    assert first["error"] == "RuntimeError: CUDA error: invalid device ordinal"


def test_a_sign_that_does_not_fit_its_situation_stands_at_once(lab):
    lab.module("""
        pytestmark = pytest.mark.accel(devices=2, isolate="test")
        def test_whole_devices(): raise fakegpu.OutOfMemoryError("CUDA out of memory.")
        def test_no_neighbour(): raise OSError(98, "Address already in use")
        def test_every_device(): fakegpu.use(2)
        def test_new_context(): fakegpu.fault()
    """)
    lab.accel("-n", "1", REPORT).expect(1, "4 failed")
    assert attempt_logs(lab) == {}


def test_words_that_only_look_like_a_sign_stay_red_even_on_a_crowded_device(lab):
    Driver(lab.env, lab.home, cards=1).outsider(0, 9000)
    lab.module(f"""
        @pytest.mark.parametrize("words", {MISLEADING})
        def test_says(words):
            if fakegpu.is_first(words):
                print("CUDA error: uncorrectable ECC error; Address already in use")
                raise RuntimeError(words)
    """)
    result = lab.accel("-n", "1", REPORT).expect(1, f"{len(MISLEADING)} failed")
    assert attempt_logs(lab) == {} and "ran out of device memory" not in result.out


@pytest.mark.parametrize(("mib", "verdict"), [(4000, "passed"), (3000, "failed")])
def test_a_childs_output_counts_only_while_others_use_a_quarter_of_the_device(lab, mib, verdict):
    """With its context, the neighbour has a little more or a little less than 4 GiB."""
    Driver(lab.env, lab.home, cards=1)
    lab.module(
        f"""
        @pytest.mark.accel(memory="5G")
        def test_holds():
            fakegpu.alloc({mib})
            fakegpu.note("holds")
            fakegpu.wait_for(lambda: os.path.exists("go"))
    """,
        "test_holder.py",
    )
    lab.module("""
        def test_child():
            fakegpu.wait_for(lambda: fakegpu.noted("holds"))
            subprocess.run([sys.executable, "child.py"], check=True)
    """)
    lab.write("child.py", "import fakegpu; fakegpu.alloc(13000)")
    job = lab.start_pytest("--accel", "-n", "2", REPORT)
    wait_for(lambda: "failed: test_it.py::test_child" in job.out)
    lab.write("go", "")
    assert job.wait().verdicts == {"test_holds": "passed", "test_child": verdict}
    retry = [("more-memory", "passed")] * (verdict == "passed")
    assert own_attempts(lab, "test_child") == [("first", "failed"), *retry]


def test_each_cause_is_taken_away_once_and_then_the_failure_stands(lab):
    lab.module("""
        def test_it(): raise RuntimeError("CUDA error: out of memory, or invalid device ordinal")
    """)
    lab.accel(ONE, REPORT).expect(1, "1 failed")
    whys = [why for why, _ in own_attempts(lab, "test_it")]
    assert whys == ["first", "more-memory", "more-devices"]


@pytest.mark.parametrize(("marker", "devices"), [("", 2), ("@pytest.mark.accel(memory='2G')", 1)])
def test_out_of_memory_under_a_share_is_run_again_whole(lab, marker, devices):
    lab.module(f"""
        {marker}
        def test_large():
            fakegpu.work()
            if "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ:
                raise ValueError("wrapped") from fakegpu.OutOfMemoryError("3.4 GiB")
    """)
    lab.accel().expect(0, f"passed on {devices} whole device")
    assert lab.widths("test_large") == [devices] * 2


@pytest.mark.parametrize(("noticed", "verdict"), [("fakegpu.cards()", "failed"), ("", "passed")])
def test_only_the_test_that_poisons_a_context_can_fail(lab, noticed, verdict):
    lab.module(f"""
        def test_before(): fakegpu.work()
        def test_poisons(): fakegpu.poison(); {noticed}
        def test_without_device(): pass
        def test_after(): fakegpu.work()
        def test_last(): fakegpu.work()
    """)
    verdicts = lab.accel("-n", "1").expect(1, "test_poisons").verdicts
    assert verdicts.pop("test_poisons") == verdict
    assert list(verdicts.values()) == ["passed"] * 4


def test_a_poisoned_context_spares_its_victim_and_fails_the_run_with_the_earlier_tests(lab):
    lab.module("def test_culprit(): fakegpu.poison()\ndef test_victim(): fakegpu.work()")
    result = lab.accel("-n", "1", REPORT).expect(1, "2 passed", "poisoned the device context")
    result.expect(1, "after test_it.py::test_culprit: RuntimeError: CUDA error: device-side assert")
    assert own_attempts(lab, "test_victim") == [("first", "failed"), ("fresh-worker", "passed")]


def test_a_loaded_torch_is_asked_whether_its_context_still_works(lab):
    lab.write("torch/__init__.py", "from torch import cuda")
    lab.write(
        "torch/cuda.py",
        "from fakegpu import cards as synchronize\ndef is_initialized(): return True",
    )
    lab.module("import torch\ndef test_async(): fakegpu.poison()\ndef test_next(): fakegpu.work()")
    result = lab.accel("-n", "1")
    result.expect(1, "left its device context poisoned", "1 test poisoned a device context")
    assert result.verdicts == {"test_async": "failed", "test_next": "passed"}
    assert lab.widths("test_next") == [2]


def test_settings_extend_the_table_of_faults(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.write("accelrun.toml", "[faults]\nout-of-memory = ['HeapFull']\npoisoned = ['wedged']")
    lab.module("""
        def test_wedges(): fakegpu.work(); raise OSError("wedged")
        def test_large():
            fakegpu.work()
            assert "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ, "HeapFull"
    """)
    assert lab.accel("-n", "1").verdicts == {"test_wedges": "failed", "test_large": "passed"}
    assert len({use["pid"] for use in lab.journal()}) == 3
