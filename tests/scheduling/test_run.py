"""`pytest --accel`: who gets which devices."""

import mixed_suite
import pytest
from lab import ONE


def test_the_mixed_suite_runs_whole_inside_the_mask_with_no_collision(lab):
    lab.write("test_mixed.py", mixed_suite.source())
    result = lab.accel(env={"ACCELRUN_RIG": "nvidia:8", "CUDA_VISIBLE_DEVICES": "1,3,4,6"})
    result.expect(0, "53 passed")
    uses = lab.journal()
    assert len(uses) == mixed_suite.TESTS
    assert {card for use in uses for card in use["cards"]} == {1, 3, 4, 6}
    assert all(str(len(u["cards"])) == u["test"].split("_")[-1].replace("all", "4") for u in uses)
    assert lab.collisions() == []
    assert len(lab.journal("process")) <= 12


def test_the_referee_sees_collisions_when_there_is_no_lease(lab):
    lab.module("def test_a(): fakegpu.work(2)\ndef test_b(): fakegpu.work(2)")
    lab.pytest("-p", "xdist.plugin", "-n", "2").expect(0)
    assert lab.collisions()


@pytest.mark.parametrize(("mask", "cards"), [("1", {1}), ("2,3", {2, 3}), ("", set())])
def test_workers_never_leave_the_callers_mask(lab, mask, cards):
    lab.module("@pytest.mark.parametrize('n', range(4))\ndef test_a(n): fakegpu.work(gib=1)")
    env = {"ACCELRUN_RIG": "nvidia:4:16G", "CUDA_VISIBLE_DEVICES": mask}
    lab.accel("-n", "4", env=env).expect(0, "4 passed")
    assert {card for use in lab.journal() for card in use["cards"]} == cards


def test_each_need_gets_its_devices_and_the_fixture_names_them(lab):
    lab.module("""
        @pytest.mark.parametrize("n", [
            pytest.param(3),
            pytest.param(1, marks=pytest.mark.accel(devices=1)),
            pytest.param(0, marks=pytest.mark.accel(devices=0)),
            pytest.param(2, marks=pytest.mark.accel(devices=2)),
            pytest.param(3, marks=pytest.mark.accel(devices="all")),
        ])
        def test_need(n, accel):
            assert accel.devices == [f"sim-nvidia-{card}" for card in fakegpu.cards()]
            assert len(accel.devices) == n and accel.variant is None
            assert os.environ["ACCELRUN_DEVICES"] == ",".join(accel.devices)
            assert os.environ["ACCELRUN_PORTS"] == ",".join(map(str, accel.ports))
            assert os.environ["MASTER_PORT"] == str(accel.ports[0])
    """)
    result = lab.accel(env={"ACCELRUN_RIG": "nvidia:3"}).expect(0, "5 passed")
    assert "widened" not in result.out


def test_shares_never_overbook_and_small_ones_overlap(lab):
    lab.module("""
        @pytest.mark.parametrize("n", range(20))
        @pytest.mark.accel(memory="1G")
        def test_small(n): fakegpu.work(0.4, gib=1)

        @pytest.mark.parametrize("n", range(2))
        @pytest.mark.accel(memory="12G")
        def test_large(n): fakegpu.work(0.4, gib=12)
    """)
    lab.accel("-n", "8", env={"ACCELRUN_RIG": "nvidia:1:16G"}).expect(0, "22 passed")
    uses = lab.journal()
    for moment in (use["since"] for use in uses):
        assert sum(use["gib"] for use in uses if use["since"] <= moment < use["time"]) <= 16
    assert any(a["gib"] == b["gib"] == 1 for a, b in lab.overlaps())


def test_undeclared_tests_stay_off_cards_that_are_held_whole(lab):
    lab.module("""
        @pytest.mark.parametrize("n", range(4))
        @pytest.mark.accel(devices=1)
        def test_declared(n): fakegpu.work(0.2)

        @pytest.mark.parametrize("n", range(4))
        def test_undeclared(n): fakegpu.work(0.2, gib=1)
    """)
    lab.accel("-n", "8").expect(0, "8 passed")
    assert lab.collisions() == []


