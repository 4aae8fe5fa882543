"""A forked worker behaves as a spawned one would, and the slow imports are made once."""

import subprocess

import pytest
from fork_lab import conftest, imports, library, values_of_two
from lab import ONE, alive

MASK = "os.environ['CUDA_VISIBLE_DEVICES']"
HERE = "os.environ.get('CUDA_VISIBLE_DEVICES', '')"
IN_WORKERS = "'PYTEST_XDIST_TESTRUNUID' in os.environ"


@pytest.mark.parametrize(("start", "count"), [("auto", 1), ("fork", 1), ("spawn", 3)])
def test_workers_share_one_import_and_each_has_its_own_lease(lab, start, count):
    conftest(lab, before="os.environ['HEAVY_SETTING'] = 'first'")
    own = "[fakegpu.cards(), accel.ports, os.environ['MASTER_PORT'], str(tmp_path.parent), "
    own += "os.environ['PYTEST_XDIST_WORKER'], request.config.workerinput['workerid'], "
    (one, other), result = values_of_two(
        lab, own + "conftest.heavy.SETTING]", "--accel-start", start
    )
    assert all(a != b for a, b in zip(one[:-1], other[:-1], strict=True))
    assert one[-1] == other[-1] == "first"
    assert ("forked)" in result.out) == (start != "spawn")
    assert imports(lab) == 1 if count == 1 else imports(lab) >= count


def test_an_import_by_a_test_module_is_shared_too(lab):
    conftest(lab)
    lab.write("conftest.py", "")
    lab.module(
        "import heavy\nCOUNT = fakegpu.count()\ndef test_a(): assert COUNT == fakegpu.count()"
    )
    lab.accel(ONE, "--accel-start=fork").expect(0, "1 passed", "forked)")
    assert imports(lab) == 1


#: Code that gives each worker a `VALUE` of its own, and what the summary says of it.
OWN_VALUES = {
    "mask": (f"VALUE = {HERE}", "conftest.py:2 read CUDA_VISIBLE_DEVICES"),
    "mask as bytes": ("VALUE = str(os.getenvb(b'CUDA_VISIBLE_DEVICES'))", "read CUDA_VISIBLE"),
    "name": ("VALUE = os.getenv('PYTEST_XDIST_WORKER')", "read PYTEST_XDIST_WORKER"),
    "port": ("VALUE = os.environ.setdefault('MASTER_PORT', '1')", "read MASTER_PORT"),
    "runtime": ("VALUE = fakegpu.cards()", "read CUDA_VISIBLE_DEVICES"),
    "copy": ("VALUE = os.environ.copy()", "conftest.py:2 read the whole environment"),
    "text": ("VALUE = str(os.environ)", "read the whole environment"),
    "JSON": ("import json; VALUE = json.dumps(dict(os.environ))", "the whole environment"),
    "part of a walk": (
        "VALUE = [v.split(',') for k, v in os.environ.items() if k.startswith('CUDA_VIS')]",
        "read the whole environment",
    ),
    "child": ("VALUE = subprocess.getoutput('echo $CUDA_VISIBLE_DEVICES')", "ran sh"),
    "pid": ("VALUE = os.getpid()", "read its process id"),
    "uuid": ("import uuid; VALUE = uuid.uuid4().hex", "asked for random bytes"),
    "random": ("VALUE = random.random()", "before conftest.py:3 drew a random number"),
    "generator": ("VALUE = random.Random().random()", "conftest.py:2 made a random generator"),
    "NumPy": ("import numpy.random; VALUE = numpy.random.rand()", "drew a random number"),
    "temporary name": ("VALUE = tempfile.mktemp()", "or a name for one"),
    "pid by a library": (
        "import multiprocessing; VALUE = multiprocessing.current_process().pid",
        "conftest.py:2 read its process id",
    ),
    "pid by a file": ("VALUE = open('/proc/self/stat').read().split()[0]", "read /proc/self/stat"),
    "folder": ("VALUE = tempfile.mkdtemp()", "made a temporary file or folder"),
    "free port": ("s = socket.create_server(('127.0.0.1', 0)); VALUE = s.getsockname()", "socket"),
}


@pytest.mark.parametrize("case", OWN_VALUES)
def test_what_is_read_after_the_import_is_each_workers_own(lab, case):
    conftest(lab, after=OWN_VALUES[case][0])
    value = "conftest.VALUE" + "['CUDA_VISIBLE_DEVICES']" * (case == "copy")
    (one, other), result = values_of_two(lab, value)
    assert one != other
    assert imports(lab) == 1 and "each worker repeats" not in result.out


