"""The table in which features enter themselves."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping

from fidelity.model import Code, Context, Feature, Place, Trait

Writer = Callable[[Context], Code]
#: The keys of accelrun's marker.
Need = dict[str, int | str]
FEATURES: dict[str, Feature] = {}
#: The feature whose tests only pass.
FILLER = "passes"
#: The body of a sound test that uses no device, and leaves other workers time to take tests.
BRIEF = "time.sleep(0.003)"
#: Errors that speak of memory or devices, yet are no runtime's sign.
_MISLEADING_ERRORS = (
    "AssertionError('CUDA shared memory reduction failed: 3 != 4')",
    "AssertionError('GPU memory was not freed')",
    "AssertionError('loss diverged (num_devices=1, seed=7)')",
    "ValueError('expected 2 devices to agree, device_count=1')",
    "ConnectionError('StatusCode.RESOURCE_EXHAUSTED: quota exceeded')",
)
_MISLEADING_LOGS = ("peak GPU memory: 3 GiB", "probe: invalid device ordinal, using device 0")


def feature(
    *traits: Trait, place: Place = Place.ANYWHERE, weight: int = 1
) -> Callable[[Writer], Writer]:
    def enter(write: Writer) -> Writer:
        FEATURES[write.__name__] = Feature(write, frozenset(traits), place, weight)
        return write

    return enter


def fixture(name: str, body: str, scope: str = "function", autouse: bool = False) -> str:
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"@pytest.fixture(scope={scope!r}, autouse={autouse})\ndef {name}():\n{lines}"


def inline(table: Mapping[str, object]) -> str:
    """As TOML."""
    return f"{{ {', '.join(f'{key} = {json.dumps(value)}' for key, value in table.items())} }}"


def declare(it: Context, code: Code, prefix: str, need: Need) -> Code:
    """Gives a need to the tests whose names begin so, by their markers or by a rule."""
    if "retries" in need:
        named = [test.name for test in code.tests if test.name.startswith(prefix)]
        it.known.retries |= dict.fromkeys(named, int(need["retries"]))
    if it.random.random() < 0.3:
        code.tables += f'[[rules]]\nmatch = "::{prefix}"\nneed = {inline(need)}\n'
        return code
    mark = f"accel({', '.join(f'{key}={value!r}' for key, value in need.items())})"
    for test in code.tests:
        test.marks += (mark,) * test.name.startswith(prefix)
    return code


def quarantine_now_and_then(it: Context, test: str) -> None:
    if it.random.random() < 0.15:
        it.known.quarantined.add(test)


def few(count: int) -> str:
    """A condition that starts no runtime, so it disturbs no other feature."""
    return f"fakegpu.visible() < {count}"


def either_way(it: Context) -> str:
    """A test that is lost must show, whether it would have passed or failed."""
    return it.pick("fakegpu.use()", "fakegpu.use()", "assert 1 + 1 == 3")


def failure(it: Context) -> str:
    """One line that fails. More often than not, its error or its output misleads."""
    logs: tuple[str, ...] = _MISLEADING_LOGS
    # Where others do fill the card, this wording in the output is a known sign.
    if not it.is_beside(Trait.MEMORY, Trait.HOST):
        logs += ("CUDA out of memory; halving the batch",) * 2
    return it.pick(
        "raise AssertionError('off by a little')",
        f"raise {it.pick(*_MISLEADING_ERRORS)}",
        f"raise {it.pick(*_MISLEADING_ERRORS)}",
        f"print({it.pick(*logs)!r}); assert 0.31 < 0.3",
    )


def declared_now_and_then(it: Context) -> tuple[str, ...]:
    """The marks of a test that needs no more devices than its suite does."""
    return (f"accel(devices={it.least})",) * (it.random.random() < 0.4)
