"""Keeps other projects' plugins working under `--accel`, with one file for each plugin."""
