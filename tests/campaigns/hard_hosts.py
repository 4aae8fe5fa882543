"""Hard hosts: real PyTorch in a hung collective, 224 cores with little memory, and a real kill.

The pools and the cores are simulated. The memory limits are real cgroups, made below this process's
own, so it needs the right to make one, as root has.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path

import manycores

COLLECTIVE = """
    import os, time, pytest, torch, torch.distributed as dist, torch.multiprocessing as mp

    def never_joins():
        time.sleep(3600)

    def rank_main(rank, is_late):
        address = f"tcp://127.0.0.1:{os.environ['MASTER_PORT']}"
        dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2)
        if is_late and rank == 1:
            never_joins()
        total = torch.ones(1)
        dist.all_reduce(total)
        assert total.item() == 2
        dist.destroy_process_group()

    @pytest.mark.accel(devices=2)
    @pytest.mark.parametrize("is_late", [True, False])
    def test_reduces(is_late):
        second = mp.get_context("spawn").Process(target=rank_main, args=(1, is_late))
        second.start()
        rank_main(0, is_late)
        second.join()
        assert second.exitcode == 0
"""
MANY = """
    import time, pytest, torch

    CACHE = []  # The suite gathers 8 GiB in all, as with compiled kernels.

    @pytest.mark.parametrize("number", range(100))
    def test_sums(number):
        CACHE.append(torch.ones(1 << 20))
        assert torch.full((4 << 20,), float(number)).max().item() == number
        time.sleep(0.05)
"""
HUNGRY = """
    import time, pytest

    @pytest.mark.parametrize("number", range(4))
    def test_fills(number):
        ballast = bytearray(b"x") * (600 << 20)
        time.sleep(2)
"""


@contextlib.contextmanager
def cgroup(limit_mib: int) -> Iterator[Path]:
    listed = Path("/proc/self/cgroup").read_text()
    if own := re.search(r":memory:/(.*)", listed):
        parent, limit = Path("/sys/fs/cgroup/memory", own[1]), "memory.limit_in_bytes"
    else:
        parent, limit = Path("/sys/fs/cgroup", listed.partition("::/")[2].strip()), "memory.max"
    folder = parent / f"accelrun-bench-{os.getpid()}"
    folder.mkdir()
    try:
        (folder / limit).write_text(str(limit_mib << 20))
        yield folder
    finally:
        folder.rmdir()


def run(files: dict[str, str], prelude: str, *flags: str, **env: str) -> str:
    """`prelude` is a shell line that sets pytest's limits."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(textwrap.dedent(text))
        command = ["sh", "-c", f'{prelude} && exec "$@"', "sh", sys.executable, "-m", "pytest"]
        env = {**os.environ, "ACCELRUN_LOCK_DIR": f"{folder}/locks", **env}
        began = time.monotonic()
        done = subprocess.run(
            [*command, "--accel", *flags], cwd=folder, env=env, text=True, capture_output=True
        )
    print(f"{done.stdout}{done.stderr}exit {done.returncode} in {time.monotonic() - began:.0f} s\n")
    return done.stdout


def hung_collective() -> bool:
    out = run({"test_it.py": COLLECTIVE}, "true", "--accel-timeout=40", ACCELRUN_RIG="nvidia:2:16G")
    wanted = [
        "timed out after 40s",
        "in all_reduce",
        "never_joins (test_it.py",
        "1 failed, 1 passed",
    ]
    return all(text in out for text in wanted)


def many_cores() -> bool:
    files = {f"test_{number}.py": MANY for number in range(20)}
    with cgroup(4096) as folder:
        prelude = f"ulimit -n 1024 && echo $$ > {folder}/cgroup.procs"
        out = run(files, prelude, ACCELRUN_RIG="nvidia:8:80G", **manycores.environment(224))
    return "2000 passed" in out and "memory limit of 4 GiB: each" in out and "killed" not in out


def real_kill() -> bool:
    with cgroup(1024) as folder:
        prelude = f"echo $$ > {folder}/cgroup.procs"
        out = run({"test_it.py": HUNGRY}, prelude, "-n", "4", ACCELRUN_RIG="nvidia:4:16G")
    return "4 passed" in out and "after being killed for lack of host memory" in out


def main() -> int:
    checks = [hung_collective, many_cores, real_kill]
    held = {it.__name__: it() for it in checks if it.__name__ in (sys.argv[1:] or [it.__name__])}
    for name, holds in held.items():
        print(f"{name}: {'holds' if holds else 'FAILED'}")
    return not (held and all(held.values()))


if __name__ == "__main__":
    sys.exit(main())
