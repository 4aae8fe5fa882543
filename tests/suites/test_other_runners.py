"""Placement for those who keep pytest-xdist or another runner, and the settings that go with it."""

import pytest

XDIST = ("-p", "xdist.plugin")
PINNED = (*XDIST, "--accel-policy=pin")
MODES = pytest.mark.parametrize("mode", [("--accel",), PINNED], ids=["accel", "policy"])
LATCH = """
    import os, fakegpu
    if "PYTEST_XDIST_WORKER" in os.environ:
        fakegpu.note("latched", cards=fakegpu.cards())
"""


def latched(lab):
    return sorted(entry["cards"] for entry in lab.journal("latched"))


@pytest.mark.parametrize("where", ["test_early.py", "conftest.py", "early.py"])
def test_the_mask_is_in_place_before_anything_of_the_suite_loads(lab, where):
    lab.write(where, LATCH)
    lab.module("def test_a(): pass")
    lab.pytest(*PINNED, "-n", "2", *(["-p", "early"] if where == "early.py" else [])).expect(0)
    assert latched(lab) == [[0], [1]]


@pytest.mark.parametrize(
    ("policy", "expected"), [("pin", [[1], [3], [3]]), ("rotate", [[1, 3], [3, 1], [3, 1]])]
)
def test_workers_wrap_around_inside_the_mask(lab, policy, expected):
    lab.write("conftest.py", LATCH)
    lab.module("def test_a(): pass")
    env = {"ACCELRUN_RIG": "nvidia:4", "CUDA_VISIBLE_DEVICES": "3,1"}
    lab.pytest(*XDIST, f"--accel-policy={policy}", "-n", "3", env=env).expect(0, "simulated")
    assert latched(lab) == expected


def test_a_worker_that_replaces_a_crashed_one_takes_its_slot(lab):
    lab.write("conftest.py", LATCH)
    lab.module("""
        @pytest.mark.parametrize("n", range(12))
        def test_a(n, worker_id):
            if worker_id == "gw1": os.abort()
            time.sleep(0.2)
    """)
    lab.pytest(*PINNED, "-n", "2").expect(1, "1 failed")
    assert latched(lab) == [[0], [1], [1]]


@MODES
def test_a_conftest_that_rewrites_the_mask_is_reported(lab, mode):
    lab.write("conftest.py", "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '7'")
    lab.module("def test_a(): pass")
    lab.pytest(*mode, "-n", "1").expect(0, "rewrote the mask CUDA_VISIBLE_DEVICES", "others hold")


def test_a_runtime_that_loaded_before_the_devices_were_hidden_is_reported(lab):
    lab.write("jax.py", "")
    lab.module("def test_a(): pass")
    lab.accel("-p", "jax", env={"ACCELRUN_RIG": "tpu:1"}).expect(0, "no worker can use that device")


def test_a_need_beyond_the_workers_mask_is_a_skip_that_names_accel(lab):
    lab.module("""
        @pytest.mark.accel(devices=1)
        def test_one(accel): assert accel.devices == ["sim-nvidia-0"] and accel.ports
        @pytest.mark.accel(devices=2)
        def test_two(): pass
        @pytest.mark.accel(devices="all")
        def test_all(): pass
    """)
    lab.pytest(*PINNED, "-n", "1", "-rs").expect(0, "1 passed, 2 skipped", "run with --accel")
    lab.pytest(*PINNED, "-n", "1", "--accel-strict").expect(1, "test_two", "test_all")


def test_a_vendor_that_refuses_a_rotated_list_is_not_given_one(lab):
    lab.module("def test_a(): pass")
    env = {"ACCELRUN_RIG": "ascend:4"}
    lab.pytest(*XDIST, "--accel-policy=rotate", "-n", "2", env=env).expect(4, "cannot rotate")
    lab.accelrun("env", "--worker", "1", "--policy", "rotate", env=env).expect(2, "cannot rotate")


def test_shell_lines_keep_the_users_text_as_text(lab):
    lab.write("accelrun.toml", "host-devices = true")
    flags = "--xla_dump_to='a b$(touch ran)`touch ran`'"
    script = (
        'eval "$(accelrun env --worker 3 --policy rotate)"; printenv CUDA_VISIBLE_DEVICES XLA_FLAGS'
    )
    result = lab.run("sh", "-c", script, env={"XLA_FLAGS": flags}).expect(0)
    assert result.out == f"1,0\n--xla_force_host_platform_device_count=2 {flags}\n"
    assert not (lab.project / "ran").exists()


def test_host_devices_follow_the_lease(lab):
    lab.write("pyproject.toml", "[tool.accelrun]\nhost-devices = true")
    lab.module("""
        @pytest.mark.parametrize("n", [4, pytest.param(3, marks=pytest.mark.accel(devices=3))])
        def test_a(n):
            assert os.environ["XLA_FLAGS"] == f"--xla_force_host_platform_device_count={n} --mine"
    """)
    result = lab.accel(env={"ACCELRUN_RIG": "cpu:4", "XLA_FLAGS": "--mine"}).expect(0, "2 passed")
    assert "widened" not in result.out


@MODES
def test_checkout_imports_from_the_tree_or_names_both_copies(lab, mode):
    installed = lab.write("../site/pkg/__init__.py", "WHERE = 'installed'").resolve()
    in_tree = lab.write("src/pkg/__init__.py", "WHERE = 'tree'")
    lab.env["PYTHONPATH"] += f":{installed.parent.parent}"
    lab.write("accelrun.toml", "checkout = ['pkg']")
    lab.module("import pkg\ndef test_a(): assert pkg.WHERE == 'tree'")
    lab.pytest(*mode, "-n", "2").expect(0, "1 passed")
    both = str(installed), str(in_tree.parent)
    lab.pytest(*mode, "-n", "2", "-p", "pkg").expect(4, *both)
    lab.write("conftest.py", f"import sys\nsys.path.insert(0, {str(installed.parent.parent)!r})")
    lab.pytest(*mode, "-n", "2").expect(4, *both)