@pytest.mark.parametrize("case", OWN_VALUES)
def test_what_is_read_before_the_import_is_named_with_a_cure(lab, case):
    code, words = OWN_VALUES[case]
    conftest(lab, before=code)
    value = "conftest.VALUE" + "['CUDA_VISIBLE_DEVICES']" * (case == "copy")
    (one, other), result = values_of_two(lab, value)
    assert one != other
    result.expect(0, "most of all `import heavy`", words, "import the slow modules before that")


def test_under_fork_an_import_that_cannot_be_shared_is_an_error(lab):
    conftest(lab, before=f"VALUE = {HERE}")
    lab.module("def test_a(): fakegpu.work()")
    lab.accel("--accel-start=fork").expect(4, "--accel-start fork", "`import heavy`", "hint:")
    assert not lab.journal()


@pytest.mark.parametrize(
    "walk",
    [
        "{k[5:]: v for k, v in os.environ.items() if k.startswith('TQDM_')}",
        "len(dict(os.environ))",
        "sorted(os.environ)",
    ],
)
def test_a_librarys_walk_over_the_environment_that_keeps_nothing_spoils_nothing(lab, walk):
    library(lab, "walks.py", f"import os\nKEPT = {walk}")
    conftest(lab, before="import walks, logging; logging.warning('has the process id')")
    (one, other), _ = values_of_two(lab, MASK, "--accel-start=fork")
    assert one != other and imports(lab) == 1


def test_what_a_library_asks_for_its_own_use_spoils_nothing(lab):
    code = "import os, random, socket, subprocess\n"
    code += "random.random(), os.getpid(), socket.socket().close(), subprocess.run('uname')"
    library(lab, "curious.py", code)
    conftest(lab, before="import curious")
    (one, other), _ = values_of_two(lab, "conftest.random.random()", "--accel-start=fork")
    assert one != other and imports(lab) == 1


def test_a_plugins_entry_for_a_worker_is_that_workers_own(lab):
    hooks = """
        import pytest
        @pytest.hookimpl(optionalhook=True)
        def pytest_configure_node(node): node.workerinput["database"] = os.urandom(8).hex()
        def pytest_configure(config):
            global VALUE
            VALUE = getattr(config, "workerinput", {}).get("database")
    """
    conftest(lab, after=hooks)
    (one, other), _ = values_of_two(lab, "conftest.VALUE", "-p", "xdist")
    assert one and other and one != other and imports(lab) == 1


#: What a library does as it is imported, an expression that is true if that works, and the words.
HAZARDS = {
    "thread": (
        "import threading, time\n"
        "it = threading.Thread(target=time.sleep, args=(600,), daemon=True, name='pump')\n"
        "it.start()",
        "it.is_alive()",
        "the thread pump was running",
    ),
    "native thread": (
        "import ctypes, os\nc = ctypes.CDLL(None)\n"
        "c.pthread_create(ctypes.byref(ctypes.c_ulong()), None, c.pause, None)\nit = os",
        "it.listdir('/proc/self/task')[1:]",
        "a native thread",
    ),
    "pipe": ("import os\nit = os.pipe()", "it", "pipe:["),
    "device": ("it = open('/dev/full')", "it", "/dev/full was open"),
    "shared memory": ("import mmap\nit = mmap.mmap(-1, 8)", "it.read_byte() == 0", "shared memory"),
    "lock": (
        "import fcntl\nit = open(__file__)\nfcntl.flock(it, fcntl.LOCK_SH)",
        "it",
        "hazard.py was open",
    ),
    "temporary folder": (
        "import tempfile, pathlib\nkept = tempfile.TemporaryDirectory()\n"
        "it = pathlib.Path(kept.name, 'mine')",
        "it.touch(exist_ok=False) is None",
        "hazard.py:2 made",
    ),
    "environment": ("import os\nit = os.environ.copy()", "it", "hazard.py:2 kept a copy"),
    "own status": ("it = open('/proc/self/status')", "it", "/status was open"),
    "alarm": ("import signal as it\nit.alarm(600)", "it.alarm(0)", "an alarm was set"),
}


@pytest.mark.parametrize("case", HAZARDS)
@pytest.mark.parametrize("place", ["before", "after"])
def test_no_snapshot_comes_after_what_a_fork_would_lose_or_share(lab, case, place):
    code, check, words = HAZARDS[case]
    library(lab, "hazard.py", code)
    conftest(lab, **{place: "import hazard"})
    values, result = values_of_two(lab, f"bool(conftest.hazard.{check})")
    assert values == [True, True]
    assert (imports(lab) == 1, words in result.out) == (place == "after", place == "before")


