"""Cards that are broken, lost or wrong, and a driver that does not answer."""

import json

import fakegpu
import pytest
from fakedriver import Driver
from lab import ONE, wait_for

MANY = """
    @pytest.mark.accel(devices=1)
    @pytest.mark.parametrize("number", range(12))
    def test_sums(number):
        fakegpu.note("try", card=fakegpu.cards()[0])
        assert fakegpu.add(1, 1) == 2
        time.sleep(0.05)
"""


def tries_on(lab, card):
    return sum(entry["card"] == card for entry in lab.journal("try"))


def test_a_hardware_error_withdraws_its_card_and_everything_says_why(lab):
    Driver(lab.env, lab.home, cards=3, nvml=False).spoil(1)
    lab.module(MANY)
    flags = ["--accel-report=report.json", "--accel-html=page.html", "--accel-require=nvidia:3"]
    result = lab.accel("-n", "3", *flags, env={"GITHUB_STEP_SUMMARY": "summary.md"})
    result.expect(1, "12 passed", "device 1 (sim-nvidia-1) was withdrawn: a test hit")
    result.expect(
        1, "uncorrectable ECC", "--accel-require: this run requires 3 devices, but only 2"
    )
    assert tries_on(lab, 1) == 1
    report = json.loads((lab.project / "report.json").read_text())
    details = [device.get("details", {}) for device in report["runs"][0]["pool"]["devices"]]
    assert ["ECC" in it.get("withdrawn", "") for it in details] == [False, True, False]
    (moved,) = (test for test in report["tests"] if test["attempts"] > 1)
    assert [attempt["why"] for attempt in moved["attempt_log"]] == ["first", "other-device"]
    assert "sim-nvidia-1 on " in (lab.project / "summary.md").read_text()
    lab.accelrun("merge", "report.json").expect(1, "Withdrawn devices:\n  sim-nvidia-1")


def test_a_card_that_gives_wrong_results_stays_red_although_another_would_pass(lab):
    Driver(lab.env, lab.home, cards=2, nvml=False).miscompute(0)
    lab.module("def test_sums(): fakegpu.work(); assert fakegpu.add(1, 1) == 2")
    result = lab.accel(ONE, "-n", "1").expect(1, "1 failed")
    assert [use["cards"] for use in lab.journal()] == [[0], [0, 1]]
    assert "withdrawn" not in result.out and "failures were on" not in result.out


def test_a_device_on_which_the_failures_gather_is_named(lab):
    Driver(lab.env, lab.home, cards=2, nvml=False).miscompute(1)
    lab.module("""
        @pytest.mark.parametrize("number", range(24))
        def test_sums(number):
            fakegpu.meet(2)
            fakegpu.wait_for(lambda: fakegpu.cards()[0] == 1 or len(fakegpu.noted("fault")) >= 3)
            assert fakegpu.add(1, 1) == 2
    """)
    result = lab.accel("-n", "2", "--accel-recheck=skips")
    count = len(lab.journal("fault"))
    result.expect(1, f"{count} of the {count} failures were on device 1 (sim-nvidia-1)")
    assert "withdrawn" not in result.out


def test_after_a_hardware_error_an_unmarked_test_has_another_device_first(lab):
    Driver(lab.env, lab.home, cards=2, nvml=False).spoil(0)
    lab.module("def test_it(): fakegpu.note('try', cards=fakegpu.cards()); fakegpu.use()")
    lab.accel().expect(0, "1 test failed on a bad device", "(sim-nvidia-0) was withdrawn")
    assert [entry["cards"] for entry in lab.journal("try")] == [[0, 1], [1, 0]]


def test_the_words_of_a_hardware_error_in_a_tests_own_bug_withdraw_nothing(lab):
    lab.module("""
        @pytest.mark.accel(devices=1)
        def test_it(): raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    """)
    assert "withdrawn" not in lab.accel().expect(1, "1 failed").text


