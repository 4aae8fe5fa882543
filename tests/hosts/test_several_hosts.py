"""Gangs, roles and commands over several hosts, through a real sshd."""

import json
import shutil
import sys
import textwrap

import pytest
from lab import ACCELRUN, REPOSITORY, require, wait_for
from network import address
from reports import load

RANKS = """\
import socket
from fakeranks import all_gather, rank
HOST = socket.gethostname()
"""


def module(lab, text):
    lab.module(RANKS + textwrap.dedent(text))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_gangs_are_split_over_the_hosts_stay_warm_and_run_side_by_side(lab, network, start):
    lab.env.update(ACCELRUN_RIG="nvidia:4:16G", TOKEN="a secret")
    module(
        lab,
        """
        NAMES = "RANK LOCAL_RANK GROUP_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_WORLD_SIZE".split()
        @pytest.mark.parametrize("number", range(6))
        def test_it(number, accel, tmp_path):
            assert all_gather(HOST) == ["a", "a", "b", "b"]
            assert len(set(all_gather((accel.ports, hash("seed"))))) == 1
            assert [int(os.environ[n]) for n in NAMES] == [rank(), rank() % 2, rank() // 2, 4, 2, 2]
            assert (os.environ["MASTER_ADDR"], os.environ["TOKEN"]) == ("a", "a secret")
            assert str(tmp_path).startswith(f"/run/tmp-{HOST}/")
            fakegpu.note("rank", host=HOST, leader=os.getppid(), cards=sorted(fakegpu.cards()))
            time.sleep(0.3)
        """,
    )
    flags = [network.flag(), "--accel-ranks=4", f"--accel-start={start}", "-n2"]
    result = network["a"].accel(*flags, "--accel-report=run.json")
    result.expect(0, "6 passed", "on each of a, b", "nvidia devices on a, ")
    assert "warning" not in result.text
    leases = {(it["host"], it["leader"], *it["cards"]) for it in lab.journal("rank")}
    assert sorted((host, *cards) for host, _, *cards in leases) == [
        (host, *cards) for host in "ab" for cards in [(0, 1), (2, 3)]
    ]
    report = load(lab, "run.json")
    assert [host["name"] for host in report["runs"][0]["hosts"]] == ["a", "b"]
    devices = report["tests"][0]["devices"]
    assert [device.rpartition("sim-")[0] for device in devices] == ["", "", "b/", "b/"]
    assert ",".join(devices) in result.junit.read_text()
    assert network.is_clean()
    network.on("b", "rmdir /run/tmp-b")


def test_a_collector_that_has_the_right_devices_on_every_host_goes_on_as_a_worker(lab, network):
    module(
        lab,
        """
        def test_it(accel):
            assert all_gather(fakegpu.count()) == ["2"] * 6
            held = subprocess.check_output(["env", "-u", "ACCELRUN_LEASE", "accelrun", "status"])
            assert all(device in held.decode() for device in accel.devices), held
            assert b"test_it.py::test_it" in held
        """,
    )
    network["a"].accel(network.flag(), "--accel-ranks=6", "--accel-report=run.json").expect(0)
    (worker,) = load(lab, "run.json")["runs"][0]["workers"]
    assert len(worker["devices"]) == 4


def test_each_host_keeps_to_its_own_mask(lab, network):
    lab.env.update(ACCELRUN_RIG="nvidia:4:16G", CUDA_VISIBLE_DEVICES="0")
    network.log_in_with("b", "export CUDA_VISIBLE_DEVICES=3")
    module(
        lab,
        """
        @pytest.mark.accel(hosts=2)
        def test_it(): assert all_gather(fakegpu.cards()) == ["[0]", "[3]"]
        """,
    )
    network["a"].accel(network.flag()).expect(0, "1 passed")


