"""The table in which features enter themselves."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping

from fidelity.model import Code, Context, Feature, Place, Test, Trait

Writer = Callable[[Context], Code]
#: The keys of accelrun's marker.
Need = dict[str, int | str]
FEATURES: dict[str, Feature] = {}


def feature(*traits: Trait, place: Place = Place.ANYWHERE) -> Callable[[Writer], Writer]:
    def enter(write: Writer) -> Writer:
        FEATURES[write.__name__] = Feature(write, frozenset(traits), place)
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


def users(it: Context) -> Code:
    """Enough sound tests to reach the host's cards, on shares or on whole devices."""
    marks = [f"parametrize('n', range({it.random.randint(3, 5)}))"]
    marks += ["accel(devices=1)"] * (it.may_declare and it.random.random() < 0.5)
    return Code([Test(it.name("sums"), "stage.compute()", tuple(marks), "n")])
