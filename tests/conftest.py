import signal

import pytest

pytest.register_assert_rewrite("lab", "plugin_lab")

from lab import Lab  # noqa: E402
from network import Network  # noqa: E402
from plugin_lab import load  # noqa: E402, F401

# A shell starts background jobs with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture
def network(lab, request):
    """Two hosts, or as many as the test's parameter says."""
    network = Network(lab, getattr(request, "param", 2))
    yield network
    network.close()
