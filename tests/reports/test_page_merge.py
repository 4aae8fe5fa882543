"""The page of a merge: its lanes, its shards, and what is missing."""

# ruff: noqa: F811

import json
import re

from browser import driver, visit  # noqa: F401
from reports import MARKUP, failure, invocation, load, made_up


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
    page.click(page.link("tests", "test_passes"))
    page.driver.refresh()
    assert "on far" in page["details"].text.split("\nAlso")[0], "the address names the lane"

    lab.write("accelrun.toml", "")
    lab.accelrun(*merge).expect(1)
    assert len(visit("merged.html").rows("never-ran")) == 2


def test_each_lane_has_a_name_that_tells_it_apart_and_rows_for_what_it_failed_or_lacks(lab, visit):
    module = failure(id="broken.py", outcome="error", collector=True, start=None, attempts=0)
    lanes = [
        (2, 1, "a"),
        (2, 3, "a"),
        (4, 1, "a"),
        (4, 2, "a"),
        (4, 3, "a"),
        (1, 0, "x"),
        (1, 0, "y"),
    ]
    for number, (devices, shard, marker) in enumerate(lanes):
        tests = [failure(reason=f"error {number}"), module] if shard == 1 else [module]
        report = made_up(tests if shard else [{}], devices=devices)
        (run,) = report["runs"]
        run["shard"] = run["shard"] | {"index": shard, "count": 3} if shard else None
        run |= {"uid": str(number), "planned": 0, "invocation": invocation("-m", marker)}
        lab.write(f"{number}.json", json.dumps(report))
    lab.accelrun("merge", *(f"{n}.json" for n in range(7)), "--html=all.html").expect(1, "2/3")

    page = visit("all.html")
    two, four = (f"on host-a ({n} simulated nvidia devices)" for n in (2, 4))
    assert page.rows("failures") == [
        f"✕ failed t.py::test_0 error 0 device 0 in shard 1/3 {two}",
        f"✕ failed t.py::test_0 error 2 device 0 in shard 1/3 {four}",
        f"! error broken.py ValueError: no shard 1/3 {two}",
        f"! error broken.py ValueError: no shard 1/3 {four}",
    ]
    missing, *there = page.rows("runs")
    assert missing == "shard 2/3 (2 simulated nvidia devices) is missing" and len(there) == 7
    for row, marker in zip(there[-2:], "xy", strict=True):
        assert row.startswith(f"the lane on host-a (1 simulated nvidia device, {marker})")
    assert page.pixels("problem") > 1000, "the timeline has a row for it too"
    assert re.search(
        "pytest -m a root folder /src/app · started in /src/app/tests", page.rows("starts")[0]
    )

    lab.accelrun("report", "0.json", "--html=one.html").expect(0)
    assert visit("one.html").rows("runs") == [], "a shard's own page lacks nothing"