def test_a_driver_that_native_code_has_started_is_noticed(lab):
    source = """
        #include <unistd.h>
        static int owner;
        int cuInit(int flags) { if (!owner) owner = getpid(); return owner == getpid() ? 0 : 3; }
        int cuDeviceGetCount(int *count) { *count = 1; return owner ? 0 : 3; }
    """
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "../libcuda.so.1"]
    subprocess.run([*build, lab.write("cuda.c", source)], cwd=lab.project, check=True)
    torch = """
        import ctypes, os
        driver = ctypes.CDLL("../libcuda.so.1")
        def is_available(): return os.getenv("PYTORCH_NVML_BASED_CUDA_CHECK") or driver.cuInit(0)
    """
    library(lab, "torch.py", torch)
    conftest(lab, before="import torch", after="torch.is_available(); import slower")
    lab.write("slower.py", "import time; time.sleep(1)")
    codes, result = values_of_two(lab, "conftest.torch.driver.cuInit(0)")
    assert codes == [0, 0] and imports(lab) == 1
    result.expect(0, "`import slower`, because conftest.py:4 had started CUDA;", "in a fixture")
    assert "NVML" not in result.out


def test_a_mask_that_a_framework_reads_is_blamed_on_the_line_that_called_it(lab):
    library(lab, "torch.py", f"import os\ndef device_count(): return len({HERE})")
    conftest(lab, before="import torch; torch.device_count()")
    _, result = values_of_two(lab, "0")
    result.expect(0, "because conftest.py:2 read CUDA_VISIBLE_DEVICES")


def test_open_files_and_captured_output_are_each_workers_own(lab):
    lab.write("data", "0123456789")
    conftest(lab, before="FILE = open('data', 'rb', buffering=0); FILE.read(2)")
    value = "[conftest.FILE.read(3).decode(), print(n, 'of mine'), os.system(f'echo {n} too >&2')]"
    values, result = values_of_two(lab, value, "-rP")
    assert [value[0] for value in values] == ["234", "234"] and imports(lab) == 1
    for section in result.out.split(" test_pair[")[1:]:
        said = [line for line in section.splitlines() if line.endswith(("of mine", "too"))]
        assert said == [f"{section[0]} of mine", f"{section[0]} too"]


def test_a_fork_has_the_descriptors_that_a_spawned_worker_has(lab):
    lab.module("""
        def test_a():
            import re
            links = (f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd"))
            names = [os.readlink(link) for link in links if os.path.lexists(link)]
            names = [re.sub(r"accelrun-\\w+|tmp\\w+ |\\d+", "", name) for name in names]
            fakegpu.note("open", names=sorted(names))
    """)
    for start in ("fork", "spawn"):
        lab.accel("--accel-isolate=test", "--accel-start", start).expect(0)
    forked, spawned = (entry["names"] for entry in lab.journal("open"))
    assert forked == spawned and any(name.endswith("/locks") for name in forked)


def test_faulthandler_writes_to_the_forks_own_output(lab):
    conftest(lab)
    lab.module("def test_dies(): import ctypes; ctypes.string_at(0)\ndef test_z(): pass")
    result = lab.accel("-n", "1").expect(1, "forked)", "Fatal Python error", "in test_dies")
    assert result.verdicts == {"test_dies": "failed", "test_z": "passed"}


@pytest.mark.parametrize("is_seeded", [False, True])
def test_random_numbers_differ_unless_the_suite_has_chosen_a_seed(lab, is_seeded):
    seeds = "random.seed(7); numpy.random.seed(7); torch.manual_seed(7)" * is_seeded
    library(
        lab,
        "torch.py",
        """
        import os
        class default_generator:
            value = 1234
            def seed(): default_generator.value = os.urandom(8).hex()
        def manual_seed(seed): default_generator.value = seed
        def initial_seed(): return default_generator.value
        """,
    )
    conftest(lab, before=f"import numpy.random, torch; {seeds}")
    draws = (
        "[conftest.random.random(), conftest.numpy.random.rand(), conftest.torch.initial_seed()]"
    )
    (one, other), _ = values_of_two(lab, draws)
    assert [a == b for a, b in zip(one, other, strict=True)] == [is_seeded] * 3
    assert imports(lab) == 1


def test_a_thread_pool_has_the_size_that_a_spawned_worker_would_get(lab):
    conftest(lab, before="import numpy, threadpoolctl")
    lab.module("""
        @pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.accel(devices=n)) for n in (1, 2)])
        def test_a(n):
            import threadpoolctl
            sizes = {str(pool["num_threads"]) for pool in threadpoolctl.threadpool_info()}
            assert sizes == {os.environ["OPENBLAS_NUM_THREADS"]}
    """)  # noqa: E501
    lab.accel("-n", "2").expect(0, "2 passed")
    assert imports(lab) == 1


def test_a_setting_that_an_import_has_read_gets_a_snapshot_for_each_value(lab):
    lab.write("accelrun.toml", "host-devices = true")
    conftest(lab, before="FLAGS = os.environ.get('XLA_FLAGS')")
    lab.module("""
        import conftest
        @pytest.mark.parametrize("n", range(3))
        class TestBoth:
            @pytest.mark.accel(devices=1)
            def test_one(self, n): assert conftest.FLAGS.endswith("count=1")
            @pytest.mark.accel(devices=2)
            def test_two(self, n): assert conftest.FLAGS.endswith("count=2")
    """)
    lab.accel("-n", "1", "--accel-isolate=test").expect(0, "6 passed")
    assert imports(lab) == 2


