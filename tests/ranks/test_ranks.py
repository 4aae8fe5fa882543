"""Gangs that accelrun starts itself: every rank runs the test, which has one verdict."""

import json
import re
import textwrap

import pytest
from lab import wait_for

RANKS = "import fakeranks\nfrom fakeranks import all_gather, rank\n"
TWO = ("--accel-ranks", "2")


def module(lab, text):
    lab.module(RANKS + textwrap.dedent(text))


def gangs(lab):
    """The journal's notes, by the process that leads each gang."""
    found = {}
    for note in lab.journal("rank"):
        found.setdefault(note["leader"], []).append(note)
    return list(found.values())


NOTE = """
    @pytest.fixture(autouse=True)
    def note(accel, tmp_path_factory):
        fakegpu.note(
            "rank", leader=os.getppid(), rank=accel.rank, ranks=accel.ranks, own=os.getpid(),
            cards=fakegpu.cards(), ports=accel.ports, temp=str(tmp_path_factory.getbasetemp()),
        )
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_gangs_run_side_by_side_and_stay_warm_and_their_ranks_share_a_lease(lab, start):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    module(
        lab,
        NOTE
        + """
    @pytest.mark.parametrize("number", range(6))
    def test_it(number, accel):
        assert all_gather(number) == [str(number)] * 2
        assert (os.environ["LOCAL_RANK"], os.environ["WORLD_SIZE"]) == (str(accel.rank), "2")
        assert os.environ["TORCHELASTIC_RUN_ID"] and os.environ["OMP_NUM_THREADS"] == "1"
        assert os.environ["JAX_COORDINATOR_ADDRESS"] == f"127.0.0.1:{accel.ports[-2]}"
        while len({json.loads(line)["leader"] for line in open(os.environ["FAKEGPU_JOURNAL"])}) < 2:
            time.sleep(0.01)
    import json
    """,
    )
    result = lab.accel(*TWO, "-n", "2", f"--accel-start={start}").expect(0, "6 passed")
    assert ("2 forked" in result.text) == (start == "fork")
    first, second = gangs(lab)
    assert {*first[0]["cards"], *second[0]["cards"]} == {0, 1, 2, 3}
    for gang in (first, second):
        assert len({(str(it["cards"]), str(it["ports"])) for it in gang}) == 1
        assert len({it["own"] for it in gang}) == len({it["temp"] for it in gang}) == 2
        assert len({it["temp"].rpartition("/")[0] for it in gang}) == 1
    assert first[0]["temp"].rpartition("/")[0] != second[0]["temp"].rpartition("/")[0]
    assert lab.all_free()


def test_markers_and_rules_mix_gangs_with_ordinary_tests_and_history_and_shards_know_them(lab):
    lab.write("accelrun.toml", "[[rules]]\nmatch = 'ruled'\nneed = { ranks = 3, devices = 1 }")
    module(
        lab,
        NOTE
        + """
    LOADED_AS = os.environ.get("RANK")
    def test_plain(accel): assert (accel.rank, accel.ranks, LOADED_AS) == (0, 1, None)
    @pytest.mark.accel(ranks=2)
    def test_two(): assert all_gather(LOADED_AS) == ["0", "1"]
    def test_ruled(): assert len(all_gather()) == 3
    @pytest.mark.accel(ranks=4, devices=2, memory="4G")
    def test_sharing(): assert os.environ["CUPY_GPU_MEMORY_LIMIT"] == str(2 << 30)
    @pytest.mark.accel(ranks=3)
    def test_too_many(): pass
    """,
    )
    lab.accel("-rs", "--accel-history=history.json").expect(0, "4 passed", "needs 3 devices")
    sizes = {(it["test"], it["ranks"], len(it["cards"])) for it in lab.journal("rank")}
    assert sizes == {
        ("test_plain", 1, 2),
        ("test_two", 2, 2),
        ("test_ruled", 3, 1),
        ("test_sharing", 4, 2),
    }
    assert "test_it.py::test_two" in (lab.project / "history.json").read_text()
    for shard in "12":
        lab.accel(f"--accel-shard={shard}/2", f"--accel-report={shard}.json").expect(0)
    lab.accelrun("merge", "1.json", "2.json").expect(1, "4 passed, 1 skipped")
    lab.pytest("-rs", "-k", "two").expect(0, "needs 2 ranks; run with --accel")


def test_the_conftests_and_modules_of_a_suite_of_ranks_can_count_on_being_in_one(lab):
    lab.host()
    lab.write("conftest.py", RANKS + "all_gather()")
    module(
        lab,
        """
    @pytest.mark.parametrize("peer", range(len(all_gather())))
    def test_it(peer): assert len(all_gather()) == 3
    """,
    )
    lab.accel("--accel-ranks=3").expect(0, "3 passed")
    lab.accel("--accel-ranks=3", "--collect-only").expect(0, "test_it[0]")


def test_a_test_fails_if_any_rank_does_and_is_skipped_only_if_all_are(lab):
    module(
        lab,
        """
    def test_one_skips():
        if rank() == 0: pytest.skip("not here")
    def test_all_skip(): pytest.skip("nowhere")
    @pytest.mark.xfail
    def test_expected(): assert rank() == 0
    def test_second_fails_first():
        if rank() == 0:
            while not os.path.exists("torn"): time.sleep(0.01)
            raise KeyError("later")
        print("said by rank 1")
        raise ValueError("earlier")
    def test_alike(): raise OSError(f"in {rank()}")
    def test_after(): all_gather()
    @pytest.fixture(autouse=True)
    def tell(request):
        yield
        if request.node.name == "test_second_fails_first": open("torn", "w")
    """,
    )
    result = lab.accel(*TWO, "--accel-recheck=none", "--accel-html=page.html")
    assert result.verdicts == {
        "test_one_skips": "passed",
        "test_all_skip": "skipped",
        "test_expected": "xfailed",
        "test_second_fails_first": "failed",
        "test_alike": "failed",
        "test_after": "passed",
    }
    result.expect(1, "test_second_fails_first (rank 1)", "- rank 1: ValueError: earlier")
    result.expect(1, "said by rank 1", "rank 0 failed too:", "failed at the same line as rank")
    assert result.text.index("ValueError: earlier") < result.text.index("KeyError: 'later'")
    assert "rank 1: ValueError: earlier" in (lab.project / "page.html").read_text()


def test_a_rank_that_fails_crashes_exits_or_hangs_costs_only_its_own_test(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:10:16G"
    module(
        lab,
        """
    @pytest.fixture(autouse=True)
    def barrier_in_teardown():
        yield
        all_gather("teardown")
    def reduce_forever():
        all_gather(); all_gather()
    def test_fails():
        assert rank() == 0, "wrong sum"
        reduce_forever()
    def test_crashes():
        if rank() == 1: os.kill(os.getpid(), signal.SIGSEGV)
        reduce_forever()
    def test_exits_early():
        if rank() == 0: os._exit(0)
    @pytest.mark.accel(timeout=2)
    def test_hangs_in_teardown():
        if rank() == 1: all_gather()
    @pytest.mark.parametrize("number", range(8))
    def test_sound(number): all_gather()
    """,
    )
    result = lab.accel(*TWO, "-n", "5", "--accel-recheck=none")
    result.expect(1, "4 failed, 8 passed", "rank 1: AssertionError: wrong sum")
    texts = {it.get("name"): it.findtext("failure") for it in result.cases}
    assert "rank 1 of worker gw" in texts["test_crashes"] and "SIGSEGV" in texts["test_crashes"]
    assert "exited with status 0 while running" in texts["test_exits_early"]
    assert "timed out after 2s" in texts["test_hangs_in_teardown"]
    result.expect(1, "Rank 0, Current thread", "in reduce_forever", "in barrier_in_teardown")
    result.expect(1, "rank 1 had not finished the test", "rank 0 had not finished the test")
    assert "leaked" not in result.text and lab.all_free()


def test_a_gang_is_replaced_after_a_failure_even_if_its_session_cannot_end(lab):
    module(
        lab,
        NOTE
        + """
    @pytest.fixture(scope="session", autouse=True)
    def group():
        yield
        if os.path.exists(f"broken{os.getppid()}"): time.sleep(600)
    def test_fails():
        open(f"broken{os.getppid()}", "w")
        assert rank() == 1
    def test_next(): all_gather()
    """,
    )
    result = lab.accel(*TWO, "-n", "1").expect(1, "1 failed, 1 passed")
    assert len(gangs(lab)) == 2 and "error:" not in result.text


def test_a_test_that_only_some_ranks_collect_fails_by_name_and_the_rest_pass(lab):
    module(
        lab,
        """
    @pytest.fixture(scope="module", autouse=True)
    def group():
        yield
        all_gather("end")
    def test_before(): assert all_gather("a") == ["a", "a"]
    @pytest.mark.parametrize("own", [f"rank{rank()}"])
    def test_odd(own): all_gather()
    def test_after(): assert all_gather("b") == ["b", "b"]
    """,
    )
    result = lab.accel(*TWO, "-n", "1", "--accel-recheck=none")
    result.expect(1, "1 failed, 2 passed", "rank 1 did not collect this test, though rank 0 did")
    result.expect(1, "error: rank 1 collected test_it.py::test_odd[rank1], which rank 0 did not")


def test_a_module_that_one_rank_cannot_import_fails_its_tests_with_the_cause(lab):
    module(lab, "assert rank() == 0, 'only the first'\ndef test_it(): pass")
    lab.accel(*TWO).expect(1, "1 failed", "though rank 0 did: AssertionError: only the first")


def test_a_plugins_reruns_run_every_rank_again(lab):
    module(
        lab,
        """
    def test_it():
        is_first = "1" not in all_gather(int(os.path.exists("once")))
        open("once", "w")
        assert not (is_first and rank())
    """,
    )
    lab.accel(*TWO, "-p", "pytest_rerunfailures", "--reruns=1").expect(0, "1 flaky test passed")


def test_one_rank_can_end_the_run_while_the_others_wait(lab):
    module(
        lab,
        """
    def test_before(): pass
    def test_exits():
        if rank(): pytest.exit("enough", 5)
        all_gather()
    def test_after(): pass
    """,
    )
    lab.accel(*TWO, "-n", "1").expect(5, "enough", "1 passed")
    assert lab.all_free()


def test_a_rank_that_dies_outside_a_test_is_named(lab):
    module(lab, "import atexit\nif rank(): atexit.register(os._exit, 3)\ndef test_it(): pass")
    lab.accel(*TWO).expect(1, "1 passed", "rank 1 of worker gw", "exited with status 3 outside")
    module(lab, "if rank(): os.abort()\nall_gather()\ndef test_it(): pass")
    lab.accel(*TWO).expect(2, "rank 1 of worker gw0 crashed with SIGABRT")
    assert lab.all_free()


def test_variants_isolation_retries_and_coverage_hold_for_every_rank(lab):
    lab.write("accelrun.toml", "[variants.v]\nenv = { V = 1 }\nproof = 'took v'\nforbid = 'slow'")
    lab.write("lib.py", "def of(rank):\n    if rank:\n        return 1\n    return 0\n")
    module(
        lab,
        NOTE
        + """
    import lib
    def test_proves():
        if lib.of(rank()): print("took v")
    def test_forbidden():
        if rank(): print("slow")
    def test_flaky():
        if rank() and not os.path.exists("once"): open("once", "w"); assert False
    """,
    )
    flags = ["--accel-variant=v", "--accel-isolate=test", "--accel-retries=1"]
    result = lab.accel(*TWO, *flags, "-p", "pytest_cov", "--cov=lib")
    result.expect(1, "1 failed, 2 passed", "forbidden path: slow", "1 flaky test passed on a retry")
    assert "100%" in next(line for line in result.out.splitlines() if line.startswith("lib.py"))
    assert [len(gang) for gang in gangs(lab)] == [2] * 4


def test_a_cancelled_run_shows_each_ranks_stack_and_leaves_nothing(lab):
    module(lab, NOTE + "    def test_it(): time.sleep(600)")
    job = lab.start_pytest("--accel", *TWO, "--accel-report=report.json")
    wait_for(lambda: len(lab.journal("rank")) == 2)
    job.process.terminate()
    job.wait().expect(2, "Rank 0, ", "Rank 1, ")
    (test,) = json.loads((lab.project / "report.json").read_text())["tests"]
    assert test["outcome"] == "unfinished" and lab.all_free()


@pytest.mark.parametrize("flags", [(), ("--accel-cache=keep",), ("--accel-start=spawn",)])
def test_no_gang_gets_the_compile_cache_that_other_workers_share(lab, flags):
    lab.write(
        "accelrun.toml",
        """
        [[commands]]
        name = "ranks"
        run = "! env | grep ^JAX_.*CACHE"
        need = { ranks = 2 }
        [[commands]]
        name = "plain"
        run = "printenv JAX_COMPILATION_CACHE_DIR"
        """,
    )
    lab.module("""
        # JAX, too, reads it as it is imported.
        FOLDER = os.environ.get("JAX_COMPILATION_CACHE_DIR")
        def test_plain(): assert FOLDER
        @pytest.mark.accel(ranks=2, isolate="test")
        @pytest.mark.parametrize("number", range(3))
        def test_ranks(number): assert FOLDER is None
    """)
    result = lab.accel(*flags, "--accel-recheck=none").expect(0, "6 passed")
    assert bool(re.search(r"[1-9]\d* forked", result.text)) == ("--accel-start=spawn" not in flags)


def test_a_gang_keeps_the_users_own_compile_cache(lab):
    lab.module("def test_it(): assert os.environ['JAX_COMPILATION_CACHE_DIR'] == 'mine'")
    lab.accel(*TWO, env={"JAX_COMPILATION_CACHE_DIR": "mine"}).expect(0, "1 passed")


JAX_DEVICES = """
    def check(*expected):
        assert os.environ.get("JAX_LOCAL_DEVICE_IDS") == expected[rank()]
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_each_rank_is_told_which_gpus_jax_is_to_take(lab, start):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.write(
        "accelrun.toml",
        """
        [variants.own]
        env = { JAX_LOCAL_DEVICE_IDS = "1,0" }
        [[commands]]
        name = "each"
        run = "test $JAX_LOCAL_DEVICE_IDS = $RANK"
        need = { ranks = 2 }
        [[commands]]
        name = "own"
        run = "test $JAX_LOCAL_DEVICE_IDS = 1,0"
        env = { JAX_LOCAL_DEVICE_IDS = "1,0" }
        need = { ranks = 2 }
        """,
    )
    module(
        lab,
        JAX_DEVICES
        + """
    def test_plain(): assert "JAX_LOCAL_DEVICE_IDS" not in os.environ
    @pytest.mark.accel(ranks=2)
    def test_one_each(): check("0", "1")
    @pytest.mark.accel(ranks=2, devices=4)
    def test_two_each(): check("0,1", "2,3")
    @pytest.mark.accel(ranks=3, devices=2)
    def test_too_few(): check("0", "1", "0")
    @pytest.mark.accel(ranks=2, devices=0)
    def test_none(): check(None, None)
    @pytest.mark.accel(ranks=2, variants=["own"])
    def test_variant(): check("1,0", "1,0")
    """,
    )
    lab.accel(f"--accel-start={start}", "--accel-recheck=none").expect(0, "8 passed")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({"ACCELRUN_RIG": "cpu:2"}, None), ({"JAX_LOCAL_DEVICE_IDS": "0"}, "0")],
)
def test_jax_is_told_nothing_on_cpus_or_where_the_user_has_chosen(lab, variables, expected):
    module(lab, JAX_DEVICES + f"    def test_it(): check({expected!r}, {expected!r})")
    lab.accel(*TWO, env=variables).expect(0, "1 passed")


