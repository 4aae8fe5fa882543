"""What each release wrote is read whole, and what releases share is still written alike."""

import fcntl
import json
import os
import re
import shutil
import time
import xml.etree.ElementTree as ET

import folder_locks
import pytest
from lab import REPOSITORY, wait_for

RELEASED = REPOSITORY / "tests/released"
PORTS_IN_A_BLOCK = 8
#: The fields of a ledger record that differ from one holder to the next.
INCIDENTAL = {"id", "job", "user", "pid", "since", "ports"}


@pytest.fixture(params=["0.1", "0.2"])
def release(request):
    """The folder of one release's files."""
    return RELEASED / request.param


def read(path):
    return json.loads(path.read_text())


def written(lab, name):
    return json.loads((lab.project / name).read_text())


def migrated(path):
    """A report as it is read now: each attempt has an error, and a flaky test says so."""
    report = read(path)
    for test in (it for own in report["tests"] for it in (own, *own.get("other_runs", ()))):
        for attempt in test.get("other_attempts", ()):
            attempt.setdefault("error", None)
        if test["id"].endswith("::test_flaky") and test["attempts"] > 1:
            test["flaky"] = True
    return report


def test_a_rig_is_listed_as_it_was_written(lab, release):
    result = lab.accelrun("devices", "--json", env={"ACCELRUN_RIG": str(release / "rig.json")})
    assert result.expect(0).json == read(release / "rig.json")


@pytest.mark.parametrize(
    ("rig", "devices"), [("nvidia:2:16G", "all"), ("nvidia:2:16G", "1"), ("{}/rig.json", "1")]
)
def test_a_history_spares_second_attempts_and_keeps_what_it_had(lab, release, rig, devices):
    shutil.copytree(release / "project", lab.project, dirs_exist_ok=True)
    (lab.project / "suite.py").rename(lab.project / "test_suite.py")
    # Entries expire, so they are moved to today.
    today = f'"day":{int(time.time()) // 86400}'
    lab.write("history.json", re.sub(r'"day":\d+', today, (release / "history.json").read_text()))

    def untimed():
        return {
            (kind, test): {**entry, "seconds": None, "day": None}
            for kind, entries in written(lab, "history.json")["pools"].items()
            for test, entry in entries.items()
        }

    before, narrow_errors = untimed(), written(lab, "history.json").get("narrow_errors")
    flags = [
        f"--accel-default-devices={devices}",
        "--accel-history=history.json",
        "-k",
        "not Endings",
    ]
    result = lab.accel(*flags, env={"ACCELRUN_RIG": rig.format(release)}).expect(0)
    assert ("the result has one shard" in result.out) == bool(narrow_errors and devices == "1")
    names = {test.partition("::")[2] for _, test in before if "Endings" not in test}
    assert len(names) >= 4 and all(len(lab.widths(name)) == 1 for name in names)
    assert written(lab, "history.json").get("narrow_errors") == narrow_errors
    assert untimed() == before


@pytest.mark.parametrize("name", ["report.json", "merged.json"])
def test_a_report_reaches_the_page_whole(lab, release, name):
    lab.accelrun("report", release / name, "--html=run.html").expect(0)
    page = (lab.project / "run.html").read_text()
    carried = re.search(r'<script id="report"[^>]*>(.*?)</script>', page)[1]
    assert json.loads(carried) == migrated(release / name)


def test_a_merged_report_merges_to_itself_and_to_the_same_junit(lab, release):
    lab.accelrun("merge", release / "merged.json", "--report=all", "--junit=all.xml").expect(1)
    assert written(lab, "all") == migrated(release / "merged.json")

    def content(path):
        nodes = ET.parse(path).find("testsuite").iter()
        return [(node.tag, node.attrib, (node.text or "").strip()) for node in nodes]

    assert content(lab.project / "all.xml") == content(release / "merged.xml")


