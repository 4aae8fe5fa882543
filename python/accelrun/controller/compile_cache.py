"""Where the workers' compile caches go, and which of them the suite has placed by itself."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Collection
from pathlib import Path

import pytest

from accelrun import _internals
from accelrun.controller.start import path_from
from accelrun.protocol import Caches, Launch

_JAX_FOLDER = "JAX_COMPILATION_CACHE_DIR"


def _mode(option: argparse.Namespace) -> str:
    return option.accel_cache or ("keep" if option.accel_cache_dir else "run")


def is_in_pytests_cache(option: argparse.Namespace) -> bool:
    return _mode(option) == "keep" and not option.accel_cache_dir


def caches(config: pytest.Config, option: argparse.Namespace, run_folder: Path) -> Caches | None:
    if _mode(option) == "off":
        return None
    if _mode(option) == "run":
        return Caches(folder=str(run_folder), keep=False)
    folder = path_from(config, option.accel_cache_dir) or _in_pytests_cache(config)
    return Caches(folder=folder, keep=True)


def _in_pytests_cache(config: pytest.Config) -> str:
    """The folder in pytest's cache that holds each plugin's own folder."""
    problem = "is switched off"
    if hasattr(config, "cache"):
        try:
            return str(config.cache.mkdir("accelrun").parent)
        except OSError as error:
            problem = f"cannot be written ({error})"
    raise pytest.UsageError(
        f"--accel-cache keep needs pytest's cache, which {problem}; or give --accel-cache-dir"
    )


def suite_variables(inherited: Collection[str]) -> list[str]:
    """The variables that the conftests have set so far, or have given a setting in place of."""
    names = {
        name
        for name, value in os.environ.items()
        if name not in inherited and not _internals.is_inductors_default(value)
    }
    jax_config = getattr(sys.modules.get("jax"), "config", None)
    if getattr(jax_config, "jax_compilation_cache_dir", None):
        names.add(_JAX_FOLDER)
    return sorted(names)


def warning_filters(launch: Launch) -> list[str]:
    """Filters for JAX's warnings about a half-written entry in accelrun's cache.

    JAX does not write an entry atomically. A worker that meets half of one warns and compiles by
    itself, which must not fail a suite that turns warnings into errors.
    """
    if launch.caches is None or _JAX_FOLDER in (*os.environ, *launch.suite_variables):
        return []
    return [
        f"ignore:Error {it} persistent compilation cache entry" for it in ("reading", "writing")
    ]
