"""The page, in a real browser: first that of real runs, then that of made-up reports."""

import json
import re
import time

import pytest
from browser import PROGRAMS, Page, chromium, set_size, set_theme, settle
from fakedriver import Driver
from lab import ONE, REPOSITORY, require, wait_for
from reports import EVERY_ENDING, HOSTILE, MARKUP, by_name, load
from selenium.webdriver import Keys

RELEASED = REPOSITORY / "tests/released"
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


@pytest.fixture(scope="module")
def driver():
    require(all(PROGRAMS), "chromium and chromedriver")
    with chromium() as driver:
        yield driver


@pytest.fixture
def visit(lab, driver):
    """Opens a page of the project, or that of a report. The last one must end clean."""
    pages = []

    def visit(what, width=1280):
        if isinstance(what, dict):
            lab.write("made.json", json.dumps(what))
            lab.accelrun("report", "made.json", "--html=made.html").expect(0)
            what = "made.html"
        set_size(driver, width, 800)
        pages.append(Page(driver, (lab.project / what).as_uri()))
        return pages[-1]

    yield visit
    assert not pages or pages[-1].is_clean()


def made_up(tests, seconds=100):
    """A run on two devices. Each test is the keys in which it differs from a pass of a second."""
    report = json.loads((RELEASED / "0.1/report.json").read_text())
    report["runs"][0] |= {"seconds": seconds, "workers": [], "waits": [], "errors": []}
    plain = {"outcome": "passed", "devices": ["sim-nvidia-0"], "seconds": 1, "attempts": 1}
    numbered = ({"id": f"t.py::test_{n}", "start": n, **test} for n, test in enumerate(tests))
    return report | {"tests": [plain | test for test in numbered]}


def failure(**keys):
    return {"outcome": "failed", "reason": "ValueError: no", "text": "E  traceback\n" * 60, **keys}


def attempt(why, outcome, start, error=None):
    where = {"devices": ["sim-nvidia-0"], "start": start, "seconds": 10}
    return {"why": why, "outcome": outcome, "error": error, **where}


def retried(*log, verdict=-1):
    own = {key: log[verdict][key] for key in ("outcome", "start", "seconds")}
    return {**own, "attempts": len(log), "attempt_log": log}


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
    assert any("the suite not today" in row for row in page.rows("skips"))
    assert any("hardware needs 64" in row for row in page.rows("skips"))
    assert page.rows("variants") == ["shm 1 0 0 0 proven: via SHM"]
    inks = set()
    for theme in ("dark", "light"):
        set_theme(page.driver, theme)
        inks.add(page["headline"].value_of_css_property("color"))
        assert page.pixels("passed") > 100 and page.pixels("start") > 100
    assert len(inks) == 2

    (row,) = page.search("onerror=")
    assert MARKUP in row
    page.link("tests", "test_markup").click()
    assert page["details"].text.count(MARKUP) > 1
    page.driver.refresh()
    assert page["details"].text.count(MARKUP) > 1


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
    assert any(re.search("test_sums.*ECC.*was in doubt", row) for row in page.rows("again"))
    page.link("again", "test_wide").click()
    first, *_, last = page.rows("details")
    assert re.match(r"1 . skipped device \d .* Its first attempt. needs 2", first)
    assert re.match(
        r"\d . passed verdict device [02], with 2 in view .* with every device in view", last
    )


def test_a_merge_says_that_it_failed_and_names_the_test_that_no_lane_ran(lab, visit):
    lab.write("accelrun.toml", "allow-skips = ['test_excused']")
    lab.module("""
        def test_passes(): pass
        @pytest.mark.accel(devices=64)
        def test_huge(): pass
        @pytest.mark.accel(devices=64)
        def test_excused(): pass
    """)
    lab.accel("--accel-report=run.json", "--accel-shard=1/1").expect(0)
    shard = load(lab)
    shard["runs"][0] |= {"uid": "other", "host": "far"}
    shard["runs"][0]["shard"]["count"] = 2
    shard["runs"][0]["pool"]["devices"][1]["details"] = {"withdrawn": MARKUP}
    lab.write("shard.json", json.dumps(shard))
    merge = ["merge", "run.json", "shard.json", "--html=merged.html"]
    lab.accelrun(*merge).expect(1)

    page = visit("merged.html")
    assert page.driver.title == "accelrun: merge failed, 1 passed, 2 skipped"
    assert "The merge failed: missing shard 2/2" in page["notices"].text
    assert (
        f"Device 1 (sim-nvidia-1) in shard 1/2 on far was withdrawn: {MARKUP}"
        in page["notices"].text
    )
    (row,) = page.rows("never-ran")
    assert "test_huge needs 64" in row and page.is_in_view(page["never-ran"])
    assert len(page.rows("devices")) == 4 and len(page.search("shard 1/2")) == 3
    page.link("tests", "test_passes").click()
    page.driver.refresh()
    assert "on far" in page["details"].text.split("\nAlso")[0], "the address names the lane"

    lab.write("accelrun.toml", "")
    lab.accelrun(*merge).expect(1)
    assert len(visit("merged.html").rows("never-ran")) == 2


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
    page.button("notices", "Show 27 more").click()
    assert "number 29" in page["notices"].text


