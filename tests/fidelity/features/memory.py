"""Tests that want the same thing at the same time: most of a card of 16 GiB, or a port."""

from __future__ import annotations

from fidelity.features.table import feature
from fidelity.model import Code, Context, Test, Trait

LARGE = 9000
#: What runtimes and well-known libraries say, word for word, when a device is out of memory.
_SIGNS = (
    "CUDA error: out of memory",
    "Triton Error [CUDA]: out of memory",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9437184000 bytes",
    "Free memory on device (6.2/16 GiB) on startup is less than desired GPU memory utilization",
)
_NO_SIGNS = ("could not place the weights", "the pool of GPU memory is too small")


def _beside_a_neighbour(it: Context, body: str, gate: str = "") -> Code:
    """The neighbour comes second, so under plain pytest its cache is in nobody's way."""
    crowded = f"with stage.crowded({it.id!r}):"
    large, module = Test(it.name("large"), f"{crowded}\n    {body}"), ""
    if gate:
        module = f"@pytest.fixture\ndef room_{it.id}():\n    {crowded}\n        {gate}"
        large = Test(it.name("large"), body, fixtures=f"room_{it.id}")
    neighbour = Test(it.name("neighbour"), f"stage.crowd({it.id!r}, {LARGE})")
    return Code([large, neighbour], module=module)


@feature(Trait.MEMORY, Trait.NEIGHBOURS)
def memory_in_a_test(it: Context) -> Code:
    return _beside_a_neighbour(it, f"stage.alloc({LARGE}).free()")


@feature(Trait.MEMORY, Trait.NEIGHBOURS, weight=2)
def memory_in_other_words(it: Context) -> Code:
    if (words := it.pick(*_SIGNS, *_NO_SIGNS)) in _NO_SIGNS:
        it.known.signless.add(it.name("large"))
    return _beside_a_neighbour(it, f"if stage.lacks({LARGE}): raise RuntimeError({words!r})")


@feature(Trait.MEMORY, Trait.NEIGHBOURS)
def memory_in_a_child(it: Context) -> Code:
    """A child's output is a sign only where a driver bears it out."""
    if not it.pool.nvml:
        it.known.signless.add(it.name("large"))
    return _beside_a_neighbour(it, f"stage.alloc_in_a_child({LARGE})")


@feature(Trait.MEMORY, Trait.NEIGHBOURS)
def skip_for_free_memory(it: Context) -> Code:
    reason = it.pick("Insufficient cuda:0 memory", "needs 9 GiB of free GPU memory")
    skip = f"if stage.lacks({LARGE}): pytest.skip({reason!r})"
    if it.random.random() < 0.5:
        return _beside_a_neighbour(it, "fakegpu.use()", gate=skip)
    return _beside_a_neighbour(it, skip)


@feature(Trait.MEMORY, Trait.NEIGHBOURS, Trait.OWN_FILE)
def memory_at_import(it: Context) -> Code:
    """All ranks of a gang import the module onto one card, which must hold them."""
    mib = 1000 if it.is_beside(Trait.GANG) else it.random.choice([6000, LARGE])
    tests = [Test(it.name(f"model{number}"), "time.sleep(0.1)") for number in range(3)]
    return Code(tests, module=f"weights = fakegpu.alloc({mib})")


@feature()
def memory_that_no_card_has(it: Context) -> Code:
    skip = "if fakegpu.free_mib() < 20000: pytest.skip('Insufficient cuda:0 memory')"
    return Code([Test(it.name("huge"), it.pick("fakegpu.alloc(20000)", skip))])


@feature(Trait.MEMORY, weight=2)
def memory_that_only_an_exit_frees(it: Context) -> Code:
    return Code([Test(it.name(role), f"stage.alloc({LARGE})") for role in ("keeps", "starved")])


@feature(Trait.TWO_WORKERS, weight=2)
def clash(it: Context) -> Code:
    """Two tests lock one file, and say so as if it were a port, or in words of their own."""
    names = [it.name(f"serves{number}") for number in range(2)]
    error = "OSError(98, 'Address already in use')"
    if it.random.random() < 0.4:
        error = "RuntimeError('the server did not come up')"
        it.known.signless.update(names)
    return Code([Test(name, f"if stage.clashes({it.id!r}): raise {error}") for name in names])
