"""The `checkout` setting: packages that must be imported from the tree."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

_LAYOUTS = (".", "src", "python", "lib")


def _in_tree(package: str, root: Path) -> tuple[Path, Path]:
    """The folder to import from, and the package within it."""
    folders = [(root / layout).resolve() for layout in _LAYOUTS]
    paths = [(folder, folder.joinpath(*package.split("."))) for folder in folders]
    # A folder without __init__.py may be a namespace package, or just have the same name.
    for folder, path in paths:
        if (path / "__init__.py").is_file():
            return folder, path
        if path.with_suffix(".py").is_file():
            return folder, path.with_suffix(".py")
    for folder, path in paths:
        if path.is_dir():
            return folder, path
    looked = ", ".join(str(path) for _, path in paths)
    raise pytest.UsageError(
        f"accelrun: checkout: {package} is not in the tree; looked for {looked}"
    )


def prefer(suite: Mapping[str, Any]) -> None:
    """Puts the tree first, for this process and its children."""
    for package in suite["checkout"]:
        folder = str(_in_tree(package, Path(suite["root"]))[0])
        sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
        rest = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([folder, *rest]))
    verify(suite)


def verify(suite: Mapping[str, Any]) -> None:
    """Stops the run if another copy has been imported, or would be. It imports nothing."""
    for package in suite["checkout"]:
        wanted = _in_tree(package, Path(suite["root"]))[1].resolve()
        if package in sys.modules:
            found = getattr(sys.modules[package], "__file__", None)
        else:
            spec = None if "." in package else importlib.util.find_spec(package)
            found = spec and spec.origin
        if found and not Path(found).resolve().is_relative_to(wanted):
            raise pytest.UsageError(
                f"accelrun: checkout: {package} is imported from {found}, not from {wanted}; "
                "uninstall that copy, or find what imports it first or changes sys.path"
            )