def test_one_verdict_has_every_ranks_failure_with_its_host(lab, network):
    module(
        lab,
        """
        pytestmark = pytest.mark.accel(hosts=2)
        def test_fails_there():
            print("said on", HOST)
            assert HOST == "a", "wrong sum"
        def test_fails_on_both():
            if HOST == "b": raise KeyError("first")
            time.sleep(1)
            raise ValueError("second")
        def test_crashes_there():
            print("last words on", HOST, flush=True)
            if HOST == "b": os.abort()
        def test_skips_there():
            if HOST == "b": pytest.skip("not here")
        @pytest.mark.accel(retries=1)
        def test_flaky():
            if HOST == "b" and not os.path.exists("tried"):
                open("tried", "w").close()
                assert False
        @pytest.mark.accel(hosts=1)
        def test_on_one_host(accel): assert (HOST, accel.ranks) == ("a", 1)
        @pytest.mark.accel(hosts=3)
        def test_on_three(): pass
        """,
    )
    result = network["a"].accel(network.flag(), "--accel-recheck=none", "-rs")
    result.expect(
        1,
        "rank 1 on b: AssertionError: wrong sum",
        "said on b",
        "rank 1 on b: KeyError",
        "rank 0 on a failed too",
        "ValueError: second",
        "rank 1 on b of worker",
        "crashed with SIGABRT",
        "Rank 1 on b:\nlast words on b",
        "needs 3 hosts, but the run has 2",
    )
    failed = {name for name, verdict in result.verdicts.items() if verdict != "passed"}
    names = ("fails_there", "fails_on_both", "crashes_there", "on_three")
    assert failed == {f"test_{name}" for name in names} and len(result.verdicts) == 7


def test_a_timeout_shows_the_stacks_of_all_hosts(lab, network):
    module(
        lab,
        """
        def wait_on_a(): time.sleep(600)
        def wait_on_b(): subprocess.run(["sleep", "601"])
        @pytest.mark.accel(hosts=2, timeout=2)
        def test_ranks(): globals()[f"wait_on_{HOST}"]()
        @pytest.mark.accel(hosts=2, roles={"client": 1, "server": 1}, timeout=2)
        def test_roles(accel): accel.popen("server", ["sleep", "602"]).wait()
        """,
    )
    result = network["a"].accel(network.flag(), "--accel-recheck=none")
    result.expect(1, "2 failed", "Rank 0 on a, ", "in wait_on_a", "Rank 1 on b, ", "in wait_on_b")
    there = "".join(part.partition("\n\n")[0] for part in result.out.split("On host b:")[1:])
    assert "sleep 601" in there and "): sleep 602" in there
    assert network.is_clean()


