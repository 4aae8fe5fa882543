"""Many leases of mixed shapes from many processes, some of which are killed or stopped.

Usage: stress.py [--leases N] [--processes N] [--seed N]

The victims are waiters, owners, keepers and commands. One that was stopped is continued, and its
request must then be served like any other.

The referee is this file again, run as each lease's command. It takes kernel locks of its own for
the cards in its mask, and they last exactly as long as it and its children live.
"""

from __future__ import annotations

import fcntl
import os
import sys
import time

CARDS = 4
#: A card of 16 GiB has this many shares of 4 GiB.
SHARES = 4
KILLED = ["waiter", "owner", "keeper", "command", "owner keeper"]
STOPPED = ["waiter", "owner", "keeper", "command", "owner keeper command"]
#: What is done to whom, for one lease in eleven.
HARMS = [("killed", it) for it in KILLED] + [("stopped", it) for it in STOPPED] + [("", "")] * 100


def referee(folder: str, width: int, shares: int, seconds: float, leaks: bool) -> int:
    def lock(name: str, kind: int) -> bool:
        try:
            fcntl.flock(os.open(f"{folder}/{name}", os.O_CREAT | os.O_RDWR), kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    cards = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    fair = len(set(cards)) == width
    for card in cards:
        fair &= lock(card, fcntl.LOCK_SH if shares else fcntl.LOCK_EX)
        # Others take and drop shares meanwhile, so one pass can miss a free one.
        tries = (lock(f"{card}.{share % SHARES}", fcntl.LOCK_EX) for share in range(3 * SHARES))
        fair &= all(any(tries) for _ in range(shares))
    if not fair:
        with open(f"{folder}/overlaps", "a") as overlaps:
            overlaps.write(f"{cards} with {shares} shares\n")
    os.write(1, b"holding\n")
    if leaks and os.fork() == 0:
        os.setsid()
        seconds = 0.5
    time.sleep(seconds)
    return 0


def main() -> int:
    import argparse
    import contextlib
    import random
    import signal
    import subprocess
    import tempfile
    from collections import Counter
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path

    parser = argparse.ArgumentParser()
    parser.add_argument("--leases", type=int, default=100_000)
    parser.add_argument("--processes", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    scratch = tempfile.TemporaryDirectory(dir="/dev/shm")
    folder = Path(scratch.name)
    env = {name: value for name, value in os.environ.items() if "VISIBLE_DEVICES" not in name}
    env.update(ACCELRUN_RIG=f"nvidia:{CARDS}:16G", ACCELRUN_LOCK_DIR=str(folder / "locks"))

    def below(pid: int) -> list[int]:
        with contextlib.suppress(OSError):
            return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        return []

    def send(pids: list[int], number: int) -> None:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def lease(number: int) -> tuple[str, int, float]:
        """What became of one request, its width, and how long it took."""
        dice = random.Random(f"{options.seed}/{number}")
        width, shares = dice.choice([(1, 0)] * 4 + [(1, 1), (1, 1), (1, 2), (2, 1), (2, 0), (4, 0)])
        harm, victims = dice.choice(HARMS)
        # Short enough, with a stop, that some commands end while their keeper is stopped.
        seconds = {"killed": 0.1, "stopped": 0.02}.get(harm, dice.random() / 200)
        flags = ["--devices", str(width), *(["--memory", f"{4 * shares}G"] if shares else [])]
        job = [folder, width, shares, seconds, int(dice.random() < 0.005)]
        command = ["accelrun", "exec", *flags, "--", sys.executable, "-IS", __file__, "referee"]
        began = time.monotonic()
        with subprocess.Popen(
            [*command, *map(str, job)], env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as owner:
            assert owner.stdout is not None
            pids = []
            if victims == "waiter":
                time.sleep(dice.random() / 20)
                pids = [owner.pid]
            elif victims:
                owner.stdout.readline()
                keepers = below(owner.pid)
                commands = [pid for keeper in keepers for pid in below(keeper)]
                roles = {"owner": [owner.pid], "keeper": keepers, "command": commands}
                pids = [pid for victim in victims.split() for pid in roles[victim]]
            send(pids, signal.SIGKILL if harm == "killed" else signal.SIGSTOP)
            if harm == "stopped":
                # Some waiters stay stopped until their turn has come, and are passed.
                is_long = victims == "waiter" and dice.random() < 0.05
                time.sleep(3 if is_long else dice.random() / 20)
                send(pids, signal.SIGCONT)
            errors = owner.communicate(timeout=300)[1].decode()
        if owner.returncode and harm != "killed":
            fate = f"FAILED with {owner.returncode}: {errors}"
        else:
            fate = f"{harm} {victims}" if harm else "served"
        return fate, width, time.monotonic() - began

    began = time.monotonic()
    with ThreadPoolExecutor(options.processes) as pool:
        results = list(pool.map(lease, range(options.leases)))
    print(
        f"{options.leases} leases from {options.processes} processes on a simulated pool, ", end=""
    )
    print(f"{time.monotonic() - began:.0f} s: {dict(Counter(fate for fate, _, _ in results))}")
    widest = [seconds for fate, width, seconds in results if (fate, width) == ("served", CARDS)]
    print(f"the widest need was served {len(widest)} times, in {max(widest):.2f} s at most")
    path = folder / "overlaps"
    overlaps = path.read_text().splitlines() if path.exists() else []
    everything = ["accelrun", "exec", "--devices", "all", "--wait", "10s", "--", "true"]
    lost = subprocess.run(everything, env=env, check=False).returncode != 0
    print(f"overlaps: {len(overlaps)} {overlaps[:5]}; lost devices: {'some' if lost else 'none'}")
    return int(bool(overlaps) or lost or any(fate.startswith("FAILED") for fate, _, _ in results))


if __name__ == "__main__":
    if sys.argv[1:2] == ["referee"]:
        where, width, shares, seconds, leaks = sys.argv[2:]
        sys.exit(referee(where, int(width), int(shares), float(seconds), leaks == "1"))
    sys.exit(main())
