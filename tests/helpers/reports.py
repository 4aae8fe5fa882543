"""What the tests of reports, shards, merge and Slurm share."""

import json

from lab import REPOSITORY

RELEASED = REPOSITORY / "tests/released"
REPORT = "--accel-report=run.json"
#: One test for each way to end. `test_wide` needs a second attempt if it is given one device.
EVERY_ENDING = """
    @pytest.fixture
    def broken(): raise OSError("no fixture")
    @pytest.fixture
    def messy():
        yield
        raise OSError("no teardown")

    def test_passes(): fakegpu.work(0.05)
    @pytest.mark.accel(devices=1)
    def test_fails():
        print("said before failing")
        assert 1 + 1 == 3, "arithmetic"
    @pytest.mark.accel(devices=1)
    def test_setup(broken): pass
    @pytest.mark.accel(devices=1)
    def test_teardown(messy): pass
    @pytest.mark.accel(devices=1)
    def test_skips(): pytest.skip("not today")
    @pytest.mark.accel(devices=1)
    @pytest.mark.xfail(reason="known")
    def test_xfails(): assert False
    @pytest.mark.xfail(reason="cured")
    def test_xpasses(): pass
    @pytest.mark.accel(devices=64)
    def test_huge(): pass
    def test_wide():
        if fakegpu.count() < 2: pytest.skip("needs 2")
"""

MARKUP = "</script><img src=x onerror=window.hit=1><!-- <script>window.hit=2</script> ]]> `` & \"'"
HOSTILE = f"""
    @pytest.mark.accel(devices=1)
    @pytest.mark.parametrize("text", [{MARKUP!r}])
    def test_markup(text):
        print("\\x1b[31m\\x00\\udc80" + text)
        raise ValueError("\\x1b[2J" + text + "\\n# heading")
"""


def load(lab, name="run.json"):
    return json.loads((lab.project / name).read_text())


def by_name(report):
    return {test["id"].split("::", 1)[-1]: test for test in report["tests"]}


def outcomes(report):
    found = {name: test["outcome"] for name, test in by_name(report).items()}
    assert len(found) == len(report["tests"]), "a test is there twice"
    return found


def properties(case):
    return {entry.get("name"): entry.get("value") for entry in case.iter("property")}


def attempt_logs(lab):
    """For each test that ran more than once: why, on how many devices, and how each ended."""
    return {
        name: [(it["why"], len(it["devices"]), it["outcome"]) for it in test["attempt_log"]]
        for name, test in by_name(load(lab)).items()
        if "attempt_log" in test
    }


def own_attempts(lab, name):
    """Why each of a test's attempts was made and how it ended, but for those ahead of another."""
    test = by_name(load(lab))[name]
    log = test.get("attempt_log", [{"why": "first", "outcome": test["outcome"]}])
    return [(it["why"], it["outcome"]) for it in log if it["why"] != "for-another-test"]


def cards(*numbers):
    return [f"sim-nvidia-{number}" for number in numbers]


def made_up(tests, seconds=100, devices=2):
    """A run. Each test is the keys in which it differs from a pass of a second."""
    report = json.loads((RELEASED / "0.1/report.json").read_text())
    report["runs"][0] |= {"seconds": seconds, "workers": [], "waits": [], "errors": []}
    pool = report["runs"][0]["pool"]
    card = pool["devices"][0]
    pool["devices"] = [card | {"id": cards(n)[0], "selector": str(n)} for n in range(devices)]
    plain = {"outcome": "passed", "devices": ["sim-nvidia-0"], "seconds": 1, "attempts": 1}
    numbered = ({"id": f"t.py::test_{n}", "start": n, **test} for n, test in enumerate(tests))
    return report | {"tests": [plain | test for test in numbered]}


def failure(**keys):
    return {"outcome": "failed", "reason": "ValueError: no", "text": "E  traceback\n" * 60, **keys}


def attempt(why, outcome, start, error=None, on=(0,)):
    where = {"devices": cards(*on), "start": start, "seconds": 10}
    return {"why": why, "outcome": outcome, "error": error, **where}


def retried(*log, verdict=-1):
    own = {key: log[verdict][key] for key in ("outcome", "devices", "start", "seconds")}
    return {**own, "attempts": len(log), "attempt_log": log}


def invocation(*arguments):
    folders = {"folder": "/src/app/tests", "root": "/src/app", "imports_from_folder": False}
    return {"arguments": arguments, "python": "3.12.4", "commit": "abc123", **folders}
