"""Variants: the environment, the proof, and what is reported."""

import subprocess

import pytest
from lab import ACCELRUN, wait_for

SETTINGS = """
    [variants.shm]
    env = { WIRE = "shm" }
    unset = ["NO_SHM"]
    proof = "via SHM/"
    forbid = "via NET/"

    [variants.net]
    env = { WIRE = "net" }
    proof = "via NET/"

    [variants.maybe]
    proof = "never written"
    probe = true
"""
LIBRARY = """
    logged = []
    def connect():
        if not logged:
            logged.append(print(f"rank 0 via {os.environ['WIRE'].upper()}/direct"))
"""
MORI = """
    def is_on(name, absent="0"):
        return os.environ.get(name, absent).lower() not in ("", "0", "false", "off", "no")

    @pytest.mark.accel(variants=["mori-p2p", "mori-sdma", "mori-rdma"])
    @pytest.mark.parametrize("sdma_wins", [False, True], ids=["old", "new"])
    def test_path(accel, sdma_wins):
        sdma, no_p2p = is_on("MORI_ENABLE_SDMA", absent="1"), is_on("MORI_DISABLE_P2P")
        path = "sdma" if sdma and (sdma_wins or not no_p2p) else "rdma" if no_p2p else "p2p"
        assert accel.variant == f"mori-{path}"
"""


@pytest.fixture(autouse=True)
def settings(lab):
    lab.write("accelrun.toml", SETTINGS)


def test_a_path_logged_once_proves_the_variant_for_all_its_tests(lab):
    lab.module(
        LIBRARY
        + """
    def test_quiet(accel): assert os.environ["WIRE"] == accel.variant
    @pytest.mark.parametrize("n", [1])
    def test_talks(n): connect()
    class Case(unittest.TestCase):
        def test_unit(self): connect()
    """
    )
    result = lab.accel("--accel-variant", "shm,net").expect(0, "proven: rank 0 via SHM/direct")
    names = ["test_quiet[{}]", "test_talks[1-{}]", "test_unit[{}]"]
    assert result.verdicts == {name.format(v): "passed" for name in names for v in ("shm", "net")}


def test_a_variant_that_never_logs_its_path_passes_nothing(lab):
    lab.module("def test_a(): pass\ndef test_b(): pytest.skip()")
    result = lab.accel("--accel-variant", "shm").expect(1, "not proven")
    assert result.verdicts == {"test_a[shm]": "failed", "test_b[shm]": "skipped"}


@pytest.mark.parametrize("at_import", [False, True])
def test_no_test_passes_on_a_forbidden_path_that_was_logged_once(lab, at_import):
    lab.module(
        LIBRARY
        + f"""
    os.environ["WIRE"] = "net"
    if {at_import}: connect()
    @pytest.mark.parametrize("n", range(3))
    def test_a(n): print("via SHM/"); connect()
    """
    )
    lab.accel("--accel-variant", "shm", "-n", "1").expect(1, "3 failed", "forbidden path: rank 0")


@pytest.mark.parametrize("capture", ["fd", "sys", "no", "tee-sys"])
def test_proof_is_found_wherever_it_is_written(lab, capture):
    ways = {
        "child": "os.system('echo via child >&2')",
        "native": "import ctypes; ctypes.CDLL(None).printf(b'via native\\\\n')",
        "consumed": "c = request.getfixturevalue('capfd'); print('via consumed'); c.readouterr()",
        "teardown": "request.addfinalizer(lambda: print('via teardown', end=''))",
        "binary": "os.write(1, bytes(range(256)) * 20000 + b'via binary' + bytes(100000))",
    }
    lab.write("accelrun.toml", "".join(f"[variants.{way}]\nproof = 'via {way}'\n" for way in ways))
    test = "@pytest.mark.accel(variants='{}')\ndef test_{}(request): {}\n"
    lab.module("".join(test.format(way, way, code) for way, code in ways.items()))
    lab.accel(f"--capture={capture}").expect(0, "5 passed")


