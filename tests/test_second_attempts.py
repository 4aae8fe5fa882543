"""No lost test: an unmarked test that one device does not satisfy is run again."""

import mixed_suite
import pytest
from reports import attempt_logs


def test_the_unmarked_mixed_suite_loses_nothing_and_the_next_run_knows_where_each_goes(lab):
    lab.env.update(ACCELRUN_RIG="nvidia:4", FAKEGPU_CARDS="4")
    lab.write("test_mixed.py", mixed_suite.source(marked=False))
    lab.write("conftest.py", "import fakegpu\ndef pytest_runtest_setup(): fakegpu.note('attempt')")
    lab.accel().expect(0, "53 passed", "13 tests widened")
    assert len(lab.journal("attempt")) == 53 + 13
    lab.accel().expect(0, "53 passed")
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
    result = lab.accel().expect(0, "12 passed")
    assert set(result.verdicts.values()) == {"passed"}
    assert [len(use["cards"]) for use in lab.journal()] == [4] * 6
    lab.accel("--cache-clear", "test_it.py::test_card[3]").expect(0, "1 passed")


def test_the_printed_rules_place_widened_tests_at_once(lab):
    lab.module("""
        @pytest.mark.parametrize("n", ["a.b", "c"])
        def test_a(n):
            if fakegpu.count() < 2: pytest.skip()
    """)
    lines = lab.accel().expect(0, "2 tests widened").out.splitlines()
    first = lines.index("  [[rules]]")
    lab.write("accelrun.toml", "\n".join(lines[first : first + 3]))
    assert "widened" not in lab.accel("--cache-clear", "-m", "accel").expect(0, "2 passed").out


def test_a_failure_passes_only_if_width_is_what_cures_it(lab):
    lab.module("""
        def test_needs_width(): assert len(fakegpu.work()) == 2
        def test_crashes_without_width():
            if len(fakegpu.work()) < 2: os.abort()
        def test_broken(): assert not fakegpu.work()
        def test_flaky():
            fakegpu.work()
            first = not os.path.exists("ran")
            open("ran", "w").close()
            assert not first, "the first failure"
        @pytest.mark.accel(devices=1)
        def test_declared(): assert len(fakegpu.work()) == 2
    """)
    result = lab.accel("--accel-report=run.json")
    result.expect(1, "3 failed, 2 passed", "1 flaky test", "the first failure", "likely causes")
    assert result.verdicts["test_needs_width"] == "passed"
    assert result.verdicts["test_crashes_without_width"] == "passed"
    logs = attempt_logs(lab)
    assert [it for it in logs["test_needs_width"] if it[0] != "for-another-test"] == [
        ("first", 1, "failed"),
        *[("whole-pool", 2, "passed")] * 3,
        *[("as-at-first", 1, "failed")] * 2,
    ]
    assert logs["test_broken"][:2] == [("first", 1, "failed"), ("whole-pool", 2, "failed")]
    assert logs["test_declared"] == [("first", 1, "failed"), ("other-device", 1, "failed")]


def test_exitfirst_counts_only_final_verdicts_and_checks_at_once(lab):
    lab.module("""
        def test_wide(): assert len(fakegpu.work()) == 2
        def test_broken(): assert not fakegpu.work()
        def test_later(): fakegpu.work()
    """)
    result = lab.accel("-x", "-n", "1").expect(1)
    assert result.verdicts == {"test_wide": "passed", "test_broken": "failed"}
    ran = [use["test"] for use in lab.journal()]
    assert ran[:8] == ["test_wide"] * 6 + ["test_broken"] * 2 and "test_later" not in ran


@pytest.mark.parametrize("marker", ["", "@pytest.mark.accel(memory='2G')"])
def test_out_of_memory_under_a_share_is_run_again_whole(lab, marker):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module(f"""
        {marker}
        def test_large():
            fakegpu.work()
            if "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ:
                raise ValueError("wrapped") from fakegpu.OutOfMemoryError("3.4 GiB")
    """)
    lab.accel().expect(0, "passed on 1 whole device")
    assert lab.widths("test_large") == [1, 1]


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize(("noticed", "verdict"), [("fakegpu.cards()", "failed"), ("", "passed")])
def test_only_the_test_that_poisons_a_context_can_fail(lab, devices, noticed, verdict):
    lab.module(f"""
        def test_before(): fakegpu.work()
        def test_poisons(): fakegpu.poison(); {noticed}
        def test_without_device(): pass
        def test_after(): fakegpu.work()
        def test_last(): fakegpu.work()
    """)
    verdicts = lab.accel("-n", "1", env={"ACCELRUN_RIG": f"nvidia:{devices}"}).verdicts
    assert verdicts.pop("test_poisons") == verdict
    assert list(verdicts.values()) == ["passed"] * 4


def test_a_fault_that_comes_and_goes_is_not_put_down_to_an_earlier_test(lab):
    lab.module("""
        def test_before(): pass
        def test_racy():
            if not os.path.exists("ran"):
                open("ran", "w").close()
                fakegpu.poison()
            fakegpu.work()
    """)
    lab.accel("-n", "1", env={"ACCELRUN_RIG": "nvidia:1"}).expect(1, "1 flaky test")


def test_a_loaded_torch_is_asked_whether_its_context_still_works(lab):
    lab.write("torch/__init__.py", "from torch import cuda")
    lab.write(
        "torch/cuda.py",
        "from fakegpu import cards as synchronize\ndef is_initialized(): return True",
    )
    lab.module("import torch\ndef test_async(): fakegpu.poison()\ndef test_next(): fakegpu.work()")
    result = lab.accel("-n", "1")
    result.expect(1, "left its device context poisoned", "1 test poisoned a device context")
    assert result.verdicts == {"test_async": "failed", "test_next": "passed"}
    assert lab.widths("test_next") == [1]


def test_settings_extend_the_table_of_faults(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.write("accelrun.toml", "[faults]\nout-of-memory = ['HeapFull']\npoisoned = ['wedged']")
    lab.module("""
        def test_wedges(): fakegpu.work(); raise OSError("wedged")
        def test_large():
            fakegpu.work()
            assert "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ, "HeapFull"
    """)
    assert lab.accel("-n", "1").verdicts == {"test_wedges": "failed", "test_large": "passed"}
    assert len({use["pid"] for use in lab.journal()}) == 3


def test_a_group_is_run_again_for_one_of_its_tests(lab):
    lab.module("""
        state = []
        def test_prepares(): state.append(fakegpu.work())
        def test_uses():
            if fakegpu.count() < 2: pytest.skip()
            assert state
    """)
    lab.accel("--dist", "loadfile").expect(0, "2 passed")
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
