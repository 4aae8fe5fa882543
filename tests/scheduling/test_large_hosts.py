"""Hosts with many cores, few descriptors or little memory."""

import sys

import manycores
import pytest

PIDS = """
    import resource
    @pytest.mark.parametrize("number", range({}))
    def test_it(number):
        fakegpu.note("test", limit=resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        time.sleep(0.1)
"""
CGROUP = "sys/fs/cgroup/job/memory"


def workers(lab):
    return len({entry["pid"] for entry in lab.journal("test")})


def under_limit(lab, flag, *arguments):
    script = f'ulimit {flag} && exec "$@"'
    return lab.run("sh", "-c", script, "sh", sys.executable, "-m", "pytest", "--accel", *arguments)


def cgroup(lab, limit_mib):
    lab.env["ACCELRUN_ROOT"] = str(lab.project / "root")
    lab.write("root/proc/self/cgroup", "0::/job\n")
    for name, text in {"max": limit_mib << 20, "current": 0, "events": "oom_kill 0"}.items():
        lab.write(f"root/{CGROUP}.{name}", f"{text}\n")


def test_the_run_raises_its_limit_of_open_files_and_tests_get_the_old_one(lab):
    lab.module(PIDS.format(14))
    under_limit(lab, "-Sn 64", "-n", "14").expect(0, "14 passed")
    assert {entry["limit"] for entry in lab.journal("test")} == {64} and workers(lab) > 10


def test_a_hard_limit_of_open_files_bounds_the_workers(lab):
    lab.module(PIDS.format(12))
    result = under_limit(lab, "-n 96", "-n", "12")
    result.expect(0, "; 4 workers (by the limit of 96 open files)", "12 passed")
    assert workers(lab) == 4


def test_one_test_on_many_cores_starts_few_workers(lab):
    lab.env.update(manycores.environment(224), ACCELRUN_RIG="nvidia:1:80G")
    lab.module("time.sleep(0.6)\ndef test_it(): pass")
    result = lab.accel("--accel-start=spawn").expect(0, "up to 224 workers (one for each core")
    assert int(result.out.partition("1 simulated nvidia device, ")[2].split()[0]) <= 3


@pytest.mark.parametrize(
    "source", ["PYTEST_XDIST_AUTO_NUM_WORKERS", "pytest_xdist_auto_num_workers"]
)
def test_xdists_caps_on_auto_hold(lab, source):
    if source.isupper():
        lab.env[source] = "1"
    else:
        lab.write("conftest.py", f"def {source}(config): return 1")
    lab.module(PIDS.format(4))
    lab.accel("-p", "xdist.plugin", "-n", "auto").expect(0, f"up to 1 worker (by {source})")
    assert workers(lab) == 1


def test_workers_are_bounded_by_what_they_use_of_a_cgroups_memory(lab):
    lab.env.update(manycores.environment(16))
    cgroup(lab, 1024)
    lab.module("    BALLAST = bytearray(b'x') * (250 << 20)" + PIDS.format(16))
    result = lab.accel().expect(0, "fewer if they do not fit in the cgroup's memory limit")
    result.expect(0, "up to 2 workers, by the cgroup's memory limit of 1 GiB: each was seen to use")
    assert workers(lab) <= 3


@pytest.mark.parametrize(("child", "is_bounded"), [("program", True), ("idle fork", False)])
def test_a_workers_memory_includes_what_its_children_own(lab, child, is_bounded):
    lab.env.update(manycores.environment(4))
    cgroup(lab, 1024)
    lab.module(f"""
        import multiprocessing
        BALLAST = bytearray(b'x') * (80 << 20)
        HOLD = "held = b'x' * (300 << 20); print(flush=True); input()"
        @pytest.fixture(scope="session", autouse=True)
        def children():
            if {child == "program"}:
                with subprocess.Popen([sys.executable, "-c", HOLD], stdin=-1, stdout=-1) as server:
                    yield server.stdout.readline()
            else:
                with multiprocessing.get_context("fork").Pool(4) as loaders: yield loaders
        @pytest.mark.parametrize("n", range(24))
        def test_a(n): time.sleep(0.2)
    """)
    result = lab.accel().expect(0, "24 passed")
    assert ("each was seen to use" in result.out) == is_bounded


def test_a_worker_that_the_kernel_kills_for_memory_is_named_and_its_test_runs_again(lab):
    cgroup(lab, 64 << 10)
    lab.module(f"""
        pytestmark = pytest.mark.accel(devices=2)
        @pytest.mark.accel(devices=0)
        def test_neighbour():
            fakegpu.note("beside")
            fakegpu.wait_for(lambda: fakegpu.noted("other"))
        @pytest.fixture(autouse=True)
        def beside(accel): fakegpu.wait_for(lambda: not accel.devices or fakegpu.noted("beside"))
        def killed(by_kernel):
            fakegpu.note("kill" if by_kernel else "other")
            with open(os.environ["FAKEGPU_JOURNAL"]) as journal:
                kills = journal.read().count('"kill"')
            with open("root/{CGROUP}.events", "w") as events:
                events.write(f"oom_kill {{kills}}")
            os.kill(os.getpid(), signal.SIGKILL)
        def test_once():
            if fakegpu.is_first(): killed(True)
        def test_always(): killed(True)
        def test_by_another_hand(): killed(False)
    """)
    result = lab.accel("-n", "2", "--accel-recheck=none")
    result.expect(1, "for lack of host memory while running test_it.py::test_always")
    result.expect(1, "SIGKILL (signal 9) while running test_it.py::test_by_another_hand")
    result.expect(1, "spares the retry:\n  test_it.py::test_once: worker")
    result.expect(1, "2 failed, 2 passed")
    assert len(lab.journal("kill", "test_always")) == 2
