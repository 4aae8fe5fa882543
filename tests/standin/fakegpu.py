"""A stand-in for a GPU runtime. It shares no code with accelrun, so that it can be the referee.

Like a real runtime it reads its mask once. It writes every use of a card to the journal named by
FAKEGPU_JOURNAL; FAKEGPU_CARDS is the host's number of cards, and FAKEGPU_VARIABLE the mask's name.

Memory, slices and bad cards need a host that `fakedriver.Driver` has set up. In a test there:

    fakegpu.visible()          # counts devices and starts nothing; `count()` starts the runtime
    fakegpu.use(1)             # a context on the second device in view, at its fixed cost
    block = fakegpu.alloc(9000)  # MiB, or OutOfMemoryError
    block.free()               # goes to this process's cache: only an exit gives it to others
    fakegpu.free_mib()         # as the driver sees it
    fakegpu.add(1, 1)          # 2, unless the card miscomputes
    fakegpu.poison()           # a sticky fault that this test does not notice
    fakegpu.fault()            # one that it does
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

#: Slices are numbered from here, so that no slice has a card's number. All are of card 0.
FIRST_SLICE = 100
ASSERT = "CUDA error: device-side assert triggered"
ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"
_DEADLINE = 60

_cards: list[int] | None = None
_started_in: int | None = None
_broken: str | None = None
_opened: list[IO[str]] = []
#: For each card with a context: the MiB taken from the driver, and those of them that lie idle.
_taken: dict[int, int] = {}
_cached: dict[int, int] = {}


class OutOfMemoryError(RuntimeError):
    pass


def uuid(card: int) -> str:
    return f"{'GPU' if card < FIRST_SLICE else 'MIG'}-{card:08x}-0000-0000-0000-000000000000"


def _number(name: str, default: int = 0) -> int:
    return int(os.environ.get(f"FAKEGPU_{name}", default))


def _by_index(entry: str, usable: list[int]) -> list[int]:
    first, _, last = entry.partition("-")
    if not first.isdigit() or int(last or first) >= len(usable):
        return []
    return usable[int(first) : int(last or first) + 1]


def _by_uuid(entry: str, usable: list[int]) -> list[int]:
    known = [*usable, *range(FIRST_SLICE, FIRST_SLICE + _number("SLICES"))]
    found = [card for card in known if uuid(card).upper().startswith(entry.upper())]
    return found if len(found) == 1 and entry[:4] in ("GPU-", "MIG-") and entry[4:] else []


def _read_mask() -> list[int]:
    usable = [card for card in range(_number("CARDS", 8)) if not _has("denied", card)]
    mask = os.environ.get(os.environ.get("FAKEGPU_VARIABLE", "CUDA_VISIBLE_DEVICES"))
    found = usable if mask is None else []
    # The first entry decides between indices and UUIDs, and the first bad one ends the list.
    read = _by_uuid if mask and mask[0].isalpha() else _by_index
    for entry in mask.split(",") if mask else []:
        if not (named := read(entry, usable)):
            break
        found += named
    if len(set(found)) < len(found):
        return []
    # A process that has a slice in view gets that one slice, and nothing else.
    slices = [max(card, FIRST_SLICE) for card in found if card == 0 or card >= FIRST_SLICE]
    return slices[:1] if slices and _number("SLICES") else found


def started() -> bool:
    return _cards is not None


def visible() -> int:
    """Like `torch.cuda.device_count()`, it starts nothing and never fails."""
    return len(_read_mask() if _cards is None else _cards)


def cards() -> list[int]:
    """Starts the runtime, and gives the host's numbers of the cards that it sees."""
    global _cards, _started_in
    if _cards is None:
        _cards, _started_in = _read_mask(), os.getpid()
    if _started_in != os.getpid():
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, "
            "you must use the 'spawn' start method"
        )
    if _broken:
        raise RuntimeError(_broken)
    return list(_cards)


def count() -> int:
    return len(cards())


def poison(error: str = ASSERT) -> None:
    """Every later call in this process fails."""
    global _broken
    _broken = error


def fault(error: str = ILLEGAL_ACCESS) -> None:
    """This call fails, and so does every later one."""
    poison(error)
    cards()


def _state(name: str) -> str:
    return os.path.join(os.environ["FAKEGPU_STATE"], name)


def _has(fault: str, card: int) -> bool:
    return "FAKEGPU_STATE" in os.environ and os.path.exists(_state(f"{fault}.{card}"))


