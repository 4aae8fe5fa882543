"""Generated suites get plain pytest's verdicts, and the machine that says so can say no."""

import sys
from dataclasses import replace

import pytest
from fidelity import scene
from fidelity.compare import compare
from fidelity.features import FEATURES
from fidelity.generate import generate, is_fair
from fidelity.model import Flags, Known, Piece, Pool, Suite, Trait
from fidelity.outcome import Outcome, verdicts
from fidelity.referee import join
from fidelity.render import render, traits
from fidelity.shrink import shrink
from fidelity.trial import Bench
from lab import REPOSITORY, SCRIPTS


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(SCRIPTS, tmp_path_factory.mktemp("bytecode"))


@pytest.mark.parametrize("seed", range(7))
def test_a_generated_suite_gets_plain_pytests_verdicts(bench, tmp_path, seed):
    suite = generate(seed, troubled=False)
    finding = bench.trial(suite, tmp_path / "trial")
    assert not finding, f"[{suite}] {finding}"


@pytest.mark.parametrize(
    ("pool", "features"),
    [
        (Pool(2, nvml=True), ["ecc_errors", "bug_in_a_cards_words"]),
        (Pool(nvml=True, slices=2), ["job_on_a_slice"]),
        (Pool(), ["hang_in_a_test", "passes"]),
    ],
)
def test_a_troubled_host_changes_no_verdict(bench, tmp_path, pool, features):
    suite = Suite(pool, Flags(2), tuple(Piece(name, seed=1) for name in features))
    assert not bench.trial(suite, tmp_path / "trial")


def test_a_gang_a_command_and_a_retry_get_their_referees_verdicts(bench, tmp_path):
    pieces = tuple(Piece(name) for name in ("rank_dies", "command_on_ranks", "passes_on_a_retry"))
    assert not bench.trial(Suite(Pool(2), Flags(2), pieces), tmp_path / "trial")


def test_a_runner_that_knows_no_ranks_commands_retries_or_quarantine_is_caught(lab):
    lab.tool("pytest", f'[ "$1" = --accel ] && set --\nexec {SCRIPTS}/pytest "$@"')
    (lab.home / "bin/python").symlink_to(sys.executable)
    pieces = tuple(Piece(name) for name in ("gang", "command", "retried_in_vain"))
    suite = Suite(Pool(2), Flags(), (*pieces, Piece("quarantine", seed=2)))
    finding = str(Bench(lab.home / "bin", lab.home / "bytecode").trial(suite, lab.home / "trial"))
    for words in ("rank0: skipped, not passed", "line: absent", "not retried", ", not xfailed"):
        assert words in finding


def test_a_runner_that_ignores_leases_and_leaves_things_behind_is_caught(lab, monkeypatch):
    monkeypatch.setattr(scene, "DEPARTURE", 0)
    litter = '[ "$1" = --accel ] && { touch "$TMPDIR/litter"; setsid sleep 600 & }'
    lab.tool("pytest", f"{litter}\nexec {SCRIPTS}/pytest")
    (lab.home / "bin/accelrun").symlink_to(SCRIPTS / "accelrun")
    suite = Suite(Pool(nvml=True, slices=2), Flags(), (Piece("job_on_a_slice"),))
    finding = str(Bench(lab.home / "bin", lab.home / "bytecode").trial(suite, lab.home / "trial"))
    for words in ("a device that another job held", "litter: left behind", "sleep: left behind"):
        assert words in finding


def test_a_runner_that_loses_every_test_is_caught_shrunk_and_tried_again_on_resuming(lab):
    lab.tool("pytest", f'[ "$1" = --accel ] || exec {SCRIPTS}/pytest "$@"')
    out, paths = lab.home / "out", f"{REPOSITORY}/benches:{REPOSITORY}/tests/standin"
    others = ",".join(set(FEATURES) - {"fails"})
    command = [sys.executable, "-m", "fidelity", "--suites=1", "--shrink=2", f"--out={out}"]
    command += [f"--programs={lab.home / 'bin'}", f"--without={others}", "--resume"]

    def campaign():
        return lab.run(*command, env={"PYTHONPATH": paths})

    campaign().expect(1, "seed 0 [", ": absent, not ", "1 of 1 suites differ")
    assert len(Suite.from_json((out / "seed-0/suite.json").read_text()).pieces) == 1
    lab.run(out / "seed-0/rerun.sh").expect(0, "#### plain", "#### history", "exit 0")

    lab.tool("pytest", f"exec {SCRIPTS}/pytest")
    campaign().expect(0, "0 of 1 suites differ")
    assert not (out / "seed-0").exists()
    lab.tool("pytest", '[ "$1" = --accel ]')
    campaign().expect(0, "0 of 1 suites differ")


