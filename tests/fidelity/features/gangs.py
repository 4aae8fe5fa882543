"""Tests that run on several ranks, of which one may go another way than the rest."""

from __future__ import annotations

from dataclasses import dataclass, field

from fidelity.features.table import Need, declare, feature, fixture, quarantine_now_and_then
from fidelity.model import Code, Context, Gang, Test, Trait

_GANG = (Trait.OWN_REFEREE, Trait.GANG)
#: Ranks that wait for one that has failed cost each attempt 10 s.
_SHARE_LEFT_WAITING = 0.06


@dataclass
class _World:
    ranks: int
    #: How many its tests can count on.
    devices: int
    need: Need = field(default_factory=dict)

    def test(self, name: str, then: str = "") -> Test:
        """The collective comes first, so that a rank on a bad card leaves nobody waiting."""
        body = f"stage.meet({self.ranks}, {name!r})\nstage.use_as_a_rank({self.devices})\n{then}"
        return Test(name, body.strip())


def _world(it: Context) -> _World:
    ranks = it.random.choice([2, 2, 2, 3])
    devices = it.random.randint(it.least, min(ranks, it.sound))
    forms = [
        _World(ranks, devices, {"devices": devices}),
        _World(ranks, devices, {"devices": devices, "memory": "4G"}),
    ]
    if ranks <= it.sound:
        forms += [_World(ranks, ranks), _World(ranks, ranks)]
        forms += [_World(ranks, 1, {"memory": "4G"})] * (it.least == 1)
    world = it.random.choice(forms)
    world.need["ranks"] = ranks
    if it.random.random() < 0.2:
        world.need["optional"] = True
    return world


def _with_a_barrier(it: Context, world: _World, code: Code) -> Code:
    """It holds only if all ranks tear the fixture down at the same point."""
    name, scope = f"group_{it.id}", it.pick("function", "module", "module", "session", "session")
    code.module += fixture(name, f"yield\nstage.meet({world.ranks}, 'teardown')", scope)
    for test in code.tests:
        test.fixtures = ", ".join(filter(None, [name, test.fixtures]))
    return code


def _among_sound_tests(it: Context, world: _World, odd: Test, case: str = "") -> Code:
    """The referee gives the odd test a gang to itself, so that it can harm no other there."""
    before, after = (world.test(it.name(f"rank_sound{number}")) for number in range(2))
    it.known.gangs.append(Gang(world.ranks, it.name("rank_sound")))
    it.known.gangs.append(Gang(world.ranks, odd.name, odd.name + case))
    tests = it.random.choice([[before, odd, after], [before, odd, after], [odd, after]])
    return declare(it, Code(tests), it.name("rank_"), world.need)


def _one_rank(it: Context, world: _World) -> str:
    return f"stage.rank() == {it.random.randrange(world.ranks)}"


def _wait_now_and_then(it: Context, world: _World) -> str:
    return f"\nstage.meet({world.ranks}, 'never')" * (it.random.random() < _SHARE_LEFT_WAITING)


@feature(*_GANG)
def gang(it: Context) -> Code:
    count, world = it.random.randint(1, 3), _world(it)
    it.known.gangs.append(Gang(world.ranks, it.name("rank")))
    code = Code([world.test(it.name(f"rank{number}")) for number in range(count)])
    if it.random.random() < 0.7:
        _with_a_barrier(it, world, code)
    if it.random.random() < 0.5:
        code.tests.insert(1, Test(it.name("single"), "assert 'RANK' not in os.environ"))
    return declare(it, code, it.name("rank"), world.need)


@feature(*_GANG)
def gang_too_large(it: Context) -> Code:
    """It is skipped, or where it is optional it keeps its ranks, and its size is guessed."""
    size, name = max(it.pool.size, it.pool.slices) + 1, it.name("rank")
    world = _World(2, it.random.randint(it.least, it.sound), {"ranks": 2, "devices": size})
    if size <= 3 and it.random.random() < 0.5:
        world.ranks, world.need = size, {"ranks": size}
    if it.random.random() < 0.6:
        world.need["optional"] = True
        it.known.gangs.append(Gang(world.ranks, name))
    else:
        it.known.unmet.add(name)
    return declare(it, Code([world.test(name)]), name, world.need)


