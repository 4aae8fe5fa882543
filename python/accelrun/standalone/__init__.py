"""Where accelrun does not schedule: plain pytest, and pytest-xdist under `--accel-policy`."""
