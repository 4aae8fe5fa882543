"""The page's search."""

# ruff: noqa: F811

import re

from browser import driver, set_size, visit  # noqa: F401
from reports import attempt, cards, failure, made_up, retried


def test_the_list_goes_on_and_the_search_knows_devices_and_failures_and_leads_the_zoom(visit):
    tests = [{} for _ in range(450)]
    tests[7] = failure(text="in helper_function")
    tests[20] = tests[440] = {"devices": ["sim-nvidia-1"]}
    tests[30] = {"reason": "device 10"}
    page = visit(made_up(tests, seconds=450))
    for text, rows in [("Show 200 more of 250", 400), ("Show 50 more", 450)]:
        page.click(page.button("tests", text))
        assert len(page.rows("tests")) == rows

    passed = page.pixels("passed")
    (row,) = page.search("HELPER_F")
    assert "test_7 " in row and page["found"].text == "1 of 450" and page.span() == "1.5 s"
    assert page.search("(none") == []
    assert len(page.search("device 1")) == 2
    assert page.pixels("passed") < passed / 10, "the tests that do not match are dimmed"
    for _ in range(5):
        page.click(page["zoom-in"])
    assert page.span() == "14.1 s" and page.pixels("passed") > 500, "a match stays in view"
    page.click(page["zoom-all"])
    assert page.span() == "450.0 s"
    page.driver.refresh()
    assert len(page.rows("tests")) == 2


def test_the_search_finds_the_pages_own_words_and_shows_them_at_once(visit):
    tests = [
        {"devices": cards(2, 3)},
        {"devices": cards(3, 2), "ranks": 2},
        {"devices": cards(1, 2, 3), "ranks": 12},
        {"devices": cards(0, 1, 2, 3)},
        {"devices": []},
        failure(reason="CUDA error: out of memory"),
        {"outcome": "xfailed", "reason": "it failed upstream, out of the memory"},
        failure(outcome="error", reason="KeyError: 'weight'"),
        {"outcome": "xpassed", "devices": cards(1, 0), "rotated": True},
        {"outcome": "skipped", "unmet": True, "start": None, "attempts": 0},
        retried(attempt("first", "skipped", 20), attempt("more-devices", "passed", 30)),
    ]
    report = made_up(tests, devices=4)
    report["runs"][0]["warnings"] = ["a long story " * 20] * 3
    page = visit(report)
    expected = {
        "devices 2, 3": [0, 1],
        "Devices 3,2": [0, 1],
        "devices 1, 2": [],
        "all 4 devices": [3],
        "no device": [4],
        "device 1, with 2 in view": [8],
        "2 ranks": [1],
        "on several ranks": [1, 2],
        "2 attempts": [10],
        "ran again": [10],
        "hardware": [9],
        "failed": [5],
        "✕ failed": [5],
        "failed test_": [5],
        "xfail": [6],
        "passed “device 1”": [2, 3],
        "error": [7],
        "cuda error": [5],
        '"failed"': [5, 6],
        "“device 1”, “shard 1”": [2, 3, 8],
        '"out of memory"': [5],
        '"out of mem': [5],
        "KeyError: 'weight'": [7],
    }
    numbers = [
        [int(re.search(r"test_(\d+)", row)[1]) for row in rows]
        for rows in page.searches([*expected])
    ]
    assert dict(zip(expected, map(sorted, numbers), strict=True)) == expected
    assert page.is_in_view(page["tests"]) and page.is_in_view(page["timeline"])
    set_size(page.driver, 390, 600)
    page.search("devices 2, 3")
    assert page.is_in_view(page["tests"]) and page.is_in_view(page["search"])


def test_each_device_is_named_with_its_host(visit):
    report = made_up([{"devices": [*cards(0), "b/sim-nvidia-1"]}, {"devices": cards(1)}])
    run = report["runs"][0]
    run["hosts"] = [{"name": name, "pool": run["pool"]} for name in "ab"]
    page = visit(report)
    assert [row.partition(" simulated")[0] for row in page.rows("devices")] == [
        f"device {number} on {host}" for host in "ab" for number in range(2)
    ]
    (row,) = page.search("device 1 on b")
    assert "device 0 on a and device 1 on b" in row
