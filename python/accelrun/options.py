"""The plugin's command-line options, which choose the role that a process plays."""

from __future__ import annotations

import argparse
import os

import pytest

#: The name of the plugin that plays this process's role, once it has one.
ROLE_PLUGIN = "accelrun-role"
#: Holds the path of what `accelrun replay` wants run.
REPLAY_VARIABLE = "ACCELRUN_REPLAY"
#: The options that only a run with workers can honour.
_OF_A_RUN = ("shard", "report", "html", "resume", "isolate", "timeout", "retries")
_NEED_ACCEL = (*_OF_A_RUN, "ranks", "launcher", "hosts")
_LISTING = ("collectonly", "showfixtures", "show_fixtures_per_test", "markers", "cacheshow")


def positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 65536")
    return int(text)


def _retries(text: str) -> int:
    if not text.isdecimal() or int(text) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 100")
    return int(text)


def add(parser: pytest.Parser) -> None:
    option = parser.getgroup("accelrun", "running on accelerators").addoption
    option("--accel", action="store_true", help="Run tests in parallel on leased devices.")
    option(
        "--no-accel",
        action="store_true",
        help="Switch --accel off, as when it is in addopts. -n 0 does the same.",
    )
    option(
        "--accel-workers",
        type=positive,
        metavar="N",
        help="How many workers; -n N means the same. "
        "Default: one for each core or each device, whichever is more, as far as memory allows.",
    )
    option(
        "--accel-per-device",
        type=positive,
        metavar="N",
        help="Run at most N workers on one device.",
    )
    option(
        "--accel-start",
        choices=["auto", "fork", "spawn"],
        default="auto",
        help="Fork workers after the slow imports where that is safe (auto, the default), "
        "make it an error where it is not (fork), or start each one anew (spawn).",
    )
    option(
        "--accel-isolate",
        choices=["test", "file"],
        help="Give each test, or each file, a fresh process.",
    )
    option(
        "--accel-timeout",
        metavar="TIME",
        help="Fail a test, with stacks, whose set-up, call and teardown take longer than this, "
        "such as 90s or 10m. A bare number is seconds, and 0 is no limit.",
    )
    option(
        "--accel-retries",
        type=_retries,
        metavar="N",
        help="Run a test that fails again, up to N times, each in a fresh process. "
        "If it passes then, it is reported as flaky, and passes.",
    )
    option(
        "--accel-ranks",
        type=positive,
        metavar="N",
        help="Run each test in N processes at once, as torchrun or mpiexec would.",
    )
    option(
        "--accel-launcher",
        choices=["torch", "mpi"],
        help="Start ranks with torchrun's variables (torch, the default), or through mpiexec.",
    )
    option(
        "--accel-hosts",
        metavar="A,B|slurm",
        help="The hosts over which a test may run, of which the first is this one. "
        "slurm takes the nodes of the job.",
    )
    option("--accel-vendor", metavar="VENDOR", help="Use this vendor's devices.")
    option(
        "--accel-require",
        metavar="VENDOR[:N]",
        help="Fail the run unless it has at least N devices of this vendor, as in nvidia:2.",
    )
    option(
        "--accel-strict",
        action="store_true",
        help="Fail the run if a test is skipped, unless allow-skips in accelrun.toml lists it.",
    )
    option(
        "--accel-default-devices",
        metavar="N|all",
        help="How many devices a test sees that declares no size. Default: all, as in plain "
        "pytest. With fewer, a test that skips runs again with all, and a pass stands.",
    )
    option(
        "--accel-recheck",
        choices=["all", "skips", "none"],
        default="all",
        help="With skips, a failure that came in other conditions than plain pytest's stands "
        "without a recheck. With none, so does a skip. Default: all.",
    )
    option(
        "--accel-variant",
        action="append",
        default=[],
        metavar="A,B",
        help="Run each selected test under each of these variants.",
    )
    option(
        "--accel-shard",
        metavar="I/N|auto",
        help="Run only the Ith of N parts, from 1. auto takes both numbers from the variables of "
        "GitLab, Buildkite, CircleCI or a Slurm array, or from SHARD and SHARDS.",
    )
    option(
        "--accel-report",
        metavar="FILE",
        help="Write a JSON report, for accelrun merge. {run} in its name becomes this run's id.",
    )
    option(
        "--accel-resume",
        metavar="FILE",
        help="Keep a journal of results in this file. If the same command is run again after a "
        "red or killed run, and nothing has changed, only the tests without a green result run.",
    )
    option("--accel-html", metavar="FILE", help="Write an HTML page of the run.")
    option(
        "--accel-history",
        metavar="FILE",
        help="The file that remembers each test's duration, devices and peak memory. "
        "Default: in pytest's cache.",
    )
    option(
        "--accel-cache",
        choices=["run", "keep", "off"],
        help="Share one JAX compile cache among this run's workers (run), keep every compiler's "
        "cache between runs (keep), or touch nothing (off). "
        "Default: keep with --accel-cache-dir, and otherwise run.",
    )
    option(
        "--accel-cache-dir",
        metavar="DIR",
        help="The folder in which compile caches are kept. Default: in pytest's cache.",
    )
    option(
        "--accel-policy",
        choices=["pin", "rotate"],
        help="Keep pytest-xdist, and give each of its workers one device (pin), "
        "or the pool with its own device first (rotate).",
    )


