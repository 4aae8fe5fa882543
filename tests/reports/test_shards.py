"""--accel-shard, and what merge makes of shards."""

import json

import pytest
from reports import load, outcomes

SUITE = """
    @pytest.mark.parametrize("name", {"a", "b", "c", "d", "e", "f", "g"})
    def test_it(name): pass
"""


def run_shard(lab, shard, *flags, name=None):
    name = name or f"{shard[0]}.json"
    lab.accel(f"--accel-shard={shard}", f"--accel-report={name}", "-n1", *flags).expect(0)
    return set(outcomes(load(lab, name)))


def listed(lab, shard, *flags):
    result = lab.accel(f"--accel-shard={shard}", "--collect-only", "-q", *flags).expect(0)
    return {line.split("::")[1] for line in result.out.splitlines() if "::" in line}


def test_each_test_is_in_one_shard_and_merge_misses_none(lab):
    lab.module(SUITE)
    shards = [run_shard(lab, f"{index}/3") for index in (1, 2, 3)]
    assert sorted(name for shard in shards for name in shard) == [
        f"test_it[{c}]" for c in "abcdefg"
    ]
    assert max(map(len, shards)) == 3
    assert listed(lab, "2/3") == shards[1]

    lab.accelrun("merge", "1.json", "2.json", "3.json", "1.json").expect(0, "\n7 passed\n")
    lab.accelrun("merge", "1.json", "3.json").expect(1, "missing shard 2/3", "(incomplete)")
    lab.accelrun("merge", "1.json", "3.json", "--report", "part.json").expect(1)
    lab.accelrun("merge", "part.json", "2.json").expect(0, "\n7 passed\n")

    # A second lane that splits alike cannot borrow the first one's shards.
    run_shard(lab, "1/3", name="other.json")
    lab.accelrun("merge", "1.json", "2.json", "3.json", "other.json").expect(1, "shard 2/3, 3/3")

    run_shard(lab, "2/3", "--deselect=test_it.py::test_it[a]")
    lab.accelrun("merge", "1.json", "2.json", "3.json").expect(1, "collected different tests")


def test_a_given_history_balances_the_shards_and_only_merge_changes_it(lab):
    lab.module(SUITE)
    seconds = {f"test_it.py::test_it[{c}]": {"seconds": 60 if c == "d" else 5} for c in "abcdefg"}
    text = json.dumps({"schema": 1, "pools": {"8 nvidia devices: another model": seconds}})
    history = lab.write("history.json", text)
    assert run_shard(lab, "1/2", "--accel-history=history.json") == {"test_it[d]"}
    assert history.read_text() == text
    assert len(run_shard(lab, "2/2", "--accel-history=history.json")) == 6

    lab.accelrun("merge", "1.json", "2.json", "--history", "history.json").expect(0)
    (learnt,) = [p for kind, p in load(lab, "history.json")["pools"].items() if "simulated" in kind]
    assert learnt.keys() == seconds.keys()
    assert learnt["test_it.py::test_it[d]"]["seconds"] == load(lab, "1.json")["tests"][0]["seconds"]

    run_shard(lab, "2/2")
    lab.accelrun("merge", "1.json", "2.json").expect(1, "split differently", "another history")


def test_a_group_stays_together_and_an_empty_shard_is_no_failure(lab):
    lab.module(SUITE)
    sizes = [len(run_shard(lab, f"{index}/2", "--dist=loadfile")) for index in (1, 2)]
    assert sorted(sizes) == [0, 7]
    lab.accelrun("merge", "1.json", "2.json").expect(0, "7 passed")
    lab.accel("--accel-shard=1/2", "-k", "nothing").expect(5)


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2"])
def test_a_bad_shard_is_a_usage_error(lab, shard):
    lab.module(SUITE)
    lab.accel(f"--accel-shard={shard}").expect(4, f'--accel-shard="{shard}"', "write I/N")


def test_auto_takes_the_shard_from_a_services_variables_and_needs_them(lab):
    lab.module(SUITE)
    lab.accel("--accel-shard=auto").expect(4, '--accel-shard="auto": none of CI_NODE_INDEX')
    array = {"ID": "15", "COUNT": "3", "MIN": "5", "MAX": "25", "STEP": "10"}
    lab.env |= {f"SLURM_ARRAY_TASK_{name}": value for name, value in array.items()}
    assert listed(lab, "auto") == listed(lab, "2/3")


def test_a_pytest_that_a_test_starts_does_not_inherit_the_shard(lab):
    lab.module("@pytest.mark.parametrize('n', range(6))\ndef test_inner(n): pass", "inner.py")
    lab.module("""
        @pytest.mark.parametrize("flags", [[], ["--accel"]])
        def test_outer(flags):
            command = [sys.executable, "-m", "pytest", "inner.py", *flags]
            done = subprocess.run(command, capture_output=True)
            assert b"5 passed, 1 deselected" in done.stdout, done
    """)
    for shard in ("--accel-shard=1/2", "--accel-shard 2/2"):
        options = {"PYTEST_ADDOPTS": f"{shard} -k 'not 3'"}
        lab.accel("--accel-recheck=none", env=options).expect(0, "1 passed")