def test_a_lock_goes_into_a_stamp_whole_and_a_stamp_is_still_checked(lab, release):
    stamp = read(release / "accelrun-stamp.json")
    shutil.copy(release / "accelrun.lock", lab.project)
    lab.write("dist/pkg/data.txt", "data\n")
    lab.accelrun("stamp", "dist", "--arch", ",".join(stamp["architectures"])).expect(0)
    without_the_library = {
        "cxx_abi": None,
        "files": {"pkg/data.txt": stamp["files"]["pkg/data.txt"]},
    }
    no_checkout = {"unchecked_upstreams": ["torch"]}
    assert written(lab, "dist/accelrun-stamp.json") == stamp | without_the_library | no_checkout

    shutil.copy(release / "accelrun-stamp.json", lab.project / "dist")
    lab.rig({"arch": "7.5"})
    missing = 'liba.so" is in the stamp, but is missing'
    lab.accelrun("verify", "dist").expect(1, missing, "8.6, 9.0a+PTX, gfx942", "found 2 problems")


@pytest.fixture
def plant(lab, release):
    """Takes a slot as the released binary did."""
    lab.env["ACCELRUN_RIG"] = "nvidia:3:16G"
    lab.locks.mkdir()
    held = []

    def plant(slot, record=True, ledger="ledger"):
        if record:
            shutil.copy(release / f"{ledger}/{slot}.json", lab.locks)
        held.append(os.open(lab.locks, os.O_DIRECTORY))
        for offset in read(release / ledger / "slots.json")[slot]["offsets"]:
            folder_locks.take(held[-1], offset)

    yield plant
    for fd in held:
        os.close(fd)


def granted(lab, *flags):
    result = lab.accelrun("exec", "--wait=0", *flags, "--", "printenv", "ACCELRUN_DEVICES")
    assert result.code in (0, 124), result.text
    return result.out.strip()


def test_status_shows_released_holders_and_waiters(lab, release, plant):
    for slot in range(4):
        plant(slot)
    now, then = lab.status(), read(release / "ledger/status.json")
    for status in (now, then):
        for job in status["holders"] + status["queue"]:
            del job["age_seconds"]
    assert now == then


@pytest.mark.parametrize("release", [RELEASED / "0.2"], ids=["0.2"])
def test_status_shows_the_test_that_a_released_worker_has_noted(lab, release, plant):
    plant(0, ledger="worker")
    shutil.copytree(release / "worker/tests", lab.locks / "tests")
    now, then = lab.status(), read(release / "worker/status.json")
    for status in (now, then):
        for entry in status["holders"] + status["tests"]:
            del entry["age_seconds"]
    assert now == then


@pytest.mark.parametrize("record", [True, False], ids=["with records", "by locks alone"])
def test_released_holders_keep_just_what_they_hold(lab, plant, record):
    for slot in range(3):
        plant(slot, record)
    assert granted(lab, "--memory=12G") == "sim-nvidia-2"
    assert not granted(lab, "--memory=12289M")


def test_a_released_waiter_is_not_passed(lab, plant):
    plant(0)
    assert granted(lab) == "sim-nvidia-2"
    plant(3)
    assert not granted(lab)


def test_the_ledger_is_left_alone_while_another_process_has_the_folder(lab):
    lab.locks.mkdir()
    fd = os.open(lab.locks, os.O_DIRECTORY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    job = lab.hold()
    time.sleep(0.5)
    early = list(lab.locks.iterdir())
    os.close(fd)
    assert wait_for(lambda: job.out) and not early


@pytest.mark.parametrize("slot", range(4), ids=["whole", "share", "nested", "waiter"])
def test_the_same_request_takes_the_same_locks_and_writes_the_same_record(
    lab, release, plant, slot
):
    for earlier in range(slot):
        plant(earlier)
    before = folder_locks.offsets(lab.locks)
    asked, then = read(release / "ledger/slots.json")[slot], read(release / f"ledger/{slot}.json")
    job = lab.hold(*asked["flags"], env=asked["env"])
    wait_for(lambda: job.out or "waiting" in job.err)
    now = json.loads((lab.locks / f"{slot}.json").read_text())

    for key, value in then.items():
        assert type(now[key]) is type(value) if key in INCIDENTAL else now[key] == value, key
    assert re.fullmatch(f"{slot}-[0-9a-f]{{16}}", now["id"])
    assert abs(now["since"] / 1000 - time.time()) < 600
    expected = asked["offsets"]
    if then["ports"]:
        # The block is chosen at random, and its lock is the second lowest.
        assert now["ports"] == list(range(now["ports"][0], now["ports"][0] + PORTS_IN_A_BLOCK))
        expected[1] += (now["ports"][0] - then["ports"][0]) / PORTS_IN_A_BLOCK
    assert folder_locks.offsets(lab.locks) - before == set(expected)
