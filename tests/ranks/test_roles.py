"""Roles: disjoint devices for a test's children, granted together."""

import pytest
from lab import alive, wait_for

PAIRS = """
    CHILD = "import fakegpu; fakegpu.open_exclusively(); fakegpu.work(0.3)"

    @pytest.mark.parametrize("n", range(3))
    @pytest.mark.accel(roles={"server": 1, "client": 1})
    def test_pair(n, accel):
        server = subprocess.Popen([sys.executable, "-c", CHILD], env=accel.env("server"))
        client = subprocess.run(f"{accel.exports('client')} python -c '{CHILD}'", shell=True)
        assert (server.wait(), client.returncode) == (0, 0)
        assert len(set(accel.devices)) == 2
        with pytest.raises(ValueError, match="client, server"):
            accel.env("sever")
"""


@pytest.mark.parametrize(
    "mode",
    [[], ["--accel", "-n", "3"], ["-p", "xdist.plugin", "--accel-policy=pin", "-n", "3"]],
    ids=["plain", "accel", "policy"],
)
def test_each_process_gets_a_core_of_its_own_within_the_mask(lab, mode):
    lab.module(PAIRS)
    variable = "NEURON_RT_VISIBLE_CORES"
    env = {"ACCELRUN_RIG": "neuron:8", "FAKEGPU_VARIABLE": variable, variable: "2-5"}
    lab.pytest(*mode, env=env).expect(0, "3 passed")
    uses = lab.journal()
    assert len(uses) == 6 and all(use["cards"] in ([2], [3], [4], [5]) for use in uses)
    assert lab.collisions() == []


def test_the_worker_stays_off_its_roles_devices_where_they_admit_one_process(lab):
    lab.module("fakegpu.open_exclusively()\n" + PAIRS.replace("\n    ", "\n"))
    env = {"ACCELRUN_RIG": "tpu:2", "FAKEGPU_VARIABLE": "TPU_VISIBLE_CHIPS", "FAKEGPU_CARDS": "2"}
    lab.accel(env=env).expect(0, "3 passed")


def test_in_plain_pytest_a_wait_for_roles_is_not_the_tests_time(lab):
    lab.module("@pytest.mark.accel(roles={'a': 1, 'b': 1})\ndef test_a(): pass")
    holder, _ = lab.holding()
    job = lab.start_pytest("-p", "pytest_timeout", "--timeout=2")
    wait_for(lambda: [waiter for waiter in lab.status()["queue"] if waiter["age_seconds"] >= 3])
    holder.process.terminate()
    job.wait().expect(0, "1 passed", "waiting for 2 whole devices")


def test_in_plain_pytest_a_roles_process_ends_with_its_lease(lab):
    lab.module("""
        @pytest.mark.accel(roles={"server": 1})
        def test_leaks(accel):
            server = subprocess.Popen(["sleep", "600"], env=accel.env("server"))
            fakegpu.note("server", child=server.pid)
    """)
    lab.pytest().expect(0, "test_leaks left sleep")
    assert not alive(lab.journal("server")[0]["child"]) and lab.all_free()


def test_roles_know_the_hosts_numbers_and_may_share_a_device(lab):
    lab.env.update(ACCELRUN_RIG="nvidia:4:16G", CUDA_VISIBLE_DEVICES="3")
    lab.module("""
        PAIR = {"server": 1, "client": 1}
        def check(accel):
            assert accel.numbers("server") == accel.numbers("client") == accel.numbers() == [3]
            assert accel.env("client")["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        @pytest.mark.accel(roles=PAIR, devices=1)
        def test_shares(accel): check(accel)
        @pytest.mark.accel(roles=PAIR, optional=True)
        def test_shares_if_it_must(accel): check(accel)
        @pytest.mark.accel(roles=PAIR)
        def test_apart(accel): assert {*accel.numbers("server"), *accel.numbers("client")} == {1, 3}
    """)
    lab.accel().expect(0, "2 passed, 1 skipped")
    lab.pytest().expect(0, "2 passed, 1 skipped")
    lab.accel("-k", "apart", env={"CUDA_VISIBLE_DEVICES": "3,1"}).expect(0, "1 passed")
    one_core = {"ACCELRUN_RIG": "neuron:1"}
    lab.accel("-rs", "test_it.py::test_shares", env=one_core).expect(0, "admits one process")
