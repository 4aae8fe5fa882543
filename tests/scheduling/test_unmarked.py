"""An unmarked test sees every device, as in plain pytest, and counts on its first."""

import itertools
import re

import pytest
from fakedriver import Driver
from lab import ONE, wait_for
from reports import REPORT, attempt_logs, by_name, load

#: No test ends until that many workers are at work.
MEETING = """
    @pytest.mark.parametrize("n", range(15))
    def test_meets(n): fakegpu.meet({})
"""
PAIR = "def test_a(): fakegpu.work()\ndef test_b(): fakegpu.work()"
FEWER = "saw fewer devices than the pool has"


def views(lab):
    """The cards that each worker of the meeting saw, in its own order."""
    return sorted({entry["pid"]: entry["cards"] for entry in lab.journal("met")}.values())


def test_tests_that_adapt_to_the_devices_get_plain_pytests_verdicts_in_one_attempt(lab):
    lab.env.update(ACCELRUN_RIG="nvidia:4:16G", FAKEGPU_CARDS="4")
    lab.module("""
        def test_sums_where_it_should_average(): assert sum([1.0] * fakegpu.count()) == 1.0
        def test_needs_four():
            if fakegpu.count() < 4: pytest.skip("needs 4 devices")
        def test_needs_eight():
            if fakegpu.count() < 8: pytest.skip("needs 8 devices")
        @pytest.mark.parametrize("card", range(fakegpu.count()))
        def test_each(card): fakegpu.use(card)
    """)
    result = lab.accel("-n", "2", REPORT).expect(1, "1 failed, 5 passed, 1 skipped")
    assert result.verdicts == lab.pytest().verdicts
    assert attempt_logs(lab) == {} and FEWER not in result.out