def test_only_a_declared_memory_caps_the_frameworks(lab):
    lab.module("""
        def test_unmarked():
            assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
            assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True"
            assert "CUPY_GPU_MEMORY_LIMIT" not in os.environ

        @pytest.mark.accel(devices=1)
        def test_whole():
            assert "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ

        @pytest.mark.accel(memory="12G")
        def test_declared():
            assert os.environ["XLA_CLIENT_MEM_FRACTION"] == "0.75"
            assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ
            assert os.environ["CUPY_GPU_MEMORY_LIMIT"] == str(12 << 30)
            conf = os.environ["PYTORCH_CUDA_ALLOC_CONF"]
            assert conf == "expandable_segments:True,per_process_memory_fraction:0.75"
    """)
    env = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True", "XLA_CLIENT_MEM_FRACTION": ".9"}
    lab.accel(env=env).expect(0, "3 passed")


def test_a_torch_that_would_refuse_the_cap_is_not_given_it(lab):
    lab.write(
        "torch-2.4.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 2.4.1"
    )
    lab.module("""
        @pytest.mark.accel(memory="1G")
        def test_a(): assert "PYTORCH_CUDA_ALLOC_CONF" not in os.environ
    """)
    lab.accel().expect(0, "PyTorch 2.4.1 is not capped")


def test_a_need_that_cannot_be_met_is_a_skip_that_names_need_and_supply(lab):
    lab.module("""
        @pytest.mark.accel(devices=3)
        def test_wide(): pass

        @pytest.mark.accel(memory="24G")
        def test_large(): pass
    """)
    lab.accel("-rs").expect(
        0,
        "test_it.py:4: needs 3 devices, but the pool has 2 simulated nvidia devices",
        "needs 24 GiB, but the largest device has 16 GiB",
        "2 skipped for hardware",
    )


def test_without_an_accelerator_cpus_count_as_devices_only_when_chosen(lab):
    lab.host()
    lab.module("def test_plain(): pass\n@pytest.mark.accel(devices=1)\ndef test_device(): pass")
    assert lab.accel().verdicts == {"test_plain": "passed", "test_device": "skipped"}
    lab.accel("--accel-vendor=cpu").expect(0, "2 passed")


def test_the_header_names_the_pool_and_the_summary_each_devices_time(lab):
    lab.module("@pytest.mark.accel(devices=2)\ndef test_a(): pass")
    result = lab.accel("--accel-workers", "3").expect(0, "2 simulated nvidia devices", "3 workers")
    assert result.out.count("busy") == 2
    assert "simulated" in result.junit.read_text()
    lab.accel("-qq", "--no-summary").expect(0, "simulated")


@pytest.mark.parametrize(("flags", "imports"), [([], [[0, 1]]), ([ONE], [[0, 1], [0]])])
def test_the_controller_holds_no_lease_and_the_collector_may_run_tests(lab, flags, imports):
    lab.write("conftest.py", "import os, fakegpu\nfakegpu.note('conftest', env=dict(os.environ))")
    lab.module("fakegpu.note('import', cards=fakegpu.cards())\ndef test_a(): fakegpu.work()")
    job = lab.start_pytest("--accel", "-n", "1", *flags)
    job.wait().expect(0)
    (controller,) = (entry for entry in lab.journal("conftest") if entry["pid"] == job.pid)
    assert controller["env"]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert "ACCELRUN_LEASE" not in controller["env"]
    assert [entry["cards"] for entry in lab.journal("import")] == imports
    assert lab.journal()[0]["pid"] == lab.journal("import")[-1]["pid"]


@pytest.mark.parametrize("mode", ["loadfile", "loadscope", "loadgroup"])
def test_a_group_runs_in_order_in_one_worker_under_its_widest_need(lab, mode):
    for name in "ab":
        source = f"""
            @pytest.mark.xdist_group("{name}")
            class Test{name}:
                def test_{name}1(self): fakegpu.work()
                @pytest.mark.accel(devices=2)
                def test_{name}2(self): fakegpu.work()
                def test_{name}3(self): fakegpu.work()
        """
        lab.module(source, f"test_{name}.py")
    result = lab.accel("--dist", mode, "--strict-markers", env={"ACCELRUN_RIG": "nvidia:4"})
    result.expect(0, "6 passed")
    for name in "ab":
        uses = [use for use in lab.journal() if use["test"][-2] == name]
        assert [use["test"][-1] for use in uses] == ["1", "2", "3"]
        assert len({use["pid"] for use in uses}) == 1
    assert {len(use["cards"]) for use in lab.journal()} == {4}
