"""Headless Chromium, which can resolve no host."""

import contextlib
import shutil

from selenium import webdriver

PROGRAMS = shutil.which("chromium"), shutil.which("chromedriver")


@contextlib.contextmanager
def chromium(width=1280, height=900):
    options = webdriver.ChromeOptions()
    options.binary_location = PROGRAMS[0]
    # Its sandbox refuses root, which CI often is. It opens only pages that were just written here.
    for flag in ["headless", "no-sandbox", "disable-dev-shm-usage", "hide-scrollbars"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.add_argument(f"--window-size={width},{height}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(PROGRAMS[1])) as driver:
        yield driver


def settle(driver):
    """Returns once what was asked for has been drawn."""
    driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")


def set_theme(driver, theme):
    features = [{"name": "prefers-color-scheme", "value": theme}]
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    settle(driver)
