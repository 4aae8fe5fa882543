"""Checks `accelrun abi` against published wheels whose skew is known, and times the largest pair.

The counts were taken with readelf. The wheels, about 2.3 GB, are kept in the folder that is given.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

GROW_POD = "c10::SmallVectorBase<unsigned int>::grow_pod({}, unsigned long, unsigned long)"
MEMORY_LIMIT_MIB = 500
# The machine, the provider, and how many symbols each consumer misses.
TABLE = [
    ("x86_64", "mlx_cpu-0.29.0", {"mlx-0.29.0": 0, "mlx-0.29.1": 2, "mlx-0.28.0": 5}),
    ("x86_64", "mlx_cpu-0.29.1", {"mlx-0.29.0": 1}),
    ("aarch64", "torch-2.4.1", {"torchvision-0.19.1": 0, "torchvision-0.18.1": 5}),
    ("aarch64", "torch-2.3.1", {"torchvision-0.18.1": 0, "torchvision-0.19.1": 6}),
    ("aarch64", "torch-2.4.1", {"torchaudio-2.4.1": 0, "torchaudio-2.3.1": 6}),
    ("aarch64", "torch-2.6.0", {"torchaudio-2.6.0": 0, "torchaudio-2.5.1": 14}),
    ("aarch64", "torch-2.5.1", {"torchaudio-2.5.1": 0, "torchaudio-2.6.0": 15}),
    ("x86_64", "torch-2.4.1", {"torch_xla-2.4.0": 0, "torch_xla-2.3.0": 9}),
    ("x86_64", "torch-2.3.1", {"torch_xla-2.3.0": 0, "torch_xla-2.4.0": 6}),
]


def wheel(folder: Path, release: str, machine: str) -> Path:
    pattern = f"{release}-*{machine}.whl"
    if not any(folder.glob(pattern)):
        tags = ("manylinux1", "manylinux2014", "manylinux_2_28", "manylinux_2_35")
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        command += ["--only-binary=:all:", "--python-version=3.11", f"--dest={folder}"]
        command += [f"--platform={tag}_{machine}" for tag in tags]
        subprocess.run([*command, release.replace("-", "==")], check=True)
    return next(folder.glob(pattern))


def abi(wheels: list[Path]) -> tuple[Any, int, float, float]:
    """The report, the exit code, the seconds, and the peak memory in MiB."""
    began = time.monotonic()
    with subprocess.Popen(["accelrun", "abi", "--json", *wheels], stdout=subprocess.PIPE) as child:
        assert child.stdout
        report = json.load(child.stdout)
        _, status, usage = os.wait4(child.pid, 0)
    code = os.waitstatus_to_exitcode(status)
    return report, code, time.monotonic() - began, usage.ru_maxrss / 1024


def unzip(wheels: list[Path]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        for path in wheels:
            subprocess.run(["unzip", "-qo", path, "-d", scratch], check=True)
        return time.monotonic() - began


def largest_pair_holds(folder: Path) -> bool:
    pair = [wheel(folder, release, "x86_64") for release in ("torch-2.4.1", "torch_xla-2.3.0")]
    runs = [abi(pair) for _ in range(3)]
    seconds, peak = statistics.median(run[2] for run in runs), max(run[3] for run in runs)
    twins = {it["demangled"]: it["nearest"] for it in runs[0][0]["missing"]}
    twin = twins.get(GROW_POD.format("void*")) or {}
    unzipping = unzip(pair)
    print(f"grow_pod's nearest: {twin.get('demangled')}")
    print(f"abi: {seconds:.1f} s (median of 3), {peak:.0f} MiB at most; unzip: {unzipping:.1f} s")
    is_named: bool = twin.get("demangled") == GROW_POD.format("void const*")
    return is_named and seconds < unzipping and peak < MEMORY_LIMIT_MIB


def main(folder: Path) -> int:
    if not shutil.which("unzip"):
        sys.exit("install unzip, which the time is compared with")
    holds = True
    for machine, provider, consumers in TABLE:
        for consumer, expected in consumers.items():
            pair = [wheel(folder, release, machine) for release in (provider, consumer)]
            report, code, seconds, peak = abi(pair)
            found = len(report["missing"])
            right = (found, code) == (expected, min(expected, 1))
            holds &= right
            print(
                f"{'ok' if right else 'WRONG':6}{machine:8}{provider:15}{consumer:19}"
                f"{found:3} missing, {expected:2} expected {seconds:5.1f} s {peak:4.0f} MiB",
                flush=True,
            )
    return 0 if largest_pair_holds(folder) and holds else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
