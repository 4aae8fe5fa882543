import os
import subprocess
from dataclasses import dataclass

import pytest
from lab import Lab, wait_for


@dataclass
class Card:
    """A real GPU, as nvidia-smi tells of it."""

    uuid: str

    def mib(self, kind):
        query = [f"--id={self.uuid}", f"--query-gpu=memory.{kind}", "--format=csv,noheader,nounits"]
        return int(subprocess.check_output(["nvidia-smi", *query]))

    @property
    def most(self):
        """So many MiB that two processes cannot both have them."""
        return self.mib("total") * 6 // 10

    @property
    def is_idle(self):
        return self.mib("used") < 200


@pytest.fixture
def card():
    """The first GPU in the caller's mask. Each test must leave it as idle as it found it."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = ["nvidia-smi", f"--id={first}", "--query-gpu=uuid", "--format=csv,noheader"]
    card = Card(subprocess.check_output(query, text=True).strip())
    assert card.is_idle, "these tests fill the GPU, so nothing else may use it"
    yield card
    was_idle = card.is_idle
    wait_for(lambda: card.is_idle)
    assert was_idle, "memory was still in use after the last job had ended"


@pytest.fixture
def lab(tmp_path, card):
    """A lab with that one GPU, and with the caller's environment in place of the stand-ins."""
    lab = Lab(tmp_path)
    kept = ("TMPDIR", "COLUMNS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD", "PYTEST_PLUGINS")
    lab.env = {**os.environ, **{name: lab.env[name] for name in kept}}
    lab.env["CUDA_VISIBLE_DEVICES"] = card.uuid
    yield lab
    lab.close()
