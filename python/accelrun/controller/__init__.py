"""The user's pytest under `--accel`. It starts the run, and shows what the workers report."""
