"""As much of PyTorch as `accelrun selftest` uses, on the stand-in driver.

FAKETORCH_FAULT plants one fault, of a kind that a real framework, driver or host could have.
FAKETORCH_PARTITIONS makes it a ROCm build, on boards of that many devices that share a UUID.
"""

import os
import re
import time
from types import SimpleNamespace

import fakegpu

__version__ = os.environ.get("FAKETORCH_VERSION", "2.11.0")
FAULT = os.environ.get("FAKETORCH_FAULT")
PARTITIONS = int(os.environ.get("FAKETORCH_PARTITIONS", 0))
version = SimpleNamespace(
    cuda=None if FAULT == "cpu build" else "12.8", hip="7.0" if PARTITIONS else None
)
_device, _taken, _is_fork = 0, 0, False

if FAULT == "broken install":
    raise ImportError("libtorch_cuda.so: undefined symbol")
# Only an import that takes a while is worth a snapshot.
time.sleep(0.12)


def _forked():
    global _is_fork
    _is_fork = True


os.register_at_fork(after_in_child=_forked)


def _cards():
    if FAULT == "old driver":
        raise RuntimeError("The NVIDIA driver on your system is too old")
    if FAULT == "ignores the mask" or (FAULT == "stale in a fork" and _is_fork):
        fakegpu._cards, fakegpu._started_in = [0], os.getpid()
    return fakegpu.cards()


def _cap_mib():
    settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    fraction = re.search(r"per_process_memory_fraction:([\d.]+)", settings)
    has_cap = fraction and FAULT != "no cap"
    return float(fraction[1]) * int(os.environ["FAKEGPU_MIB"]) if has_cap else float("inf")


class Tensor:
    def __init__(self, floats, value=1.0):
        self.floats, self.value = floats, value

    def __mul__(self, factor):
        return Tensor(self.floats, self.value * factor)

    def __getitem__(self, _index):
        if FAULT == "fault spoils the card":
            with open(f"{os.environ['FAKEGPU_STATE']}/wrong.all", "w"):
                pass
        if FAULT != "silent fault":
            fakegpu.fault(fakegpu.ASSERT)
        return self

    def sum(self):
        after_fault = os.environ.get("PYTEST_CURRENT_TEST", "").count("after_fault")
        is_wrong = after_fault and os.path.exists(f"{os.environ['FAKEGPU_STATE']}/wrong.all")
        return Tensor(1, self.floats * self.value + is_wrong)

    def item(self):
        return self.value

    __float__ = item


def tensor(values, device):
    return Tensor(len(values))


def ones(floats, device):
    global _taken
    _cards()
    card, mib = fakegpu.use(_device), floats >> 18
    if FAULT == "other words" and mib > int(os.environ["FAKEGPU_MIB"]):
        raise ValueError("status 2")
    if _taken + mib > _cap_mib():
        raise fakegpu.OutOfMemoryError("CUDA out of memory. The cap is reached")
    fakegpu.alloc(mib, _device)
    _taken += mib
    if FAULT == "leaks" and "PYTEST_CURRENT_TEST" not in os.environ:
        with open(f"{os.environ['FAKEGPU_STATE']}/memory.{card}.0", "w") as outsider:
            outsider.write(str(mib))
    return Tensor(floats)


def _set_device(ordinal):
    global _device
    _device = ordinal


def _properties(ordinal):
    return SimpleNamespace(uuid=fakegpu.uuid(_cards()[ordinal] // (PARTITIONS or 1))[4:])


_C = SimpleNamespace(_cuda_getDeviceCount=lambda: len(_cards()))
cuda = SimpleNamespace(
    is_initialized=fakegpu.started,
    device_count=fakegpu.visible,
    synchronize=_cards,
    set_device=_set_device,
    max_memory_allocated=lambda _device: 0,
    get_device_properties=_properties,
)
