"""The referee inside each test of stress_forks.py.

It takes kernel locks of its own for the cards in its mask, and they last exactly as long as its
process lives.
"""

import fcntl
import os
import time

#: A card of 16 GiB has this many shares of 4 GiB.
SHARES = 4


def referee(folder: str, width: int, shares: int, seconds: float) -> None:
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
    time.sleep(seconds)
