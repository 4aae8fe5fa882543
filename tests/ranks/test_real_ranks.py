"""Gangs of real MPI, JAX and PyTorch processes, against the launchers that they stand in for."""

import importlib.util
import os
import shutil
import sys

import pytest
from lab import LOOPBACK_ONLY, REPOSITORY, Result, require

pytestmark = pytest.mark.plugins
MPI = ("--accel-ranks=2", "--accel-launcher=mpi")
TORCHRUN = "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --no-python"
#: The examples only pass and skip.
FAILS_IN_THE_LAST_RANK = """
    def test_fails(): assert "1" not in (os.environ.get("RANK"), os.environ.get("PMI_RANK"),
                                         os.environ.get("OMPI_COMM_WORLD_RANK"))
"""


@pytest.fixture
def run(lab):
    """These libraries listen on every address, so they get a network that has only loopback."""
    require(shutil.which("mpiexec"), "mpiexec")
    require(shutil.which("ip"), "iproute2")
    lab.env.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    lab.env.update({name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ})
    lab.env["OMPI_MCA_rmaps_base_oversubscribe"] = "1"
    lab.env.update(GLOO_SOCKET_IFNAME="lo", JAX_PLATFORMS="cpu")
    private = (*lab.unshare("--net", "--uts"), *LOOPBACK_ONLY)

    def run(*command, **options):
        junit = lab.home / "junit.xml"
        named = ("sh", "-c", 'hostname localhost && exec "$@"', "sh")
        flag = [f"--junitxml={junit}"] * (command[0] == "pytest")
        return lab.run(*private, *named, *command, *flag, junit=junit, **options)

    return run


def by_hand(lab, run, launcher):
    """The ranks' verdicts, joined by the rule that the manual gives."""
    own = "${RANK:=${PMI_RANK:-$OMPI_COMM_WORLD_RANK}}"
    place = f"export RANK={own} LOCAL_RANK={own} WORLD_SIZE=2"
    rank = f"{place}; {sys.executable} -m pytest --junitxml=$RANK.xml; true"
    address = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:29400"}
    run(*launcher.split(), "sh", "-c", rank, env=address).expect(0)
    return joined(lab, 2)


def joined(lab, ranks):
    each = [Result(0, "", "", lab.project / f"{rank}.xml").verdicts for rank in range(ranks)]
    order = ["skipped", "passed", "failed", "error"]
    return {name: max((it[name] for it in each), key=order.index) for name in each[0]}


@pytest.mark.parametrize(
    ("name", "launcher", "flags"),
    [
        pytest.param("mpi", "mpiexec -n 2", MPI, id="mpi"),
        pytest.param("jax", "mpiexec -n 2", MPI[:1], id="jax"),
        pytest.param("jax", TORCHRUN, MPI[:1], id="jax-torchrun", marks=pytest.mark.torch),
        pytest.param("torch", TORCHRUN, MPI[:1], id="torch", marks=pytest.mark.torch),
    ],
)
def test_an_example_gets_the_verdicts_that_it_gets_by_hand(lab, run, name, launcher, flags):
    shutil.copytree(REPOSITORY / "examples" / "ranks" / name, lab.project, dirs_exist_ok=True)
    lab.module(FAILS_IN_THE_LAST_RANK, "test_zz.py")
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    expected = by_hand(lab, run, launcher)
    assert set(expected.values()) == {"passed", "skipped", "failed"}
    result = run("pytest", "--accel", *flags, "--accel-recheck=none")
    assert result.expect(1, "1 failed", "rank 1: Assert").verdicts == expected
    assert "warning:" not in result.text and "error:" not in result.text


def test_gangs_side_by_side_share_no_session_folder_of_open_mpi(lab, run):
    require("OpenRTE" in run("mpiexec", "--version").out, "Open MPI 4")
    lab.module("""
        @pytest.mark.accel(ranks=1, launcher="mpi")
        @pytest.mark.parametrize("own, other", ["ab", "ba"])
        def test_meet(own, other):
            os.symlink(os.environ["OMPI_MCA_orte_top_session_dir"], own)
            while not os.path.lexists(other): time.sleep(0.02)
            assert os.readlink(own) != os.readlink(other)
    """)
    run("pytest", "--accel", "-n", "2", "--accel-timeout=60s").expect(0, "2 passed")
    assert not list((lab.home / "tmp").glob("**/pid.*"))


@pytest.mark.torch
@pytest.mark.parametrize("network", [2, 4], indirect=True)
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_over_several_hosts_an_example_gets_the_verdicts_of_torchrun(lab, network, name):
    shutil.copytree(REPOSITORY / "examples" / "ranks" / name, lab.project, dirs_exist_ok=True)
    lab.module(FAILS_IN_THE_LAST_RANK, "test_zz.py")
    lab.env["JAX_PLATFORMS"] = "cpu"
    hosts = len(network.hosts)
    torchrun = ["torchrun", f"--nnodes={hosts}", "--master-addr=a", "--no-python"]
    rank = ["sh", "-c", f"{sys.executable} -m pytest --junitxml=$RANK.xml; true"]
    address = {"JAX_COORDINATOR_ADDRESS": "a:29400"}
    nodes = [
        network[host].start(*torchrun, f"--node-rank={node}", *rank, env=address)
        for node, host in enumerate(network.hosts)
    ]
    for node in nodes:
        node.wait().expect(0)
    expected = joined(lab, hosts)
    assert {"passed", "failed"} <= set(expected.values())
    flags = [network.flag(), f"--accel-ranks={hosts}", "--accel-recheck=none"]
    result = network["a"].accel(*flags).expect(1, "1 failed", "rank 1 on b: Assert")
    assert result.verdicts == expected
    assert "warning:" not in result.text and "error:" not in result.text


