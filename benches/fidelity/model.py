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
    #: The one card is cut into this many MIG slices, of which a process sees one.
    slices: int = 0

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
        pool = f"{self.pool.slices} slices" if self.pool.slices else pool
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
class Scene:
    """What is wrong with the host, for every run but the referee's."""

    #: Methods of the stand-in driver. They strike `bad_card` before the run, or else whichever
    #: card is about to do the sum with the number `bad_at_use`.
    faults: list[str] = field(default_factory=list)
    bad_card: int | None = None
    bad_at_use: int | None = None
    #: A card, and the MiB that no lease has booked there.
    outsider: list[int] | None = None
    #: Another job holds a device until the tests are under way.
    holder: bool = False
    stopped_waiter: bool = False


@dataclass(frozen=True)
class Gang:
    """Tests that the referee runs in several processes at once."""

    ranks: int
    #: It begins the name of each.
    prefix: str
    #: Its one test, where a rank may die in that or leave the others waiting.
    only: str | None = None


@dataclass(frozen=True)
class Command:
    """One test of a `[[commands]]` entry, with its file already in the line."""

    name: str
    line: str
    env: dict[str, str] = field(default_factory=dict)
    expect: str | None = None
    ranks: int | None = None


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
    scene: Scene = field(default_factory=Scene)
    #: Further arguments for the runs under `--accel`.
    arguments: list[str] = field(default_factory=list)
    #: Tests that never end, each with a function that its stack must show.
    hangs: dict[str, str] = field(default_factory=dict)
    need_every_card: set[str] = field(default_factory=set)
    #: How many tests must meet the bad card before it has to be withdrawn.
    witnesses: int = 1
    gangs: list[Gang] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    #: Gangs' tests and commands that declare more devices than the pool has.
    unmet: set[str] = field(default_factory=set)
    #: Tests that rank 0 does not collect, each with the one that it has in their place.
    strays: dict[str, str] = field(default_factory=dict)
    #: Tests with declared retries, each with the fewest processes that must have tried it.
    tries: dict[str, int] = field(default_factory=dict)
    quarantined: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Difference:
    #: It holds no test's name, so it stays the same while a suite shrinks.
    kind: str
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.kind}" if self.subject else self.kind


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
    #: For accelrun.toml, in which all keys must come before the first table.
    settings: str = ""
    tables: str = ""


@dataclass
class Context:
    """What a feature is given to write its code."""

    random: Random
    #: Unique in the suite, for the names of tests and fixtures.
    id: str
    pool: Pool
    flags: Flags
    known: Known
    #: How many devices a test can count on, whatever the host's troubles.
    sound: int
    #: No other feature makes a declared size untrue.
    may_declare: bool
    #: No other feature gives cause to run its tests again, ahead of a second attempt.
    undisturbed: bool

    def name(self, role: str) -> str:
        return f"test_{self.id}_{role}"

    def met(self) -> int:
        """A number of devices that a test can have, and above one where it can be."""
        return self.random.randint(min(2, self.sound), self.sound)

    def need(self) -> int:
        """More than one device, and now and then more than the pool has."""
        return self.pool.size + 1 if self.random.random() < 0.15 or self.sound < 2 else self.met()

    def card(self) -> int:
        """The host's number of a card in the pool. The first is likeliest, as it is used most."""
        cards = self.pool.mask or range(self.pool.cards)
        return self.random.choice([cards[0], *cards])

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
    SEVERAL_CARDS = "needs one device, and is best drawn where another could take its place"
    TOGETHER = "needs its tests to meet in one worker"
    GROUPED = "needs a --dist mode to keep its tests together"
    OWN_FILE = "acts on its whole module"
    STARTS_AT_IMPORT = "starts the runtime before any test"
    FORKS = "needs a runtime that has not started"
    ENDS_EARLY = "ends plain pytest before its time"
    NEEDS_THE_END = "means nothing in a run that ends early"
    UNSTEADY = "fails and passes without a card's doing, so a bad card would get the blame"
    HOST = "is a trouble of the host"
    DRIVER = "needs NVML"
    SLICES = "needs a card with MIG slices"
    TAKES_A_CARD = "leaves the run one device fewer"
    SPOILS = "makes a card bad"
    SILENT = "gives the driver nothing to tell"
    OTHER_JOB = "has another job of accelrun's on the host"
    CRASHES = "crashes a worker in a run that goes on"
    AT_EXIT = "shows only as a worker exits, which one that crashes never does"
    HANGS = "has its worker killed, with whatever that had yet to tear down"
    OWN_REFEREE = "means nothing to one plain pytest, so something else must say its verdict"
    GANG = "has several processes import the suite with the same devices in view"
    SUITE_OF_RANKS = "runs every test on several ranks"
    ON_ANY_RANK = "keeps its meaning in a suite of ranks"
    RETRIES_ALL = "gives every test retries, which would cure or prolong another's trouble"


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
