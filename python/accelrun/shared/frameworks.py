"""Asks the frameworks that a test has loaded and started. None is ever imported or started here."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from accelrun import _internals
from accelrun.protocol import DevicesSeen, Unforkable

RUNTIMES = frozenset(
    ["cupy", "habana_frameworks", "jax", "tensorflow", "torch", "torch_neuronx", "torch_xla"]
)
CUDA = "CUDA"
_CUDA_NOT_INITIALIZED = 3


def _torch_cuda() -> Any:
    cuda = sys.modules.get("torch.cuda") or getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() is True else None


def _cuda_has_started() -> bool:
    """Asks the driver, which `torch.cuda.is_available()` starts with no sign of that in PyTorch."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALIZED)


def _rocm_has_started() -> bool:
    """Looks for the kernel driver that HIP opens first, since any call would start HIP."""
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # One was the listing's own.
            if os.readlink(f"/proc/self/fd/{fd}").endswith("/kfd"):
                return True
    return False


def _started_cupy() -> Any:
    """CuPy, if its runtime has started. Asking its memory pool would start the runtime."""
    cupy, driver = sys.modules.get("cupy"), _internals.cupy_driver()
    if cupy is None or driver is None:
        return None
    if getattr(cupy.cuda.runtime, "is_hip", False):
        return cupy if _rocm_has_started() else None
    # The driver refuses this call until CUDA has started.
    with contextlib.suppress(RuntimeError):
        return cupy if driver.ctxGetCurrent() else None
    return None


def _jax_peaks() -> Iterator[int]:
    if (bridge := _internals.jax_bridge()) is not None:
        for device in bridge.local_devices():
            yield (device.memory_stats() or {}).get("peak_bytes_in_use", 0)


def _started_framework() -> str | None:
    with contextlib.suppress(Exception):
        if _torch_cuda() is not None:
            return "PyTorch's runtime"
    return "JAX's backend" if _internals.jax_is_starting() else None


def started_runtime() -> str | None:
    """Names a runtime that has started. Safe to call during an import or a runtime's start."""
    if _cuda_has_started():
        return CUDA
    return _started_framework() or ("ROCm" if _rocm_has_started() else None)


def _torch_devices() -> DevicesSeen | None:
    if (cuda := _torch_cuda()) is None:
        return None
    count, uuids = _internals.torch_device_count(cuda), []
    with contextlib.suppress(AttributeError):
        uuids = [str(cuda.get_device_properties(device).uuid) for device in range(count)]
    return DevicesSeen(
        framework="PyTorch", count=count, uuids=uuids, on_host=False, fell_back=False
    )


def _jax_devices() -> DevicesSeen | None:
    if (bridge := _internals.jax_bridge()) is None:
        return None
    devices, config = bridge.local_devices(), getattr(sys.modules["jax"], "config", None)
    on_host = devices[0].platform == "cpu"
    asked = getattr(config, "jax_platforms", None) or os.environ.get("JAX_PLATFORMS")
    is_asked = "cpu" in (asked, getattr(config, "jax_platform_name", None))
    is_comparable = (
        # Each of several processes may take just a part of what it sees.
        bridge.process_count() == 1
        # A TPU's chip may show as several devices.
        and devices[0].platform in ("cpu", "gpu")
        # JAX's own tests choose their number of CPU devices in this way.
        and not (on_host and getattr(config, "jax_num_cpu_devices", -1) >= 0)
    )
    return DevicesSeen(
        framework="JAX",
        count=len(devices) if is_comparable else None,
        uuids=[],
        on_host=on_host,
        fell_back=on_host and not is_asked and set(_internals.jax_platforms()) <= {"cpu"},
    )


def _cupy_devices() -> DevicesSeen | None:
    if (cupy := _started_cupy()) is None:
        return None
    count = cupy.cuda.runtime.getDeviceCount()
    return DevicesSeen(framework="CuPy", count=count, uuids=[], on_host=False, fell_back=False)


class DeviceViews:
    """Reports once for each framework which devices it has found, or that it cannot be asked."""

    def __init__(self) -> None:
        self._unasked = {"torch": _torch_devices, "jax": _jax_devices, "cupy": _cupy_devices}

    def new(self) -> Iterator[DevicesSeen | Unforkable]:
        for package in [name for name in self._unasked if sys.modules.get(name)]:
            if (message := self._ask(package)) is not None:
                del self._unasked[package]
                yield message

    def _ask(self, package: str) -> DevicesSeen | Unforkable | None:
        if (unknown := _internals.unknown_framework(package)) is not None:
            return Unforkable(unknown=unknown)
        try:
            return self._unasked[package]()
        except (AttributeError, LookupError, TypeError) as error:
            return Unforkable(unknown=f"how {package} names its devices ({error})")
        except Exception:
            return None  # The device has failed, which the test or the next check reports.


def _synchronizers() -> list[Callable[[], object]]:
    """A function to synchronize each existing context. Any other device would get a new one."""
    found: list[Callable[[], object]] = []
    with contextlib.suppress(Exception):
        if (cuda := _torch_cuda()) is not None:
            devices = _internals.torch_contexts(cuda)
            each = [functools.partial(cuda.synchronize, device) for device in devices or ()]
            found += [cuda.synchronize] if devices is None else each
    with contextlib.suppress(Exception):
        if (cupy := _started_cupy()) is not None and cupy.get_default_memory_pool().total_bytes():
            found.append(cupy.cuda.runtime.deviceSynchronize)
    return found


class Frameworks:
    """Asks the frameworks about the last test. An error in asking leaves the answer unknown."""

    def __init__(self) -> None:
        self._highest: dict[str, int] = {}
        #: The context was found to work after the last test.
        self.context_is_healthy = False

    def has_started(self) -> bool:
        """Whether a question may reach a device, and so wait for all that is pending there."""
        if RUNTIMES.isdisjoint(sys.modules):
            return False
        # Whether CuPy has started is a question to the driver already.
        return "cupy" in sys.modules or _started_framework() is not None

    def check_context(self) -> Exception | None:
        """Returns a kernel's pending fault, which would otherwise show in the next test."""
        self.context_is_healthy = False
        synchronizers = [] if RUNTIMES.isdisjoint(sys.modules) else _synchronizers()
        for synchronize in synchronizers:
            try:
                synchronize()
            except Exception as error:
                return error
        self.context_is_healthy = bool(synchronizers)
        return None

    def peak_mib(self) -> int | None:
        """The most memory that the last test had on one device."""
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
            if (cupy := _started_cupy()) is not None:
                pool = cupy.get_default_memory_pool()
                peaks.append(self._if_higher("cupy", pool.total_bytes()))
        return -(-max(peaks) >> 20) or None

    def _if_higher(self, name: str, figure: int) -> int:
        """Returns a peak that only ever grows if the last test raised it, and otherwise 0."""
        before = self._highest.get(name, 0)
        self._highest[name] = max(before, int(figure))
        return int(figure) if figure > before else 0
