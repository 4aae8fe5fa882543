"""Runs in the lane's Python for `accelrun doctor`, and prints one line with what it found."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

# The sum of the squares of 0 to 7: a result that comes back from the device proves a kernel ran.
COUNT, EXPECTED = 8, 140


class Finding(Exception):
    """What is wrong, and what to try."""


def cpu_only(name: str, module: Any, vendor: str, why: str) -> Finding:
    return Finding(
        f"{name} {module.__version__} cannot use the {vendor} device: {why}",
        f"install a build of {name} for {vendor}, and check that the driver is new enough for it",
    )


def with_torch(torch: Any, vendor: str) -> tuple[Any, str]:
    plugins = {
        "gaudi": ("hpu", "habana_frameworks.torch.core"),
        "ascend": ("npu", "torch_npu"),
        "biren": ("supa", "torch_br"),
        "tpu": ("xla", "torch_xla"),
        "neuron": ("xla", "torch_xla"),
    }
    kind = vendor
    if vendor in plugins:
        kind, plugin = plugins[vendor]
        extension = importlib.import_module(plugin)
        if kind == "xla" and extension.runtime.device_type() == "CPU":
            raise cpu_only("torch", torch, vendor, "torch_xla runs on the CPU")
    elif vendor in ("nvidia", "amd"):
        kind, toolkit = "cuda", "cuda" if vendor == "nvidia" else "hip"
        if not getattr(torch.version, toolkit, None):
            why = f"it is a CPU-only wheel, or another vendor's (torch.version.{toolkit} is None)"
            raise cpu_only("torch", torch, vendor, why)
    numbers = torch.arange(COUNT, dtype=torch.float32, device=kind)
    return (numbers * numbers).sum().item(), str(numbers.device)


def with_torch_xla(torch_xla: Any, vendor: str) -> tuple[Any, str]:
    if vendor != "cpu" and importlib.import_module("torch_xla.runtime").device_type() == "CPU":
        why = "it runs on the CPU, so the device's plugin is missing or PJRT_DEVICE says so"
        raise cpu_only("torch_xla", torch_xla, vendor, why)
    torch = importlib.import_module("torch")
    numbers = torch.arange(COUNT, dtype=torch.float32, device="xla")
    return (numbers * numbers).sum().item(), str(numbers.device)


def with_jax(jax: Any, vendor: str) -> tuple[Any, str]:
    device = (jax.devices("cpu") if vendor == "cpu" else jax.devices())[0]
    if vendor != "cpu" and device.platform == "cpu":
        why = "it sees only the CPU, so this is a CPU-only install or JAX_PLATFORMS says so"
        raise cpu_only("jax", jax, vendor, why)
    numbers = jax.device_put(importlib.import_module("jax.numpy").arange(COUNT), device)
    return (numbers * numbers).sum(), str(device)


def with_cupy(cupy: Any, vendor: str) -> tuple[Any, str]:
    if vendor not in ("nvidia", "amd"):
        raise cpu_only("cupy", cupy, vendor, "it runs only on nvidia and amd")
    numbers = cupy.arange(COUNT)
    return (numbers * numbers).sum(), str(numbers.device)


def framework(name: str, vendor: str) -> str:
    try:
        module = importlib.import_module(name)
    except Exception as error:
        hint = f"install {name} for {sys.executable}, or name another Python with --python"
        if "undefined symbol" in str(error):
            hint = "run `accelrun abi` on the wheels: they were not built against each other"
        raise Finding(f"{name} cannot be imported: {error}", hint) from None
    try:
        computers = {
            "torch": with_torch,
            "torch_xla": with_torch_xla,
            "jax": with_jax,
            "cupy": with_cupy,
        }
        result, device = computers[name](module, vendor)
        total = float(result)
    except Finding:
        raise
    except Exception as error:
        raise Finding(
            f"{name} cannot compute on the {vendor} device: {type(error).__name__}: {error}",
            "check that the build is for this vendor and architecture, and the driver's version",
        ) from None
    if total != EXPECTED:
        hint = "check the device and its driver"
        raise Finding(f"{name} computed {total} on {device}, and not {EXPECTED}", hint)
    return f"{name} {module.__version__} computed on {device}"


def checkout(package: str, root: str, how: str) -> str:
    try:
        rules = importlib.import_module("accelrun.shared.checkout")
    except ImportError as error:
        hint = f"install accelrun's wheel for {sys.executable}, or name another with --python"
        raise Finding(f"the plugin cannot be imported: {error}", hint) from None
    try:
        # The plugin puts the tree first only for the packages in the settings.
        if how != "settings":
            rules.check_imports([package], root)
        rules.put_first([package], root)
    except rules.CheckoutError as error:
        hint = error.hint
        if how != "settings" and isinstance(error, rules.OtherCopyError):
            hint = f'add checkout = ["{package}"] to the settings, or uninstall that copy'
        raise Finding(error.message, hint) from None
    except Exception as error:
        raise Finding(str(error), "") from None
    return f"{package} is imported from the tree at {root}"


def main(task: str, *arguments: str) -> None:
    # `python -c` looks in the current folder first, and the `pytest` command does not.
    sys.path[:] = [entry for entry in sys.path if entry]
    tasks: dict[str, Callable[..., str]] = {"framework": framework, "checkout": checkout}
    try:
        text, hint = tasks[task](*arguments), None
    except Finding as finding:
        text, hint = finding.args
    print("\naccelrun-doctor:" + json.dumps({"text": text[:2000], "hint": hint}), flush=True)


main(*sys.argv[1:])