@feature(*_GANG)
def rank_fails(it: Context) -> Code:
    world = _world(it)
    who = it.pick(_one_rank(it, world), _one_rank(it, world), "True")
    failure, wait = f"if {who}: raise ValueError('wrong sum')", _wait_now_and_then(it, world)
    phase = it.pick("call", "call", "call", "setup", "teardown")
    odd = world.test(it.name("rank_odd"), failure + wait if phase == "call" else "")
    code = _among_sound_tests(it, world, odd)
    if phase != "teardown":
        quarantine_now_and_then(it, odd.name)
    if phase != "call":
        odd.body, odd.fixtures = f"stage.use_as_a_rank({world.devices})", f"peer_{it.id}"
        code.module = fixture(odd.fixtures, "yield\n" * (phase == "teardown") + failure)
    return _with_a_barrier(it, world, code) if not wait and it.random.random() < 0.5 else code


@feature(*_GANG)
def rank_skips(it: Context) -> Code:
    world = _world(it)
    who = it.pick(_one_rank(it, world), _one_rank(it, world), "True")
    how = it.pick("pytest.skip('not here')", "pytest.skip('not here')", "pytest.xfail('known')")
    then = it.pick("", "", "\nassert 1 + 1 == 3")
    odd = world.test(it.name("rank_odd"), f"if {who}: {how}{then}")
    code = _among_sound_tests(it, world, odd)
    return _with_a_barrier(it, world, code) if it.random.random() < 0.5 else code


@feature(*_GANG)
def rank_dies(it: Context) -> Code:
    world = _world(it)
    how = it.pick("os.abort()", "os.kill(os.getpid(), signal.SIGKILL)", "os._exit(0)")
    then = f"if {_one_rank(it, world)}: {how}{_wait_now_and_then(it, world)}"
    quarantine_now_and_then(it, it.name("rank_odd"))
    return _among_sound_tests(it, world, world.test(it.name("rank_odd"), then))


@feature(*_GANG)
def rank_collects_other_ids(it: Context) -> Code:
    world, name = _world(it), it.name("rank_odd")
    mark = f"parametrize('own', [int(stage.rank() == {it.random.randrange(1, world.ranks)})])"
    it.known.strays[f"{name}[1]"] = f"{name}[0]"
    return _among_sound_tests(it, world, Test(name, "pass", (mark,), "own"), "[0]")


@feature(*_GANG)
def rank_passes_on_a_retry(it: Context) -> Code:
    world, name = _world(it), it.name("rank_retried")
    it.known.tries[name] = 2
    it.known.gangs.append(Gang(world.ranks, it.name("rank_")))
    how = it.pick("raise TimeoutError('no answer')", "os.abort()")
    once = f"{_one_rank(it, world)} and stage.tries({name!r}) == 1 and not stage.is_referee()"
    tests = [world.test(name, f"if {once}: {how}"), world.test(it.name("rank_sound"))]
    return declare(it, Code(tests), it.name("rank_"), world.need | {"retries": 1})


@feature(*_GANG, Trait.SUITE_OF_RANKS)
def suite_of_ranks(it: Context) -> Code:
    ranks = it.random.choice([2, 2, 3])
    world = _World(ranks, min(ranks, it.sound))
    it.known.arguments.append(f"--accel-ranks={ranks}")
    it.known.gangs.append(Gang(ranks, "test_"))
    then = it.pick("", f"assert not {_one_rank(it, world)}", "if stage.rank(): pytest.skip('no')")
    tests = [world.test(it.name("rank_odd"), then), world.test(it.name("rank_sound"))]
    return _with_a_barrier(it, world, Code(tests))
