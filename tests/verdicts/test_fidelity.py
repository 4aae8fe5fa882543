"""Generated suites get plain pytest's verdicts, and the machine that says so can say no."""

import sys
from dataclasses import replace

import pytest
from fidelity import scene
from fidelity.compare import compare
from fidelity.cost import excesses
from fidelity.exceptions import Evidence
from fidelity.features import FEATURES
from fidelity.generate import generate, is_fair
from fidelity.model import Flags, Known, Piece, Pool, Scene, Suite, Trait
from fidelity.outcome import Execution, Outcome, verdicts
from fidelity.referee import join
from fidelity.render import render, traits
from fidelity.shrink import shrink
from fidelity.trial import Bench
from lab import REPOSITORY, SCRIPTS


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(SCRIPTS, tmp_path_factory.mktemp("bytecode"))


@pytest.mark.parametrize(
    ("pool", "default", "features", "exceptions"),
    [
        (Pool(3), None, "wrong_on_several numbered_ids fails_once", {4}),
        (Pool(2), 1, "wrong_on_several skip_at_run chain", {2}),
        (Pool(2, older=(1,)), None, "unlike_cards broken_helper", set()),
        (Pool(2, nvml=True), None, "ecc_errors bug_in_a_cards_words", {7}),
        (Pool(nvml=True, slices=2), None, "job_on_a_slice hang_in_a_test", set()),
        (Pool(2), 1, "rank_dies command_on_ranks passes_on_a_retry", {4}),
    ],
)
def test_a_suite_gets_plain_pytests_verdicts(bench, tmp_path, pool, default, features, exceptions):
    pieces = tuple(Piece(name, seed=2) for name in features.split())
    suite = Suite(pool, Flags(2, default_devices=default), pieces, twice=default == 1)
    result = bench.trial(suite, tmp_path / "trial")
    assert not result.differences, str(result)
    assert result.exceptions <= exceptions


def caught(lab, suite):
    """The differences of the `pytest` that the lab has as a tool."""
    result = Bench(lab.home / "bin", lab.home / "bytecode").trial(suite, lab.home / "trial")
    return "; ".join(map(str, result.differences))


def test_a_runner_that_narrows_tests_and_runs_them_twice_is_caught(lab):
    again = f"export CUDA_VISIBLE_DEVICES=1; {SCRIPTS}/pytest -p no:terminal -o addopts= || :"
    lab.tool("pytest", f'[ "$1" = --accel ] && {{ {again}; }}\nexec {SCRIPTS}/pytest')
    suite = Suite(Pool(2), Flags(), (Piece("skipif_on_many", seed=1), Piece("passes")))
    result = caught(lab, suite)
    assert "narrow: passed, not skipped" in result and "ran more than once" in result


def test_a_runner_that_knows_no_ranks_commands_retries_or_quarantine_is_caught(lab):
    lab.tool("pytest", f'[ "$1" = --accel ] && set --\nexec {SCRIPTS}/pytest "$@"')
    (lab.home / "bin/python").symlink_to(sys.executable)
    pieces = tuple(Piece(name) for name in ("gang", "command", "retried_in_vain"))
    suite = Suite(Pool(2), Flags(), (*pieces, Piece("quarantine", seed=2)))
    result = caught(lab, suite)
    for words in ("rank0: skipped, not passed", "line: absent", "not retried", ", not xfailed"):
        assert words in result


def test_a_runner_that_ignores_leases_and_leaves_things_behind_is_caught(lab, monkeypatch):
    monkeypatch.setattr(scene, "DEPARTURE", 0)
    litter = '[ "$1" = --accel ] && { touch "$TMPDIR/litter"; setsid sleep 600 & }'
    lab.tool("pytest", f"{litter}\nexec {SCRIPTS}/pytest")
    (lab.home / "bin/accelrun").symlink_to(SCRIPTS / "accelrun")
    suite = Suite(Pool(nvml=True, slices=2), Flags(), (Piece("job_on_a_slice"),))
    result = caught(lab, suite)
    for words in ("a device that another job held", "litter: left behind", "sleep: left behind"):
        assert words in result


