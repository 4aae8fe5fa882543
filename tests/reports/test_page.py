"""The page, in a real browser: first that of real runs, then that of made-up reports."""

# ruff: noqa: F811

import json
import re
import shlex
import time

import pytest
from browser import driver, set_theme, settle, visit  # noqa: F401
from fakedriver import Driver
from lab import ONE, REPOSITORY, wait_for
from reports import (
    EVERY_ENDING,
    HOSTILE,
    MARKUP,
    RELEASED,
    attempt,
    by_name,
    failure,
    invocation,
    load,
    made_up,
    retried,
)

VARIANT = """
    @pytest.mark.accel(devices=1, variants=["shm"])
    def test_slow():
        print("via SHM")
        time.sleep(0.5)
"""
TROUBLE = """
    time.sleep(0.2)
    def is_first(name):
        return not os.path.exists(name) and not open(name, "w").close()

    @pytest.mark.accel(devices=1)
    @pytest.mark.parametrize("number", range(3))
    def test_sums(number):
        assert fakegpu.add(1, 1) == 2
        time.sleep(0.5)
    @pytest.mark.accel(devices=0, retries=1)
    def test_lucky(): assert not is_first("lucky"), "unlucky"
    @pytest.mark.accel(devices=0)
    def test_known(): raise OSError("known bug")
    @pytest.mark.accel(ranks=2, last=True)
    def test_gang(accel): assert accel.rank == 0, "wrong sum"
    def test_wide():
        if fakegpu.count() < 2: pytest.skip("needs 2")
        time.sleep(0.6)
"""


def test_a_run_shows_every_ending_in_both_themes_and_runs_no_markup(lab, visit):
    lab.write("accelrun.toml", "variants.shm.proof = 'via SHM'")
    lab.module(EVERY_ENDING + HOSTILE + VARIANT)
    lab.accel("--accel-report=run.json", "--accel-html=run.html").expect(1)
    lab.accelrun("report", "run.json", "--html", "again.html").expect(0)
    assert (lab.project / "again.html").read_text() == (lab.project / "run.html").read_text()

    page = visit("run.html")
    assert page["headline"].text == "2 failed, 2 error, 3 passed, 1 xpassed, 1 xfailed, 2 skipped"
    assert "simulated" in page["notices"].text
    failures = page.rows("failures")
    assert len(failures) == 4 and re.search("test_fails .*AssertionError: arithmetic", failures[0])
    assert page.is_in_view(page["failures"]) and page.is_in_view(page["time"])
    assert any("test_it.py::test_slow[shm]" in row for row in page.rows("longest"))
    skips = "\n".join(page.rows("skips"))
    assert "the suite not today test_it.py::test_skips" in skips
    assert re.search("hardware needs 64.* test_it.py::test_huge", skips)
    (start,) = page.rows("starts")
    assert f"--accel-html=run.html root folder {lab.project} · Python 3." in start
    assert page.rows("variants") == ["shm 1 0 0 0 proven: via SHM"]
    inks = set()
    for theme in ("dark", "light"):
        set_theme(page.driver, theme)
        inks.add(page["headline"].value_of_css_property("color"))
        assert page.pixels("passed") > 100 and page.pixels("start") > 100
    assert len(inks) == 2

    (row,) = page.search("onerror=")
    assert MARKUP in row
    page.click(page.link("tests", "test_markup"))
    assert page["details"].text.count(MARKUP) > 1
    page.driver.refresh()
    assert page["details"].text.count(MARKUP) > 1
    assert not re.search(r"\[31m|\[2J", page.text("#details pre").replace(r"\x1b[", ""))
    markup = next(test["id"] for test in load(lab)["tests"] if "test_markup" in test["id"])
    words = ["accelrun", "replay", str(lab.project / "run.html"), markup]
    assert shlex.split(page.text(".replay-command")) == words


def test_the_longest_tests_are_ranked_by_all_their_attempts(visit):
    twice = retried(attempt("first", "skipped", 0), attempt("more-devices", "passed", 10))
    rows = visit(made_up([{}, {"seconds": 15}, twice])).rows("longest")
    assert [re.search(r"test_\d", row)[0] for row in rows] == ["test_2", "test_1", "test_0"]


