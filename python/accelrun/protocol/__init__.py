"""The messages between the plugin and the binary. Each is one JSON line, `{kind: fields}`.

The binary defines them too, and both sides are tested against tests/data/protocol.
Reports never pass through the binary: a message only says where in a spool file they are.
"""

from accelrun.protocol.controller import *  # noqa: F403
from accelrun.protocol.parts import *  # noqa: F403
from accelrun.protocol.query import *  # noqa: F403
from accelrun.protocol.wire import *  # noqa: F403
from accelrun.protocol.worker import *  # noqa: F403
