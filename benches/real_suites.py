"""The rows whose suites pay for imports. Each peer gets accelrun's compile cache and threads."""

from __future__ import annotations

import os
import runpy
import shutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import runs
from racing import CORES, FORGET, ONE_DEVICE, ROOT, Suite, race, ratio

WITHOUT = ("-p", "no:accelrun")
RIG = {"ACCELRUN_RIG": "nvidia:4:16G"}
SLEEPS = "import time; time.sleep(3)"
TORCH = "import torch"


def threads(workers: int | str) -> dict[str, str]:
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    return dict.fromkeys(names, str(max(int(CORES) // int(workers), 1)))


def cache_env(cache: Path) -> dict[str, str]:
    return {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def peers_env(folder: Path, workers: int | str) -> dict[str, str]:
    """What accelrun sets for so many workers on shared devices, with an empty compile cache."""
    shutil.rmtree(cache := folder / "peers-cache", ignore_errors=True)
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    return threads(workers) | cache_env(cache) | sharing


def with_cache(
    suite: Suite, folder: Path, *flags: str, env: Mapping[str, str], keep: bool = False
) -> Callable[[], float]:
    """A peer whose processes share a JAX compile cache, which is empty at first unless kept."""
    cache = folder / "peers-cache"
    run = suite(*WITHOUT, *flags, env={**env, **cache_env(cache)})

    def timed() -> float:
        if not keep:
            shutil.rmtree(cache, ignore_errors=True)
        return run()

    return timed


def mixed(folder: Path, imports: str, target: str, unmarked_too: bool = False) -> None:
    source = runpy.run_path(str(ROOT / "tests" / "helpers" / "mixed_suite.py"))["source"]
    env = {"ACCELRUN_RIG": "nvidia:4", "FAKEGPU_CARDS": "4", "FAKEGPU_JOURNAL": os.devnull}
    env["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests" / "standin"), str(folder)])
    (folder / "library.py").write_text(imports)
    (folder / "pin.py").write_text(
        "import os\n"
        "os.environ['CUDA_VISIBLE_DEVICES'] = os.environ.get('PYTEST_XDIST_WORKER', '')[2:]\n"
    )
    marked, unmarked = folder / "marked", folder / "unmarked"
    for project in (marked, unmarked):
        project.mkdir()
        (project / "conftest.py").write_text("import library")
        (project / "test_mixed.py").write_text(source(marked=project is marked))
    suite = Suite(marked)

    def two_passes() -> float:
        pinned = [*WITHOUT, "-p", "pin", "-n", "4", "-k", "_on_1"]
        narrow = runs.pytest(marked, pinned, env | threads(4))
        wide = runs.pytest(marked, [*WITHOUT, "-k", "not _on_1"], env)
        both = narrow.verdicts | wide.verdicts
        return suite.check(runs.Run(narrow.seconds + wide.seconds, narrow.code, both, ""))

    def without_markers(*flags: str) -> Callable[[], float]:
        return lambda: suite.check(runs.pytest(unmarked, ["--accel", FORGET, *flags], env))

    ours = {"marked": suite("--accel", env=env)}
    if unmarked_too:
        ours |= {"unmarked": without_markers(), "unmarked_on_one": without_markers(ONE_DEVICE)}
    ours["marked"]()
    median = race(3, "", two_passes=two_passes, **ours)
    for name in ours:
        ratio(f"{name} / two_passes", median[name] / median["two_passes"], target)


def write_torch_suite(folder: Path, tests: int, body: str = "pass") -> None:
    (folder / "conftest.py").write_text(TORCH)
    (folder / "test_torch.py").write_text(
        "import os, pathlib, time, pytest, torch\n"
        f"@pytest.mark.parametrize('n', range({tests}))\n"
        f"def test_sum(n):\n    assert torch.ones(n).sum() == n\n    {body}\n"
    )


def one_test(folder: Path) -> None:
    write_torch_suite(folder, 2, "assert n == 0")
    for verdict, n in [("passing", 0), ("failing", 1)]:
        suite = Suite(folder, [f"test_torch.py::test_sum[{n}]"])
        suite("--accel", env=RIG)()
        median = race(9, plain=suite(*WITHOUT), accelrun=suite("--accel", env=RIG))
        ratio(f"{verdict}: accelrun / plain", median["accelrun"] / median["plain"], "at most 1.15")


def few(folder: Path) -> None:
    """No test of optax skips for want of devices, so four are added that do."""
    (folder / "accelrun.toml").write_text("host-devices = true")
    (folder / "test_wide.py").write_text(
        "import jax, pytest\n"
        "@pytest.mark.parametrize('n', range(4))\n"
        "def test_psum(n):\n"
        "    if jax.device_count() < 4: pytest.skip('needs 4 devices')\n"
        "    sums = jax.pmap(lambda x: jax.lax.psum(x + n, 'i'), 'i')(jax.numpy.arange(4))\n"
        "    assert sums[0] == 6 + 4 * n\n"
    )
    by_hand = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    ours = {"JAX_PLATFORMS": "cpu", "ACCELRUN_RIG": "cpu:4"}
    modules = ["test_wide.py", "--pyargs", "optax.projections"]
    for how, selection in [("by file", []), ("by -k", ["-k", "psum or projection"])]:
        suite = Suite(folder, [*modules, *selection])
        median = race(
            5,
            plain=with_cache(suite, folder, env=by_hand),
            accelrun=suite("--accel", FORGET, env=ours),
            on_one=suite("--accel", FORGET, ONE_DEVICE, env=ours),
        )
        for name in ("accelrun", "on_one"):
            ratio(f"{how}: {name} / plain", median[name] / median["plain"], "at most 1")


def isolate(folder: Path) -> None:
    write_torch_suite(folder, 200)
    suite, flags = Suite(folder), ("--accel", "--accel-isolate=test")
    median = race(3, spawn=suite(*flags, "--accel-start=spawn"), fork=suite(*flags))
    ratio("spawn / fork", median["spawn"] / median["fork"], "15")


def memory(folder: Path) -> None:
    """Once eight tests run at once, the first adds up every process that has this folder open."""
    (folder / "meet.py").write_text(
        "import contextlib, os, pathlib, re, time\n"
        "def wait_until(is_time):\n"
        "    while not is_time(): time.sleep(0.05)\n"
        "def meet(n):\n"
        "    here, total = pathlib.Path('meeting'), 0\n"
        "    (here / str(n)).touch()\n"
        "    wait_until(lambda: len(os.listdir(here)) >= 8)\n"
        "    if n == 0:\n"
        "        for process in pathlib.Path('/proc').glob('[0-9]*'):\n"
        "            with contextlib.suppress(OSError):\n"
        "                if os.readlink(process / 'cwd') == os.getcwd():\n"
        "                    sizes = (process / 'smaps_rollup').read_text()\n"
        "                    total += int(re.search(r'Pss: +(\\d+)', sizes)[1])\n"
        "        (here / 'kib').write_text(str(total))\n"
        "    wait_until((here / 'kib').exists)\n"
    )
    write_torch_suite(folder, 8, "__import__('meet').meet(n)")
    suite, meeting = Suite(folder), folder / "meeting"

    def summed_pss(*flags: str, env: Mapping[str, str]) -> float:
        shutil.rmtree(meeting, ignore_errors=True)
        meeting.mkdir()
        suite("-n", "8", *flags, env=env)()
        return int((meeting / "kib").read_text()) / 1024

    xdist = partial(summed_pss, *WITHOUT, env=threads(8))
    median = race(3, "MiB", xdist=xdist, accelrun=partial(summed_pss, "--accel", env=RIG))
    ratio("accelrun / xdist", median["accelrun"] / median["xdist"], "at most 0.5")


def files(folder: Path) -> None:
    for number in range(2000):
        tests = "".join(f"def test_{n}():\n    assert {n} < 5\n" for n in range(5))
        (folder / f"part{number // 100}").mkdir(exist_ok=True)
        (folder / f"part{number // 100}" / f"test_{number}.py").write_text(tests)
    suite = Suite(folder, ["-n", "4"])
    suite("--accel", env=RIG)()
    median = race(3, xdist=suite(*WITHOUT), accelrun=suite("--accel", FORGET, env=RIG))
    ratio("accelrun / xdist", median["accelrun"] / median["xdist"], "at most 1")


def optax_cpu(folder: Path) -> None:
    optax, cpu = Suite(folder, runs.OPTAX), {"JAX_PLATFORMS": "cpu"}
    xdist, ours = ("-n", CORES, "--dist", "worksteal"), ("--accel", "--accel-vendor=cpu")
    median = race(
        3,
        xdist=with_cache(optax, folder, *xdist, env=cpu | threads(CORES)),
        first_run=optax(*ours, FORGET, env=cpu),
        history=optax(*ours, env=cpu),
    )
    for name, target in [("first_run", "1.05"), ("history", "1.15")]:
        ratio(f"xdist / {name}", median["xdist"] / median[name], target)


def optax_gpu(folder: Path) -> None:
    if not shutil.which("nvidia-smi"):
        sys.exit("this row needs an NVIDIA GPU")
    optax, env = Suite(folder, runs.OPTAX), {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | threads(16)
    xdist, ours = ("-n", "16", "--dist", "worksteal"), ("--accel", "--accel-require=nvidia")

    def with_kept_cache() -> float:
        optax(*ours, "--accel-cache=keep")()
        return optax(*ours, "--accel-cache=keep")()

    median = race(
        3,
        serial=optax(*WITHOUT),
        xdist=with_cache(optax, folder, *xdist, env=env),
        xdist_kept_cache=with_cache(optax, folder, *xdist, env=env, keep=True),
        first_run=optax(*ours, FORGET),
        history=optax(*ours),
        history_and_keep=with_kept_cache,
    )
    for peer, name, target in [
        ("serial", "first_run", "2"),
        ("xdist", "first_run", "1.2"),
        ("xdist", "history", "1.4"),
        ("xdist_kept_cache", "history_and_keep", "above 1"),
    ]:
        ratio(f"{peer} / {name}", median[peer] / median[name], target)


ROWS: dict[str, Callable[[Path], None]] = {
    "mixed": partial(mixed, imports="", target="at most 0.85"),
    "mixed-import": partial(mixed, imports=SLEEPS, target="at most 0.62", unmarked_too=True),
    "mixed-torch": partial(mixed, imports=TORCH, target="at most 0.65", unmarked_too=True),
    "one-test": one_test,
    "few": few,
    "isolate": isolate,
    "memory": memory,
    "files": files,
    "optax-cpu": optax_cpu,
    "optax-gpu": optax_gpu,
}
