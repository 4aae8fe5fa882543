"""No lost test: a test that the guess of one device does not satisfy is run again."""

import mixed_suite
import pytest
from lab import ONE
from reports import REPORT, attempt_logs


def test_the_unmarked_mixed_suite_loses_nothing_and_the_next_run_knows_where_each_goes(lab):
    lab.env.update(ACCELRUN_RIG="nvidia:4", FAKEGPU_CARDS="4")
    lab.write("test_mixed.py", mixed_suite.source(marked=False, sleeps=False))
    lab.write("conftest.py", "import fakegpu\ndef pytest_runtest_setup(): fakegpu.note('attempt')")
    lab.accel(ONE).expect(0, "53 passed", "13 tests widened")
    assert len(lab.journal("attempt")) == 53 + 13
    lab.accel(ONE).expect(0, "53 passed")
    assert len(lab.journal("attempt")) == 53 + 13 + 53


def test_skips_of_every_kind_are_run_again_on_every_device(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.module("""
        few = fakegpu.count() < 2

        @pytest.fixture
        def two():
            if few: pytest.skip("a fixture")

        @pytest.mark.skipif(few, reason="a mark")
        def test_mark(): fakegpu.work()
        def test_fixture(two): fakegpu.work()
        @pytest.mark.xfail(few, reason="an xfail")
        def test_xfail(): assert not few
        @pytest.mark.parametrize("card", range(fakegpu.count()))
        def test_card(card): pass
        def test_subtest(subtests):
            with subtests.test():
                if few: pytest.skip("a subtest")
                fakegpu.work()
        @pytest.mark.accel(vendor="nvidia")
        def test_gated(two): pass

        class Case(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                if few: raise unittest.SkipTest("a class")
            def test_class(self): fakegpu.work()
    """)
    skip = "if fakegpu.count() < 2: pytest.skip('a module', allow_module_level=True)"
    lab.module(f"{skip}\ndef test_module(): fakegpu.work()", "test_module.py")
    lab.module("assert fakegpu.count() > 1\ndef test_import(): fakegpu.work()", "test_import.py")
    result = lab.accel(ONE).expect(0, "12 passed")
    assert set(result.verdicts.values()) == {"passed"}
    assert [len(use["cards"]) for use in lab.journal()] == [4] * 6
    lab.accel(ONE, "--cache-clear", "test_it.py::test_card[3]").expect(0, "1 passed")


def test_the_printed_rules_place_widened_tests_at_once(lab):
    lab.module("""
        @pytest.mark.parametrize("n", ["a.b", "c"])
        def test_a(n):
            if fakegpu.count() < 2: pytest.skip()
    """)
    lines = lab.accel(ONE).expect(0, "2 tests widened").out.splitlines()
    first = lines.index("  [[rules]]")
    lab.write("accelrun.toml", "\n".join(lines[first : first + 3]))
    assert "widened" not in lab.accel(ONE, "--cache-clear", "-m", "accel").expect(0, "2 passed").out


@pytest.mark.parametrize("too_few", ["assert False", "os.abort()"])
def test_a_failure_is_set_aside_if_it_comes_and_goes_with_the_number_of_devices(lab, too_few):
    lab.module(f"def test_wide():\n    if fakegpu.count() < 2: {too_few}")
    lab.accel(ONE, REPORT).expect(0, "1 passed", "1 test widened", "The failure may be a real bug")
    reference, replay = ("plain-order", 2, "passed"), ("same-order", 1, "failed")
    expected = [("first", 1, "failed"), *[reference, replay] * 3, reference]
    assert attempt_logs(lab) == {"test_wide": expected}


def test_exitfirst_counts_only_final_verdicts_and_checks_at_once(lab):
    lab.module("""
        def test_wide(): assert len(fakegpu.work()) == 2
        def test_broken(): assert not fakegpu.work()
        def test_later(): fakegpu.work()
    """)
    result = lab.accel(ONE, "-x", "-n", "1").expect(1)
    assert result.verdicts == {"test_wide": "passed", "test_broken": "failed"}
    ran = [use["test"] for use in lab.journal()]
    assert ran[:9] == ["test_wide"] * 8 + ["test_broken"] and "test_later" not in ran


def test_a_group_is_run_again_for_one_of_its_tests(lab):
    lab.module("""
        state = []
        def test_prepares(): state.append(fakegpu.work())
        def test_uses():
            if fakegpu.count() < 2: pytest.skip()
            assert state
    """)
    lab.accel(ONE, "--dist", "loadfile").expect(0, "2 passed")
    assert lab.widths("test_prepares") == [1, 2]


def test_unstable_ids_are_reported_by_name_and_sets_keep_their_values(lab):
    lab.module("""
        @pytest.mark.parametrize("n", [os.getpid()])
        def test_unstable(n): pass

        @pytest.mark.parametrize("word", list(set("abcdefgh")), ids=range(8))
        def test_set(word): fakegpu.note("word", word=word)
    """)
    lab.env["ACCELRUN_RIG"] = "nvidia:3"
    result = lab.accel("-n", "3", "-k", "set").expect(0, "8 passed")
    assert sorted(entry["word"] for entry in lab.journal("word")) == list("abcdefgh")
    lab.module(
        "@pytest.mark.parametrize('n', [os.getpid()])\n"
        "@pytest.mark.accel(devices=1)\ndef test_unstable(n): pass"
    )
    result = lab.accel().expect(1, "1 failed", "Ids must be the same in every process")
    assert "FAILED test_it.py::test_unstable[" in result.out
