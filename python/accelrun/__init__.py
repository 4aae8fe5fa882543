"""accelrun's pytest plugin. The binary schedules and leases; the plugin handles pytest.

The plugin also decides what only pytest or Python can tell, such as which modules a worker may
leave out and what outcome a test's reports add up to.

Workers import this package before pytest starts, hence PYTEST_DONT_REWRITE.
"""

from accelrun.fixture import Accel

__all__ = ["Accel"]
