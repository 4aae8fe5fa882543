"""The table in which features enter themselves."""

from __future__ import annotations

from collections.abc import Callable

from fidelity.model import Code, Context, Feature, Place, Test, Trait

Writer = Callable[[Context], Code]
FEATURES: dict[str, Feature] = {}


def feature(*traits: Trait, place: Place = Place.ANYWHERE) -> Callable[[Writer], Writer]:
    def enter(write: Writer) -> Writer:
        FEATURES[write.__name__] = Feature(write, frozenset(traits), place)
        return write

    return enter


def fixture(name: str, body: str, scope: str = "function", autouse: bool = False) -> str:
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return f"@pytest.fixture(scope={scope!r}, autouse={autouse})\ndef {name}():\n{lines}"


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