def test_a_troubled_run_gives_each_cause_and_the_summarys_time(lab, visit):
    Driver(lab.env, lab.home, cards=3, nvml=False).spoil(1)
    lab.write("accelrun.toml", "quarantine = ['test_known']")
    lab.module(TROUBLE)
    other_job, _ = lab.holding("--devices", "all")
    run = lab.start_pytest(
        "--accel", ONE, "-n3", "--accel-report=run.json", "--accel-html=run.html"
    )
    # A wait counts only once the collector's start is over, which a test without a device shows.
    wait_for(lambda: "waiting for devices" in run.out and (lab.project / "lucky").exists())
    # The run leaves the queue while workers without a device fill its slots.
    wait_for(lambda: lab.status()["queue"])
    time.sleep(0.4)
    other_job.process.terminate()
    summary = run.wait().expect(1, "1 failed, 5 passed, 1 xfailed").out
    ranks = {name: test["ranks"] for name, test in by_name(load(lab)).items() if "ranks" in test}
    assert ranks == {"test_gang": 2}

    page = visit("run.html")
    part = r"([\d.]+) s (in tests|in retries|in worker starts|waiting for other jobs|idle)"
    told = re.findall(part, re.search("average time per device: .*", summary)[0])
    shown = re.findall(part, page["time-parts"].text)
    assert len(told) == 5 and all(float(seconds) > 0.15 for seconds, _ in told), told
    assert [use for _, use in shown] == [use for _, use in told]
    # The two may round to either side of a twentieth.
    assert [float(it) for it, _ in shown] == pytest.approx([float(it) for it, _ in told], abs=0.11)

    assert re.search(r"Device 1 \(\S+\) was withdrawn: .*ECC", page["notices"].text)
    assert ["withdrawn" in row for row in page.rows("devices")] == [False, True, False]
    (gang,) = page.rows("failures")
    assert "test_gang 2 ranks" in gang and "wrong sum" in gang and "devices 0, 2" in gang
    (flaky,) = page.rows("flaky")
    assert "test_lucky" in flaky and "AssertionError: unlucky" in flaky
    (known,) = page.rows("quarantined")
    assert "test_known" in known and "OSError: known bug" in known
    assert any(
        re.search("test_sums.* On device 1: .*ECC.*was in doubt", row) for row in page.rows("again")
    )
    page.click(page.link("again", "test_wide"))
    first, *_, last = page.rows("details")
    assert re.match(r"1 . skipped device \d .* Its first attempt. needs 2", first)
    assert re.match(
        r"\d . passed verdict device [02], with 2 in view .* with every device in view", last
    )


def test_each_moment_of_a_device_counts_once(visit):
    both = {"devices": ["sim-nvidia-0", "sim-nvidia-1"], "start": 15, "seconds": 10}
    again = retried(attempt("first", "failed", 10), attempt("retry", "passed", 20))
    report = made_up([both, again, {"devices": [], "start": 50, "seconds": 30}])
    report["runs"][0]["workers"] = [{"name": "gw0", "devices": ["sim-nvidia-0"], "start": 92}]
    report["runs"][0]["waits"] = [{"start": 0, "seconds": 12}]
    report["runs"][0]["advice"] = "split <b>it</b>"
    report["runs"][0]["fixtures"] = [
        {"id": "once", "setups": 1, "seconds": 20},
        {"id": "test_a.py::model", "setups": 3, "seconds": 9},
    ]
    page = visit(report)
    assert re.findall(r"[\d.]+(?= s )", page["time-parts"].text) == [
        *("12.5", "2.5", "4.0", "11.0", "70.0")
    ]
    assert page["advice"].text == "To save the most time: split <b>it</b>."
    assert page["fixtures"].text == (
        "Shared fixtures took 29.0 s in all workers together. "
        "test_a.py::model was set up 3 times, and the repeats took 6.0 s."
    )


