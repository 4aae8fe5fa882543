"""Takes device memory, and is killed with it."""

import os
import signal

import frameworks

held = frameworks.load().take(frameworks.PLAN["share_mib"])
print("holding", os.environ["ACCELRUN_DEVICES"], flush=True)
os.kill(os.getpid(), signal.SIGKILL)
