"""--accel-default-devices and its setting, which say that unmarked tests need fewer than all."""

import pytest
from lab import ONE


def test_the_flag_overrides_the_setting_and_a_pass_on_fewer_devices_stands(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.write("accelrun.toml", "default-devices = 2")
    lab.module("def test_it(): fakegpu.work()")
    for flags in ([], ["--accel-default-devices", "all"], ["--accel-default-devices=9"]):
        assert "fewer devices" not in lab.accel(*flags).expect(0, "1 passed").out
    assert lab.widths("test_it") == [2, 4, 4]


@pytest.mark.parametrize("value", ["0", "1.5", '"many"'])
def test_a_bad_value_is_a_usage_error_that_names_its_place(lab, value):
    lab.module("def test_it(): pass")
    bare, cure = value.strip('"'), 'write a whole number from 1, or "all"'
    lab.accel(f"--accel-default-devices={bare}").expect(4, "--accel-default-devices", bare, cure)
    lab.write("accelrun.toml", f"\ndefault-devices = {value}")
    lab.accel().expect(4, "accelrun.toml, line 2", bare, cure)


def test_a_function_whose_cases_depend_on_the_devices_runs_with_all_of_them(lab):
    """On one device, `mesh0` and the case that is numbered 0 would be other cases, and pass."""
    lab.module("""
        MESHES = [(2, 1), (1, 2)] if fakegpu.count() == 2 else [(1, 1)]
        def check(mesh): fakegpu.work(); assert mesh != (2, 1)

        @pytest.mark.parametrize("mesh", MESHES)
        def test_ids(mesh): check(mesh)
        class Numbered(unittest.TestCase):
            def test_steady(self): fakegpu.work()
        for number, mesh in enumerate(MESHES):
            setattr(Numbered, f"test_case{number}", lambda self, mesh=mesh: check(mesh))
    """)
    verdicts = lab.accel(ONE, "-n", "1").expect(1, "2 failed, 3 passed").verdicts
    assert verdicts["test_ids[mesh0]"] == verdicts["test_case0"] == "failed"
    for name in verdicts:
        assert lab.widths(name)[0] == (1 if name == "test_steady" else 2), name
