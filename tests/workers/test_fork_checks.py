"""No snapshot follows the suite's native code, and none is taken where a watch may be blind."""

import json
import subprocess
import sysconfig
from pathlib import Path

import manycores
import pytest
from fork_lab import conftest, imports, library, values_of_two
from lab import require

READS_MASK = """
    #include <Python.h>
    static int first;
    __attribute__((constructor)) static void load(void) {
        first = atoi(getenv("CUDA_VISIBLE_DEVICES") ?: "0");
    }
    int card(void) { return first; }
    static PyObject *get(PyObject *self, PyObject *none) { return PyLong_FromLong(first); }
    static PyMethodDef methods[] = {{"card", get, METH_NOARGS}, {0}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "own", 0, -1, methods};
    PyObject *PyInit_own(void) { return PyModule_Create(&module); }
"""
#: Where the library lies, and how the suite loads it.
LOADS = {
    "ctypes": ("../elsewhere", "import ctypes; own = ctypes.CDLL('../elsewhere/own.so')"),
    "extension": ("../elsewhere", "sys.path.append(os.path.abspath('../elsewhere')); import own"),
    "through a library": ("build", "from loader import own"),
    "installed from the project": ("site-packages", "import own"),
}


def build(lab, folder, installed_from):
    require(Path(sysconfig.get_path("include"), "Python.h").exists(), "Python's headers")
    (lab.project / folder).mkdir(exist_ok=True)
    library(lab, "own-1.dist-info/direct_url.json", json.dumps({"url": installed_from}))
    lab.write("site-packages/own-1.dist-info/RECORD", "own.so,,")
    command = ["cc", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), "-o"]
    source = lab.write("own.c", READS_MASK)
    subprocess.run([*command, f"{folder}/own.so", source], cwd=lab.project, check=True)


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("case", LOADS)
def test_the_suites_native_code_reads_each_workers_own_mask(lab, case, place):
    folder, load = LOADS[case]
    build(lab, folder, lab.project.as_uri())
    lab.write("site-packages/loader.py", "import ctypes; own = ctypes.CDLL('build/own.so')")
    conftest(lab, **{place: load})
    cards, result = values_of_two(lab, "conftest.own.card()")
    assert sorted(cards) == [0, 1]
    is_named = "own.so" in result.out and "load it in a fixture" in result.out
    assert (imports(lab) == 1, is_named) == (place == "after", place == "before")


def test_another_projects_native_code_is_shared(lab):
    build(lab, "site-packages", "file:///wheels/own.whl")
    conftest(lab, before="import own")
    values_of_two(lab, "0", "--accel-start=fork")
    assert imports(lab) == 1


@pytest.mark.parametrize(
    "probe", ["import torch_xla.core", "__import__('importlib').import_module('torch_xla')"]
)
@pytest.mark.parametrize("is_installed", [False, True])
def test_a_runtime_stops_sharing_only_if_it_is_installed(lab, probe, is_installed):
    library(lab, "prober.py", f"try: {probe}\nexcept ImportError: pass")
    if is_installed:
        lab.write("site-packages/torch_xla/__init__.py", "")
    conftest(lab, before="import prober")
    _, result = values_of_two(lab, "0")
    is_named = "prober.py:1 imported torch_xla" in result.out
    assert (imports(lab) > 1, is_named) == (is_installed, is_installed)


def test_a_librarys_own_generator_draws_anew_in_each_fork(lab):
    code = "import random\nfree, fixed = random.Random(), random.Random(1)\n"
    library(lab, "names.py", code + "free.random(), random.random()\nimport slow")
    lab.write("site-packages/slow.py", "import time; time.sleep(0.2)")
    conftest(lab, before="import names")
    draws = "[conftest.names.free.random(), conftest.names.fixed.random()]"
    (one, other), _ = values_of_two(lab, draws, "--accel-start=fork")
    assert one[0] != other[0] and one[1] == other[1] and imports(lab) == 1


def test_the_functions_of_random_stay_the_objects_that_an_import_saw(lab):
    conftest(lab, before="SEED = random.seed")
    values, _ = values_of_two(lab, "conftest.SEED is conftest.random.seed", "--accel-start=fork")
    assert values == [True, True]


def test_a_worker_that_sees_no_device_is_no_template_for_one_that_does(lab):
    lab.write("accelrun.toml", "[variants.x]")
    conftest(lab)
    lab.module("""
        @pytest.mark.accel(devices=0)
        def test_blind(): pass
        @pytest.mark.accel(devices=1, last=True)
        def test_sees(): pass
    """)
    result = lab.accel("-n", "1", "--accel-variant=x").expect(0, "2 passed")
    assert imports(lab) == 3 and "forked)" not in result.out


def test_a_thread_count_that_the_suite_has_set_stays(lab):
    lab.env.update(manycores.environment(2))
    conftest(lab, before="import numpy, threadpoolctl; threadpoolctl.threadpool_limits(1)")
    lab.module("""
        import threadpoolctl
        @pytest.mark.accel(devices=2)
        def test_a():
            assert os.environ["OPENBLAS_NUM_THREADS"] == "2"
            assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
    """)
    lab.accel("-n", "2", "--accel-isolate=test").expect(0, "1 passed")


#: Code that makes a private name unlike what accelrun knows, and the words of the warning.
CHANGES = {
    "imports": (
        """
        import importlib._bootstrap as it
        it.Renamed, code = it._ModuleLockManager, it._find_and_load.__code__
        names = tuple("Renamed" if n.endswith("LockManager") else n for n in code.co_names)
        it._find_and_load.__code__ = code.replace(co_names=names)
        """,
        "importlib's module locks in Python",
    ),
    "seeds": (
        "import random, _random\nrandom.Random.seed = _random.Random.seed",
        "random.Random.gauss_next in Python",
    ),
    "pytest": (
        """
        import pathlib, pytest
        def lack(self): raise AttributeError
        pytest.TempPathFactory.getbasetemp = lambda _: pathlib.Path.cwd()
        pytest.TempPathFactory._given_basetemp = property(lack, lambda *_: None)
        """,
        "TempPathFactory._given_basetemp in pytest",
    ),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_private_name_that_has_changed_is_named_and_workers_are_spawned(lab, case):
    code, words = CHANGES[case]
    library(lab, "sitecustomize.py", code)
    conftest(lab)
    lab.module("@pytest.mark.accel(devices=1)\ndef test_a(): pass")
    result = lab.accel().expect(0, "1 passed", f"warning: forks rely on {words}")
    assert "forked)" not in result.out and "each worker repeats" not in result.out
    lab.accel("--accel-start=fork").expect(4, words)
