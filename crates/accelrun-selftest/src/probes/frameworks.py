"""The same few operations in each framework. Importing this starts no runtime."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

PLAN = json.loads(Path(__file__).with_name("plan.json").read_text())
VENDOR = PLAN["vendor"]


class Unable(Exception):
    """A check cannot be made with this framework on these devices, which is no fault."""


def _cuda_uuids(count: int) -> list[str]:
    """From the driver that the framework has started, which has read the same mask."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return []
    found = [ctypes.create_string_buffer(16) for _ in range(count)]
    has_failed = any(driver.cuDeviceGetUuid(it, ordinal) for ordinal, it in enumerate(found))
    return [] if has_failed else [str(uuid.UUID(bytes=it.raw)) for it in found]


def _only_on_nvidia() -> None:
    if VENDOR != "nvidia":
        raise Unable(f"no fault is known to be harmless on {VENDOR} devices")


class Framework:
    def __init__(self, module: Any) -> None:
        self.module = module

    def count(self) -> int:
        """Starts the runtime."""
        raise NotImplementedError

    def uuids(self) -> list[str]:
        return _cuda_uuids(self.count())

    def ones(self, floats: int) -> Any:
        """An array on the first device, once it has been written."""
        raise NotImplementedError

    def take(self, mib: int) -> Any:
        return self.ones(mib << 18)

    def fault(self) -> None:
        """A device-side assert. It ends the process's context, and leaves the card as it was."""
        raise Unable("this framework checks every index, so no fault can be made with it")

    def reduce(self, rank: int) -> float:
        """The sum of `rank + 1` over two ranks."""
        raise Unable("this framework has no collectives of its own")


class Torch(Framework):
    def _kind(self) -> str:
        kinds = {"nvidia": "cuda", "amd": "cuda", "xpu": "xpu", "ascend": "npu", "gaudi": "hpu"}
        toolkit = {"nvidia": "cuda", "amd": "hip", "xpu": "xpu"}.get(VENDOR)
        if VENDOR not in kinds or not hasattr(self.module, kinds[VENDOR]):
            raise Unable(f"this PyTorch has no backend for {VENDOR} devices")
        if toolkit and not getattr(self.module.version, toolkit, None):
            raise Unable(f"this PyTorch was not built for {VENDOR} devices")
        return kinds[VENDOR]

    def count(self) -> int:
        self.ones(1)
        # The public count is worked out from the mask, and so would agree with any mask.
        own = getattr(self.module._C, f"_{self._kind()}_getDeviceCount", None)
        return int((own or getattr(self.module, self._kind()).device_count)())

    def uuids(self) -> list[str]:
        backend = getattr(self.module, self._kind())
        found = (backend.get_device_properties(device) for device in range(self.count()))
        return [str(it.uuid) for it in found if hasattr(it, "uuid")]

    def ones(self, floats: int) -> Any:
        array = self.module.ones(floats, device=self._kind())
        getattr(self.module, self._kind()).synchronize()
        return array

    def fault(self) -> None:
        _only_on_nvidia()
        self.ones(1)[self.module.tensor([5], device="cuda")].sum().item()

    def reduce(self, rank: int) -> float:
        if self._kind() != "cuda":
            raise Unable(f"no collective is known for {VENDOR} devices")
        torch, distributed = self.module, importlib.import_module("torch.distributed")
        # NCCL refuses two ranks on one device.
        has_own = torch.cuda.device_count() > 1
        torch.cuda.set_device(rank if has_own else 0)
        distributed.init_process_group("nccl" if has_own else "gloo")
        total = self.ones(1) * (rank + 1)
        distributed.all_reduce(total)
        result = float(total.sum())
        distributed.destroy_process_group()
        return result


class Jax(Framework):
    def count(self) -> int:
        devices = self.module.local_devices()
        if devices[0].platform == "cpu":
            raise Unable("this JAX sees only the CPU")
        if devices[0].platform == "tpu":
            # Some chips show as two devices.
            return len({tuple(device.coords) for device in devices})
        return len(devices)

    def ones(self, floats: int) -> Any:
        self.count()
        # No dimension may be longer than a 32-bit number can say.
        rows = -(-floats >> 20)
        return self.module.numpy.ones((rows, floats // rows), "float32").block_until_ready()

    def reduce(self, rank: int) -> float:
        if VENDOR not in ("nvidia", "amd") or "," not in os.environ["ACCELRUN_DEVICES"]:
            raise Unable("JAX's ranks need a GPU each")
        self.module.distributed.initialize(num_processes=2, process_id=rank, local_device_ids=rank)
        self.count()
        gather = importlib.import_module("jax.experimental.multihost_utils").process_allgather
        return float(gather(self.ones(1) * (rank + 1)).sum())


class CuPy(Framework):
    def count(self) -> int:
        if VENDOR not in ("nvidia", "amd"):
            raise Unable(f"CuPy does not run on {VENDOR} devices")
        return int(self.module.cuda.runtime.getDeviceCount())

    def ones(self, floats: int) -> Any:
        self.count()
        array = self.module.ones(floats, "float32")
        self.module.cuda.Device().synchronize()
        return array

    def fault(self) -> None:
        _only_on_nvidia()
        source = 'extern "C" __global__ void fault(int zero) { assert(zero); }'
        self.module.RawKernel(source, "fault")((1,), (1,), (self.module.int32(0),))
        self.module.cuda.Device().synchronize()


def load() -> Framework:
    kinds = {"torch": Torch, "jax": Jax, "cupy": CuPy}
    return kinds[PLAN["framework"]](importlib.import_module(PLAN["framework"]))
