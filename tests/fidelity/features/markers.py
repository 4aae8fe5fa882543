"""Tests with accelrun's marker, or with a size that it infers from another project's."""

from __future__ import annotations

from fidelity.features.memory import LARGE
from fidelity.features.table import either_way, feature, few, fixture
from fidelity.model import Code, Context, Test, Trait


def _needing(count: int, it: Context) -> str:
    return f"if {few(count)}: pytest.skip('too few')\n{either_way(it)}"


@feature(Trait.STEADY, Trait.WIDTH)
def declared_devices(it: Context) -> Code:
    count, name = it.need(), it.name("declared")
    forms = [
        Test(name, _needing(count, it), (f"accel(devices={count})",)),
        Test(name, either_way(it), (f"accel(devices={it.least})",)),
        Test(name, "pass", (f"accel(devices={0 if it.least == 1 else it.least})",)),
        Test(name, f"fakegpu.use({it.pool.size - 1})", ("accel(devices='all')",)),
    ]
    return Code([it.random.choice(forms if it.sound == it.pool.size else forms[:-1])])


@feature(Trait.MEMORY)
def declared_memory(it: Context) -> Code:
    body, mark = f"stage.alloc({LARGE}).free()", "accel(memory='10G')"
    if it.least > 1:
        mark = f"accel(memory='10G', devices={it.least})"
    return Code([Test(it.name(f"large{number}"), body, (mark,)) for number in range(2)])


@feature()
def optional(it: Context) -> Code:
    count = it.random.choice([it.sound, it.pool.size + 1])
    needed = it.random.choice([*range(1, it.sound + 1), count])
    mark = it.pick(f"accel(devices={count}, optional=True)", "accel(vendor='amd', optional=True)")
    return Code([Test(it.name("optional"), _needing(needed, it), (mark,))])


@feature(Trait.STEADY)
def alone(it: Context) -> Code:
    body = _needing(it.random.randint(1, it.sound), it)
    return Code([Test(it.name("alone"), body, ("accel(alone=True)",))])


@feature(Trait.STEADY)
def last(it: Context) -> Code:
    body = _needing(it.random.randint(1, it.sound), it)
    return Code([Test(it.name("last"), body, ("accel(last=True)",))])


@feature(Trait.WIDTH)
def inferred_size(it: Context) -> Code:
    """The guess may be right, too small for a fixture, or more than the test needs."""
    size = it.random.choice([*range(1, it.sound + 1), it.pool.size + 1])
    gate = fixture(f"gate_{it.id}", f"if {few(it.met())}: pytest.skip('too few')")
    test = Test(it.name("world"), either_way(it), fixtures=it.pick("", f"gate_{it.id}"))
    if it.random.random() < 0.5:
        return Code([test], module=gate, class_body=f"world_size = {size}")
    test.marks = (it.pick(f"world_size({size})", f"distributed(num_gpus={size})"),)
    return Code([test], module=gate)
