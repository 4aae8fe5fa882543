"""Headless Chromium, which can reach only a test's own server, and a report's page in it."""

import contextlib
import json
import shutil

import pytest
from lab import require
from selenium import webdriver
from selenium.webdriver import ActionChains

PROGRAMS = shutil.which("chromium"), shutil.which("chromedriver")
#: The name of a server that a test has started on the loopback address.
SERVER = "artifacts.test"
_DRIVER = pytest.StashKey[webdriver.Chrome]()
#: Where the timeline has a variable's colour: how many pixels, their columns, and one's height.
PIXELS = """
    const hex = getComputedStyle(document.documentElement).getPropertyValue(arguments[0]);
    const canvas = document.getElementById("timeline"), box = canvas.getBoundingClientRect();
    const data = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    const found = [], wanted = parseInt(hex.slice(1), 16);
    for (let i = 0; i < data.length; i += 4)
        if ((data[i] << 16 | data[i + 1] << 8 | data[i + 2]) === wanted) found.push(i / 4);
    const columns = new Set(found.map((i) => Math.round(box.x) + i % canvas.width));
    const y = Math.round(box.y + found[found.length >> 1] / canvas.width);
    return {count: found.length, columns: [...columns].sort((a, b) => a - b), y};
"""
ROWS = r"""
    const rowsOf = (id) => [...document.querySelectorAll(`#${id} tbody > tr:not(.opened)`)]
        .filter((row) => row.offsetParent).map((row) => row.innerText.replace(/\s+/g, " ").trim());
"""
SEARCHES = """
    const box = document.getElementById("search");
    return arguments[0].map((text) => {
        box.focus();
        box.select();
        document.execCommand("insertText", false, text);
        return rowsOf("tests");
    });
"""
LABELLED = """
    return [...document.querySelectorAll(arguments[0])]
        .find((it) => it.offsetParent && it.textContent.includes(arguments[1]));
"""
MIDDLE = """
    const [target] = arguments;
    target.scrollIntoView({block: "nearest"});
    const box = target.getClientRects()[0], at = [box.x + box.width / 2, box.y + box.height / 2];
    return target.contains(document.elementFromPoint(...at)) && at;
"""


@contextlib.contextmanager
def chromium(width=1280, height=800):
    options = webdriver.ChromeOptions()
    options.binary_location = PROGRAMS[0]
    # Its sandbox refuses root, which CI often is. It opens only pages that were just written here.
    for flag in [
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "hide-scrollbars",
        "no-proxy-server",
    ]:
        options.add_argument(f"--{flag}")
    # The browser's own toolbar, a process for each page and an emulated GPU only cost time.
    unused = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,BackForwardCache,RenderDocument"
    for flag in ["kiosk", "process-per-site", "disable-gpu", f"disable-features={unused}"]:
        options.add_argument(f"--{flag}")
    options.add_argument(f"--host-resolver-rules=MAP {SERVER} 127.0.0.1, MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(PROGRAMS[1])) as driver:
        set_size(driver, width, height)
        yield driver


def settle(driver):
    """Returns once what was asked for has been drawn."""
    driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")


def set_theme(driver, theme):
    features = [{"name": "prefers-color-scheme", "value": theme}]
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    settle(driver)


def set_size(driver, width, height):
    """Of the page itself. A window has margins, and cannot be as narrow as a phone."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


class Page:
    def __init__(self, driver, address):
        self.driver = driver
        # Or an address that differs only after its "#" would not load the page anew.
        if driver.current_url.partition("#")[0] == address.partition("#")[0]:
            driver.get("about:blank")
        driver.get(address)
        settle(driver)

    def __getitem__(self, id):
        return self._found("return document.getElementById(arguments[0])", id)

    def _found(self, script, *arguments):
        """A script is several times quicker than the driver's own search."""
        element = self.script(script, *arguments)
        assert element, f"the page has no {arguments}"
        return element

    def script(self, text, *arguments):
        return self.driver.execute_script(text, *arguments)

    def rows(self, id):
        """Each row that can be seen, with single spaces between its words."""
        return self.script(ROWS + "return rowsOf(arguments[0])", id)

    def text(self, selector):
        """Exactly as it is written there, or None if there is no such element."""
        return self.script("return document.querySelector(arguments[0])?.textContent", selector)

    def focused(self):
        return self.driver.switch_to.active_element

    def go(self, steps):
        """Back or forward. It fails if that leaves the page."""
        self.driver.execute_async_script(
            "addEventListener('popstate', () => arguments[1]()); history.go(arguments[0])", steps
        )
        settle(self.driver)

    def link(self, id, text):
        return self._found(LABELLED, f"#{id} a", text)

    def button(self, id, text):
        return self._found(LABELLED, f"#{id} button", text)

    def click(self, element):
        """With the mouse, so it must be visible and uncovered."""
        self.click_at(*self._found(MIDDLE, element))

    def box(self, element):
        return self.script("return arguments[0].getBoundingClientRect().toJSON()", element)

    def is_in_view(self, element):
        box = self.box(element)
        return 0 <= box["top"] < box["bottom"] <= self.script("return innerHeight")

    def painted(self, colour):
        settle(self.driver)
        return self.script(PIXELS, f"--{colour}")

    def pixels(self, colour):
        return self.painted(colour)["count"]

    def span(self):
        """The time that the timeline shows."""
        settle(self.driver)
        return self["window"].text.removesuffix(" in view")

    def click_at(self, x, y):
        for kind in ("mousePressed", "mouseReleased"):
            event = {"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}
            self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def press(self, key):
        ActionChains(self.driver).send_keys(key).perform()

    def search(self, text):
        return self.searches([text])[0]

    def searches(self, texts):
        """The rows that each finds. It is entered at once, as if pasted."""
        return self.script(ROWS + SEARCHES, texts)

    def is_clean(self):
        """It met no error, fetched nothing, and took no text for markup."""
        # Chromium remarks on the way in which pixels are read here.
        log = [e for e in self.driver.get_log("browser") if "getImageData" not in e["message"]]
        assert log == [], log
        assert self.script("return performance.getEntriesByType('resource')") == []
        return self.script("return !window.hit && !document.images.length")


def write_page(lab, report, name):
    lab.write("made.json", json.dumps(report))
    lab.accelrun("report", "made.json", "--html=made.html").expect(0)
    (lab.project / "made.html").rename(lab.write(name, ""))


@pytest.fixture
def driver(pytestconfig):
    """One browser serves every module. A wider scope would give each importer its own."""
    if _DRIVER not in pytestconfig.stash:
        require(all(PROGRAMS), "chromium and chromedriver")
        stack = contextlib.ExitStack()
        pytestconfig.add_cleanup(stack.close)
        pytestconfig.stash[_DRIVER] = stack.enter_context(chromium())
    return pytestconfig.stash[_DRIVER]


@pytest.fixture
def visit(lab, driver):
    """Opens a page of the project, or that of a report. The last one must end clean."""
    pages = []

    def visit(what, width=1280, name=None):
        if isinstance(what, dict):
            name = name or f"made-{len(pages)}.html"
            write_page(lab, what, name)
            what = name
        set_size(driver, width, 800)
        pages.append(Page(driver, (lab.project / what).as_uri()))
        return pages[-1]

    yield visit
    assert not pages or pages[-1].is_clean()