def test_workers_are_rotated_evenly_and_book_and_count_on_their_first_device(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:3:16G"
    lab.module("""
        @pytest.mark.parametrize("n", range(15))
        def test_stays(n):
            fakegpu.meet(5)
            fakegpu.wait_for(lambda: os.path.exists("go"))
    """)
    job = lab.start_pytest("--accel", "-n", "5", REPORT)
    wait_for(lambda: len(views(lab)) == 5)
    booked = [device["booked_mib"] for device in lab.status()["devices"]]
    lab.write("go", "")
    result = job.wait().expect(0, "15 passed")
    assert views(lab) == [[0, 1, 2]] * 2 + [[1, 2, 0]] * 2 + [[2, 0, 1]]
    assert booked == [2 * 2048 + 3 * 512] * 2 + [2048 + 4 * 512]

    seen, tests = {it["test"]: it["cards"] for it in lab.journal("met")}, by_name(load(lab))
    for name, cards in seen.items():
        assert tests[name]["devices"] == [f"sim-nvidia-{card}" for card in cards]
    assert all(it["rotated"] for it in [*tests.values(), *load(lab)["runs"][0]["workers"]])
    firsts = [cards[0] for cards in seen.values()]
    counted = re.findall(r"busy .*, (\d+) tests?", result.out)
    assert counted == [str(firsts.count(card)) for card in range(3)]


@pytest.mark.parametrize(("flags", "seen"), [([], [[0, 1], [1, 0]]), ([ONE], [[0], [1]])])
def test_per_device_bounds_the_workers_that_have_a_device_first(lab, flags, seen):
    lab.module(MEETING.format(2))
    lab.accel("-n", "6", "--accel-per-device", "1", *flags).expect(0, "15 passed")
    assert views(lab) == seen


@pytest.mark.parametrize(
    ("vendor", "keys", "why"),
    [
        ("nvidia", {"exclusive": True}, "each device admits one process"),
        ("xpu", {}, "xpu cannot put another device first"),
    ],
    ids=["exclusive", "not rotated"],
)
def test_where_devices_cannot_be_shared_or_rotated_one_worker_runs_them(lab, vendor, keys, why):
    lab.rig(keys, keys, vendor=vendor)
    lab.env["FAKEGPU_CARDS"] = "2"
    if vendor == "xpu":
        lab.env["FAKEGPU_VARIABLE"] = "ZE_AFFINITY_MASK"
    lab.module(MEETING.format("int(os.environ['WORKERS'])"))
    header = f"unmarked tests run on one worker, since they see 2 devices and {why}"
    lab.accel("-n", "2", env={"WORKERS": "1"}).expect(0, header, "--accel-default-devices 1")
    assert views(lab) == [[0, 1]]
    (lab.home / "journal").unlink()
    assert header not in lab.accel("-n", "2", ONE, env={"WORKERS": "2"}).expect(0).out
    assert views(lab) == [[0], [1]]


def test_on_mig_each_worker_gets_one_slice_and_that_is_all_that_it_can_have(lab):
    Driver(lab.env, lab.home, cards=1, slices=2)
    lab.module(MEETING.format(2) + "    def test_skips(): pytest.skip('needs 2 devices')")
    result = lab.accel("-n", "2", REPORT).expect(0, "15 passed, 1 skipped")
    assert views(lab) == [[100], [101]] and attempt_logs(lab) == {}
    assert FEWER not in result.out and "one worker" not in result.out


def test_among_unlike_cards_the_first_is_like_the_pools_unless_a_marker_needs_another(
    lab,
):
    old, new = {"name": "Old", "arch": "8.0"}, {"name": "New", "arch": "9.0", "memory_mib": 81920}
    lab.rig(old, new, old)
    lab.module(
        MEETING.format(3)
        + """
    @pytest.mark.accel(devices=1)
    @pytest.mark.parametrize("n", range(4))
    def test_any(n): assert fakegpu.cards() in ([0], [2])
    @pytest.mark.accel(arch=">=9.0")
    def test_arch(): assert fakegpu.cards() == [1]
    @pytest.mark.accel(memory="40G")
    def test_memory(): assert fakegpu.cards() == [1]
    """
    )
    header = "the devices differ, so a test's first device is like device 0 (Old)"
    lab.accel("-n", "3").expect(0, "21 passed", header)
    assert {tuple(cards) for cards in views(lab)} == {(0, 1, 2), (2, 0, 1)}


@pytest.mark.parametrize("cause", ["job", "outsider", "withdrawal"])
def test_a_device_with_no_room_is_left_out_and_the_summary_counts_the_tests(lab, cause):
    driver = Driver(lab.env, lab.home, cards=3)
    if cause == "job":
        lab.holding()
    elif cause == "outsider":
        driver.outsider(0, 16200)
    else:
        driver.remap(0, failed=True)
    lab.module(PAIR)
    lab.accel("-n", "1").expect(0, "2 passed", f"2 unmarked tests {FEWER}")
    assert [use["cards"] for use in lab.journal()] == [[1, 2]] * 2


@pytest.mark.parametrize(
    ("flags", "widths"),
    [([], [1, 2]), (["--accel-require=nvidia:2"], [2])],
    ids=["skip", "require"],
)
def test_a_skip_or_require_waits_for_the_device_that_another_job_has(lab, flags, widths):
    lab.module("def test_it():\n    if len(fakegpu.work()) < 2: pytest.skip()")
    holder, _ = lab.holding()
    job = lab.start_pytest("--accel", *flags)
    wait_for(lambda: "waiting for devices" in job.out and lab.widths("test_it") == widths[:-1])
    holder.process.terminate()
    assert FEWER not in job.wait().expect(0, "1 passed").out
    assert lab.widths("test_it") == widths


def test_unmarked_and_whole_device_tests_take_turns_and_the_summary_gives_the_flag(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:8:16G"
    lab.module("""
        whole = pytest.mark.accel(devices=1)
        @pytest.mark.parametrize("n", [pytest.param(n, marks=[whole][: n % 2]) for n in range(12)])
        def test_it(n): fakegpu.work(0.5, gib=None if n % 2 else 1)
    """)
    result = lab.accel("-n", "2").expect(0, "12 passed", "to save the most time: unmarked tests")
    result.expect(0, "took turns with the tests that hold whole ones", "--accel-default-devices 1")
    uses = sorted(lab.journal(), key=lambda use: use["since"])
    turns = [width for width, _ in itertools.groupby(len(use["cards"]) for use in uses)]
    assert sorted(turns) == [1, 8] and lab.collisions() == []
