"""Gates, rules, other projects' markers, strictness, and the settings file."""

import pytest

HOPPER = {"arch": "9.0", "capabilities": ["multicast", "nvlink"]}
AMPERE = {"arch": "8.0"}


def test_on_a_mixed_host_a_test_goes_to_a_device_that_meets_its_gate(lab):
    lab.rig(AMPERE, HOPPER, AMPERE, HOPPER)
    lab.module("""
        @pytest.mark.accel(arch="<9")
        def test_old(): assert sorted(fakegpu.cards()) == [0, 2]
        @pytest.mark.accel(devices=2, needs=["multicast"])
        def test_pair(): assert sorted(fakegpu.cards()) == [1, 3]
        @pytest.mark.accel(devices=3, arch=">=9.0")
        def test_too_many(): pass
        @pytest.mark.accel(arch="10.*")
        def test_newer(): pass
        @pytest.mark.accel(needs=["rdma"])
        def test_network(): pass
    """)
    result = lab.accel().expect(0, "2 passed, 3 skipped", "arch 10.*", "8.0, 9.0", "needs rdma")
    assert "widened" not in result.out
    show = ("--", "printenv", "CUDA_VISIBLE_DEVICES")
    assert lab.accelrun("exec", "--arch", "9.0", "--needs", "nvlink", *show).out == "1\n"
    lab.accelrun("exec", "--needs", "xgmi", *show).expect(125, "needs xgmi")


@pytest.mark.parametrize("mode", [["--accel"], []], ids=["accel", "plain"])
def test_a_cuda_test_on_rocm_is_skipped_before_its_setup(lab, mode):
    lab.module("""
        @pytest.mark.accel(vendor="nvidia")
        class Case(unittest.TestCase):
            def setUp(self): raise OSError("libcuda")
            @pytest.mark.accel(devices=1)
            def test_a(self): pass
    """)
    lab.pytest(*mode, "-rs", env={"ACCELRUN_RIG": "amd:2"}).expect(0, "1 skipped", "vendor nvidia")


def test_a_gate_starts_no_runtime_so_a_later_fork_works(lab):
    lab.rig(HOPPER)
    lab.module("""
        import multiprocessing
        @pytest.mark.accel(arch=">=9.0")
        def test_gated(): assert fakegpu._cards is None
        def test_forks():
            child = multiprocessing.get_context("fork").Process(target=fakegpu.work)
            child.start(); child.join()
            assert child.exitcode == 0
    """)
    lab.accel("-n", "1").expect(0, "2 passed")


def test_the_first_rule_that_fits_applies_and_a_tests_own_marker_wins(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.write(
        "accelrun.toml",
        """
        [[rules]]
        marker = "multiaccelerator"
        need = { devices = "all" }

        [[rules]]
        match = "multi"
        need = { devices = 2 }
    """,
    )
    lab.module("""
        @pytest.mark.multiaccelerator
        def test_multi_marked(): fakegpu.work()
        def test_multi(): fakegpu.work()
        @pytest.mark.accel(devices=3)
        def test_multi_own(): fakegpu.work()
        def test_other(): pass
    """)
    lab.accel("-m", "accel").expect(0, "3 passed, 1 deselected")
    assert [lab.widths(f"test_multi{end}") for end in ("_marked", "", "_own")] == [[4], [2], [3]]
    lab.pytest("-m", "accel", "--collect-only").expect(0, "3/4 tests collected")


def test_other_projects_markers_give_their_counts(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.module("""
        @pytest.mark.distributed(num_gpus=2)
        def test_vllm(): fakegpu.work()
        @pytest.mark.isolate(resources={"gpu": 3})
        def test_isolate(): fakegpu.work()
        @pytest.mark.gpu_0
        def test_none(): fakegpu.work()
        @pytest.mark.gpu_1
        @pytest.mark.profiled_vram_gib(4)
        def test_share(): assert os.environ["CUPY_GPU_MEMORY_LIMIT"] == str(4 << 30)
        class TestDeepSpeed:
            world_size = [1, 4]
            def test_attribute(self): fakegpu.work()
            @pytest.mark.world_size(2)
            def test_marker(self): fakegpu.work()
        class TestOnCpus:
            world_size = 64
            def test_unrelated(self): fakegpu.work()
    """)
    lab.accel().expect(0, "7 passed")
    widths = {use["test"][5:]: len(use["cards"]) for use in lab.journal()}
    assert widths == {
        "vllm": 2,
        "isolate": 3,
        "none": 0,
        "attribute": 4,
        "marker": 2,
        "unrelated": 4,
    }


def test_strict_fails_every_skip_that_is_not_listed(lab):
    lab.module("""
        def test_offline(): pytest.skip("needs a network")
        @pytest.mark.accel(devices=8)
        def test_huge(): pass
        @pytest.mark.xfail
        def test_known(): assert False
    """)
    lab.module("pytest.importorskip('no_such_module')", "test_optional.py")
    lab.accel().expect(0, "1 skipped for hardware", "2 skipped by the suite itself")
    lab.accel("--accel-strict").expect(1, "3 skips that allow-skips does not list")
    lab.write("accelrun.toml", "allow-skips = ['a network', 'test_huge$', 'no_such']")
    lab.accel("--accel-strict").expect(0)


def test_require_fails_where_the_pool_is_short(lab):
    lab.module("def test_a(): pass")
    lab.accel("--accel-require=nvidia:2").expect(0)
    lab.accel("--accel-require=nvidia:3").expect(1, "requires 3 nvidia devices")
    lab.pytest("--accel-require=amd").expect(1, "requires 1 amd device")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nhost-device = true", ["line 2", 'nearest is "host-devices"']),
        ("host-devices = 'yes'", ["line 1", "yes"]),
        ("allow-skips = [\n'ok',\n'(']", ["line 3", '"("']),
        ("[[rules]]\nmatch = 'a'\n[rules.need]\nmemory = 'lots'", ["line 4", "lots"]),
        ("[[rules]]\nmatch = 'a'\nneed = {variants = ['fi-tpc']}", ["line 3", '"fi-tcp"']),
        ("[[rules]]\nneed = {}", ["line 1", "`match` or `marker`"]),
        ("[variants.a]\n\nproof = '['", ["line 3", "not a regular expression"]),
        ("[variants.a]\nenv = {HIP_VISIBLE_DEVICES = '0'}", ["line 1", "HIP_VISIBLE_DEVICES"]),
        ("[variants.a]\nunset = ['A; B']", ["line 2", "A; B"]),
        ("x = " + "[" * 100_000, ["line 1"]),
        ("#" * (5 << 20), ["limit of 4 MiB"]),
    ],
    ids=range(11),
)
def test_bad_settings_name_the_file_the_line_and_the_value(lab, text, words):
    lab.write("accelrun.toml", text)
    (lab.project / "below").mkdir()
    lab.accel(cwd=lab.project / "below").expect(4, "accelrun.toml", *words)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_windows_saves_them_read_like_clean_ones(lab, encoding):
    text = "[variants.a]\r\nenv = { SWITCH = 1 }\r\nproof = '^1$'\r\n"
    (lab.project / "accelrun.toml").write_bytes(text.encode(encoding))
    lab.accelrun("exec", "--variant", "a", "--", "printenv", "SWITCH").expect(0, "proven: 1")
