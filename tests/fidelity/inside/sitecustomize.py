"""Spares each short-lived process the garbage collector, which is a third of its start and end."""

import atexit
import gc

gc.disable()
atexit.register(gc.freeze)
