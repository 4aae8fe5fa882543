"""What a generated suite consists of."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import Enum, IntEnum
from random import Random


@dataclass(frozen=True)
class Pool:
    cards: int = 1
    #: The stand-in's NVML describes the cards; otherwise a rig does.
    nvml: bool = False
    #: The cards that an inherited mask leaves.
    mask: tuple[int, ...] | None = None
    by_uuid: bool = False

    @property
    def size(self) -> int:
        return self.cards if self.mask is None else len(self.mask)


@dataclass(frozen=True)
class Flags:
    workers: int | None = None
    dist: str | None = None
    per_device: int | None = None

    @property
    def arguments(self) -> list[str]:
        given = {"-n": self.workers, "--dist": self.dist, "--accel-per-device": self.per_device}
        return [str(word) for pair in given.items() if pair[1] for word in pair]


@dataclass(frozen=True)
class Piece:
    """One feature's tests. The seed chooses among its forms."""

    feature: str
    seed: int = 0
    #: It begins a new file, where it would otherwise go on in the one before.
    new_file: bool = False
    in_class: bool = False


@dataclass(frozen=True)
class Suite:
    pool: Pool
    flags: Flags
    pieces: tuple[Piece, ...]

    def __str__(self) -> str:
        pool = f"{self.pool.size} of {self.pool.cards} {'cards' if self.pool.nvml else 'in a rig'}"
        features = " + ".join(piece.feature for piece in self.pieces)
        return ", ".join(filter(None, [features, pool, " ".join(self.flags.arguments)]))

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @staticmethod
    def from_json(text: str) -> Suite:
        data = json.loads(text)
        mask = data["pool"].pop("mask")
        pool = Pool(**data["pool"], mask=None if mask is None else tuple(mask))
        return Suite(pool, Flags(**data["flags"]), tuple(Piece(**it) for it in data["pieces"]))


@dataclass
class Known:
    """What the generator knows about a suite's tests, by their names."""

    #: They fail at their first attempt in a run.
    flaky: set[str] = field(default_factory=set)
    #: Tests that meet a sticky fault, each with the test that caused it.
    poisoned: dict[str, str] = field(default_factory=dict)
    #: Tests that an earlier one makes fail in another way, each with that test.
    polluted: dict[str, str] = field(default_factory=dict)
    #: They lack only the memory that earlier tests kept. True where they must pass.
    starved: dict[str, bool] = field(default_factory=dict)
    #: Words in the teardown errors of function fixtures, and in those of wider ones.
    own_teardowns: set[str] = field(default_factory=set)
    shared_teardowns: set[str] = field(default_factory=set)
    #: Words in errors at the session's end.
    late_errors: set[str] = field(default_factory=set)
    #: The test that ends plain pytest, with a crash or with `pytest.exit`.
    crashes: str | None = None
    exits: str | None = None
    #: The status with which a process ends after its last test.
    bad_ending: int | None = None


@dataclass
class Test:
    name: str
    body: str = "fakegpu.use()"
    marks: tuple[str, ...] = ()
    fixtures: str = ""


@dataclass
class Code:
    tests: list[Test]
    module: str = ""
    conftest: str = ""
    #: The tests are then in a class, which begins with this.
    class_body: str = ""
    files: dict[str, str] = field(default_factory=dict)


@dataclass
class Context:
    """What a feature is given to write its code."""

    random: Random
    #: Unique in the suite, for the names of tests and fixtures.
    id: str
    pool: Pool
    flags: Flags
    known: Known

    def name(self, role: str) -> str:
        return f"test_{self.id}_{role}"

    def met(self) -> int:
        """A number of devices that the pool has, and above one where it can be."""
        return self.random.randint(min(2, self.pool.size), self.pool.size)

    def need(self) -> int:
        """More than one device, and now and then more than the pool has."""
        return self.pool.size + 1 if self.random.random() < 0.15 else max(2, self.met())

    def pick(self, *forms: str) -> str:
        return self.random.choice(forms)


class Trait(Enum):
    CALM = "has no marker and gives no cause for a second attempt, so a worker keeps its shape"
    DECLARES = "declares a size, which must be true of the whole suite"
    WIDE_SUITE = "makes every test need several devices"
    MEMORY = "takes much of a card, so two would starve each other under plain pytest"
    NEIGHBOURS = "is best drawn where two workers share a card"
    TWO_WORKERS = "is best drawn with two workers that no group binds"
    WIDTH = "is best drawn with several devices"
    TOGETHER = "needs its tests to meet in one worker"
    GROUPED = "needs a --dist mode to keep its tests together"
    OWN_FILE = "acts on its whole module"
    STARTS_AT_IMPORT = "starts the runtime before any test"
    FORKS = "needs a runtime that has not started"
    ENDS_EARLY = "ends plain pytest before its time"
    NEEDS_THE_END = "means nothing in a run that ends early"


class Place(IntEnum):
    """A suite has at most one piece that must come first, and one that must come last."""

    FIRST = 0
    ANYWHERE = 1
    LAST = 2


@dataclass(frozen=True)
class Feature:
    write: Callable[[Context], Code]
    traits: frozenset[Trait]
    place: Place
