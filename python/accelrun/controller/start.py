"""Turns pytest's command line into the message that starts a run."""

from __future__ import annotations

import contextlib
import os

import pytest

from accelrun.protocol import Launch, Outputs, ShardRequest, Start


def path_from(config: pytest.Config, name: str | None) -> str | None:
    """A path on the command line, which a conftest's `chdir` must not move."""
    return str(config.invocation_params.dir / name) if name else None


def shard_request(config: pytest.Config) -> ShardRequest | None:
    option = config.option
    if not option.accel_shard:
        return None
    return ShardRequest(text=option.accel_shard, history=path_from(config, option.accel_history))


def start_message(config: pytest.Config, launch: Launch) -> Start:
    option = config.option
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
        history=_history_file(config),
        outputs=Outputs(
            report=path_from(config, option.accel_report),
            html=path_from(config, option.accel_html),
            step_summary=path_from(config, os.environ.get("GITHUB_STEP_SUMMARY")),
            properties=bool(getattr(option, "xmlpath", None)),
        ),
        shard=shard_request(config),
    )


def _max_restarts(config: pytest.Config) -> int | None:
    text = getattr(config.option, "maxworkerrestart", None)
    if text is not None and not text.strip().isdecimal():
        raise pytest.UsageError(f"--max-worker-restart={text}: write a whole number from 0")
    return None if text is None else int(text)


def _history_file(config: pytest.Config) -> str | None:
    history = path_from(config, config.option.accel_history)
    if history is None and hasattr(config, "cache"):
        with contextlib.suppress(OSError):
            history = str(config.cache.mkdir("accelrun") / "history.json")
    return history
