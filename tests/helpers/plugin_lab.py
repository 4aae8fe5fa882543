"""Runs a lab's project with chosen plugins, where pytest-xdist is installed and where it is not."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest

#: `make test-plugins` keeps it out of the environment itself.
XDIST = Path(sys.prefix) / "xdist"
#: The end of a test's body, with which it fails under a guess of one device, and is widened.
NEEDS_TWO = "fakegpu.work(); fakegpu.use(1)"
VARIANTS = "[variants.x]\nenv = { PATH_TAKEN = 'x' }\n[variants.y]\nenv = { PATH_TAKEN = 'y' }"


@pytest.fixture(
    params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["alone", "with xdist"]
)
def load(request, lab):
    """Loads plugins by the names that they have when pytest finds them itself."""
    assert Path(importlib.util.find_spec("xdist").origin).is_relative_to(XDIST)
    lab.env["FAKEGPU_CARDS"] = "2"
    if request.param:
        lab.env["PYTHONPATH"] += f":{XDIST}"

    def load(*names):
        names = ["xdist", *names] if request.param else names
        lab.env["PYTEST_ADDOPTS"] = " ".join(f"-p {name}" for name in names)

    return load


def counts(result):
    return re.findall(r"\d+ [a-z]+", re.findall(r"^=+ (.*) in [\d.]+s", result.out, re.M)[-1])


def same_as_plain(lab, *arguments, accel=()):
    plain, ours = lab.pytest(*arguments), lab.accel(*arguments, *accel)
    assert (ours.code, counts(ours)) == (plain.code, counts(plain)), ours.text
    assert ours.verdicts == plain.verdicts
    return ours
