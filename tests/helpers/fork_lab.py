"""Suites that behave as if they imported a framework, for the tests of forked workers."""

import textwrap

#: It notes each import of itself, and takes long enough for a snapshot to be worth taking.
HEAVY = """
import os, time
SETTING = os.environ.get("HEAVY_SETTING")
with open(os.environ["FAKEGPU_JOURNAL"] + ".imports", "a") as imports:
    print(os.environ.get("PYTEST_XDIST_TESTRUNUID", "controller"), file=imports)
time.sleep(0.4)
"""
#: Two tests in two processes, on a device each. They end with the given body.
PAIR = """
@pytest.mark.accel(devices=1, isolate="test")
@pytest.mark.parametrize("n", range(2))
def test_pair(n, accel, request, tmp_path):
    import conftest
    fakegpu.note("met")
    while len([line for line in open(os.environ["FAKEGPU_JOURNAL"]) if '"met"' in line]) < 2:
        time.sleep(0.01)
    fakegpu.note("value", value={value}, mask=os.environ["CUDA_VISIBLE_DEVICES"])
"""


def conftest(lab, before="", after=""):
    lab.write("heavy.py", HEAVY)
    parts = [
        "import os, random, socket, subprocess, sys, tempfile, threading, time, fakegpu",
        textwrap.dedent(before),
        "import heavy",
        textwrap.dedent(after),
    ]
    lab.write("conftest.py", "\n".join(parts))


def library(lab, name, text):
    """A module that counts as installed."""
    lab.write(f"site-packages/{name}", text)
    lab.env["PYTHONPATH"] += f":{lab.project}/site-packages"


def imports(lab):
    """How often workers have imported the heavy module."""
    lines = (lab.home / "journal.imports").read_text().split()
    return len(lines) - lines.count("controller")


def values_of_two(lab, value, *flags):
    """What an expression gives in two workers that run at once, and the run's result."""
    lab.module(PAIR.format(value=value))
    result = lab.accel("-n", "2", *flags).expect(0, "2 passed")
    return [entry["value"] for entry in lab.journal("value")], result
