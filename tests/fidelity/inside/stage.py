"""What generated tests call to stage a fault. Its files last for one run."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import signal
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import fakegpu
import fakeranks

#: State of the process, for one test to leave to another.
settings: set[str] = set()
_RUN = Path(os.environ["FIDELITY_RUN"])
#: How long a test waits for a neighbour, which may never come. 0 where none can.
_PATIENCE = float(os.environ["FIDELITY_PATIENCE"])
_QUARTER_MIB = 4096
_coins: dict[tuple[str, int], bool] = {}


def is_first(event: str) -> bool:
    """True once in a run for each event."""
    try:
        (_RUN / event).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def is_only_mine(value: object) -> bool:
    """Whether no other process of the run has come with this value."""
    name = f"value{zlib.crc32(repr(value).encode())}"
    return not is_first(f"{name}.{os.getpid()}") or is_first(name)


def mask_in_native_code() -> str | None:
    import ctypes

    getenv = ctypes.CDLL("libc.so.6").getenv
    getenv.restype = ctypes.c_char_p
    mask = getenv(b"CUDA_VISIBLE_DEVICES")
    return None if mask is None else os.fsdecode(mask)


def _await(event: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not (_RUN / event).exists() and time.monotonic() < deadline:
        time.sleep(0.01)


def coin() -> bool:
    return os.urandom(1)[0] < 128


def coin_of_the_process(name: str) -> bool:
    return _coins.setdefault((name, os.getpid()), coin())


def toss(won: bool) -> bool:
    fakegpu.note("won" if won else "lost")
    return won


def is_among(cards: list[int]) -> bool:
    """Whether the first device is one of those, which are unlike the pool's first."""
    if found := fakegpu.use() in cards:
        fakegpu.note("unlike")
    return found


def is_referee() -> bool:
    return _RUN.name == "plain"


def tries(test: str) -> int:
    """How often that test has come here in this run."""
    fakegpu.note("try", test=test)
    return next(n for n in itertools.count(1) if is_first(f"{test}.try{n}"))


def rank() -> int:
    """0 outside a gang, where a module may be imported too."""
    return int(os.environ.get("RANK", 0))


def meet(ranks: int, place: str) -> None:
    """A collective, which fails unless just so many ranks have all come to the same place."""
    came = fakeranks.all_gather(place)
    assert came == [place] * ranks, came


def use_as_a_rank(devices: int) -> None:
    assert fakegpu.visible() >= devices
    fakegpu.use(rank() % devices)


@contextlib.contextmanager
def crowded(name: str) -> Iterator[None]:
    """At the first attempt, runs while the test that calls `crowd` holds its memory."""
    if is_first(f"{name}.waiting"):
        _await(f"{name}.crowding")
    try:
        yield
    finally:
        is_first(f"{name}.done")


def crowd(name: str, mib: int) -> None:
    block = alloc(mib)
    if is_first(f"{name}.crowding"):
        _await(f"{name}.done")
        # The driver must still show this process's memory when the other test's failure is judged.
        time.sleep(min(_PATIENCE, 0.3))
    block.free()


def clashes(name: str) -> bool:
    """Whether a neighbour has the lock. Its first holder keeps it until a neighbour has come."""
    with open(_RUN / f"{name}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fakegpu.note("crowded")
            is_first(f"{name}.met")
            return True
        if is_first(f"{name}.held"):
            _await(f"{name}.met")
    return False


def _note_shortage() -> None:
    """Says who has the memory: an outsider, another process of the run, or this one."""
    bookings = _RUN / "driver" / f"memory.{fakegpu.use()}"
    own = int(Path(f"{bookings}.{os.getpid()}").read_text())
    if os.path.exists(f"{bookings}.0"):
        fakegpu.note("outsider")
    else:
        fakegpu.note("kept" if own > _QUARTER_MIB else "crowded")


def lacks(mib: int) -> bool:
    if is_short := fakegpu.free_mib() < mib:
        _note_shortage()
    return is_short


def alloc(mib: int) -> fakegpu.Block:
    try:
        return fakegpu.alloc(mib)
    except fakegpu.OutOfMemoryError:
        _note_shortage()
        raise


def alloc_in_a_child(mib: int) -> None:
    """Only the child's output says why it failed."""
    script = f"import fakegpu; fakegpu.alloc({mib})"
    if subprocess.run([sys.executable, "-Sc", script]).returncode:
        _note_shortage()
        raise RuntimeError("the child failed")


def use_in_a_fork(relay: bool) -> None:
    """The child's error is raised again here, as a process pool does, or only printed."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            fakegpu.use()
        except RuntimeError as error:
            os.write(writing if relay else 2, f"{error}\n".encode())
            os._exit(1)
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        words = pipe.read()
    if os.waitpid(child, 0)[1]:
        raise RuntimeError(words or "the child failed")


def compute() -> None:
    """A sum on the first card in view, which the scene may have going bad just now."""
    scene = json.loads(os.environ["FIDELITY_SCENE"])
    number = next(n for n in itertools.count(1) if is_first(f"sum{n}"))
    if faults := [fault for fault, at in scene["bad_sums"] if at == number]:
        # fakedriver imports much that other processes need not pay for.
        import fakedriver

        card = fakegpu.use()
        for fault in faults:
            getattr(fakedriver.Faults(_RUN / "driver"), fault)(card)
    assert fakegpu.add(1, 1) == 2
    # Other workers get their turn.
    time.sleep(0.05)


def hold() -> None:
    """Another job's command. It leaves soon after the first sum, since a run may wait for it."""
    fakegpu.note("holding", card=fakegpu.cards()[0])
    is_first("held")
    deadline = time.monotonic() + 1.5
    while not (_RUN / "sum1").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.3)
    fakegpu.note("leaving")


def wait_for_ever(wait: Callable[[], object]) -> None:
    if is_referee():
        raise TimeoutError("this would never end")
    while True:
        wait()


def sleep_in_a_build() -> None:
    """Its lock is a file, as PyTorch's is. The run is asked afterwards whether that was left."""
    lock = _RUN / f"{os.getpid()}.build"
    lock.touch()
    try:
        sleep()
    finally:
        lock.unlink()


def sleep() -> None:
    time.sleep(600)


def ignore_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
        signal.signal(number, signal.SIG_IGN)
    sleep()


def wait_for_a_child() -> None:
    subprocess.run(["sleep", "600"], start_new_session=True)


def sleep_with_the_gil() -> None:
    import ctypes

    ctypes.PyDLL(None).sleep(600)


def stop() -> None:
    os.kill(os.getpid(), signal.SIGSTOP)