def test_a_rotated_test_is_drawn_and_counted_on_its_first_device(visit):
    rotated = {"devices": ["sim-nvidia-1", "sim-nvidia-0"], "rotated": True, "seconds": 40}
    page = visit(made_up([rotated]))
    assert page["time-parts"].text.startswith("20.0 s in tests")
    assert [re.search(r"sim-nvidia-\d (\d+) ", row)[1] for row in page.rows("devices")] == [
        "0",
        "1",
    ]
    (row,) = page.search("device 1")
    assert "device 1, with 2 in view" in row


def test_a_run_without_devices_has_its_time_and_one_that_was_killed_has_none(visit):
    report = made_up([{"devices": [], "seconds": 40}])
    report["runs"][0]["pool"]["devices"] = []
    assert visit(report)["time-parts"].text.startswith("40.0 s in tests 40%")
    page = visit(made_up([], seconds=0) | {"complete": False})
    assert page["headline"].text == "no tests" and "incomplete" in page["notices"].text
    assert not page["time"].is_displayed()


def test_many_failures_and_warnings_leave_the_time_on_the_first_screen(visit):
    report = made_up([failure(reason="a long story " * 70)] * 100)
    report["runs"][0]["warnings"] = [f"number {n}" for n in range(30)]
    page = visit(report)
    assert page.is_in_view(page["failures"]) and page.is_in_view(page["time"])
    page.click(page.button("notices", "Show 27 more"))
    assert "number 29" in page["notices"].text and page.focused().text == "Warning: number 3"


def test_every_reason_for_an_attempt_is_explained_and_a_failed_one_is_red(visit):
    source = (REPOSITORY / "crates/accelrun-core/src/scheduling/retries/verdict.rs").read_text()
    names = re.findall(r'Self::.+ => "([a-z-]+)"', source)
    assert {"first", "alone"} <= set(names)
    log = [attempt(why, "failed", 10 * n, f"error {n}") for n, why in enumerate([*names, "new"])]
    page = visit(made_up([retried(*log)], seconds=10 * len(log)))
    columns = page.painted("failed")["columns"]
    assert columns[-1] - columns[0] > 1100, "from the first attempt to the last"
    page.click(page.link("failures", "test_0"))
    *known, unknown = page.rows("details")
    whys = {re.search(rf" s ([A-Z].+\.) error {n}$", row)[1] for n, row in enumerate(known)}
    assert len(whys) == len(names) and " new error" in unknown


def test_in_an_old_report_a_red_test_is_flaky_unless_only_a_fresh_worker_cures_it(
    visit,
):
    first, last = attempt("first", "failed", 0), attempt("same-order", "failed", 20)
    passes = (attempt(why, "passed", 10) for why in ("fresh-worker", "whole-pool"))
    page = visit(made_up([retried(first, it, last, verdict=0) for it in passes]))
    (row,) = page.rows("flaky")
    assert "test_1" in row


def test_the_list_of_retries_leaves_out_tests_that_only_ran_ahead_of_another(visit):
    first, ahead = attempt("first", "passed", 0), attempt("for-another-test", "passed", 10)
    own = attempt("more-memory", "passed", 20)
    page = visit(made_up([retried(first, ahead, verdict=0), retried(first, ahead, own)]))
    (row,) = page.rows("again")
    assert "test_1" in row and "lack device memory" in row
    page.search("test_0")
    page.click(page.button("jumps", "1 ran again"))
    assert page.is_in_view(page["again"])


def test_each_list_gives_an_error_with_the_device_that_had_it(visit):
    bad = attempt("first", "failed", 0, "\x1b[1;31mECC\x1b[0m error", on=[1])
    moved = retried(bad, attempt("other-device", "passed", 10)) | {"flaky": True}
    known = retried(bad, attempt("retry", "xfailed", 10)) | {"reason": "quarantined"}
    report = made_up([moved, known, {"narrow_error": "\x1b[31mtoo few\x1b[m"}])
    report["runs"][0]["warnings"] = [r"\u{1b}[33mhot\u{1b}[0m"]
    page = visit(report)
    for name, count in [("flaky", 1), ("quarantined", 1), ("again", 2)]:
        rows = page.rows(name)
        assert len(rows) == count
        assert all("On device 1: ECC error" in row and "device 0" not in row for row in rows)
    assert page.rows("wide") == ["✓ passed t.py::test_2 too few"]
    assert "device 1; then device 0" in page.rows("longest")[0]
    assert "Warning: hot" in page["notices"].text
    assert "On device 1: ECC error" in page.search("On device 1: ECC error")[0]