def stand_in_for_forked(config: pytest.Config, parser: pytest.Parser) -> None:
    """Adds `--forked`, so that suites written for pytest-forked need not have it installed."""
    if not hasattr(config.known_args_namespace, "forked"):
        help_text = "The same as --accel-isolate test."
        parser.getgroup("accelrun").addoption("--forked", action="store_true", help=help_text)


def apply_switch(options: argparse.Namespace) -> None:
    """Switches `--accel` off for `--no-accel` and `-n 0`, with the options that need it."""
    if options.no_accel or (options.accel and getattr(options, "numprocesses", None) == 0):
        options.accel, options.accel_variant = False, []
        for name in _NEED_ACCEL:
            setattr(options, f"accel_{name}", None)


def of_a_run(options: argparse.Namespace) -> list[str]:
    return [f"--accel-{name}" for name in _OF_A_RUN if getattr(options, f"accel_{name}")]


def only_lists(options: argparse.Namespace) -> bool:
    return any(getattr(options, name, False) for name in _LISTING)


def wants_debugger(options: argparse.Namespace) -> bool:
    has_flag = any(getattr(options, name, False) for name in ("usepdb", "trace"))
    return has_flag and not only_lists(options)


def check(options: argparse.Namespace) -> None:
    """Refuses options that do not go together."""
    if options.accel and options.accel_policy:
        raise pytest.UsageError("--accel schedules the tests itself; leave out --accel-policy")
    for name in _NEED_ACCEL:
        if (value := getattr(options, f"accel_{name}")) is not None and not options.accel:
            raise pytest.UsageError(f"--accel-{name} needs --accel")
        if value == "":
            raise pytest.UsageError(f"--accel-{name} was given an empty value")
    if options.accel_cache_dir == "":
        raise pytest.UsageError("--accel-cache-dir was given an empty value")
    if options.accel_variant and not options.accel:
        raise pytest.UsageError("--accel-variant needs --accel: each variant has its own workers")


def check_journal(config: pytest.Config, name: str) -> None:
    """Refuses a journal elsewhere as a separate word, which pytest would later take for a test."""
    folder = config.invocation_params.dir.resolve()
    if name in config.invocation_params.args and not (folder / name).resolve().is_relative_to(
        folder
    ):
        raise pytest.UsageError(f"for a journal in another folder, write --accel-resume={name}")


def is_inherited(config: pytest.Config) -> bool:
    """Whether a job under a lease started this pytest, and did not give it `--accel` itself."""
    return "ACCELRUN_LEASE" in os.environ and "--accel" not in config.invocation_params.args


def variants(options: argparse.Namespace) -> list[str]:
    names = (name.strip() for value in options.accel_variant for name in value.split(","))
    return list(dict.fromkeys(names))