def test_an_mpi_rank_that_fails_or_dies_in_a_collective_costs_only_its_own_test(lab, run):
    lab.env["ACCELRUN_RIG"] = "nvidia:6:16G"
    lab.module("""
        from mpi4py import MPI
        WORLD = MPI.COMM_WORLD
        def wait():
            request = WORLD.Ibarrier()
            while not request.Test(): time.sleep(0.05)
        def test_fails():
            assert WORLD.rank == 0, "wrong sum"
            wait()
        def test_crashes():
            if WORLD.rank == 1: os.kill(os.getpid(), signal.SIGKILL)
            wait()
        def test_exits():
            if WORLD.rank == 0: os._exit(0)
        @pytest.mark.parametrize("number", range(3))
        def test_sound(number, accel): assert WORLD.allgather(accel.rank) == [0, 1]
    """)
    result = run("pytest", "--accel", *MPI, "-n", "3", "--accel-recheck=none")
    result.expect(1, "3 failed, 3 passed", "rank 1: AssertionError: wrong sum", "in wait")
    result.expect(1, "crashed with SIGKILL (signal 9) while", "exited with status 0 while")
    assert "error:" not in result.text and lab.all_free()


def test_the_markers_of_both_mpi_plugins_make_gangs_beside_ordinary_tests(lab, run):
    assert importlib.util.find_spec("pytest_mpi") and importlib.util.find_spec("pytest_isolate_mpi")
    lab.host()
    lab.module("""
        from mpi4py import MPI
        @pytest.mark.parallel(nprocs=[1, 2])
        def test_sizes(accel):
            fakegpu.note("size", size=MPI.COMM_WORLD.allreduce(1), own=accel.ranks)
        @pytest.mark.parallel
        def test_default(): assert MPI.COMM_WORLD.size == 3
        def test_serial(): assert MPI.COMM_WORLD.size == 1
    """)
    with_xdist = {"PYTHONPATH": f"{lab.env['PYTHONPATH']}:{sys.prefix}/xdist"}
    result = run("pytest", "--accel", "-p", "pytest_mpi.plugin", "-p", "xdist", env=with_xdist)
    result.expect(0, "4 passed")
    assert sorted((it["size"], it["own"]) for it in lab.journal("size")) == [(1, 1), (2, 2), (2, 2)]
    lab.module("""
        @pytest.mark.mpi(ranks=[1, 2])
        def test_isolated(mpi_ranks, comm, accel): assert comm.size == accel.ranks == mpi_ranks
        @pytest.mark.mpi(ranks=2, timeout=1)
        def test_slow(mpi_ranks): time.sleep(600)
    """)
    result = run("pytest", "--accel", "-p", "pytest_isolate_mpi._plugin", "--accel-recheck=none")
    result.expect(1, "1 failed, 2 passed", "timed out after 1s")


def test_mpi_ranks_in_a_slurm_job_start_on_this_host_and_each_has_its_gpu(lab, run):
    lab.tool("srun", 'touch "$HOME/srun was called"; exit 1')
    job = {"SLURM_JOBID": "7", "SLURM_NODELIST": "localhost", "SLURM_TASKS_PER_NODE": "2"}
    job |= {"HYDRA_BOOTSTRAP": "slurm", "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher"}
    job |= {f"{it}_MCA_plm_slurm_args": "--external-launcher" for it in ("OMPI", "PRTE")}
    lab.write(
        "accelrun.toml",
        """
        [[commands]]
        name = "c"
        run = "touch gpu$JAX_LOCAL_DEVICE_IDS"
        need = { ranks = 2, launcher = "mpi" }
        """,
    )
    lab.module("def test_it(accel): assert os.environ['JAX_LOCAL_DEVICE_IDS'] == str(accel.rank)")
    run("pytest", "--accel", *MPI, env=job).expect(0, "2 passed")
    assert sorted(path.name for path in lab.project.glob("gpu*")) == ["gpu0", "gpu1"]
    assert not (lab.home / "srun was called").exists()


def test_a_command_runs_on_the_ranks_of_a_real_mpi(lab, run):
    lab.write(
        "ranks.py",
        """
        import sys
        from mpi4py import MPI
        print("sum", MPI.COMM_WORLD.allreduce(1))
        sys.exit(int(sys.argv[1 + MPI.COMM_WORLD.rank]))
        """,
    )
    entry = "[[commands]]\nname = '{}'\nrun = 'python ranks.py {}'\nexpect = 'sum 2'\n"
    entry += "need = {{ ranks = 2, launcher = 'mpi' }}\n"
    statuses = {"passed": "77 0", "skipped": "77 77", "failed": "77 1"}
    lab.write("accelrun.toml", "".join(entry.format(*it) for it in statuses.items()))
    assert run("pytest", "--accel").verdicts == {name: name for name in statuses}


@pytest.mark.parametrize("name", ["jax", pytest.param("torch", marks=pytest.mark.torch)])
def test_scripts_are_forked_from_the_real_import(lab, name):
    lab.env.update(ACCELRUN_RIG="nvidia:1:16G", JAX_PLATFORMS="cpu")
    lab.write("accelrun.toml", "[[commands]]\nname = 'c'\nfiles = 's*.py'\nrun = 'python {file}'")
    for number in range(3):
        lab.write(f"s{number}.py", f"import gc, {name}\nassert gc.get_freeze_count() > 10_000")
    lab.accel("-n", "1").expect(0, "3 passed")
