"""Tests that fit on an idle card of 16 GiB, but not beside each other."""

from __future__ import annotations

from fidelity.features.table import feature
from fidelity.model import Code, Context, Place, Test, Trait

LARGE = 9000
WORDS = (
    "Triton Error [CUDA]: out of memory",
    "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
    "Cuda failure 2 'out of memory'",
    "Failed to CUDA calloc 9437184000 bytes",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "cuFFT error: CUFFT_ALLOC_FAILED",
    "cuSolver allocation failed",
    "FAILED_PRECONDITION: DNN library initialization failed",
    "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9437184000 bytes",
    "Free memory on device (6.2/16 GiB) on startup is less than desired GPU memory utilization",
)


def _beside_a_neighbour(it: Context, body: str, gate: str = "") -> Code:
    """The neighbour comes second, so under plain pytest its cache is in nobody's way."""
    large = Test(it.name("large"), f"with stage.crowded():\n    {body}")
    module = ""
    if gate:
        module = f"@pytest.fixture\ndef room_{it.id}():\n    with stage.crowded():\n        {gate}"
        large = Test(it.name("large"), body, fixtures=f"room_{it.id}")
    return Code([large, Test(it.name("neighbour"), f"stage.crowd({LARGE})")], module=module)


@feature(Trait.MEMORY, Trait.NEIGHBOURS)
def memory_in_a_test(it: Context) -> Code:
    return _beside_a_neighbour(it, f"stage.alloc({LARGE}).free()")


@feature(Trait.MEMORY, Trait.NEIGHBOURS)
def memory_in_other_words(it: Context) -> Code:
    body = f"if fakegpu.free_mib() < {LARGE}: raise RuntimeError({it.pick(*WORDS)!r})"
    return _beside_a_neighbour(it, body)


@feature(Trait.MEMORY, Trait.NEIGHBOURS)
def memory_in_a_child(it: Context) -> Code:
    return _beside_a_neighbour(it, f"stage.alloc_in_a_child({LARGE})")


@feature(Trait.MEMORY, Trait.NEIGHBOURS)
def skip_for_free_memory(it: Context) -> Code:
    reason = it.pick("Insufficient cuda:0 memory", "needs 9 GiB of free GPU memory")
    skip = f"if fakegpu.free_mib() < {LARGE}: pytest.skip({reason!r})"
    if it.random.random() < 0.5:
        return _beside_a_neighbour(it, "fakegpu.use()", gate=skip)
    return _beside_a_neighbour(it, skip)


@feature(Trait.MEMORY, Trait.NEIGHBOURS, Trait.STARTS_AT_IMPORT, Trait.OWN_FILE)
def memory_at_import(it: Context) -> Code:
    tests = [Test(it.name(f"model{number}"), "time.sleep(0.2)") for number in range(3)]
    return Code(tests, module=f"weights = fakegpu.alloc({it.pick('6000', str(LARGE))})")


@feature()
def memory_that_no_card_has(it: Context) -> Code:
    skip = "if fakegpu.free_mib() < 20000: pytest.skip('Insufficient cuda:0 memory')"
    return Code([Test(it.name("huge"), it.pick("fakegpu.alloc(20000)", skip))])


@feature(Trait.MEMORY, Trait.UNSTEADY, place=Place.LAST)
def memory_that_only_an_exit_frees(it: Context) -> Code:
    # A file's or a class's group is run again as a whole, and then its first test is there again.
    it.known.starved[it.name("starved")] = it.flags.dist not in ("loadfile", "loadscope")
    return Code([Test(it.name(role), f"stage.alloc({LARGE})") for role in ("keeps", "starved")])
