"""The rows that run a slice of another project's own tests on the CPU, against the best peer."""

from __future__ import annotations

import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from peers import OURS, against_best_peer, best_peer
from racing import CORES, ratio

CPU = {"JAX_PLATFORMS": "cpu", "HF_HUB_OFFLINE": "1"}
FLAGS = ["--accel-vendor=cpu"]


@dataclass
class Slice:
    arguments: list[str]
    #: Puts into the scratch folder what the installed package lacks.
    prepare: Callable[[Path], None] | None = None


def modules(package: str, names: str) -> list[str]:
    return ["--pyargs", *(f"{package}.{name}" for name in names.split())]


def doctests(package: str, names: str) -> Slice:
    """For a project that publishes no other tests, in its wheel or with its source."""
    return Slice(["-p", "examples", "--doctest-modules", *modules(package, names)], write_examples)


def write_examples(folder: Path) -> None:
    """The examples take these names for granted. The seed makes their verdicts repeat."""
    (folder / "pytest.ini").write_text(
        "[pytest]\ndoctest_optionflags = NORMALIZE_WHITESPACE ELLIPSIS\n"
    )
    (folder / "examples.py").write_text(
        "import sys, pytest\n"
        "@pytest.fixture(autouse=True)\n"
        "def names(doctest_namespace):\n"
        "    import numpy, torch\n"
        "    torch.manual_seed(0)\n"
        "    doctest_namespace.update(np=numpy, torch=torch, kornia=sys.modules.get('kornia'))\n"
    )


def unpack_tests(release: str, folder: Path) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    source_only = f"--no-binary={release.partition('==')[0]}"
    subprocess.run([*download, "--no-deps", source_only, release], cwd=folder, check=True)
    [archive] = folder.glob("*.tar.gz")
    tests = f"{archive.name.removesuffix('.tar.gz')}/tests"
    subprocess.run(["tar", "-xzf", archive, "--strip-components=1", tests], cwd=folder, check=True)


#: The same release as in requirements.txt, since its tests run against the installed package.
PEFT = "peft==0.22.0"
PEFT_TESTS = """
    adamss_asa bdlora bufferdict deft frod loha mapping osf paca pvera randlora shira unilora
    vblora velora vera
"""
LIGHTNING_PARTS = """
    fabric.utilities pytorch.callbacks pytorch.core pytorch.loggers pytorch.trainer
    pytorch.utilities
"""
SLICES = {
    "optax": Slice(modules("optax", "schedules._schedule_test tree_utils")),
    "kornia": doctests(
        "kornia", "augmentation color enhance filters geometry losses metrics morphology"
    ),
    "lightning": doctests("lightning", LIGHTNING_PARTS),
    "peft": Slice(
        [f"tests/test_{name}.py" for name in PEFT_TESTS.split()], partial(unpack_tests, PEFT)
    ),
    "scipy": Slice(["-m", "not slow", *modules("scipy", "fftpack ndimage")]),
}


def one_slice(name: str, folder: Path) -> dict[str, float]:
    chosen = SLICES[name]
    if chosen.prepare:
        chosen.prepare(folder)
    return against_best_peer(folder, chosen.arguments, CORES, CPU, FLAGS)


def all_slices(folder: Path) -> None:
    results = []
    for name in SLICES:
        print(f" {name}", flush=True)
        (folder / name).mkdir()
        results.append(one_slice(name, folder / name))
    for run in OURS:
        mean = statistics.mean(seconds[run] / seconds[best_peer(seconds)] for seconds in results)
        ratio(f"mean of {run} / best peer", mean, "below 1")


MODEL = "distilbert/distilgpt2"
#: A conftest that adds a line to the file `loads` for each run: its kind, and its count of loads.
COUNTS_LOADS = """
import pathlib, pytest
from transformers import GPT2LMHeadModel

@pytest.fixture(scope="module")
def model():
    with open("this-run", "a") as loads: loads.write("x")
    return GPT2LMHeadModel.from_pretrained("weights").eval()

def pytest_unconfigure(config):
    this_run = pathlib.Path("this-run")
    if not hasattr(config, "workerinput") and this_run.exists():
        kind = "accelrun" if "--accel" in config.invocation_params.args else config.option.dist
        with open("loads", "a") as loads: print(kind, this_run.stat().st_size, file=loads)
        this_run.unlink()
"""
USES_MODEL = """
import pytest, torch

@pytest.mark.parametrize("length", range(1, 13))
def test_predicts(model, length):
    with torch.no_grad():
        logits = model(torch.arange(length)[None]).logits
    assert logits.shape[1] == length and logits.isfinite().all()
"""


def model(folder: Path) -> None:
    """A module's fixture loads the model, so each further worker that a file gets costs a load."""
    download = (
        "import huggingface_hub as hub, os; files = ['config.json', 'model.safetensors']; "
        f"os.symlink(hub.snapshot_download({MODEL!r}, allow_patterns=files), 'weights')"
    )
    subprocess.run([sys.executable, "-c", download], cwd=folder, check=True)
    (folder / "conftest.py").write_text(COUNTS_LOADS)
    for number in range(4):
        (folder / f"test_{number}.py").write_text(USES_MODEL)
    seconds = against_best_peer(folder, [], CORES, CPU, FLAGS)
    loads = [line.split() for line in (folder / "loads").read_text().splitlines()]
    ours, theirs = (
        max(int(count) for kind, count in loads if kind == name)
        for name in ("accelrun", "loadfile")
    )
    ratio("accelrun's loads in its worst run", ours, f"at most loadfile's {theirs}")
    for run in OURS:
        ratio(f"{run} / loadfile", seconds[run] / seconds["loadfile"], "at most 1")


def slice_row(name: str, folder: Path) -> None:
    one_slice(name, folder)


ROWS: dict[str, Callable[[Path], None]] = {
    **{f"slice-{name}": partial(slice_row, name) for name in SLICES},
    "slices": all_slices,
    "model": model,
}
