"""A stand-in for a GPU runtime. It shares no code with accelrun, so that it can be the referee.

Like a real runtime it reads its mask once. It writes every use of a card to the journal named by
FAKEGPU_JOURNAL; FAKEGPU_CARDS is the host's number of cards, and FAKEGPU_VARIABLE the mask's name.
"""

import contextlib
import fcntl
import json
import os
import time

_cards = None
_started_in = None
_broken = False
_opened = []


class OutOfMemoryError(RuntimeError):
    pass


def _read_mask():
    total = int(os.environ.get("FAKEGPU_CARDS", "8"))
    mask = os.environ.get(os.environ.get("FAKEGPU_VARIABLE", "CUDA_VISIBLE_DEVICES"))
    if mask is None:
        return list(range(total))
    found = []
    for entry in mask.split(","):
        first, _, last = entry.partition("-")
        if not first.isdigit() or int(last or first) >= total:
            break
        found += range(int(first), int(last or first) + 1)
    return found


def cards():
    """Starts the runtime, and gives the host's numbers of the cards that it sees."""
    global _cards, _started_in
    if _cards is None:
        _cards, _started_in = _read_mask(), os.getpid()
    if _started_in != os.getpid():
        raise RuntimeError("cannot start the runtime again in a forked process")
    if _broken:
        raise RuntimeError("CUDA error: device-side assert triggered")
    return list(_cards)


def count():
    return len(cards())


def poison():
    """Every later call in this process fails."""
    global _broken
    _broken = True


def open_exclusively():
    """For devices that admit one process: takes all that it sees, until the process ends."""
    for card in [] if _opened else cards():
        lock = open(f"{os.environ['FAKEGPU_JOURNAL']}.card{card}", "w")  # noqa: SIM115
        _opened.append(lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError(f"card {card} is open in another process") from None


def note(kind, **facts):
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rsplit(" ", 1)[0].rpartition("::")[2]
    entry = {"kind": kind, "test": test, "pid": os.getpid(), "time": time.monotonic(), **facts}
    with open(os.environ["FAKEGPU_JOURNAL"], "a") as journal:
        journal.write(json.dumps(entry) + "\n")


@contextlib.contextmanager
def using(gib=None):
    """Uses every card that this process sees: whole, or `gib` of each."""
    seen, since = cards(), time.monotonic()
    try:
        yield seen
    finally:
        note("use", cards=seen, gib=gib, since=since)


def work(seconds=0.0, gib=None):
    with using(gib) as seen:
        time.sleep(seconds)
    return seen
