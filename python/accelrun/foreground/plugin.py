"""The plugin of a process that has a lease already, and runs its tests as plain pytest does."""

from __future__ import annotations

import argparse
import copy
import tempfile

import pytest

from accelrun import protocol
from accelrun._record import fields_of
from accelrun.commands.items import CommandItem
from accelrun.fixture import LEASE
from accelrun.shared import checkout, xdist
from accelrun.shared.binary import BinaryError
from accelrun.shared.collection import CollectionHooks
from accelrun.shared.markers import accel_markers
from accelrun.standalone.leases import Leases


class Foreground(Leases):
    is_placed = True

    def __init__(
        self, config: pytest.Config, option: argparse.Namespace, variant: str | None
    ) -> None:
        inside = copy.copy(option)
        # The pool is now that of the lease, whose holder has chosen the vendor.
        inside.accel_require = inside.accel_vendor = None
        inside.accel_variant = [variant] if variant else []
        super().__init__(config, inside)
        self._variant = variant
        try:
            self._suite = self.binary().welcome.suite
        except BinaryError as error:
            raise pytest.UsageError(f"accelrun: {error}") from None
        checkout.prefer(self._suite)
        config.pluginmanager.register(CollectionHooks(self._suite, self.binary(), False, variant))

    def prepare(self) -> None:
        xdist.switch_off(self._config.option)
        if self._config.pluginmanager.has_plugin("pytest_forked"):
            self._config.pluginmanager.unregister(name="pytest_forked")

    def pytest_collection_modifyitems(self) -> None:
        checkout.verify(self._suite)

    def needs_lease(self, item: pytest.Item) -> bool:
        return isinstance(item, CommandItem) or super().needs_lease(item)

    def lease(self, item: pytest.Item) -> None:
        super().lease(item)
        stash = self._config.stash
        stash[LEASE] = protocol.Leased(**{**fields_of(stash[LEASE]), "variant": self._variant})
        if isinstance(item, CommandItem):
            folder = tempfile.TemporaryDirectory()
            self._config.add_cleanup(folder.cleanup)
            markers, skips = accel_markers(item), f"{folder.name}/skips"
            question = protocol.AskCommand(index=item.index, markers=markers, skips=skips)
            item.prepare(self.binary().ask(question, protocol.CommandRun), None)
