"""Turns pytest's command line into the message that starts a run."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import sys
from pathlib import Path

import pytest

from accelrun import _pytest_compat as compat
from accelrun._record import Record
from accelrun.protocol import Outputs, ShardRequest, Start

#: Nearly all that a worker allocates while it starts lives on, so it looks for garbage seldom.
_BOOT = (
    "import gc, sys; usual = gc.get_threshold(); gc.set_threshold(100_000); sys.path[:] = {path}; "
    "from accelrun.worker.main import main; sys.exit(main(int(sys.argv[1]), usual))"
)


class RunOptions(Record):
    """What can no longer be read from pytest once the run starts."""

    #: The number that the user gave.
    workers: int | None
    #: That number, or the binary's default.
    worker_limit: int
    dist: str
    #: As it was before any conftest changed it.
    sys_path: list[str]


def path_from(config: pytest.Config, name: str | None) -> str | None:
    """A path on the command line, which a conftest's `chdir` must not move."""
    return str(config.invocation_params.dir / name) if name else None


def shard_request(config: pytest.Config) -> ShardRequest | None:
    option = config.option
    if not option.accel_shard:
        return None
    return ShardRequest(text=option.accel_shard, history=path_from(config, option.accel_history))


def start_message(
    config: pytest.Config, run: RunOptions, uid: str, folder: Path, cache: Path | None
) -> Start:
    option = config.option
    stepwise = 1 + option.stepwise_skip if getattr(option, "stepwise", False) else 0
    torch = next(iter(importlib.metadata.distributions(name="torch")), None)
    return Start(
        command=_worker_command(config, run.sys_path),
        folder=str(folder),
        workers=run.workers,
        per_device=option.accel_per_device,
        max_failures=max(option.maxfail or stepwise, 0),
        keep_order=any(getattr(option, o, False) for o in ("failedfirst", "newfirst", "stepwise")),
        keep_going_after_collection_errors=option.continue_on_collection_errors,
        uncaptured=option.capture == "no",
        strict=option.accel_strict,
        recheck=option.accel_recheck,
        history=_history_file(config),
        cache=None if cache is None else str(cache),
        selective=_selects_few(config),
        torch=None if torch is None else torch.version,
        uid=uid,
        outputs=Outputs(
            report=path_from(config, option.accel_report),
            html=path_from(config, option.accel_html),
            step_summary=path_from(config, os.environ.get("GITHUB_STEP_SUMMARY")),
            properties=bool(getattr(option, "xmlpath", None)),
        ),
        shard=shard_request(config),
    )


def _worker_command(config: pytest.Config, sys_path: list[str]) -> list[str]:
    unbuffered = ["-u"] if config.option.capture == "no" else []
    boot = _BOOT.format(path=ascii(sys_path))
    return [sys.executable, *compat.interpreter_flags(), *unbuffered, "-c", boot]


def _history_file(config: pytest.Config) -> str | None:
    history = path_from(config, config.option.accel_history)
    if history is None and hasattr(config, "cache"):
        with contextlib.suppress(OSError):
            history = str(config.cache.mkdir("accelrun") / "history.json")
    return history


def _selects_few(config: pytest.Config) -> bool:
    option = config.option
    return bool(
        option.keyword
        or option.accel_variant
        or getattr(option, "lf", False)
        or "accel" in option.markexpr
        or all("::" in argument for argument in config.args)
    )
