"""Sets up a host with a stand-in NVIDIA driver: fakegpu.py is its runtime, fakenvml.c its NVML.

    driver = Driver(lab.env, lab.home, cards=2)   # changes that environment: no rig, and this NVML
    driver.outsider(0, 9000)                      # MiB that no process in view holds; 0 frees them
    driver.spoil(1)                               # every use of that card fails from now on
    driver.lose(1)                                # NVML cannot reach it either
    driver.miscompute(1)                          # it gives wrong sums, and nothing says so
    driver.remap(1)                               # NVML says that a row remap is pending
    driver.remap(1, failed=True)                  # or that one has failed
    driver.count_errors(1, 3)                     # it counts three ECC errors, and the card works
    driver.deny(1)                                # NVML may not open it, and CUDA skips it
    driver.slow(1)                                # NVML takes 0.3 s to tell its memory
    driver.stick("start")                         # that call into NVML blocks
    driver.crash("start")                         # or ends its process with SIGSEGV
    lab.accel(env={"CUDA_VISIBLE_DEVICES": fakegpu.uuid(1)})

With `slices=N`, card 0 is cut into N equal MIG slices, numbered from `fakegpu.FIRST_SLICE`, and
`one_instance=True` puts them into one GPU instance. With `nvml=False` the pool is a rig, so memory
runs out just the same but accelrun cannot see it. With `numa=True` the cards are NUMA nodes, as on
a GH200. With `unified=True` NVML tells no memory, as on a GB10.
"""

from __future__ import annotations

import functools
import hashlib
import os
import subprocess
import tempfile
from collections.abc import MutableMapping
from pathlib import Path

HERE = Path(__file__).resolve().parent
ECC = "CUDA error: uncorrectable ECC error encountered"


def library() -> Path:
    return compiled("fakenvml.c", "libnvidia-ml.so.1")


def install(env: MutableMapping[str, str]) -> Path:
    """Moves this NVML from LD_LIBRARY_PATH into the folder ACCELRUN_ROOT, and gives that folder."""
    root = Path(env["ACCELRUN_ROOT"])
    (root / "usr/lib").mkdir(parents=True)
    (root / "usr/lib" / library().name).symlink_to(library())
    del env["LD_LIBRARY_PATH"]
    return root


@functools.cache
def compiled(source_name: str, name: str) -> Path:
    """Compiles a library once for each version of its source."""
    source = HERE / source_name
    version = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    built = HERE.parent.parent / "target" / "standin" / version / name
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        # Tests that run side by side must not load a file that is half written.
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            draft = Path(folder, built.name)
            subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-o", draft, source], check=True)
            draft.replace(built)
    return built


class Faults:
    """What can go wrong on a host, given its driver's folder."""

    def __init__(self, state: Path) -> None:
        self.state = state

    def _write(self, name: str, text: str = "") -> None:
        draft = self.state / f"draft.{name}"
        draft.write_text(text)
        draft.replace(self.state / name)

    def outsider(self, card: int, mib: int) -> None:
        self._write(f"memory.{card}.0", str(mib))

    def spoil(self, card: int, error: str = ECC) -> None:
        """NVML counts an ECC error. Of any other it knows nothing."""
        self._write(f"bad.{card}", error)
        if error == ECC:
            self.count_errors(card, 1)

    def count_errors(self, card: int, errors: int = 1) -> None:
        self._write(f"ecc.{card}", str(errors))

    def lose(self, card: int) -> None:
        self.spoil(card, "CUDA error: unknown error")
        self._write(f"lost.{card}")

    def miscompute(self, card: int) -> None:
        self._write(f"wrong.{card}")

    def remap(self, card: int, failed: bool = False) -> None:
        self._write(f"{'unmapped' if failed else 'remap'}.{card}")

    def deny(self, card: int) -> None:
        self._write(f"denied.{card}")

    def slow(self, card: int) -> None:
        self._write(f"slow.{card}")

    def stick(self, call: str) -> None:
        """`call` is "start", "use", "health" or "shutdown"."""
        self._write(f"stuck.{call}")

    def crash(self, call: str) -> None:
        self._write(f"crash.{call}")


class Driver(Faults):
    def __init__(
        self,
        env: MutableMapping[str, str],
        folder: Path,
        cards: int = 2,
        *,
        mib: int = 16384,
        context_mib: int = 512,
        reserved_mib: int = 0,
        slices: int = 0,
        one_instance: bool = False,
        numa: bool = False,
        unified: bool = False,
        nvml: bool = True,
    ) -> None:
        super().__init__(folder / "driver")
        self.state.mkdir(parents=True, exist_ok=True)
        env.update(
            FAKEGPU_STATE=str(self.state),
            FAKEGPU_CARDS=str(cards),
            FAKEGPU_MIB=str(mib),
            FAKEGPU_CONTEXT_MIB=str(context_mib),
            FAKEGPU_RESERVED_MIB=str(reserved_mib),
            FAKEGPU_SLICES=str(slices),
            FAKEGPU_ONE_INSTANCE=str(int(one_instance)),
            FAKEGPU_NUMA=str(int(numa)),
            FAKEGPU_UNIFIED=str(int(unified)),
        )
        if nvml:
            env.pop("ACCELRUN_RIG", None)
            paths = [str(library().parent), env.get("LD_LIBRARY_PATH")]
            env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
        else:
            env["ACCELRUN_RIG"] = f"nvidia:{cards}:{mib}M"
