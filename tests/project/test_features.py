"""The wheel's dev build reuses what `cargo test` has compiled.

If a dev-dependency turns on one more feature of a crate that the binary uses too, cargo compiles
that crate, and all that depend on it, a second time. The cure is to turn the feature on for both.
"""

import subprocess

from lab import REPOSITORY


def crates_with_features(*selection):
    command = ["cargo", "tree", "--locked", "--prefix=none", "--format={p} {f}", *selection]
    tree = subprocess.check_output(command, cwd=REPOSITORY, text=True)
    return {line.removesuffix(" (*)") for line in tree.splitlines()}


def test_the_binary_and_the_tests_build_each_crate_with_the_same_features():
    binary = crates_with_features("--package=accelrun", "--edges=normal,build")
    assert binary and binary - crates_with_features("--workspace") == set()
