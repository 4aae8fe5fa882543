"""What workers ask of PyTorch, JAX and CuPy, and the caps that they give them.

The frameworks are stand-ins with the same names and the same refusals as the real ones.
"""

import sys

import pytest
from fork_lab import conftest, imports, library

JAX_NAMES = ["XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"]
TORCH_NAMES = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
ASSIGN = "os.environ[{name!r}] = {value!r}"
DEFAULT = "os.environ.setdefault({name!r}, {value!r})"
IF_UNSET = "if not os.getenv({name!r}): os.environ.update({name}={value!r})"
THREE_NEEDS = """
    import conftest
    needs = [dict(memory="4G"), dict(memory="8G"), dict(devices=1)]
    cases = [pytest.param(n, marks=pytest.mark.accel(**it)) for n, it in enumerate(needs)]
    @pytest.mark.parametrize("n", cases)
    def test_a(n):
        assert conftest.read() == conftest.AT_IMPORT
        fakegpu.note("had", values=[n, *conftest.read()])
"""


def seen_by_tests(lab, code, names, *flags):
    """The values of these variables in a test with 4 GiB, one with 8, and one with a device."""
    read = f"def read(): return [os.environ.get(name) for name in {names}]\nAT_IMPORT = read()"
    conftest(lab, before=code, after=read)
    lab.module(THREE_NEEDS)
    lab.accel("-n", "1", "--accel-isolate=test", *flags).expect(0, "3 passed")
    return [values for _, *values in sorted(it["values"] for it in lab.journal("had"))]


@pytest.mark.parametrize("way", [ASSIGN, DEFAULT])
@pytest.mark.parametrize("name", JAX_NAMES)
def test_jax_has_its_cap_under_the_one_name_that_the_suite_uses(lab, name, way):
    seen = seen_by_tests(lab, way.format(name=name, value=".9"), JAX_NAMES)
    assert seen == [[it if n == name else None for n in JAX_NAMES] for it in ("0.25", "0.5", ".9")]


def test_a_fixture_that_sets_jaxs_other_name_takes_the_caps_place(lab):
    lab.module(f"""
        @pytest.mark.accel(memory="4G")
        def test_a(monkeypatch):
            monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", ".1")
            assert [os.environ.get(name) for name in {JAX_NAMES}] == [None, ".1"]
    """)
    lab.accel().expect(0, "1 passed")


@pytest.mark.parametrize(
    ("name", "way", "start"),
    [
        *((TORCH_NAMES[0], way, "auto") for way in (ASSIGN, DEFAULT, IF_UNSET)),
        (TORCH_NAMES[0], ASSIGN, "spawn"),
        (TORCH_NAMES[2], ASSIGN, "auto"),
    ],
)
def test_pytorch_has_both_its_cap_and_the_suites_settings(lab, name, way, start):
    own = "expandable_segments:True"
    library(lab, "torch.py", "")
    code = way.format(name=name, value=own) + "\nimport torch"
    values = [f"{own},per_process_memory_fraction:{it}" for it in ("0.25", "0.5")]
    expected = [[it if n == name else None for n in TORCH_NAMES] for it in (*values, own)]
    assert seen_by_tests(lab, code, TORCH_NAMES, "--accel-start", start) == expected


@pytest.mark.parametrize(("version", "is_capped"), [("2.9.1+cu128", False), ("2.10.0", True)])
@pytest.mark.parametrize("program", ["python", "script", "shell"])
def test_exec_gives_a_cap_only_to_a_pytorch_that_takes_one(lab, program, version, is_capped):
    library(lab, f"torch-{version}.dist-info/METADATA", f"Name: torch\nVersion: {version}")
    show = "import os; print(os.getenv('PYTORCH_CUDA_ALLOC_CONF'))"
    lab.write("script", f"#!{sys.executable}\n{show}").chmod(0o755)
    command = {
        "python": [sys.executable, "-c", show],
        "script": ["./script"],
        "shell": ["sh", "-c", "python3 script"],
    }
    result = lab.accelrun("exec", "--memory=4G", "--", *command[program]).expect(0)
    assert ("per_process_memory_fraction" in result.out) == is_capped
    assert ("is not capped" in result.err) != is_capped


JAX_BRIDGE = """
    import os, threading, types
    _backends, _backend_lock = {}, threading.Lock()
    def start(): _backends[os.environ.get("BACKEND", "cpu")] = None
    def backends_are_initialized(): return bool(_backends)
    def local_devices():
        cards = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        return [types.SimpleNamespace(platform=next(iter(_backends))) for _ in cards]
    def process_count(): return 1
"""
USES_JAX = """
    @pytest.mark.accel(devices={devices}, isolate="test")
    @pytest.mark.parametrize("n", range(2))
    def test_a(n): import jax; jax.start()
"""


