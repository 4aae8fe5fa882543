"""accelrun's pytest plugin. The binary schedules and leases; the plugin handles pytest.

The plugin also decides what only pytest or Python can tell, such as which modules a worker may
leave out and what outcome a test's reports add up to.

Workers import this package before pytest starts, hence PYTEST_DONT_REWRITE.
"""

import warnings

import pluggy
import pytest


def _refuse_old_pytest() -> None:
    """Runs first, since the other modules cannot even be imported under an old pytest.

    pluggy has `wrapper=True` from 1.2.
    """
    for package, oldest in ((pytest, "7.4"), (pluggy, "1.2")):
        name, found = package.__name__, package.__version__
        numbers = [int(part) for part in found.split(".")[:2] if part.isdecimal()]
        if numbers and numbers < [int(part) for part in oldest.split(".")]:
            # pluggy would repeat the error in a warning, as it passes an old pytest's wrappers.
            warnings.filterwarnings("ignore", "A plugin raised an exception during an old-style")
            raise pytest.UsageError(
                f"accelrun needs {name} {oldest} or later, and this is {name} {found}. "
                "Upgrade it, or pass `-p no:accelrun`."
            )


_refuse_old_pytest()

from accelrun.fixture import Accel  # noqa: E402

__all__ = ["Accel"]