def test_a_presets_log_files_are_searched(lab):
    script = "echo 'Channel 00 via NET/Socket/0' > $(echo $NCCL_DEBUG_FILE | sed s/%p/$$/)"
    lab.module(f"def test_a(): os.system({script!r})")
    lab.accel("--accel-variant", "nccl-socket").expect(0, "proven: Channel 00 via NET/Socket/0")
    lab.accel("--accel-variant", "nccl-shm").expect(1, "forbidden path", "Library log")
    lab.accelrun("exec", "--variant", "nccl-socket", "--", "sh", "-c", script).expect(0, "proven")


def test_an_inherited_switch_cannot_turn_moris_paths_into_rdma(lab):
    lab.rig({"capabilities": ["sdma"]}, vendor="amd")
    lab.module(MORI)
    result = lab.accel(env={"MORI_DISABLE_P2P": "1"}).expect(0, "4 passed, 2 skipped", "needs rdma")
    assert result.out.count("not provable") == 3


def test_settings_override_a_preset_key_by_key(lab):
    lab.write("accelrun.toml", "[variants.mori-p2p]\nenv = { EXTRA = 'x' }\nproof = '^0x$'")
    command = ("--", "sh", "-c", "echo $MORI_ENABLE_SDMA$EXTRA$MORI_DISABLE_P2P")
    lab.accelrun("exec", "--variant", "mori-p2p", *command, env={"MORI_DISABLE_P2P": "1"}).expect(0)


def test_each_variant_is_selected_and_remembered_by_itself(lab):
    lab.module(
        LIBRARY
        + """
    def test_plain(): assert not os.environ.get("BREAK")
    @pytest.mark.accel(variants=["shm", "net"])
    def test_a(accel):
        connect()
        assert accel.variant != os.environ.get("BREAK")
    """
    )
    assert list(lab.accel("-k", "shm").verdicts) == ["test_a[shm]"]
    assert list(lab.accel("test_it.py::test_a[net]").verdicts) == ["test_a[net]"]
    lab.accel(env={"BREAK": "net"}).expect(1, "2 failed, 1 passed")
    assert lab.accel("--lf").verdicts == {"test_plain": "passed", "test_a[net]": "passed"}
    lab.accel("--collect-only", "-q").expect(0, "test_a[shm]", "test_a[net]")
    lab.pytest("-rs").expect(0, "1 passed, 1 skipped", "run with --accel")


def test_a_probe_never_changes_the_exit_code(lab):
    lab.module("""
        def test_fails(): assert False
        def test_crashes(): os.abort()
        def test_unproven(): pass
        def test_skips(): pytest.skip()
    """)
    result = lab.accel("--accel-variant", "maybe", "-x", "--accel-strict").expect(0, "(probe)")
    assert sorted(result.verdicts.values()) == ["skipped", "xfailed", "xfailed", "xfailed"]


def test_an_unknown_variant_is_a_usage_error_with_the_nearest_name(lab):
    lab.module("@pytest.mark.accel(variants=['smh'])\ndef test_a(): pass")
    lab.accel().expect(4, "test_a", 'nearest is "shm"')
    lab.accel("--accel-variant", "mori-sdam").expect(4, 'nearest is "mori-sdma"')
    lab.accelrun("exec", "--variant", "nccl-sock", "--", "true").expect(125, '"nccl-socket"')
    lab.pytest("--accel-variant", "shm").expect(4, "needs --accel")


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("echo via SHM/ >&2", 0),
        ("true", 125),
        ("exit 3", 3),
        ("echo via SHM/; echo via NET/", 125),
        ("printf 'via S'; printf 'HM/' >&2", 125),
    ],
)
def test_exec_succeeds_only_with_the_proof(lab, script, code):
    lab.accelrun("exec", "--variant", "shm", "--", "sh", "-c", script).expect(code)


def test_exec_streams_output_and_finds_a_proof_split_across_reads(lab):
    command = ("sh", "-c", "printf 'via S'; read _; echo HM/")
    job = lab.start(ACCELRUN, "exec", "--variant", "shm", "--", *command, stdin=subprocess.PIPE)
    wait_for(lambda: job.out == "via S")
    job.process.communicate(b"\n")
    job.wait().expect(0, "proven: via SHM/")


def test_exec_needs_no_more_memory_for_a_flood(lab):
    flood = "head -c 300000000 /dev/zero; echo via SHM/"
    script = f"ulimit -v 100000; accelrun exec --variant shm -- sh -c '{flood}' | wc -c"
    lab.run("sh", "-c", script).expect(0, "300000009", "is proven")