def test_each_variant_has_a_snapshot_of_its_own(lab):
    variants = (f"[variants.{v}]\nenv = {{ HEAVY_SETTING = '{v}' }}\n" for v in "xy")
    lab.write("accelrun.toml", "".join(variants) + "proof = 'took y'")
    conftest(lab)
    lab.module("""
        import heavy
        print("took", heavy.SETTING)
        @pytest.mark.parametrize("n", range(3))
        def test_a(n, accel): assert heavy.SETTING == accel.variant
    """)
    lab.accel("-n", "1", "--accel-variant=x,y", "--accel-isolate=test").expect(0, "6 passed")
    assert imports(lab) == 3


def test_a_forbidden_line_of_an_import_fails_every_isolated_test(lab):
    lab.write("accelrun.toml", "[variants.x]\nforbid = 'slow path'")
    lab.module("print('slow path')\ndef test_a(): pass\ndef test_b(): pass")
    lab.accel("-n", "1", "--accel-variant=x", "--accel-isolate=test").expect(1, "2 failed")


def test_coverage_of_forks_is_combined(lab):
    conftest(lab)
    lab.write("product.py", "def f(n):\n    if n:\n        return 1\n    return 0")
    lab.module("import product", "test_imports.py")
    flags = ("-p", "pytest_cov", "--cov=product", "--cov-fail-under=100")
    values, _ = values_of_two(lab, "__import__('product').f(n)", *flags)
    assert sorted(values) == [0, 1] and imports(lab) == 1


@pytest.mark.parametrize("start", ["auto", "fork"])
def test_a_fork_whose_framework_sees_other_devices_is_discarded(lab, start):
    library(
        lab,
        "torch.py",
        """
        import ctypes
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        COUNT = len((getenv(b"CUDA_VISIBLE_DEVICES") or b"").split(b","))
        class cuda:
            used = False
            def is_initialized(): return cuda.used
            def device_count(): return COUNT
            def synchronize(): pass
        """,
    )
    conftest(lab, before="import torch")
    lab.module("""
        @pytest.mark.accel(devices=1)
        @pytest.mark.parametrize("n", range(3))
        def test_a(n):
            import torch
            torch.cuda.used = True
            assert torch.cuda.device_count() == 1
    """)
    result = lab.accel("-n", "1", "--accel-start", start, "--accel-report=run.json")
    words = "PyTorch in a forked worker did not see its lease"
    if start == "fork":
        result.expect(4, words)
    else:
        result.expect(0, "3 passed", words, "later workers were spawned")
        assert "interrupted" not in result.out
        lab.accelrun("merge", "run.json").expect(0, "3 passed")


def test_an_id_that_exists_only_on_more_devices_does_not_stop_a_fork(lab):
    lab.module("""
        @pytest.mark.parametrize("card", range(fakegpu.count()))
        def test_a(card): pass
    """)
    ids = [f"test_it.py::test_a[{card}]" for card in range(2)]
    lab.accel(ONE, "-n", "2", *ids).expect(0, "2 passed", "forked)")


def test_the_collector_loads_the_conftests_while_the_controller_does(lab):
    meet = f"""
        names = ["controller", "collector"][:: -1 if {IN_WORKERS} else 1]
        open(names[0], "w").close()
        while not os.path.exists(names[1]): time.sleep(0.01)
    """
    conftest(lab, before=meet)
    lab.module("def test_a(): pass")
    lab.accel().expect(0, "1 passed")


def test_a_conftest_may_rely_on_what_the_controllers_has_done(lab):
    rely = f"""
        if {IN_WORKERS}:
            was_built = os.path.exists("built")
            open("tried", "w").close()
            assert was_built
        else:
            while not os.path.exists("tried"): time.sleep(0.01)
            open("built", "w").close()
    """
    conftest(lab, before=rely)
    lab.module("def test_a(): pass")
    assert "warning" not in lab.accel().expect(0, "1 passed").out


def test_nothing_is_left_when_the_controller_ends_before_the_run(lab):
    conftest(lab, before=f"if {IN_WORKERS}: fakegpu.note('early'); time.sleep(600)")
    wait = "while not os.path.exists(os.environ['FAKEGPU_JOURNAL']): time.sleep(0.01)"
    lab.write("conftest.py", (lab.project / "conftest.py").read_text() + wait)
    lab.accel("--no-such-option").expect(4, "--no-such-option")
    assert not alive(lab.journal("early")[0]["pid"])
    assert not list((lab.home / "tmp").glob("accelrun-*"))