def test_a_long_temporary_folder_is_no_obstacle(lab):
    (long := lab.home / ("t" * 150)).mkdir()
    module(lab, "def test_it(): all_gather()")
    lab.accel(*TWO, env={"TMPDIR": str(long)}).expect(0, "1 passed")


TORCHRUN = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_PORT": "29500"}
SRUN = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}
#: `srun --pty` gives this to all its tasks, and later steps inherit it.
PTY = {"SLURM_PTY_PORT": "40000"}
#: From Slurm's `pmi2` plugin, or from an `mpiexec`.
PMI = {"PMI_RANK": "0", "PMI_SIZE": "2"}


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        (TORCHRUN, "--accel-ranks 2"),
        ({"PMI_RANK": "0", "PMI_SIZE": "4"}, "--accel-ranks 4 --accel-launcher mpi"),
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8"}, "--accel-ranks 8"),
        (SRUN | PTY | {"SLURM_PROCID": "1"}, "--accel-ranks 2"),
        (SRUN | PTY | TORCHRUN | {"RANK": "0"}, "--accel-ranks 2"),
        (SRUN | PTY | PMI | {"PMI_RANK": "1"}, "--accel-ranks 2 --accel-launcher mpi"),
    ],
)
def test_inside_a_launcher_accel_refuses_and_shows_the_command(lab, variables, flags):
    lab.module("def test_it(): pass")
    result = lab.accel("-k", "it or that", env=variables)
    result.expect(4, f"    pytest --accel {flags} --junitxml", "-k 'it or that'")