def jax(lab, bridge=JAX_BRIDGE, devices=1):
    library(lab, "jax/_src/xla_bridge.py", bridge)
    lab.write("site-packages/jax/__init__.py", "from jax._src.xla_bridge import start")
    lab.module(USES_JAX.format(devices=devices))


@pytest.mark.parametrize(
    ("env", "devices", "is_wrong"),
    [
        ({}, 1, True),
        ({"JAX_PLATFORMS": "cpu"}, 1, False),
        ({"BACKEND": "gpu"}, 1, False),
        ({}, 0, False),
    ],
)
def test_jax_that_falls_back_to_the_cpu_is_named(lab, env, devices, is_wrong):
    jax(lab, devices=devices)
    result = lab.accel("--accel-start=spawn", env=env).expect(0, "2 passed")
    assert result.out.count("warning: JAX ran on the CPU") == is_wrong
    lab.accel("--accel-require=nvidia:2", env=env).expect(int(is_wrong), "2 passed")


@pytest.mark.parametrize("name", ["_backend_lock", "backends_are_initialized"])
def test_a_jax_whose_insides_have_changed_is_not_forked(lab, name):
    jax(lab, JAX_BRIDGE.replace(name, "renamed"))
    conftest(lab, after="import jax")
    result = lab.accel("-n", "1", env={"BACKEND": "gpu"})
    result.expect(0, "2 passed", f"warning: forks rely on jax._src.xla_bridge.{name}")
    assert imports(lab) == 3 and "forked)" not in result.out
    lab.accel("--accel-start=fork").expect(4, name, "--accel-start spawn")


TORCH = """
    import os, types, fakegpu
    version = types.SimpleNamespace(cuda="13.0")
    contexts, broken = set(), set()
    class _C:
        def _cuda_getDeviceCount(): return 2
        def _cuda_hasPrimaryContext(device): return device in contexts
    class cuda:
        def is_initialized(): return bool(contexts)
        def synchronize(device=0):
            fakegpu.note("synchronized", device=device)
            if device in broken: raise RuntimeError("CUDA error: device-side assert triggered")
"""


def test_only_the_devices_that_have_a_context_are_checked(lab):
    library(lab, "torch.py", TORCH)
    lab.module("""
        import torch
        def test_uses(): torch.contexts.add(1)
        def test_breaks(): torch.broken.add(1)
    """)
    result = lab.accel("-n", "1", "--accel-recheck=none").expect(1, "context poisoned")
    assert result.verdicts == {"test_uses": "passed", "test_breaks": "failed"}
    assert {entry["device"] for entry in lab.journal("synchronized")} == {1}


def test_a_pytorch_whose_insides_have_changed_is_not_forked(lab):
    library(lab, "torch.py", TORCH.replace("_cuda_getDeviceCount", "renamed"))
    lab.module("import torch\n@pytest.mark.accel(devices=1)\ndef test_a(): pass")
    result = lab.accel().expect(0, "1 passed", "forks rely on torch._C._cuda_getDeviceCount")
    assert "forked)" not in result.out


def test_cupy_on_rocm_is_asked_once_it_has_opened_the_driver(lab):
    library(lab, "cupy_backends/cuda/api/driver.py", "def ctxGetCurrent(): raise RuntimeError")
    cupy = """
        from types import SimpleNamespace as Names
        import fakegpu, cupy_backends.cuda.api.driver
        broken = []
        def synchronize():
            if broken: raise RuntimeError("hipErrorIllegalAddress")
        def get_default_memory_pool():
            fakegpu.note("asked")
            return Names(total_bytes=lambda: 512 << 20)
        runtime = Names(is_hip=True, getDeviceCount=lambda: 2, deviceSynchronize=synchronize)
        cuda = Names(runtime=runtime)
    """
    lab.write("site-packages/cupy.py", cupy)
    lab.module("""
        import cupy
        def test_leaves_it_alone(): pass
        def test_starts():
            assert not os.path.exists(os.environ["FAKEGPU_JOURNAL"])
            cupy.driver = open("kfd", "w")
        def test_breaks(): cupy.broken.append(True)
    """)
    result = lab.accel("-n", "1", "--accel-recheck=none", "--accel-report=run.json")
    result.expect(1, "1 failed, 2 passed", "context poisoned: RuntimeError: hipErrorIllegal")
    assert '"peak_memory_mib":512' in (lab.project / "run.json").read_text().replace(" ", "")