def test_a_runner_that_loses_every_test_is_caught_shrunk_and_tried_again_on_resuming(lab):
    lab.tool("pytest", f'[ "$1" = --accel ] || exec {SCRIPTS}/pytest "$@"')
    out, paths = lab.home / "out", f"{REPOSITORY}/tests:{REPOSITORY}/tests/standin"
    others = ",".join(set(FEATURES) - {"fails"})
    command = [sys.executable, "-m", "fidelity", "--suites=1", "--shrink=2", f"--out={out}"]
    command += [f"--programs={lab.home / 'bin'}", f"--without={others}", "--resume"]
    command += ["--default-devices=all"]

    def campaign():
        return lab.run(*command, env={"PYTHONPATH": paths})

    campaign().expect(1, "seed 0 [", ": absent, not ", "all: 1 suites, 1 differ")
    assert len(Suite.from_json((out / "seed-0/suite.json").read_text()).pieces) == 1
    lab.run(out / "seed-0/rerun.sh").expect(0, "#### plain", "#### first", "exit 0")

    lab.tool("pytest", f"exec {SCRIPTS}/pytest")
    campaign().expect(0, "0 of 1 suites differ")
    assert not (out / "seed-0").exists()
    lab.tool("pytest", '[ "$1" = --accel ]')
    campaign().expect(0, "0 of 1 suites differ")


def test_seeds_give_valid_suites_of_all_sizes_with_every_feature_and_both_defaults():
    suites = [generate(seed) for seed in range(1000)]
    assert {piece.feature for suite in suites for piece in suite.pieces} == set(FEATURES)
    assert {suite.flags.default_devices for suite in suites} == {None, 1}
    projects = [render(suite) for suite in suites]
    sizes = sorted(project.tests for project in projects)
    assert sizes[0] >= 2 and sizes[700] <= 10 and 150 < sizes[-1] <= 200
    for suite, project in zip(suites, projects, strict=True):
        assert Suite.from_json(suite.to_json()) == suite
        for name in filter(lambda name: name.endswith(".py"), project.files):
            compile(project.files[name], name, "exec")


def test_every_suite_can_be_given_a_troubled_host():
    assert all(Trait.HOST in traits(generate(seed, troubled=True)) for seed in range(100))


def ran(*processes, seen=2, error="wrong"):
    """Each text is one process. `b:error,lost` gives notes, and `g/b` another file."""
    executions = []
    for pid, words in enumerate(processes):
        earlier = ()
        for word in words.split():
            test, _, notes = word.partition(":")
            file, _, test = test.rpartition("/")
            noted = {"end", *notes.split(",")}
            executions.append(Execution(test, file, pid, seen, earlier, 0, noted, error))
            earlier += (test,)
    return executions


def run(code, executions=(), **verdicts):
    return Outcome(code, verdicts, executions=list(executions))


def judged(known, plain, ours, feature="fails", **flags):
    """The first difference, or else the exceptions that applied."""
    suite = Suite(Pool(2), Flags(**flags), (Piece(feature),))
    evidence = Evidence(suite, known, plain, ours)
    differences, exceptions = compare(evidence)
    return next(map(str, [*differences, *excesses(evidence, None)]), exceptions)


def b(verdict, *processes, code=None, seen=2, error="wrong", **facts):
    """A run in which `a` passed and `b` has that verdict."""
    code = int(verdict == "failed") if code is None else code
    outcome = run(code, ran(*processes, seen=seen, error=error), a="passed", b=verdict)
    return replace(outcome, **facts)


