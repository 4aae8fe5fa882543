"""The plugin's command-line options."""

from __future__ import annotations

import argparse

import pytest


def positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 65536")
    return int(text)


def add(parser: pytest.Parser) -> None:
    option = parser.getgroup("accelrun", "running on accelerators").addoption
    option("--accel", action="store_true", help="Run tests in parallel on leased devices.")
    option(
        "--accel-workers",
        type=positive,
        metavar="N",
        help="How many workers; -n N means the same. "
        "Default: up to the usable cores or the devices, whichever are more.",
    )
    option("--accel-per-device", type=positive, metavar="N", help="Most workers on one device.")
    option("--accel-vendor", metavar="VENDOR", help="Use this vendor's devices.")
    option("--accel-require", metavar="VENDOR[:N]", help="Fail unless this pool is there.")
    option(
        "--accel-strict",
        action="store_true",
        help="Fail the run for any skip that allow-skips does not list.",
    )
    option(
        "--accel-variant",
        action="append",
        default=[],
        metavar="A,B",
        help="Run each selected test under each of these variants.",
    )
    option("--accel-shard", metavar="I/N", help="Run only the Ith of N parts, from 1.")
    option("--accel-report", metavar="FILE", help="Write a JSON report, for accelrun merge.")
    option("--accel-html", metavar="FILE", help="Write a page with the run's timeline.")
    option(
        "--accel-history",
        metavar="FILE",
        help="Where to remember durations, widths and peak memory. Default: pytest's cache.",
    )
    option(
        "--accel-cache",
        choices=["run", "keep", "off"],
        default="run",
        help="Share one JAX compile cache among this run's workers (run, the default), "
        "keep it between runs too (keep), or touch nothing (off).",
    )
    option(
        "--accel-policy",
        choices=["pin", "rotate"],
        help="Keep pytest-xdist, and give each of its workers one device (pin), "
        "or the pool with its own device first (rotate).",
    )


def variants(options: argparse.Namespace) -> list[str]:
    names = (name.strip() for value in options.accel_variant for name in value.split(","))
    return list(dict.fromkeys(names))
