"""accelrun's pytest plugin. It speaks pytest; the binary takes every decision.

Workers import this package before pytest starts, hence PYTEST_DONT_REWRITE.
"""

from accelrun.fixture import Accel

__all__ = ["Accel"]