ROLES = """
    from subprocess import PIPE, STDOUT
    SEEN = "import fakegpu, os; print(os.uname()[1], fakegpu.count(), os.environ['X'])"
    pytestmark = pytest.mark.accel(roles={"client": 2, "server": 1}, hosts=int(os.environ["HOSTS"]))
    THERE = "b" if os.environ["HOSTS"] == "2" else "a"
    def test_place(accel):
        for role, seen in [("client", "a 2 x y"), ("server", f"{THERE} 1 x y")]:
            env = {**os.environ, "X": "x y"}
            child = accel.popen(role, [sys.executable, "-c", SEEN], env=env, stdout=PIPE, text=True)
            assert child.communicate()[0].strip() == seen
        assert accel.host("server") == {"a": "127.0.0.1", "b": "b"}[THERE]
        mask = accel.popen("server", "printf $CUDA_VISIBLE_DEVICES", shell=True, stdout=PIPE)
        assert [int(mask.stdout.read())] == accel.numbers("server")
    def test_streams(accel):
        data = os.urandom(3 << 20)
        cat = accel.popen("server", "cat; echo no >&2; exit 7", shell=True,
                          stdin=PIPE, stdout=PIPE, stderr=PIPE)
        assert (*cat.communicate(data), cat.returncode) == (data, b"no\\n", 7)
        both = accel.popen("server", "echo 1; echo 2 >&2; echo 3", shell=True,
                           stdout=PIPE, stderr=STDOUT)
        assert both.stdout.read() == b"1\\n2\\n3\\n"
        assert accel.popen("server", ["no-such-program"]).wait() == 127
    def test_signals(accel):
        for end, status in [("terminate", -15), ("kill", -9)]:
            flood = accel.popen("server", ["yes"], stdout=PIPE)
            flood.stdout.readline()
            getattr(flood, end)()
            assert flood.wait() == status
        flood = accel.popen("server", ["yes"], stdout=PIPE)
        flood.stdout.close()
        assert flood.wait() == -signal.SIGPIPE
    @pytest.mark.accel(roles={"client": 1, "server": 1}, devices=0)
    def test_no_devices(accel):
        child = accel.popen("server", [sys.executable, "-c", SEEN], stdout=PIPE, text=True,
                            env={**os.environ, "X": "x"})
        assert (child.communicate()[0].strip(), accel.numbers("server")) == (f"{THERE} 0 x", [])
    def test_leaves_a_tree(accel):
        line = "trap '' TERM; setsid sleep 603 & echo $! > pid; echo; wait"
        accel.popen("server", line, shell=True, stdout=PIPE).stdout.readline()
    def test_that_tree_is_gone():
        assert not os.path.exists(f"/proc/{open('pid').read().strip()}")
"""


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_roles_process_behaves_like_a_child_and_ends_with_the_test(lab, network, hosts):
    lab.env.update(ACCELRUN_RIG="nvidia:3:16G", HOSTS=str(hosts))
    module(lab, ROLES)
    result = network["a"].accel(network.flag(), "-n1", "--accel-recheck=none")
    assert "warning" not in result.expect(0, "6 passed").text
    plain = network["a"].pytest("-rs")
    plain.expect(0, "6 passed" if hosts == 1 else "needs 2 hosts; run with --accel")


def test_the_environment_of_a_role_on_another_host_is_not_for_a_child_here(lab, network):
    module(
        lab,
        """
        @pytest.mark.accel(roles={"client": 1, "server": 1}, hosts=2)
        def test_it(accel): accel.env("server")
        """,
    )
    result = network["a"].accel(network.flag(), "--accel-recheck=none")
    result.expect(1, "role 'server' is on another host; start it with accel.popen")


def test_a_command_runs_on_the_ranks_of_all_hosts(lab, network):
    lab.write(
        "accelrun.toml",
        """
        [[commands]]
        name = "place"
        run = 'echo $RANK $LOCAL_RANK $(uname -n) $MASTER_ADDR $ACCELRUN_DEVICES $X >>seen;uname -n'
        env = { X = "x" }
        expect = "^b$"
        need = { ranks = 4, hosts = 2 }
        [[commands]]
        name = "fails"
        run = '[ $(hostname) = a ] || { echo wrong sum; exit 3; }'
        need = { hosts = 2 }
        """,
    )
    result = network["a"].accel(network.flag(), "--accel-recheck=none", "accelrun.toml")
    result.expect(1, "1 failed, 1 passed", "rank 1 on b exited with status 3", "wrong sum")
    seen = sorted(line.split() for line in (lab.project / "seen").read_text().splitlines())
    assert [" ".join(words[:4] + words[5:]) for words in seen] == [
        "0 0 a a x",
        "1 1 a a x",
        "2 0 b a x",
        "3 1 b a x",
    ]
    assert {words[4] for words in seen} == {"sim-nvidia-0,sim-nvidia-1"}, "one order on all hosts"


def test_a_variants_lines_are_found_on_every_host(lab, network):
    lab.write(
        "accelrun.toml",
        """
        [variants.fast]
        env = { PATH_TAKEN = "fast" }
        proof = "took the fast path"
        forbid = "fell back"
        log-file = "LIBRARY_LOG"
        """,
    )
    module(
        lab,
        """
        pytestmark = pytest.mark.accel(hosts=2, variants=["fast"])
        def test_proof_in_output():
            if HOST == "b": print(f"took the {os.environ['PATH_TAKEN']} path")
        def test_forbidden_in_a_ranks_log():
            if HOST == "b": open(os.environ["LIBRARY_LOG"], "a").write("fell back\\n")
        @pytest.mark.accel(roles={"client": 1, "server": 1})
        def test_forbidden_in_a_roles_log(accel):
            assert accel.popen("server", "echo fell back > $LIBRARY_LOG", shell=True).wait() == 0
        """,
    )
    result = network["a"].accel(network.flag(), "--accel-recheck=none")
    result.expect(1, "2 failed, 1 passed", "fell back")
    assert result.verdicts["test_proof_in_output[fast]"] == "passed"
    assert result.junit.read_text().count("took a forbidden path: fell back") >= 2


