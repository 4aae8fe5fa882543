"""Keeps other projects' plugins working under `--accel`. Each one's private API is in its file."""