GREEN, RED = b("passed", "a b"), b("failed", "a b:error")
SPOILT, NEEDY = Known(spoilers={"b": "a"}), Known(needs={"b": "a"})
POISONED = Known(spoilers={"b": "a"}, poisoner="a")
ADAPTS, COIN = Known(adapting={"b"}), Known(coins={"b"})
LOST, WON = "b:error,lost", "b:won"
ON_CARD_1 = {"faults": {("b", 1)}}
FOLLOWED = [Execution("b", pid=int(it), notes={"fault"}, first=it) for it in "01"]
OUTSIDER = Known(need_every_card={"b"}, scene=Scene(outsider=[1, 9000]))
ALSO_C = run(1, ran("a b c:error"), a="passed", b="passed", c="failed")
BOTH = {"verdicts": {"a": "passed", "b": "failed", "c": "failed"}}
HIDDEN, SPURIOUS = "b: passed, not failed", "b: failed, not passed"


@pytest.mark.parametrize(
    ("known", "plain", "ours", "flags", "found"),
    [
        (SPOILT, RED, b("passed", "a", "b"), {}, {1}),
        (SPOILT, RED, b("passed", "a b:error", "b"), {}, HIDDEN),
        (SPOILT, RED, b("passed", "a", "b", "a b:error"), {}, "exit 0, not 1"),
        (SPOILT, RED, b("passed and failed", "a", "b", "a b:error", code=1), {}, set()),
        (
            SPOILT,
            RED,
            b("passed and failed", "a", "b", code=1),
            {},
            "b: passed and failed, not failed",
        ),
        (POISONED, RED, b("passed", "a b:error", "b", code=1), {}, {1}),
        (POISONED, RED, b("passed", "a b:error", "b"), {}, "exit 0, not 1"),
        (ADAPTS, RED, b("passed", "a b", seen=1), {"default_devices": 1}, {2}),
        (ADAPTS, RED, b("passed", "a b", seen=1), {}, HIDDEN),
        (ADAPTS, RED, b("passed", "a b", seen=1, spoiled={1}), {}, {2}),
        (Known(), RED, b("passed", "a b", seen=1), {"default_devices": 1}, HIDDEN),
        (Known(), b("failed", "a b:error,kept"), b("passed", "a b:error", "b"), {}, {3}),
        (Known(), RED, b("passed", "a b:error", "b"), {}, HIDDEN),
        (COIN, RED, b("passed", WON), {}, {4}),
        (COIN, GREEN, b("failed", LOST, WON, WON), {}, {4}),
        (COIN, RED, b("passed", *[LOST, WON] * 4), {}, {4}),
        (COIN, RED, b("passed", *[LOST, WON] * 3), {}, HIDDEN),
        (COIN, RED, b("passed", " ".join([LOST, WON] * 4)), {}, HIDDEN),
        (Known(default_retries=1), RED, b("passed", "a b:error", "b"), {}, {4}),
        (Known(quarantined={"b"}), RED, b("xfailed", "a b:error"), {}, {4}),
        (Known(quarantined={"b"}), GREEN, b("xfailed", "a b"), {}, "b: xfailed, not passed"),
        (NEEDY, b("passed", "a g/b"), b("failed", "a", "g/b:error"), {}, {5}),
        (NEEDY, GREEN, b("failed", "a", "b:error"), {}, SPURIOUS),
        (NEEDY, ALSO_C, b("failed", "a c:error", "b:error", **BOTH), {}, set()),
        (Known(), ALSO_C, b("failed", "a c:error", "b:error", **BOTH), {}, SPURIOUS),
        (Known(signless={"b"}), GREEN, b("failed", "a", "b:error,crowded"), {}, {6}),
        (Known(), GREEN, b("failed", "a", "b:error,crowded"), {}, SPURIOUS),
        (Known(), GREEN, b("failed", "b:error,fault", silent={1}, **ON_CARD_1), {}, {7}),
        (Known(), GREEN, b("failed", *["b:error,fault"] * 2, spoiled={1}), {}, SPURIOUS),
        (Known(), GREEN, replace(RED, executions=FOLLOWED, spoiled={0, 1}), {}, {7}),
        (NEEDY, GREEN, b("failed", "a", "b:error"), {"recheck": "skips"}, {8}),
        (OUTSIDER, GREEN, b("failed", "a b:error", seen=1), {}, {8}),
        (OUTSIDER, GREEN, RED, {}, SPURIOUS),
        (replace(NEEDY, scene=OUTSIDER.scene), GREEN, b("failed", "b:error"), {}, SPURIOUS),
        (NEEDY, GREEN, b("failed", "a b:error", "b:error", error="out of memory"), {}, {9}),
    ],
)
def test_an_exception_applies_only_where_the_records_show_its_condition(
    known, plain, ours, flags, found
):
    assert judged(known, plain, ours, "coin", **flags) == found


