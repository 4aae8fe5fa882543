"""A stand-in for sbatch, squeue, scancel and sacct, for faults that a cluster is slow to stage.

Jobs are real processes, run one after another inside sbatch. FAKESLURM names a folder, whose
`fates.json` gives for each shard what happens at each submission: "run", "requeue" (it runs twice),
"lost" (it runs, and its node fails), "unshared", "forget", or a state to end in without running.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

HOME = Path(os.environ["FAKESLURM"])


def read(name, default):
    return json.loads((HOME / name).read_text()) if (HOME / name).exists() else default


def write(name, value):
    (HOME / name).write_text(json.dumps(value))


def option(arguments, name):
    return next(a.partition("=")[2] for a in reversed(arguments) if a.startswith(f"--{name}="))


def run(arguments, index, restarts):
    log = option(arguments, "output").replace("%a", index).replace("%%", "%")
    env = {**os.environ, "SLURM_ARRAY_TASK_ID": index, "SLURM_RESTART_COUNT": str(restarts)}
    with open(log, "a") as out:
        code = subprocess.call(["sh", *arguments[-2:]], env=env, stdout=out, stderr=out)
    return "FAILED" if code else "COMPLETED"


def sbatch(arguments):
    calls, fates, states = read("calls.json", []), read("fates.json", {}), read("states.json", {})
    write("calls.json", [*calls, arguments])
    job = 100 + len(calls)
    first, _, last = option(arguments, "array").partition("-")
    for index in map(str, range(int(first), int(last or first) + 1)):
        fate = fates[index].pop(0) if fates.get(index) else "run"
        if fate in ("requeue", "lost"):
            run(arguments, index, 0)
        if fate in ("run", "requeue", "forget"):
            state = run(arguments, index, int(fate == "requeue"))
        else:
            state = {"unshared": "FAILED", "lost": "NODE_FAIL"}.get(fate, fate)
        if fate != "forget":
            states[f"{job}_{index}"] = state
    write("fates.json", fates)
    write("states.json", states)
    print(job)


def squeue(arguments):
    states = read("states.json", {}).items()
    own = [f"{k}|{v}|n1" for k, v in states if k.startswith(option(arguments, "jobs") + "_")]
    if not own:
        sys.exit("slurm_load_jobs error: Invalid job id specified")
    print("\n".join(own))


def scancel(arguments):
    states = read("states.json", {})
    for name, state in states.items():
        if name.startswith(f"{arguments[-1]}_") and state == "PENDING":
            states[name] = "CANCELLED"
    write("states.json", states)


def sacct(arguments):
    sys.exit("Slurm accounting storage is disabled")


TOOLS = {tool.__name__: tool for tool in (sbatch, squeue, scancel, sacct)}
TOOLS[sys.argv[1]](sys.argv[2:])
