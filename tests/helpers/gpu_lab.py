"""The same few lines of a suite in each real framework."""

import textwrap

import pytest

#: Each defines `take(mib)`, which returns an array of ones that has been written on the GPU.
FRAMEWORKS = {
    "torch": """
import torch
def take(mib):
    array = torch.ones((mib, 1 << 18), device="cuda")
    torch.cuda.synchronize()
    return array
""",
    "jax": """
import jax
def take(mib):
    assert jax.default_backend() == "gpu"
    return jax.numpy.ones((mib, 1 << 18), "float32").block_until_ready()
""",
    "cupy": """
import cupy
def take(mib):
    array = cupy.ones((mib, 1 << 18), "float32")
    cupy.cuda.Device().synchronize()
    return array
""",
}

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


def source(framework, text):
    prelude = "import os, pathlib, subprocess, sys, time\nimport pytest\n"
    return prelude + FRAMEWORKS[framework] + textwrap.dedent(text)


def holder(mib):
    """A program that takes memory, says so, and stays."""
    return source("cupy", f"held = take({mib}); print('holding', flush=True); time.sleep(600)")
