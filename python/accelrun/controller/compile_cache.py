"""Where the workers' JAX compile cache goes."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import pytest

#: JAX does not write an entry atomically. A worker that meets half of one warns and compiles by
#: itself, which must not fail a suite that turns warnings into errors.
RACE_FILTERS = [
    f"ignore:Error {doing} persistent compilation cache entry" for doing in ("reading", "writing")
]


def folder(config: pytest.Config, mode: str, run_folder: Path) -> Path | None:
    # Once the conftests have loaded, a cache that one of them sets up shows here.
    jax_config = getattr(sys.modules.get("jax"), "config", None)
    configured = getattr(jax_config, "jax_compilation_cache_dir", None)
    if mode == "off" or configured or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return None
    if mode == "run":
        return run_folder / "jax"
    if not hasattr(config, "cache"):
        raise pytest.UsageError("--accel-cache keep needs pytest's cache, which is switched off")
    return config.cache.mkdir("accelrun-jax")