def test_a_resumed_run_draws_only_what_ran_in_it(visit):
    reused = {"reused": True, "seconds": 90, "place": {"worker": 0, "step": 0}}
    cured = retried(attempt("as-before", "xfailed", 0)) | {
        "flaky": True,
        "earlier_error": "OSError: once",
    }
    report = made_up([reused, reused, cured])
    report["runs"][0]["invocation"] = invocation("--accel")
    page = visit(report)
    assert "2 results reused from an earlier try" in page["setting"].text
    assert page.pixels("passed") == 0 and page.pixels("skipped") > 0
    assert len(page.rows("longest")) == 1
    (row,) = page.rows("flaky")
    assert "test_2 flaky In an earlier try: OSError: once" in row
    page.click(page.link("flaky", "test_2"))
    for text in ("passed in a later try", "failed with: OSError: once", "that it had followed"):
        assert text in page.text("#details")
    assert len(page.search("reused")) == 2 and page.span() == "100.0 s"
    page.click(page.link("tests", "test_0"))
    shown = page.text("#details")
    assert "It did not run here" in shown and not re.search("timeline|replay|device 0", shown)


def test_late_shards_and_long_names_leave_room_on_a_phone(visit):
    name = "tests/distributed/test_collectives.py::TestAllReduce::test_bucketed[float32]"
    log = attempt("first", "failed", 0, "no"), attempt("retry", "failed", 90, "no")
    wide = failure(id=name, text="E  " + "long " * 50 + "x" * 300, place={"worker": 0, "step": 0})
    report = made_up([wide | retried(*log), {"run": 1, "start": 0, "seconds": 100}])
    first = report["runs"][0] | {"host": "runner-" * 20, "began": 1_800_000_000}
    first["invocation"] = invocation("--accel", name * 3)
    report["runs"] = [first, first | {"uid": "late", "began": first["began"] + 1800}]
    page = visit(report, width=390)
    assert re.match(r"1[45] Jan 2027, \d\d:\d\d", page["setting"].text)
    columns = page.painted("passed")["columns"]
    assert columns[-1] - columns[0] > 250
    link = page.link("failures", "test_bucketed")
    page.click(link)
    settle(page.driver)
    assert page.box(link)["height"] < 65 and page.box(link)["width"] > 200
    assert page.script("return document.documentElement.scrollWidth") == 390
    overflows = (
        "[...document.querySelectorAll('#details *')].map((it) => it.scrollWidth - it.clientWidth)"
    )
    assert max(page.script(f"return {overflows}")) == 0
    assert "device 0" in page["details"].text and "sim-nvidia" not in page["details"].text


def test_a_released_report_shows_its_withdrawn_device_and_its_flaky_test(visit):
    page = visit(json.loads((RELEASED / "0.2/merged.json").read_text()))
    assert sum("withdrawn" in row for row in page.rows("devices")) == 1
    assert any("test_flaky" in row for row in page.rows("flaky"))


def test_the_first_releases_reports_open(visit):
    for name in ("report.json", "merged.json"):
        report = json.loads((RELEASED / "0.1" / name).read_text())
        page = visit(report)
        ended_badly = {"failed", "error", "unfinished"}
        first = next(test for test in report["tests"] if test["outcome"] in ended_badly)
        assert first["id"] in " ".join(page.search(first["outcome"]))
        page.search("")
        page.click(page["again"].find_element("tag name", "a"))
        assert "The report does not say why." in page.rows("details")[1]
    assert len(page.rows("never-ran")) == 2