def test_a_world_of_one_is_no_launcher_and_each_task_of_srun_may_be_a_shard(lab):
    lab.module("def test_it(): pass")
    lab.accel(env={"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}).expect(0, "1 passed")
    lab.accel(env={"RANK": "0", "WORLD_SIZE": "1"}).expect(0, "1 passed")
    for task in (SRUN, SRUN | PMI):
        lab.accel("--accel-shard=1/1", env=task).expect(0, "1 passed")


@pytest.mark.parametrize("shell", [SRUN | PTY, SRUN | PTY | PMI])
def test_the_shell_of_srun_with_a_terminal_is_no_launcher(lab, shell):
    lab.module("def test_it(accel): assert accel.ranks == int(os.environ.get('WORLD_SIZE', 1))")
    for flags in [(), TWO, ("--accel-shard=auto",)]:
        lab.accel(*flags, env=shell | {"CI_NODE_TOTAL": "1"}).expect(0, "1 passed")


def test_mpiexec_gets_the_users_settings_and_nothing_that_leads_to_other_hosts(lab):
    clusters = {
        "SLURM_JOBID": "7",
        "HYDRA_BOOTSTRAP": "slurm",
        "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher",
        "I_MPI_HYDRA_BOOTSTRAP": "slurm",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": "--external-launcher",
        "I_MPI_HYDRA_RMK": "slurm",
        "OMPI_MCA_orte_default_hostfile": "hosts",
        "PE_HOSTFILE": "hosts",
        "PMIX_NAMESPACE": "slurm.pmix.7.0",
        "PMIX_SERVER_URI4": "pmix-server.1",
    }
    users = {
        "PMIX_MCA_gds": "hash",
        "PMIX_INSTALL_PREFIX": "/opt/pmix",
        "PMIX_LIBDIR": "/opt/pmix/lib",
        "OMPI_MCA_plm_rsh_agent": "false",
    }
    lab.tool("mpiexec", 'shift 2; PMI_RANK=0 exec "$@"')
    lab.module("def test_it(): fakegpu.note('env', env=dict(os.environ))")
    lab.accel("--accel-ranks=1", "--accel-launcher=mpi", env=clusters | users).expect(0)
    (seen,) = (note["env"] for note in lab.journal("env"))
    assert {name: seen[name] for name in clusters | users if name in seen} == users


def test_a_pytest_that_inherits_accel_inside_a_tests_own_ranks_runs_plainly(lab):
    lab.module("def test_inner(accel): assert (accel.rank, accel.ranks) == (1, 2)", "inner.py")
    lab.module(f"""
        def test_outer():
            command = [sys.executable, "-m", "pytest", "inner.py"]
            done = subprocess.run(command, env=os.environ | {TORCHRUN}, capture_output=True)
            assert b"1 passed" in done.stdout and b"started" not in done.stdout, done
    """)
    lab.pytest(env={"PYTEST_ADDOPTS": "--accel -n 2"}).expect(0, "1 passed")


def test_exec_inside_a_launcher_leaves_its_port_alone(lab):
    def port(**variables):
        return lab.accelrun("exec", "--", "sh", "-c", "echo $MASTER_PORT", env=variables).out

    assert port(**TORCHRUN) == port(**TORCHRUN | {"RANK": "0", "WORLD_SIZE": "1"}) == "29500\n"
    assert port(MASTER_PORT="29500") != "29500\n"


def test_a_missing_mpiexec_is_a_usage_error(lab):
    lab.module("@pytest.mark.parallel(nprocs=2)\ndef test_it(): pass")
    bare = {"PATH": str(lab.home / "bin")}
    lab.accel(env=bare).expect(4, "test_it.py::test_it needs mpiexec, which is not on PATH")
    lab.accel(*TWO, "--accel-launcher=mpi", env=bare).expect(4, "mpi needs mpiexec")


def test_cases_that_only_ranks_have_are_not_lost_in_silence(lab):
    lab.module("""
        @pytest.mark.accel(ranks=2)
        @pytest.mark.parametrize("root", range(int(os.environ.get("WORLD_SIZE", 1))))
        def test_broadcasts(root): assert root == 0
    """)
    lab.accel().expect(1, "1 failed", "number of ranks")