def test_seeds_give_small_valid_suites_with_every_feature():
    suites = [generate(seed) for seed in range(400)]
    assert {piece.feature for suite in suites for piece in suite.pieces} == set(FEATURES)
    for seed, suite in enumerate(suites):
        project = render(suite)
        assert 2 <= project.tests <= 6
        assert Suite.from_json(suite.to_json()) == generate(seed)
        for name in filter(lambda name: name.endswith(".py"), project.files):
            compile(project.files[name], name, "exec")


def test_every_suite_can_be_given_a_troubled_host():
    assert all(Trait.HOST in traits(generate(seed, troubled=True)) for seed in range(100))


def run(code, summary="", notes=(), before="", **verdicts):
    return Outcome(code, verdicts, f"{before}\n=== accelrun ===\n{summary}\n", set(notes))


FLAKY, LUCKY = Known(flaky={"a"}), [("lucky", "a")]
POISON, POISONED = Known(poisoned={"b": "a"}), run(1, a="passed", b="failed")
STARVED, SHORT = Known(starved={"b": True}), [("short", "b")]
SHARED, TORN = Known(shared_teardowns={"left open"}), run(1, before="left open", a="passed")


@pytest.mark.parametrize(
    ("known", "plain", "ours", "found"),
    [
        (Known(), run(0, a="passed"), run(0, a="passed"), ""),
        (Known(), run(0, a="passed"), run(0, a="skipped"), "a: skipped, not passed"),
        (Known(), run(0, a="passed"), run(0), "a: absent, not passed"),
        (Known(), run(5), run(5, a="passed"), "a: passed, not absent"),
        (Known(), run(1, a="failed"), run(2, a="failed"), "exit 2, not 1"),
        (Known(), run(4), run(4), "plain pytest could not run"),
        (Known(), run(0), run(None), "it did not end"),
        (Known(), POISONED, run(1, "a b", a="passed", b="passed"), "b: passed, not failed"),
        (FLAKY, run(0, a="passed"), run(1, "a", LUCKY, a="failed"), ""),
        (FLAKY, run(0, a="passed"), run(1, "", LUCKY, "a", a="failed"), "a: not named"),
        (FLAKY, run(1, a="failed"), run(1, "a", LUCKY, a="passed"), "a: passed, not failed"),
        (POISON, POISONED, run(1, "a", a="passed", b="passed"), ""),
        (POISON, POISONED, run(0, "a", a="passed", b="passed"), "exit 0, not 1"),
        (POISON, POISONED, run(1, "ab", a="passed", b="passed"), "a: not named"),
        (POISON, POISONED, run(1, "a", a="passed", b="failed"), "b: failed, not passed"),
        (Known(polluted={"b": "a"}), POISONED, POISONED, ""),
        (Known(polluted={"b": "a"}), POISONED, run(0, "a", a="passed", b="passed"), "exit 0"),
        (STARVED, run(1, b="failed"), run(0, "b", SHORT, b="passed"), ""),
        (STARVED, run(1, b="failed"), run(0, "", SHORT, b="passed"), "b: not named"),
        (STARVED, run(1, b="failed"), run(0, "b", SHORT, b="failed"), "b: failed, not passed"),
        (SHARED, TORN, run(1, a="passed"), "'left open': teardown error not shown"),
        (Known(bad_ending=-6), run(-6), run(1), ""),
        (Known(bad_ending=-6), run(-6), run(0), "exit 0, not 1"),
        (Known(crashes="a"), run(-6), run(1, a="failed"), ""),
        (Known(crashes="a"), run(-6), run(1), "a: absent, not failed"),
        (Known(exits="a"), run(2), run(0), "exit 0, where plain pytest gave 2"),
    ],
)
def test_the_comparer_allows_the_exceptions_and_nothing_else(known, plain, ours, found):
    differences = [str(it)[: len(found)] for it in compare(known, plain, ours)]
    assert differences == ([found] if found else [])


SOUND = run(0, a="passed", b="passed")
ONE_MET = replace(SOUND, spoiled={1}, notes={("fault", "a")})
BOTH_MET = replace(ONE_MET, notes={("fault", "a"), ("fault", "b")})
A_FAILED = {"code": 1, "verdicts": {"a": "failed", "b": "passed"}}
HANG, RED = Known(hangs={"a": "waits"}), replace(SOUND, **A_FAILED)
WIDE, SILENT = Known(need_every_card={"a"}), Known(witnesses=2)
SHRUNK = replace(RED, spoiled={1}, withdrawn={1})
NAMES = "ahead of another test's retry:\n  f.py::a, on sim-nvidia-2, sim-nvidia-{}: Error: x\n"


