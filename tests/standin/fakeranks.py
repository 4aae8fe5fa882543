"""A stand-in for a collective library. Ranks meet in files, by the variables that torchrun sets."""

from __future__ import annotations

import itertools
import os
import time
from pathlib import Path

_calls = itertools.count()


def rank() -> int:
    return int(os.environ["RANK"])


def all_gather(value: object = "") -> list[str]:
    """Waits for every rank's value. As with NCCL, the wait for a rank that has gone never ends."""
    # Ranks that have been forked from one launcher share its process id, and no others do.
    launcher = os.getppid() if os.environ.get("GROUP_WORLD_SIZE", "1") == "1" else "several"
    world = f"{os.environ['MASTER_PORT']}-{launcher}-{next(_calls)}"
    folder = Path(os.environ["FAKEGPU_JOURNAL"] + "-ranks", world)
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"draft{rank()}"
    draft.write_text(str(value))
    draft.rename(folder / str(rank()))
    files = [folder / str(other) for other in range(int(os.environ["WORLD_SIZE"]))]
    while not all(file.exists() for file in files):
        time.sleep(0.005)
    return [file.read_text() for file in files]
