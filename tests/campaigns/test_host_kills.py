"""A run over several hosts is killed or cut off at a seeded moment, and must leave nothing."""

import random
import signal
import time

import pytest
from lab import wait_for

pytestmark = pytest.mark.stress
#: What the manual promises.
FREE_WITHIN_SECONDS = 30
SUITE = """
    STUBBORN = ["setsid", "sh", "-c", "trap '' TERM; sleep 605"]
    @pytest.mark.parametrize("number", range(30))
    @pytest.mark.accel(hosts=int(os.environ["HOSTS"]))
    def test_ranks(number):
        subprocess.Popen(STUBBORN if number == 3 else ["setsid", "sleep", "605"])
        time.sleep(0.3)
    @pytest.mark.parametrize("number", range(30))
    @pytest.mark.accel(roles={"client": 1, "server": 1}, hosts=2)
    def test_roles(number, accel):
        accel.popen("server", "setsid sleep 606 & sleep 606", shell=True)
        time.sleep(0.3)
"""
COMMAND = """
    [[commands]]
    name = "line"
    run = "setsid sleep 607 & sleep 8"
    need = { hosts = 2 }
"""
#: The host, words of the victim's command line, and the signal. Without words the network is cut.
BLOWS = [
    ("a", "-m pytest", signal.SIGKILL),
    ("a", "-m pytest", signal.SIGTERM),
    ("a", "accelrun serve ", signal.SIGKILL),
    ("a", "ssh b", signal.SIGKILL),
    ("b", "accelrun agent", signal.SIGKILL),
    ("b", "accelrun agent", signal.SIGTERM),
    ("b", "sshd: root", signal.SIGKILL),
    ("a", None, None),
    ("b", None, None),
]


@pytest.mark.parametrize(
    ("network", "seed"), [(2 + seed % 2, seed) for seed in range(100)], indirect=["network"]
)
def test_nothing_is_left_on_any_host(lab, network, seed):
    chance = random.Random(seed)
    host, victim, number = BLOWS[seed % len(BLOWS)]
    lab.env.update(ACCELRUN_RIG="nvidia:3:16G", HOSTS=str(len(network.hosts)))
    lab.module(SUITE)
    lab.write("accelrun.toml", COMMAND)
    start = chance.choice(["fork", "spawn"])
    run = network["a"].start_pytest("--accel", network.flag(), f"--accel-start={start}")
    wait_for(lambda: any("accelrun agent" in line for line in network.left_behind()))
    time.sleep(chance.choice([0.3, 4]) * chance.random())
    if victim is None:
        network.cut(host)
    else:
        assert network.kill(host, victim, number)
    began = time.monotonic()
    wait_for(lambda: not [it for it in network.processes("b").values() if "sshd" not in it])
    assert network["b"].all_free() and time.monotonic() - began < FREE_WITHIN_SECONDS
    result = run.wait()
    assert result.code != 0 and "panicked" not in result.text and "INTERNALERROR" not in result.text
    wait_for(network.is_clean)
