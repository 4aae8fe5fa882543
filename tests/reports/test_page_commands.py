"""The commands that the page gives for a test."""

# ruff: noqa: F811

import os
from urllib.parse import unquote, urlsplit

from browser import SERVER, Page, driver, visit, write_page  # noqa: F401
from ci_lab import server
from reports import failure, invocation, made_up
from selenium.webdriver import Keys

PLACE = {"place": {"worker": 0, "step": 0}}
AWKWARD = 't.py::test[it\'s $(touch hit) `x` "a  b" \\ ! * <b>é😀\t\r\x1b[31m\u202e\n]'


def report_of_three_lanes():
    """The last is of a release that recorded no invocation."""
    report = made_up([failure(id=AWKWARD, **PLACE), PLACE, PLACE | {"flaky": True}, failure()])
    first, run = report["tests"][0], report["runs"][0]
    first["other_runs"] = [first | {"run": 1}, first | {"run": 2}]
    started = run | {"invocation": invocation("--accel", "-k", "a or b")}
    return report | {"runs": [started, started | {"host": "b"}, run | {"host": "c"}]}


def words_of(lab, command):
    """As a real shell passes them on."""
    lab.tool("accelrun", """printf '%s\\0' "$@" > words""")
    lab.run("sh", "-c", command).expect(0)
    return os.fsdecode((lab.project / "words").read_bytes()).split("\0")[:-1]


def commands_of(page, link):
    page.script("arguments[0].click()", link)
    return [page.text(".replay-command"), page.text(".explain-command")]


def copied(page):
    page.click(page.button("details", "Copy"))
    page["search"].send_keys(Keys.CONTROL, "v")
    return page["search"].get_property("value")


def test_a_command_reaches_the_shell_as_the_page_and_the_id_are(lab, visit):
    name = os.fsdecode("it's 100% é #?/".encode() + b"\xff.html")
    page = visit(report_of_three_lanes(), name=name)
    path = str(lab.project / name)
    deciding, other, old, unplaced = page["failures"].find_elements("tag name", "a")
    for link, lane in [(deciding, []), (other, ["--run", "2"])]:
        for verb, command in zip(["replay", "explain"], commands_of(page, link), strict=True):
            assert words_of(lab, command) == [verb, *lane, path, AWKWARD]
            assert command.replace("\n", "").isprintable()
    shown = page.text("#details")
    assert "-- --pdb" in shown and "Download" not in shown
    assert "pytest --accel -k 'a or b'" in shown and "root folder /src/app" in shown
    assert commands_of(page, old) == commands_of(page, unplaced) == [None, None]

    assert commands_of(page, page.link("flaky", "test_2"))[1].startswith("accelrun explain ")
    replay, explain = commands_of(page, page.link("tests", "test_1"))
    assert explain is None and copied(page) == replay


def test_a_page_from_a_server_names_its_file_and_copies_without_https(lab, driver):
    write_page(lab, report_of_three_lanes(), "job/my run.html")

    def file(request):
        path = lab.project / unquote(urlsplit(request.path).path).lstrip("/")
        if not path.is_file():
            return 404, {}, b""
        return 200, {"Content-Type": "text/html"}, path.read_bytes()

    with server(file) as host:
        address = f"http://{host.replace('127.0.0.1', SERVER)}"
        page = Page(driver, f"{address}/job/my%20run.html?token=1#test=t.py::test_1")
    command = "accelrun replay 'my run.html' t.py::test_1"
    assert page.text(".replay-command") == command and "Download" in page.text("#details")
    assert not page.script("return isSecureContext") and copied(page) == command
    assert page.is_clean()
