"""Many leases of mixed shapes from many processes, some of which are killed or stopped.

Usage: stress.py [--leases N] [--processes N] [--seed N]
       make stress LEASES=N

The victims are waiters, owners, keepers and commands. One that was stopped is continued, and its
request must then be served like any other.

Each lease's command names its processes and its cards, and waits until the referee has seen it. The
referee counts those cards as in use for exactly as long as any of those processes lives.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

CARDS = 4
#: A card of 16 GiB has this many shares of 4 GiB.
SHARES = 4
#: How many cards, and how many shares of each, where 0 is the whole card.
SHAPES = [(1, 0)] * 4 + [(1, 1), (1, 1), (1, 2), (2, 1), (2, 0), (4, 0)]
KILLED = ["waiter", "owner", "keeper", "command", "owner keeper"]
STOPPED = ["waiter", "owner", "keeper", "command", "owner keeper command"]
#: What is done to whom, for one lease in twenty.
HARMS = [("killed", it) for it in KILLED] + [("stopped", it) for it in STOPPED] + [("", "")] * 190
#: A long queue makes every lease slower, so after this many a quarter of the processes go on.
CROWDED = 10_000
#: Only a shell's own commands, since starting an interpreter would take most of the run's time.
COMMAND = "echo $CUDA_VISIBLE_DEVICES $PPID $$ $!; read line; exit 0"
LEAK = "setsid sleep 0.5 >&- 2>&- & "


@dataclass
class Use:
    cards: list[str]
    shares: int
    pidfds: list[int]

    def is_over(self) -> bool:
        return len(select.select(self.pidfds, [], [], 0)[0]) == len(self.pidfds)


class Referee:
    def __init__(self) -> None:
        self.overlaps: list[str] = []
        self._uses: list[Use] = []
        self._lock = threading.Lock()

    def see(self, cards: list[str], width: int, shares: int, pids: list[int]) -> None:
        new = Use(cards, shares or SHARES, [])
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                new.pidfds.append(os.pidfd_open(pid))
        with self._lock:
            uses, self._uses = [*self._uses, new], []
            for use in uses:
                if use.is_over():
                    for fd in use.pidfds:
                        os.close(fd)
                else:
                    self._uses.append(use)
            booked = (sum(it.shares for it in self._uses if card in it.cards) for card in cards)
            if len(set(cards)) != width or max(booked) > SHARES:
                self.overlaps.append(f"{cards} with {shares} shares")


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def harm_them(harm: str, pids: list[int], seconds: float) -> None:
    send(pids, signal.SIGKILL if harm == "killed" else signal.SIGSTOP)
    time.sleep(seconds)
    if harm == "stopped":
        send(pids, signal.SIGCONT)


def lease(dice: random.Random, referee: Referee, env: dict[str, str]) -> tuple[str, int, float]:
    """What became of one request, its width, and how long it took."""
    (width, shares), (harm, victims) = dice.choice(SHAPES), dice.choice(HARMS)
    flags = ["--devices", str(width), *(["--memory", f"{4 * shares}G"] if shares else [])]
    script = LEAK * (dice.random() < 0.003) + COMMAND
    command, pipe = ["accelrun", "exec", *flags, "--", "sh", "-c", script], subprocess.PIPE
    began = time.monotonic()
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as owner:
        assert owner.stdin is not None and owner.stdout is not None
        if victims == "waiter":
            time.sleep(dice.random() / 20)
            # Some stay stopped until their turn has come, and are passed.
            harm_them(harm, [owner.pid], 3 if dice.random() < 0.05 else dice.random() / 20)
        if not select.select([owner.stdout], [], [], 300)[0]:
            owner.kill()
            return "FAILED: it was never served", width, 0
        if words := owner.stdout.readline().decode().split():
            keeper, *tree = map(int, words[1:])
            referee.see(words[0].split(","), width, shares, tree)
            time.sleep(dice.random() / 200)
            roles = {"owner": owner.pid, "keeper": keeper, "command": tree[0]}
            if pids := [roles[victim] for victim in victims.split() if victim in roles]:
                if harm == "stopped" and dice.random() < 0.5:
                    # The stop then falls somewhere in the lease's ending.
                    os.write(owner.stdin.fileno(), b"\n")
                harm_them(harm, pids, dice.random() / 10)
        errors = owner.communicate(timeout=300)[1].decode()
    if owner.returncode and harm != "killed":
        return f"FAILED with {owner.returncode}: {errors}", width, 0
    return f"{harm} {victims}" if harm else "served", width, time.monotonic() - began


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--leases", type=int, default=os.environ.get("LEASES", "100000"))
    parser.add_argument("--processes", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    scratch = tempfile.TemporaryDirectory(dir="/dev/shm")
    env = {name: value for name, value in os.environ.items() if "VISIBLE_DEVICES" not in name}
    env.update(ACCELRUN_RIG=f"nvidia:{CARDS}:16G", ACCELRUN_LOCK_DIR=f"{scratch.name}/locks")
    referee = Referee()

    def run(number: int) -> tuple[str, int, float]:
        if number and number % 10_000 == 0:
            print(f"{number} leases, {len(referee.overlaps)} overlaps", file=sys.stderr)
        return lease(random.Random(f"{options.seed}/{number}"), referee, env)

    began = time.monotonic()
    numbers, fewer = range(options.leases), max(options.processes // 4, 1)
    results: list[tuple[str, int, float]] = []
    for part, processes in [(numbers[:CROWDED], options.processes), (numbers[CROWDED:], fewer)]:
        with ThreadPoolExecutor(processes) as pool:
            results += pool.map(run, part)
    print(f"{options.leases} leases from up to {options.processes} processes on a simulated pool")
    print(f"{time.monotonic() - began:.0f} s: {dict(Counter(fate for fate, _, _ in results))}")
    widest = [seconds for fate, width, seconds in results if (fate, width) == ("served", CARDS)]
    print(f"the widest need was served {len(widest)} times, in {max(widest):.2f} s at most")
    overlaps = referee.overlaps
    everything = ["accelrun", "exec", "--devices", "all", "--wait", "10s", "--", "true"]
    lost = subprocess.run(everything, env=env, check=False).returncode != 0
    print(f"overlaps: {len(overlaps)} {overlaps[:5]}; lost devices: {'some' if lost else 'none'}")
    return int(bool(overlaps) or lost or any(fate.startswith("FAILED") for fate, _, _ in results))


if __name__ == "__main__":
    sys.exit(main())