def test_every_reason_for_an_attempt_is_explained_and_a_failed_one_is_red(visit):
    source = (REPOSITORY / "crates/accelrun-core/src/scheduling/retries/verdict.rs").read_text()
    names = re.findall(r'Self::.+ => "([a-z-]+)"', source)
    assert {"first", "alone"} <= set(names)
    log = [attempt(why, "failed", 10 * n, f"error {n}") for n, why in enumerate([*names, "new"])]
    page = visit(made_up([retried(*log)], seconds=10 * len(log)))
    columns = page.painted("failed")["columns"]
    assert columns[-1] - columns[0] > 1100, "from the first attempt to the last"
    page.link("failures", "test_0").click()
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
    page.button("jumps", "1 ran again").click()
    assert page.is_in_view(page["again"])


def test_a_failure_opens_under_its_row_has_an_address_and_closes_with_escape(visit):
    twin = failure(id="t.py::test[a b&c=%+#]")
    page = visit(made_up([failure()] * 8 + [twin, twin | {"text": "the second"}]))
    page.link("failures", "test_0").click()
    link = page.link("failures", "test_1")
    page.script("arguments[0].scrollIntoView()", link)
    before = page.box(link)
    link.click()
    assert page.box(link)["top"] == pytest.approx(before["top"], abs=1)
    assert 0 < page.box(page["details"])["top"] - before["bottom"] < 30
    assert page.driver.switch_to.active_element == page["details"]
    address = page.driver.current_url
    assert address == link.get_attribute("href") and address.endswith("#test=t.py::test_1")
    page.press(Keys.ESCAPE)
    assert not page["details"].is_displayed() and page.driver.switch_to.active_element == link
    assert "test=" not in page.driver.current_url

    page.button("failures", "Show 5 more").click()
    last = page["failures"].find_elements("tag name", "a")[-1].get_attribute("href")
    for target, text in [(address, "t.py::test_1"), (last, "the second")]:
        page = Page(page.driver, target)
        assert text in page["details"].text and page.is_in_view(page.button("details", "Close"))
    page.driver.get(address + "x")
    wait_for(lambda: "This report has no test t.py::test_1x" in page["notices"].text)


def test_every_pixel_of_a_short_red_bar_opens_its_failure(visit):
    tests = [{"start": n / 10, "seconds": 0.1} for n in range(1000)]
    tests[500] = failure(start=50, seconds=0.001)
    page = visit(made_up(tests))
    red = page.painted("alarm")
    assert len(red["columns"]) >= 3
    for x in red["columns"]:
        page.click_at(x, red["y"] + 3)
        assert page["details"].text.startswith("t.py::test_500\n")
        page.press(Keys.ESCAPE)
    page.click_at(red["columns"][-1] + 20, red["y"] + 3)
    assert "✓ passed" in page["details"].text


def test_the_list_goes_on_and_the_search_knows_devices_and_failures_and_leads_the_zoom(visit):
    tests = [{} for _ in range(450)]
    tests[7] = failure(text="in helper_function")
    tests[20] = tests[440] = {"devices": ["sim-nvidia-1"]}
    tests[30] = {"reason": "device 10"}
    page = visit(made_up(tests, seconds=450))
    for text, rows in [("Show 200 more of 250", 400), ("Show 50 more", 450)]:
        page.button("tests", text).click()
        assert len(page.rows("tests")) == rows

    passed = page.pixels("passed")
    (row,) = page.search("HELPER_F")
    assert "test_7 " in row and page["found"].text == "1 of 450" and page.span() == "1.5 s"
    assert page.search("(none") == []
    assert len(page.search("device 1")) == 2
    assert page.pixels("passed") < passed / 10, "the tests that do not match are dimmed"
    for _ in range(5):
        page["zoom-in"].click()
    assert page.span() == "14.1 s" and page.pixels("passed") > 500, "a match stays in view"
    page["zoom-all"].click()
    assert page.span() == "450.0 s"
    page.driver.refresh()
    assert len(page.rows("tests")) == 2


def test_late_shards_and_long_names_leave_room_on_a_phone(visit):
    name = "tests/distributed/test_collectives.py::TestAllReduce::test_bucketed[float32]"
    log = attempt("first", "failed", 0, "no"), attempt("retry", "failed", 90, "no")
    report = made_up([failure(id=name, **retried(*log)), {"run": 1, "start": 0, "seconds": 100}])
    first = report["runs"][0] | {"host": "runner-" * 20, "began": 1_800_000_000}
    report["runs"] = [first, first | {"uid": "late", "began": first["began"] + 1800}]
    page = visit(report, width=390)
    assert re.match(r"1[45] Jan 2027, \d\d:\d\d", page["setting"].text)
    columns = page.painted("passed")["columns"]
    assert columns[-1] - columns[0] > 250
    link = page.link("failures", "test_bucketed")
    link.click()
    settle(page.driver)
    assert page.box(link)["height"] < 65 and page.box(link)["width"] > 200
    assert page.script("return document.documentElement.scrollWidth") == 390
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
        page["again"].find_element("tag name", "a").click()
        assert "The report does not say why." in page.rows("details")[1]
    assert len(page.rows("never-ran")) == 2
