"""The page, in a real browser. One test, since a browser is slow to start."""

import json

from browser import PROGRAMS, chromium, set_theme, settle
from lab import require
from reports import EVERY_ENDING, HOSTILE, MARKUP
from selenium.webdriver import ActionChains, Keys

MORE = """
    @pytest.mark.accel(devices=1, variants=["shm"])
    def test_slow():
        print("via SHM")
        time.sleep(0.5)
"""
#: How many pixels of the timeline have the colour of a variable.
PIXELS = """
    const hex = getComputedStyle(document.documentElement).getPropertyValue(arguments[0]);
    const canvas = document.getElementById("timeline");
    const data = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    let found = 0;
    for (let i = 0; i < data.length; i += 4)
        found += (data[i] << 16 | data[i + 1] << 8 | data[i + 2]) === parseInt(hex.slice(1), 16);
    return found;
"""


class Page:
    def __init__(self, driver, path):
        self.driver = driver
        driver.get(path.as_uri())
        settle(driver)

    def __getitem__(self, id):
        return self.driver.find_element("id", id)

    def rows(self, id):
        return [row.text for row in self[id].find_elements("css selector", "tbody tr")]

    def pixels(self, colour):
        settle(self.driver)
        return self.driver.execute_script(PIXELS, f"--{colour}")

    def search(self, text):
        self["search"].send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE, text)
        return self.rows("tests")

    def is_clean(self):
        # Chromium remarks on the way in which this test reads pixels.
        log = [e for e in self.driver.get_log("browser") if "getImageData" not in e["message"]]
        assert log == []
        assert self.driver.execute_script("return performance.getEntriesByType('resource')") == []
        return self.driver.execute_script("return !window.hit && !document.images.length")


def check_contents(page):
    assert page["headline"].text == "2 failed, 2 error, 3 passed, 1 xpassed, 1 xfailed, 2 skipped"
    assert "simulated" in page["notices"].text
    assert [row.split(" (")[0] for row in page.rows("busy")] == ["device 0", "device 1"]
    assert page.rows("longest")[0].startswith("test_it.py::test_slow[shm]")
    assert any("the suite not today" in row for row in page.rows("skips"))
    assert any("hardware needs 64" in row for row in page.rows("skips"))
    assert page.rows("variants") == ["shm 1 0 0 0 proven: via SHM"]
    assert {"worker start", "other attempt", "failed"} <= set(page["legend"].text.split("\n"))


def check_search_and_zoom(page):
    whole, passed = page["window"].text, page.pixels("passed")
    assert len(page.search("")) == 11
    (row,) = page.search("ARITHMETIC")
    assert row.startswith("✕ failed test_it.py::test_fails") and page["found"].text == "1 of 11"
    assert page.pixels("passed") < passed / 10, "the tests that do not match are dimmed"
    assert page.search("no such test") == []

    page.search("test_slow")
    page["zoom-in"].click()
    settle(page.driver)
    assert page["window"].text != whole
    page["zoom-all"].click()
    settle(page.driver)
    assert page["window"].text == whole

    # A click on the bar itself.
    x, y = page.driver.execute_script("""
        const slow = (bar) => bar.label.startsWith("test_slow");
        const row = rows.find((row) => row.bars.some(slow)), bar = row.bars.find(slow);
        const track = row.tracks.findIndex((track) => track.includes(bar));
        const top = row.top + PAD + (track + 0.5) * row.pitch;
        return [xOf((bar.from + bar.to) / 2) - view.width / 2, top - view.height / 2];
    """)
    ActionChains(page.driver).move_to_element_with_offset(page["timeline"], x, y).click().perform()
    assert page["details"].text.startswith("test_it.py::test_slow[shm]\n✓ passed")


def test_the_page_renders_searches_and_runs_no_markup(lab):
    require(all(PROGRAMS), "chromium and chromedriver")
    lab.write("accelrun.toml", "variants.shm.proof = 'via SHM'")
    lab.module(EVERY_ENDING + HOSTILE + MORE)
    lab.accel("--accel-report=run.json", "--accel-html=run.html").expect(1)
    lab.accelrun("report", "run.json", "--html", "again.html").expect(0)
    assert (lab.project / "again.html").read_text() == (lab.project / "run.html").read_text()
    lab.accel("--accel-report=shard.json", "--accel-shard=1/2", "-k", "passes")
    shard = json.loads((lab.project / "shard.json").read_text())
    shard["runs"][0]["pool"]["devices"][1]["details"] = {"withdrawn": MARKUP}
    lab.write("shard.json", json.dumps(shard))
    lab.accelrun("merge", "run.json", "shard.json", "--html=merged.html").expect(1)

    with chromium() as driver:
        page = Page(driver, lab.project / "run.html")
        check_contents(page)
        papers = set()
        for theme in ("dark", "light"):
            set_theme(driver, theme)
            papers.add(driver.find_element("tag name", "body").value_of_css_property("color"))
            assert page.pixels("passed") > 100 and page.pixels("start") > 100
        assert len(papers) == 2
        check_search_and_zoom(page)

        (row,) = page.search("onerror=")
        assert MARKUP in row
        page["tests"].find_element("tag name", "button").click()
        assert page["details"].text.count(MARKUP) > 1
        assert page.is_clean()

        page = Page(driver, lab.project / "merged.html")
        assert len(page.rows("busy")) == 4
        assert "missing shard 2/2" in page["notices"].text
        assert "Device 1 (sim-nvidia-1) on " in page["notices"].text
        assert f"was withdrawn: {MARKUP}" in page["notices"].text
        assert page.is_clean()