def test_a_replay_runs_on_all_hosts_again(lab, network):
    lab.write(
        "accelrun.toml",
        "[[commands]]\nname = 'line'\nrun = 'test $(hostname) = a'\nneed = { hosts = 2 }",
    )
    module(
        lab,
        """
        @pytest.mark.accel(hosts=2)
        def test_ranks(): assert all_gather(fakegpu.count()) != ["1", "1"] or HOST == "a", HOST * 3
        @pytest.mark.accel(hosts=2, roles={"client": 1, "server": 1})
        def test_roles(accel):
            there = accel.popen("server", ["hostname"], stdout=subprocess.PIPE, text=True)
            assert False, there.stdout.read().strip() * 3
        """,
    )
    here = network["a"]
    here.accel(network.flag(), "--accel-recheck=none", "--accel-report=run.json").expect(1)
    for test, words in [
        ("test_it.py::test_ranks", "AssertionError: bbb"),
        ("test_it.py::test_roles", "AssertionError: bbb"),
        ("accelrun.toml::line", "rank 1 on b exited with status 1"),
    ]:
        here.accelrun("replay", "run.json", test).expect(1, "on each of 2 hosts", words)
        assert network.is_clean()
    turned = network["b"].accelrun("replay", "run.json", "test_it.py::test_roles", "--hosts=b,a")
    turned.expect(1, "AssertionError: aaa")
    here.accelrun("explain", "run.json", "test_it.py::test_ranks").expect(2, "explain works on one")


def test_two_runs_that_list_the_hosts_in_opposite_orders_finish_and_share_no_device(lab, network):
    module(
        lab,
        """
        import fcntl
        @pytest.mark.parametrize("number", range(4))
        @pytest.mark.parametrize("ranks", [
            pytest.param(n, marks=pytest.mark.accel(hosts=2, ranks=n)) for n in (2, 4)])
        def test_it(number, ranks):
            card = sorted(fakegpu.cards())[int(os.environ["LOCAL_RANK"])]
            with open(f"{HOST}-{card}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                all_gather()
                time.sleep(0.2)
        """,
    )
    holders = [network[host].holding("--devices=all")[0] for host in "ab"]
    runs = [
        network[first].start_pytest("--accel", network.flag(first, other), "--accel-recheck=none")
        for first, other in ("ab", "ba")
    ]
    wait_for(lambda: all("waiting for devices" in run.out for run in runs))
    assert any("waiting for devices: on host" in run.out for run in runs)
    for holder in holders:
        holder.process.terminate()
    for run in runs:
        run.wait().expect(0, "8 passed")


def test_a_warm_gang_makes_way_for_a_job_that_waits_on_another_host(lab, network):
    module(
        lab,
        """
        @pytest.mark.accel(hosts=2, ranks=4)
        @pytest.mark.parametrize("number", range(2000))
        def test_it(number):
            fakegpu.note("began")
            time.sleep(0 if os.path.exists("served") else 0.2)
        """,
    )
    run = network["a"].start_pytest("--accel", network.flag())
    wait_for(lambda: lab.journal("began"))
    network["b"].accelrun("exec", "--", "touch", "served").expect(0)
    assert run.process.poll() is None
    run.process.terminate()


def test_a_conftest_can_change_how_the_ranks_of_every_host_start(lab, network):
    lab.write("conftest.py", "def pytest_configure(config): config.option.capture = 'no'")
    module(lab, "def test_it(): assert all_gather('-u' in sys.orig_argv) == ['True'] * 2")
    network["a"].accel(network.flag(), "--accel-ranks=2").expect(0, "1 passed")