def _holds(pid: str) -> bool:
    """Process 0 stands for an outsider."""
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(") ")[2][0] != "Z"
    except OSError:
        return pid == "0"


def _free(card: int) -> int:
    left = _number("MIB") // (1 if card < FIRST_SLICE else _number("SLICES"))
    left -= _number("RESERVED_MIB")
    for name in os.listdir(_state("")):
        if name.startswith(f"memory.{card}.") and _holds(name.rpartition(".")[2]):
            with open(_state(name)) as booking:
                left -= int(booking.read())
    return left


def _take(card: int, mib: int) -> bool:
    with open(_state("lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if mib > _free(card):
            return False
        _taken[card] = _taken.get(card, 0) + mib
        # NVML takes no lock, so it must never find half a file.
        with open(_state("draft"), "w") as draft:
            draft.write(str(_taken[card]))
        os.replace(_state("draft"), _state(f"memory.{card}.{os.getpid()}"))
    return True


def use(ordinal: int = 0) -> int:
    """Runs something on a device in view, and gives the host's number of it."""
    seen = cards()
    if not seen:
        raise RuntimeError("No CUDA GPUs are available")
    if ordinal >= len(seen):
        raise RuntimeError("CUDA error: invalid device ordinal")
    card = seen[ordinal]
    if _has("bad", card):
        note("fault", card=card)
        with open(_state(f"bad.{card}")) as error:
            raise RuntimeError(error.read())
    if "FAKEGPU_STATE" in os.environ and card not in _taken:
        if not _take(card, _number("CONTEXT_MIB")):
            raise RuntimeError("CUDA error: out of memory")
        note("context", card=card)
    return card


def add(a: int, b: int) -> int:
    if not _has("wrong", card := use()):
        return a + b
    note("fault", card=card)
    return a + b + 1


def free_mib(ordinal: int = 0) -> int:
    return _free(use(ordinal))


class Block:
    def __init__(self, card: int, mib: int) -> None:
        self._card, self._mib = card, mib

    def free(self) -> None:
        _cached[self._card] += self._mib
        self._mib = 0


def alloc(mib: int, ordinal: int = 0) -> Block:
    """A block that is not freed stays in use until the process ends."""
    card = use(ordinal)
    cached = _cached.get(card, 0)
    if mib > cached and not _take(card, mib - cached):
        raise OutOfMemoryError(f"CUDA out of memory. Tried to allocate {mib} MiB")
    _cached[card] = max(cached - mib, 0)
    return Block(card, mib)


def open_exclusively() -> None:
    """For devices that admit one process: takes all that it sees, until the process ends."""
    for card in [] if _opened else cards():
        lock = open(f"{os.environ['FAKEGPU_JOURNAL']}.card{card}", "w")  # noqa: SIM115
        _opened.append(lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError(f"card {card} is open in another process") from None


def note(kind: str, **facts: object) -> None:
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rsplit(" ", 1)[0].rpartition("::")[2]
    entry = {"kind": kind, "test": test, "pid": os.getpid(), "time": time.monotonic(), **facts}
    with open(os.environ.get("FAKEGPU_JOURNAL", os.devnull), "a") as journal:
        journal.write(json.dumps(entry) + "\n")


def noted(kind: str) -> list[dict[str, Any]]:
    """What all processes have noted so far."""
    with open(os.environ["FAKEGPU_JOURNAL"], "a+") as journal:
        journal.seek(0)
        entries = map(json.loads, journal.read().split("\n")[:-1])
    return [entry for entry in entries if entry["kind"] == kind]


def is_first(name: str = "ran") -> bool:
    """True in only the first call with this name, in whichever process."""
    note(name)
    return len(noted(name)) == 1


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _DEADLINE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never came true")
        time.sleep(0.02)


def meet(processes: int) -> None:
    """Notes the cards in view, and waits until that many processes have."""
    note("met", cards=cards())
    wait_for(lambda: len({entry["pid"] for entry in noted("met")}) >= processes)


@contextlib.contextmanager
def using(gib: float | None = None) -> Iterator[list[int]]:
    """Uses every card that this process sees: whole, or `gib` of each."""
    seen, since = cards(), time.monotonic()
    try:
        for ordinal in range(len(seen)):
            use(ordinal)
        yield seen
    finally:
        note("use", cards=seen, gib=gib, since=since)


def work(seconds: float = 0.0, gib: float | None = None) -> list[int]:
    with using(gib) as seen:
        time.sleep(seconds)
    return seen
