"""The `checkout` setting: packages that must be imported from the tree."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from accelrun.protocol import SuiteRules

_LAYOUTS = (".", "src", "python", "lib")


class CheckoutError(Exception):
    """A package cannot be taken from the tree. `accelrun doctor` shows the hint separately."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(f"{message}; {hint}")
        self.message, self.hint = message, hint


class OtherCopyError(CheckoutError):
    """The package is in the tree, but Python finds it elsewhere first."""


def _in_tree(package: str, root: str | None) -> tuple[Path, Path]:
    """The folder to import from, and the package within it."""
    assert root is not None, "settings that name a package have a folder"
    folders = [Path(root, layout).resolve() for layout in _LAYOUTS]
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
    raise CheckoutError(f"{package} is not in the tree", f"looked for {looked}")


def put_first(packages: Sequence[str], root: str | None) -> None:
    """Puts the tree first, for this process and its children."""
    for package in packages:
        folder = str(_in_tree(package, root)[0])
        sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
        rest = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([folder, *rest]))
    check_imports(packages, root)


def check_imports(packages: Sequence[str], root: str | None) -> None:
    """Raises if another copy has been imported, or would be. It imports nothing."""
    for package in packages:
        expected = _in_tree(package, root)[1].resolve()
        if package in sys.modules:
            found = getattr(sys.modules[package], "__file__", None)
        else:
            spec = None if "." in package else importlib.util.find_spec(package)
            found = spec and spec.origin
        if found and not Path(found).resolve().is_relative_to(expected):
            raise OtherCopyError(
                f"{package} is imported from {found}, not from {expected}",
                "uninstall that copy, or find what imports it first or changes sys.path",
            )


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except CheckoutError as error:
        raise pytest.UsageError(f"accelrun: checkout: {error}") from None


def prefer(suite: SuiteRules) -> None:
    with _as_usage_error():
        put_first(suite.checkout, suite.root)


def verify(suite: SuiteRules) -> None:
    with _as_usage_error():
        check_imports(suite.checkout, suite.root)
