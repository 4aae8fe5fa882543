"""Getting around the page: details, addresses, Back and the focus."""

# ruff: noqa: F811

import pytest
from browser import Page, driver, visit  # noqa: F401
from lab import wait_for
from reports import failure, made_up
from selenium.webdriver import Keys


def test_a_failure_opens_under_its_row_has_an_address_and_closes_with_escape(visit):
    twin = failure(id="t.py::test[a b&c=%+#]")
    page = visit(made_up([failure()] * 8 + [twin, twin | {"text": "the second"}]))
    page.click(page.link("failures", "test_0"))
    link = page.link("failures", "test_1")
    page.script("arguments[0].scrollIntoView()", link)
    before = page.box(link)
    page.click(link)
    assert page.box(link)["top"] == pytest.approx(before["top"], abs=1)
    assert 0 < page.box(page["details"])["top"] - before["bottom"] < 30
    assert page.focused() == page["details"]
    address = page.driver.current_url
    assert address == link.get_attribute("href") and address.endswith("#test=t.py::test_1")
    page.press(Keys.ESCAPE)
    assert not page["details"].is_displayed() and page.focused() == link
    assert "test=" not in page.driver.current_url

    page.click(page.button("failures", "Show 5 more"))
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


def test_back_undoes_each_step_and_the_focus_follows_the_reader(visit):
    skips = [{"outcome": "skipped", "reason": "no network"}] * 5
    page = visit(made_up([failure(), *skips]))

    def state():
        return page.script("return [location.hash, byId('search').value, details.hidden]")

    page["search"].send_keys("t_0")
    page.click(page.link("tests", "test_0"))
    page.click(page.button("details", "Show on the timeline"))
    assert page.focused() == page["timeline"] and page.is_in_view(page["timeline"])
    page.press("+")
    assert page.span() == "750 ms"
    opened, found = ["#test=t.py::test_0&search=t_0", "t_0", False], ["#search=t_0", "t_0", True]
    for step, expected in [(-1, opened), (-1, found), (-1, ["", "", True]), (2, opened)]:
        page.go(step)
        assert state() == expected

    page.search("")
    page.click(page.button("skips", "Show 2 more"))
    link = page.link("skips", "test_4")
    assert page.focused() == link and page.rows("skips")[0].count("t.py::test_") == 5
    page.click(link)
    top = page.box(link)["top"]
    page.press(Keys.ESCAPE)
    page.script("scrollTo(0, 0)")
    page.go(-1)
    assert page.box(link)["top"] == top and 0 < page.box(page["details"])["top"] - top < 60
    page.go(-1)
    assert page.focused() == link and not page["details"].is_displayed()
