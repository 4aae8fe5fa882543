"""The row of a CI job that has nothing from the one before but the folder of kept caches."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import runs
from racing import Suite, race, ratio

TESTS = """
import pytest
import torch
import torch.nn.functional as F

FUNCTIONS = {
    "softmax": lambda x: torch.softmax(x * 2, dim=1),
    "layer_norm": lambda x: F.layer_norm(x, (64,)) + x,
    "gelu": lambda x: F.gelu(x) * x,
    "logsumexp": lambda x: torch.logsumexp(x + 1, dim=0),
    "variance": lambda x: x.var(dim=1).sqrt(),
    "swiglu": lambda x: F.silu(x[:, :32]) * x[:, 32:],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiled_equals_eager(name):
    x = torch.linspace(-2, 2, 32 * 64).reshape(32, 64)
    torch.testing.assert_close(torch.compile(FUNCTIONS[name])(x), FUNCTIONS[name](x))
"""


def kept_cache(folder: Path) -> None:
    kept, suite = folder / "kept", Suite(folder)

    def job() -> float:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            checkout, home, temporary = (Path(scratch, it) for it in ("checkout", "home", "tmp"))
            for fresh in (checkout, home, temporary):
                fresh.mkdir()
            (checkout / "test_compiled.py").write_text(TESTS)
            env = {"HOME": str(home), "TMPDIR": str(temporary), "ACCELRUN_RIG": "cpu:1"}
            env["XDG_CACHE_HOME"] = str(home / ".cache")
            run = runs.pytest(checkout, ["--accel", f"--accel-cache-dir={kept}"], env)
        assert run.code == 0, run.output
        return suite.check(run)

    def first_job() -> float:
        shutil.rmtree(kept, ignore_errors=True)
        return job()

    median = race(3, first_job=first_job, second_job=job)
    size = sum(path.stat().st_size for path in kept.rglob("*") if path.is_file())
    print(f"  {size >> 20} MiB are kept")
    ratio("second job / first job", median["second_job"] / median["first_job"], "at most 0.5")


ROWS: dict[str, Callable[[Path], None]] = {"kept-cache": kept_cache}
