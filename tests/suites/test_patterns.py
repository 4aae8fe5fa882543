"""The limits on the patterns in the settings."""

import json
import re
import resource

import pytest

COSTLY = [rf"\w{{100}}{number}" for number in range(1000)]


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def run(lab, settings):
    lab.write("accelrun.toml", settings)
    lab.module("def test_it(): assert False")
    return lab.accel("-n", "1", preexec_fn=cap_memory)


def test_patterns_that_are_too_large_together_are_refused_whichever_keys_have_them(lab):
    # Each takes over 5 MiB, so only all the keys together reach the limit.
    few = COSTLY[:6]
    entries = [
        "[[rules]]\nmatch = '{1}'\nneed = {{}}",
        "[[commands]]\nname = 'c{0}'\nrun = 'true'\nexpect = '{1}'",
        "[variants.v{0}]\nproof = '{1}'\nforbid = '{1}'",
    ]
    keys = ["allow-skips", "quarantine", "faults.out-of-memory", "faults.poisoned"]
    lines = [f"{key} = {json.dumps(few)}" for key in keys]
    lines += [entry.format(*it) for entry in entries for it in enumerate(few)]
    result = run(lab, "\n".join(lines)).expect(4, "together are beyond the limit of 256 MiB")
    assert re.search(r"accelrun.toml, line \d+", result.text)


@pytest.mark.parametrize("patterns", [COSTLY, ["a"] * 500_000], ids=["costly", "many"])
def test_a_list_that_would_exhaust_the_memory_is_refused(lab, patterns):
    run(lab, f"quarantine = {json.dumps(patterns)}").expect(4, "line 1: the patterns together")


def test_one_pattern_that_is_too_large_is_named(lab):
    run(lab, r"quarantine = ['\w{900}']").expect(4, "{900}", "beyond the limit of 8 MiB")


def test_a_long_list_of_test_ids_fits(lab):
    ids = [f"tests/ops/test_linalg.py::TestSolve::test_batched_{n}" for n in range(20_000)]
    run(lab, f"quarantine = {json.dumps([*ids, 'test_it'])}").expect(0, "1 xfailed")