@pytest.mark.parametrize(
    ("known", "plain", "ours", "found"),
    [
        (Known(), SOUND, replace(SOUND, spoiled={1}), ""),
        (Known(), SOUND, replace(SOUND, withdrawn={0}), "card 0: healthy, yet withdrawn"),
        (Known(), SOUND, ONE_MET, "card 1: spoiled and used"),
        (Known(), SOUND, replace(ONE_MET, withdrawn={1}), ""),
        (Known(), SOUND, replace(ONE_MET, output=NAMES.format(1)), ""),
        (Known(), SOUND, replace(ONE_MET, output=NAMES.format(0)), "card 1: spoiled and used"),
        (Known(), SOUND, replace(ONE_MET, withdrawn={1}, **A_FAILED), "a: failed, not passed"),
        (SILENT, SOUND, replace(ONE_MET, **A_FAILED), "a: failed, not passed"),
        (SILENT, SOUND, ONE_MET, ""),
        (SILENT, SOUND, BOTH_MET, "card 1: spoiled and used"),
        (SILENT, SOUND, replace(BOTH_MET, withdrawn={1}, **A_FAILED), "a: failed, not passed"),
        (WIDE, SOUND, replace(SHRUNK, texts={"a": "1 is withdrawn"}), ""),
        (WIDE, SOUND, replace(SHRUNK, texts={"a": "ECC error"}), "a: failed, not passed"),
        (HANG, RED, replace(RED, texts={"a": "timed out after 1s in waits"}), ""),
        (HANG, RED, replace(RED, texts={"a": "timed out after 1s"}), "a: timed out without"),
        (HANG, RED, replace(RED, texts={"a": "killed in waits"}), "a: not said to have timed"),
    ],
)
def test_the_comparer_holds_cards_and_hangs_to_their_evidence(known, plain, ours, found):
    first = next(compare(known, plain, ours), "")
    assert str(first).startswith(found) and bool(first) == bool(found)


RETRIED, RECOVERED = Known(tries={"a": 2}), run(0, "a", a="passed", b="passed")
QUARANTINED, EXCUSED = Known(quarantined={"a"}), run(0, a="xfailed", b="passed")
STRAY = Known(strays={"a[1]": "a"})


@pytest.mark.parametrize(
    ("known", "plain", "ours", "found"),
    [
        (RETRIED, SOUND, replace(RECOVERED, tries={"a": 2}), ""),
        (RETRIED, SOUND, replace(SOUND, tries={"a": 2}), "a: not named"),
        (RETRIED, SOUND, replace(RECOVERED, tries={"a": 1}), "a: not retried often enough"),
        (RETRIED, RED, replace(RECOVERED, tries={"a": 3}), "a: passed, not failed"),
        (QUARANTINED, RED, replace(EXCUSED, reasons={"a": "quarantined"}), ""),
        (QUARANTINED, RED, replace(EXCUSED, reasons={"a": ""}), "a: not said to be quarantined"),
        (QUARANTINED, RED, replace(EXCUSED, code=1), "exit 1, not 0"),
        (QUARANTINED, RED, RED, "a: failed, not xfailed"),
        (QUARANTINED, SOUND, EXCUSED, "a: xfailed, not passed"),
        (STRAY, RED, replace(RED, output="rank 1 collected a[1]"), ""),
        (STRAY, RED, RED, "a[1]: collected by some ranks only"),
    ],
)
def test_the_comparer_holds_retries_and_the_quarantine_to_their_terms(known, plain, ours, found):
    first = next(compare(known, plain, ours), "")
    assert str(first).startswith(found) and bool(first) == bool(found)


@pytest.mark.parametrize(
    ("ranks", "verdict"),
    [
        (["passed", "failed"], "failed"),
        (["passed", None], "failed"),
        ([None, "error"], "error"),
        (["skipped", "passed"], "passed"),
        (["skipped", "skipped"], "skipped"),
        (["passed", "xfailed"], "xfailed"),
    ],
)
def test_the_referee_makes_one_verdict_of_all_ranks(ranks, verdict):
    assert join(ranks) == verdict


def test_only_a_shared_fixtures_teardown_error_is_kept_out_of_a_verdict():
    reports = [
        *([f"f.py::{name}", "call", "passed", ""] for name in "abcdd"),
        ["f.py::a", "teardown", "failed", "shared"],
        ["f.py::b", "teardown", "failed", "shared, and own"],
        ["f.py::c", "teardown", "failed", "unheard of"],
    ]
    assert verdicts(reports, Known(own_teardowns={"own"}, shared_teardowns={"shared"})) == {
        "a": "passed",
        "b": "passed with a teardown error",
        "c": "passed with a teardown error",
        "d": "passed and passed",
    }


def test_shrinking_keeps_what_the_difference_needs_and_stays_fair():
    pieces = tuple(Piece(name, new_file=True) for name in ("fails", "flaky", "unnoticed_fault"))
    large = Suite(Pool(4, True, (3, 1, 0)), Flags(3, "loadfile", 2), pieces)
    tried = []

    def differs(suite):
        tried.append(suite)
        names = {piece.feature for piece in suite.pieces}
        return {"flaky", "unnoticed_fault"} <= names and suite.pool.size > 1

    small = Suite(Pool(2), Flags(1, "loadfile"), (Piece("flaky"), Piece("unnoticed_fault")))
    assert shrink(large, differs, 50) == small
    assert all(map(is_fair, tried))
    assert shrink(large, differs, 0) == large
