"""Asks the frameworks that a test has loaded and started. None is ever imported or started here."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from accelrun import _pytest_compat as compat
from accelrun.protocol import Seen

RUNTIMES = frozenset(
    ["cupy", "habana_frameworks", "jax", "tensorflow", "torch", "torch_neuronx", "torch_xla"]
)


def _torch_cuda() -> Any:
    cuda = sys.modules.get("torch.cuda") or getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() is True else None


def _cupy_has_context() -> bool:
    """Asking its memory pool would start CUDA. The driver refuses this call until that is done."""
    driver = sys.modules.get("cupy_backends.cuda.api.driver")
    return driver is not None and bool(driver.ctxGetCurrent())


def _jax_bridge() -> Any:
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bridge if bridge is not None and bridge.backends_are_initialized() else None


def _jax_peaks() -> Iterator[int]:
    if (bridge := _jax_bridge()) is not None:
        for device in bridge.local_devices():
            yield (device.memory_stats() or {}).get("peak_bytes_in_use", 0)


def started_runtime() -> str | None:
    """It may be asked in the middle of an import, or of the runtime's start."""
    with contextlib.suppress(Exception):
        if _torch_cuda() is not None:
            return "PyTorch's runtime"
    return "JAX's backend" if compat.jax_is_starting() else None


def _torch_devices() -> Seen | None:
    if (cuda := _torch_cuda()) is None:
        return None
    count, uuids = compat.torch_device_count(cuda), []
    with contextlib.suppress(AttributeError):
        uuids = [str(cuda.get_device_properties(device).uuid) for device in range(count)]
    return Seen(framework="PyTorch", count=count, uuids=uuids, on_host=False)


def _jax_devices() -> Seen | None:
    if (bridge := _jax_bridge()) is None:
        return None
    devices = bridge.local_devices()
    # Each of several processes may take just a part of what it sees.
    if bridge.process_count() > 1:
        return None
    # A TPU's chip may show as several devices.
    if (platform := devices[0].platform) not in ("cpu", "gpu"):
        return None
    # JAX's own tests choose their number of CPU devices in this way.
    if platform == "cpu" and getattr(sys.modules["jax"].config, "jax_num_cpu_devices", -1) >= 0:
        return None
    return Seen(framework="JAX", count=len(devices), uuids=[], on_host=platform == "cpu")


def _cupy_devices() -> Seen | None:
    if not _cupy_has_context():
        return None
    count = sys.modules["cupy"].cuda.runtime.getDeviceCount()
    return Seen(framework="CuPy", count=count, uuids=[], on_host=False)


class DeviceViews:
    """Tells once for each framework which devices it has found."""

    def __init__(self) -> None:
        self._unasked = [_torch_devices, _jax_devices, _cupy_devices]

    def new(self) -> list[Seen]:
        found = []
        for ask in [] if RUNTIMES.isdisjoint(sys.modules) else list(self._unasked):
            with contextlib.suppress(Exception):
                if (seen := ask()) is not None:
                    self._unasked.remove(ask)
                    found.append(seen)
        return found


class Frameworks:
    """Whatever goes wrong in asking means that the answer is unknown."""

    def __init__(self) -> None:
        self._highest: dict[str, int] = {}
        #: The context was found to work after the last test.
        self.context_is_healthy = False

    def has_started(self) -> bool:
        """Whether a question may reach a device, and so wait for all that is pending there."""
        if RUNTIMES.isdisjoint(sys.modules):
            return False
        # Whether CuPy has started is a question to the driver already.
        return "cupy" in sys.modules or started_runtime() is not None

    def check_context(self) -> Exception | None:
        """A kernel's fault shows only at the next call, which must not be the next test's."""
        self.context_is_healthy = False
        cuda = None
        with contextlib.suppress(Exception):
            cuda = _torch_cuda()
        if cuda is not None:
            try:
                cuda.synchronize()
            except Exception as error:
                return error
            self.context_is_healthy = True
        return None

    def peak_mib(self) -> int | None:
        """The most that the last test had on one device."""
        if RUNTIMES.isdisjoint(sys.modules):
            return None
        peaks = [0]
        with contextlib.suppress(Exception):
            if (cuda := _torch_cuda()) is not None:
                # The counters are never reset, since the suite may read them too.
                for device in range(cuda.device_count()):
                    peak = cuda.max_memory_allocated(device)
                    peaks.append(self._if_higher(f"torch {device}", peak))
        with contextlib.suppress(Exception):
            peaks.append(self._if_higher("jax", max(_jax_peaks(), default=0)))
        with contextlib.suppress(Exception):
            if _cupy_has_context():
                pool = sys.modules["cupy"].get_default_memory_pool()
                peaks.append(self._if_higher("cupy", pool.total_bytes()))
        return -(-max(peaks) >> 20) or None

    def _if_higher(self, name: str, figure: int) -> int:
        """A figure that only ever grows belongs to the test that raised it."""
        before = self._highest.get(name, 0)
        self._highest[name] = max(before, int(figure))
        return int(figure) if figure > before else 0
