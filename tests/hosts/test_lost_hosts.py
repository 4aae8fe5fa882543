"""Hosts that cannot take part, and hosts that are lost in a test."""

import signal
import sys

import pytest
from lab import ACCELRUN, wait_for

SUITE = """
    import socket
    @pytest.mark.accel(hosts=2)
    def test_held():
        subprocess.Popen(["setsid", "sleep", "604"])
        fakegpu.note("began")
        time.sleep(600)
    @pytest.mark.accel(hosts=2)
    def test_after(): pass
    @pytest.mark.accel(roles={"client": 1, "server": 1}, hosts=2, last=True)
    def test_roles(accel): pass
    @pytest.mark.accel(devices=2, last=True)
    def test_on_one_host(): pass
"""
GIT = "git -c user.name=test -c user.email=test@localhost"


def cut_off(lab, network):
    network.cut("b")
    return "b cannot be reached: ssh: connect to host b"


def never_answers(lab, network):
    network.kill("b", "sshd", signal.SIGSTOP)
    lab.env["ACCELRUN_TOOL_TIMEOUT"] = "1"
    return "b cannot be reached: it gave no answer in 1 s"


def asks_for_a_password(lab, network):
    network.overlay("b", lab.home / "network" / ".ssh" / "authorized_keys", "")
    return "b cannot be reached: Permission denied"


def prints_a_banner(lab, network):
    network.log_in_with("b", "echo Welcome to b")
    return 'b prints a banner: it printed "Welcome to b"'


def has_another_version(lab, network):
    network.overlay("b", ACCELRUN, "#!/bin/sh\necho accelrun 0.1.0")
    return "b has another version"


def has_another_python(lab, network):
    network.overlay("b", sys.executable, "#!/bin/sh\necho 3.9.1")
    return "b has Python 3.9.1, but the first host has 3."


def has_other_devices(lab, network):
    network.log_in_with("b", "export ACCELRUN_RIG=nvidia:2:40G")
    return "b has 2 simulated nvidia devices"


def has_another_checkout(lab, network):
    lab.run("sh", "-c", f"git init && git add test_it.py && {GIT} commit -m first").expect(0)
    network.overlay("b", lab.project / "test_it.py", "def test_other(): pass")
    return "b has other changes to the checkout's files"


def lacks_the_folder(lab, network):
    network.on("b", f"mount -t tmpfs none {lab.home}/work")
    return "b cannot take part: accelrun: cannot enter"


def has_closed_ports(lab, network):
    network.on("b", "ip rule add ipproto tcp dport 20000-28799 to 10.77.0.1 prohibit")
    return "b cannot connect to a at a, port 2"


def is_this_host(lab, network):
    network.overlay("a", "/etc/hosts", "10.77.0.1 a b")
    return "b is the same host as a"


@pytest.mark.parametrize(
    "spoil",
    [
        cut_off,
        never_answers,
        asks_for_a_password,
        prints_a_banner,
        has_another_version,
        has_another_python,
        has_other_devices,
        has_another_checkout,
        lacks_the_folder,
        has_closed_ports,
        is_this_host,
    ],
)
def test_a_host_that_cannot_take_part_is_named_by_a_run_and_by_doctor(lab, network, spoil):
    lab.project = lab.home / "work" / "project"
    lab.module(SUITE)
    words = spoil(lab, network)
    run = network["a"].accel(network.flag())
    assert run.code not in (0, 5) and f"host {words}" in run.text, run.text
    assert "Traceback" not in run.text and not lab.journal("began")
    network["a"].accelrun("doctor", "--hosts=a,b").expect(1, f"FAILED   hosts      {words}")
    wait_for(lambda: not network.left_behind())


@pytest.mark.parametrize("there", ["test_a", "test_a test_b test_c"])
def test_a_host_that_collects_other_tests_is_named(lab, network, there):
    def tests(names):
        marked = "import pytest\npytestmark = pytest.mark.accel(hosts=2)\n"
        return marked + "".join(f"def {name}(): pass\n" for name in names.split())

    network.overlay("b", lab.write("test_it.py", tests("test_a test_b")), tests(there))
    lab.env["PYTHONDONTWRITEBYTECODE"] = "1"
    network["a"].accel(network.flag()).expect(1, "rank 1 on b")


def start(lab, network):
    lab.env["TOKEN"] = "a-secret"
    lab.module(SUITE)
    run = network["a"].start_pytest("--accel", network.flag(), "-n1")
    wait_for(lambda: len(lab.journal("began")) == 2)
    assert not any("a-secret" in line for line in network.left_behind())
    return run


@pytest.mark.parametrize(
    ("lose", "words"),
    [
        pytest.param(lambda it: it.kill("b", "accelrun agent"), "its connection", id="agent"),
        pytest.param(lambda it: it.kill("a", "ssh b"), "its connection", id="ssh"),
        pytest.param(lambda it: it.cut("b"), "it was silent for 15 s", id="network"),
    ],
)
def test_a_lost_host_fails_its_tests_by_name_and_the_others_go_on(lab, network, lose, words):
    run = start(lab, network)
    lose(network)
    result = run.wait().expect(1, "3 failed, 1 passed")
    assert result.verdicts["test_on_one_host"] == "passed"
    for case in result.cases:
        failure = case.find("failure")
        assert failure is None or f"host b was lost ({words}" in failure.text, failure.text
    wait_for(network.is_clean)
    network.on("b", "rmdir /run/tmp-b")


@pytest.mark.parametrize("network", [3], indirect=True)
def test_later_tests_go_to_a_host_that_is_left(lab, network):
    run = start(lab, network)
    (lab.project / "test_it.py").write_text(
        (lab.project / "test_it.py").read_text().replace("time.sleep(600)", "assert False")
    )
    network.kill("a", "ssh b")
    run.wait().expect(1, "1 failed, 3 passed", "host b was lost")


@pytest.mark.parametrize(
    ("victim", "number"),
    [
        ("-m pytest", signal.SIGKILL),
        ("-m pytest", signal.SIGINT),
        ("accelrun serve", signal.SIGKILL),
    ],
)
def test_a_run_that_is_ended_leaves_nothing_on_any_host(lab, network, victim, number):
    run = start(lab, network)
    assert network.kill("a", victim, number)
    result = run.wait()
    assert result.code != 0 and (number != signal.SIGINT or "Rank 1 on b, " in result.text)
    wait_for(network.is_clean)