def test_an_old_count_or_a_pending_remap_is_a_warning_and_a_rising_count_withdraws(lab):
    driver = Driver(lab.env, lab.home, cards=3)
    driver.count_errors(0, 2)
    driver.count_errors(1, 2)
    driver.remap(2)
    lab.module("""
        import fakedriver, pathlib
        @pytest.mark.accel(devices=1)
        def test_wears_a_card_out():
            if fakegpu.cards() == [0]:
                fakedriver.Faults(pathlib.Path(os.environ["FAKEGPU_STATE"])).count_errors(0, 3)
                raise RuntimeError("CUDA error: unknown error")
        @pytest.mark.accel(devices="all", last=True)
        def test_after(): assert sorted(fakegpu.cards()) == [1, 2]
    """)
    result = lab.accel().expect(
        0,
        "2 passed",
        f"({fakegpu.uuid(0)}) was withdrawn: the driver counts 3 uncorrectable ECC errors",
        f"warning: {fakegpu.uuid(1)} is still used, although the driver counts 2 uncorrectable",
        f"warning: {fakegpu.uuid(2)} is still used, although a row remap is pending",
    )
    assert f"{fakegpu.uuid(0)} is still used" not in result.out


def test_the_drivers_word_withdraws_a_card_unused_but_never_the_last(lab):
    driver = Driver(lab.env, lab.home, cards=2)
    driver.remap(0, failed=True)
    lab.module(
        MANY
        + """
    @pytest.mark.accel(devices=2)
    def test_both(): pass
    def test_asks():
        if fakegpu.count() < 2: pytest.skip("needs 2 GPUs")
    @pytest.mark.accel(devices="all")
    def test_whatever_there_is(): assert fakegpu.cards() == [1]
    """
    )
    result = lab.accel().expect(1, f"({fakegpu.uuid(0)}) was withdrawn: a row remap has failed")
    failed = [name for name, it in result.verdicts.items() if it != "passed"]
    assert sorted(failed) == ["test_asks", "test_both"] and tries_on(lab, 0) == 0
    assert "needs more devices than are left" in result.out
    driver.remap(1, failed=True)
    lab.accel("-k", "sums").expect(0, f"{fakegpu.uuid(1)} stayed in use", "12 passed")


def test_a_test_that_meets_a_lost_card_runs_elsewhere(lab):
    Driver(lab.env, lab.home, cards=2)
    lab.module("""
        import fakedriver, pathlib
        @pytest.mark.accel(devices=1)
        def test_it():
            if fakegpu.cards() == [0]:
                fakedriver.Faults(pathlib.Path(os.environ["FAKEGPU_STATE"])).lose(0)
            fakegpu.use()
    """)
    lab.accel().expect(0, "was withdrawn: the driver has lost it", "1 passed")


def test_a_card_on_which_no_worker_can_start_is_withdrawn(lab):
    Driver(lab.env, lab.home, cards=2, nvml=False).spoil(1)
    lab.write("conftest.py", "import fakegpu\nfakegpu.use()")
    lab.module(MANY)
    lab.accel("-n", "2").expect(0, "(sim-nvidia-1) was withdrawn: worker", "ECC", "12 passed")


def test_a_driver_that_stops_answering_holds_no_run_up(lab):
    Driver(lab.env, lab.home, cards=2).stick("health")
    lab.module("def test_passes(): pass\ndef test_fails(): assert False")
    result = lab.accel(env={"ACCELRUN_TOOL_TIMEOUT": "1"})
    result.expect(1, "1 failed, 1 passed", "stuck", "nothing was known of the devices' memory")


@pytest.mark.parametrize("outsider", [0, 9000])
def test_memory_that_the_conftest_holds_in_the_users_pytest_is_no_outsiders(lab, outsider):
    Driver(lab.env, lab.home, cards=1).outsider(0, outsider)
    lab.write("conftest.py", "import fakegpu\nfakegpu.alloc(2000)")
    lab.module("@pytest.mark.accel(devices=1)\ndef test_whole(): pass")
    result = lab.accel(env={"ACCELRUN_BUSY_TIMEOUT": "0.5"})
    result.expect(*((2, "in use outside accelrun") if outsider else (0, "1 passed")))


def test_workers_that_wait_for_the_collector_make_way_for_another_job(lab):
    lab.module("""
        while os.environ["PYTEST_XDIST_WORKER"] == "gw0" and not os.path.exists("go"):
            time.sleep(0.02)
        def test_it(): pass
    """)
    job = lab.start_pytest("--accel", "--accel-start=spawn")
    wait_for(lambda: any(holder["devices"] for holder in lab.status()["holders"]))
    lab.accelrun("exec", "--devices", "2", "--wait", "100", "--", "touch", "go").expect(0)
    job.wait().expect(0, "1 passed")
