"""Turns pytest's command line into the message that starts a run."""

from __future__ import annotations

import contextlib
import os
import sys

import pytest

from accelrun import options
from accelrun.protocol import Invocation, Launch, Outputs, Resume, ShardRequest, Start


def path_from(config: pytest.Config, name: str | None) -> str | None:
    """A path on the command line, which a conftest's `chdir` must not move."""
    return str(config.invocation_params.dir / name) if name else None


def shard_request(config: pytest.Config) -> ShardRequest | None:
    option = config.option
    if not option.accel_shard:
        return None
    return ShardRequest(text=option.accel_shard, history=path_from(config, option.accel_history))


def start_message(config: pytest.Config, launch: Launch, sys_path: list[str]) -> Start:
    """`sys_path` is as it was before the conftests loaded."""
    option = config.option
    seed = getattr(option, "randomly_seed", None)
    stepwise = 1 + option.stepwise_skip if getattr(option, "stepwise", False) else 0
    return Start(
        launch=launch,
        max_failures=max(option.maxfail or stepwise, 0),
        max_restarts=_max_restarts(config),
        keep_order=any(getattr(option, o, False) for o in ("failedfirst", "newfirst", "stepwise")),
        stepwise=bool(stepwise),
        keep_going_after_collection_errors=option.continue_on_collection_errors,
        uncaptured=option.capture == "no",
        strict=option.accel_strict,
        recheck=option.accel_recheck,
        isolate="test" if getattr(option, "forked", False) else option.accel_isolate,
        timeout=option.accel_timeout,
        retries=option.accel_retries or 0,
        history=path_from(config, option.accel_history) or _in_cache(config, "history.json"),
        outputs=Outputs(
            report=path_from(config, option.accel_report),
            html=path_from(config, option.accel_html),
            step_summary=path_from(config, os.environ.get("GITHUB_STEP_SUMMARY")),
            failures=_in_cache(config, "failures.json"),
            properties=bool(getattr(option, "xmlpath", None)),
        ),
        shard=shard_request(config),
        invocation=_invocation(config, sys_path),
        seeds=[f"--randomly-seed={seed}"] if isinstance(seed, int) else [],
        resume=_resume(config),
    )


def _resume(config: pytest.Config) -> Resume | None:
    if (journal := path_from(config, config.option.accel_resume)) is None:
        return None
    options.check_journal(config, config.option.accel_resume)
    return Resume(
        journal=journal,
        python_path=list(dict.fromkeys(map(os.path.abspath, sys.path))),
        ini_file=None if config.inipath is None else str(config.inipath),
    )


def _invocation(config: pytest.Config, sys_path: list[str]) -> Invocation:
    folder = str(config.invocation_params.dir)
    return Invocation(
        arguments=list(map(str, config.invocation_params.args)),
        folder=folder,
        root=str(config.rootpath),
        imports_from_folder=not {"", folder}.isdisjoint(sys_path),
        python=sys.version.split()[0],
    )


def _max_restarts(config: pytest.Config) -> int | None:
    text = getattr(config.option, "maxworkerrestart", None)
    if text is not None and not text.strip().isdecimal():
        raise pytest.UsageError(f"--max-worker-restart={text}: write a whole number from 0")
    return None if text is None else int(text)


def _in_cache(config: pytest.Config, name: str) -> str | None:
    if hasattr(config, "cache"):
        with contextlib.suppress(OSError):
            return str(config.cache.mkdir("accelrun") / name)
    return None