def test_a_launcher_may_be_silent_for_as_long_as_the_user_allows(lab, network):
    lab.write("accelrun.toml", """host-command = "sh -c 'sleep 16; exec ssh {host} sh'" """)
    patient = {"ACCELRUN_TOOL_TIMEOUT": "100"}
    network["a"].accelrun("doctor", "--hosts=a,b", env=patient).expect(0, "b is reached at b")


def test_a_tests_ports_are_free_on_every_host(lab, network):
    hog = """
        import socket, time
        taken = [socket.create_server(("", port)) for port in range(20000, 27600, 8)]
        print("taken", flush=True)
        time.sleep(600)
    """
    hog = network["b"].start(sys.executable, "-c", textwrap.dedent(hog))
    wait_for(lambda: hog.out)
    module(
        lab,
        """
        @pytest.mark.parametrize("number", range(3))
        def test_it(accel, number): socket.create_server(("", accel.ports[0])).close()
        """,
    )
    flags = [network.flag(), "--accel-ranks=2", "--accel-isolate=test"]
    assert "runs again" not in network["a"].accel(*flags).expect(0, "3 passed").out


def test_containers_with_one_lock_folder_and_devices_of_their_own_are_two_hosts(lab, network):
    network.log_in_with("b", f"export CUDA_VISIBLE_DEVICES=1 ACCELRUN_LOCK_DIR={lab.locks}")
    module(lab, "def test_it(): assert all_gather(fakegpu.cards()) == ['[0]', '[1]']")
    own = {"CUDA_VISIBLE_DEVICES": "0", "ACCELRUN_LOCK_DIR": str(lab.locks)}
    network["a"].accel(network.flag(), "--accel-ranks=2", env=own).expect(0, "1 passed")


def test_a_libfabric_pair_talks_over_tcp_between_two_hosts(lab, network):
    require(shutil.which("fi_pingpong"), "fi_pingpong")
    shutil.copytree(REPOSITORY / "examples" / "libfabric", lab.project, dirs_exist_ok=True)
    result = network["a"].accel(network.flag(), "-k", "two_hosts", "-rP")
    result.expect(0, "1 passed", "proven: prov_name: tcp", address("a"), address("b"))


@pytest.mark.parametrize("network", [3], indirect=True)
def test_doctor_shows_each_host_and_any_launcher_will_do(lab, network):
    # As with `kubectl exec`, no shell joins the words, and the name is no address.
    lab.tool("exec-in", 'host=${1#pod-}; shift; exec ssh "$host" "$@"')
    lab.write("accelrun.toml", "host-command = 'exec-in {host}'")
    found = network["a"].run(ACCELRUN, "doctor", "--hosts=pod-a,pod-b,pod-c", "--json").expect(0)
    texts = [it["text"] for it in json.loads(found.out)["findings"] if it["check"] == "hosts"]
    assert [text.partition(":")[0] for text in texts] == [
        f"pod-{host} is reached at {address(host)}" for host in "abc"
    ]


@pytest.mark.parametrize(
    ("marker", "flags", "words"),
    [
        ("hosts=2, launcher='mpi'", [], "an MPI gang runs on one host"),
        ("hosts=2, ranks=3", [], "3 ranks cannot be split evenly over 2 hosts"),
        ("hosts=3, roles={'a': 1, 'b': 1}", [], "write hosts=2"),
        ("hosts=0", [], "hosts=0: write a whole number from 1 to 128"),
        ("hosts=2", ["--accel-hosts=a,-oProxyCommand=x"], "is not the name of a host"),
        ("hosts=2", ["--accel-hosts=slurm"], "this is no node of one"),
        ("hosts=2, roles={'a': 1, 'b': 1}", ["--pdb"], "needs several hosts"),
    ],
)
def test_a_mistake_is_a_usage_error(lab, marker, flags, words):
    lab.module(f"@pytest.mark.accel({marker})\ndef test_it(): pass")
    lab.accel(*flags).expect(4, words)