HANG, TORN = Known(hangs={"b": "waits"}), b("passed", code=1, output="left open")


@pytest.mark.parametrize(
    ("known", "plain", "ours", "found"),
    [
        (Known(), GREEN, b("skipped"), "b: skipped, not passed"),
        (Known(), GREEN, run(0, a="passed"), "b: absent, not passed"),
        (Known(), GREEN, b("passed", code=1), "exit 1, not 0"),
        (Known(), run(4), run(4), "plain pytest could not run"),
        (Known(), GREEN, run(None), "it did not end"),
        (Known(bad_ending=-6), run(-6), run(0), "exit 0, not 1"),
        (Known(crashes="a"), run(-6), run(1), "a: absent, not failed"),
        (Known(exits="a"), run(2), run(0), "exit 0, where plain pytest gave 2"),
        (Known(shared_teardowns={"left open"}), TORN, b("passed", code=1), "'left open': teardown"),
        (HANG, RED, replace(RED, texts={"b": "timed out after 1s"}), "b: timed out without"),
        (HANG, RED, replace(RED, texts={"b": "killed in waits"}), "b: not said to have timed"),
        (Known(tries={"b": 2}), GREEN, replace(GREEN, tries={"b": 2}), "b: passed on a retry, and"),
        (Known(tries={"b": 2}), RED, replace(RED, tries={"b": 1}), "b: not retried often enough"),
        (Known(quarantined={"b"}), RED, b("xfailed", reasons={"b": ""}), "b: not said to be"),
        (Known(strays={"b[1]": "b"}), RED, RED, "b[1]: collected by some ranks only"),
        (Known(), GREEN, replace(GREEN, withdrawn={0}), "card 0: healthy, yet withdrawn"),
        (Known(), GREEN, b("passed", "b:error,fault", "b", spoiled={1}, **ON_CARD_1), "card 1: sp"),
        (Known(), GREEN, b("passed", "a b", "b"), "b: ran more than once"),
        (Known(), RED, b("failed", *["a c d e f g h i j b:error"] * 4), "30 extra executions"),
        (Known(), RED, b("failed", *["b:error"] * 11), "b, with 11: too many attempts"),
    ],
)
def test_the_comparer_names_what_differs(known, plain, ours, found):
    assert str(judged(known, plain, ours)).startswith(found)


def test_a_run_ahead_of_another_tests_attempt_is_no_attempt():
    red = run(1, ran("a:error b:error"), a="failed", b="failed")
    assert (
        judged(Known(), red, replace(red, executions=ran(*["a:error b:error"] * 10, "a"))) == set()
    )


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
    pieces = (Piece("fails", new_file=True), Piece("chain", size=100), Piece("lost_card"))
    large = Suite(Pool(4, True, (3, 1, 0)), Flags(3, "loadfile", 2), pieces)
    tried = []

    def differs(suite):
        tried.append(suite)
        sizes = {piece.feature: piece.size for piece in suite.pieces}
        return sizes.get("chain", 0) > 20 and "lost_card" in sizes

    small = Suite(Pool(3, True), Flags(1), (Piece("chain", size=25), Piece("lost_card")))
    assert shrink(large, differs, 50) == small
    assert all(map(is_fair, tried))
    assert shrink(large, differs, 0) == large
