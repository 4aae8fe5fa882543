"""Tests with declared retries, and tests in quarantine."""

from __future__ import annotations

from fidelity.features.table import declare, feature, few, fixture
from fidelity.model import Code, Context, Test, Trait

_FAILURE = "raise TimeoutError('no answer')"


def _recovering(it: Context, retries: int, gate: str = "") -> Test:
    name, failures = it.name("retried"), it.random.randint(1, retries)
    it.known.tries[name] = failures + 1
    unlucky = f"stage.tries({name!r}) <= {failures} and not stage.is_referee()"
    how = it.pick(_FAILURE, _FAILURE, "os.abort()")
    return Test(name, f"{gate}fakegpu.use()\nif {unlucky}: {how}")


def _in_vain(it: Context, retries: int) -> Test:
    name = it.name("retried")
    it.known.tries[name] = retries + 1
    tries = f"stage.tries({name!r})"
    forms = [f"{tries}\n{_FAILURE}"]
    # A run ahead of another test's recheck would use up one of these tests' failures.
    if not it.beside:
        forms += [f"if {tries} > 1: pytest.skip('gone')\n{_FAILURE}"]
        forms += [f"if {tries} <= {retries + 1}: {_FAILURE}"] * 3
    return Test(name, it.pick(*forms))


def _declaring(it: Context, test: Test, retries: int) -> Code:
    return declare(it, Code([test]), test.name, {"retries": retries})


@feature(Trait.OWN_REFEREE)
def passes_on_a_retry(it: Context) -> Code:
    retries = it.random.randint(1, 2)
    return _declaring(it, _recovering(it, retries), retries)


@feature(Trait.OWN_REFEREE)
def retried_in_vain(it: Context) -> Code:
    retries = it.random.randint(1, 2)
    return _declaring(it, _in_vain(it, retries), retries)


@feature(Trait.OWN_REFEREE, Trait.WIDTH)
def retried_on_few(it: Context) -> Code:
    """Retries neither cure nor hide a need for devices."""
    retries, short = it.random.randint(1, 2), few(it.met())
    if it.random.random() < 0.5:
        test = _recovering(it, retries, f"if {short}: pytest.skip('too few')\n")
    else:
        test = Test(
            it.name("ring"), f"if {short}: {it.pick(_FAILURE, 'fakegpu.use(fakegpu.visible())')}"
        )
    return _declaring(it, test, retries)


@feature(Trait.OWN_REFEREE)
def retries_for_all(it: Context) -> Code:
    retries = it.known.default_retries = it.random.choice([1, 1, 2])
    it.known.arguments.append(f"--accel-retries={retries}")
    return Code([it.random.choice([_recovering, _recovering, _in_vain])(it, retries)])


@feature(Trait.OWN_REFEREE)
def quarantine(it: Context) -> Code:
    """A crash is a plain failure under the referee, whose run it would end."""
    forms = [
        Test(it.name("fails"), f"fakegpu.use()\n{_FAILURE}"),
        Test(it.name("crashes"), "assert not stage.is_referee()\nos.abort()"),
        Test(it.name("unready"), fixtures=f"data_{it.id}"),
        Test(it.name("passes")),
        Test(it.name("skips"), "pytest.skip('never')"),
        Test(it.name("ring"), f"assert not {few(it.met())}"),
    ]
    tests = it.random.sample(forms, 2)
    it.known.quarantined |= {test.name for test in tests}
    return Code(tests, module=fixture(f"data_{it.id}", "raise OSError('no data')"))
