"""What a generated suite consists of."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import Enum, IntEnum
from random import Random

CARD_MIB = 16384
#: What a test that crashes writes first.
LAST_WORDS = "the heap has overflowed"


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
    #: The cards of a rig that are of an older model than the others.
    older: tuple[int, ...] = ()

    @property
    def in_view(self) -> tuple[int, ...]:
        """The host's numbers of the pool's cards, in plain pytest's order."""
        return self.mask or tuple(range(self.cards))

    @property
    def size(self) -> int:
        return len(self.in_view)

    def is_unlike_the_first(self, card: int) -> bool:
        return (card in self.older) != (self.in_view[0] in self.older)


@dataclass(frozen=True)
class Flags:
    workers: int | None = None
    dist: str | None = None
    per_device: int | None = None
    #: None leaves the flag out, so that unmarked tests see all devices.
    default_devices: int | None = None
    recheck: str | None = None

    @property
    def arguments(self) -> list[str]:
        given = {
            "-n": self.workers,
            "--dist": self.dist,
            "--accel-per-device": self.per_device,
            "--accel-default-devices": self.default_devices,
            "--accel-recheck": self.recheck,
        }
        return [str(word) for pair in given.items() if pair[1] for word in pair]


@dataclass(frozen=True)
class Piece:
    """One feature's tests. The seed chooses among its forms."""

    feature: str
    seed: int = 0
    #: It begins a new file, where it would otherwise go on in the one before.
    new_file: bool = False
    in_class: bool = False
    #: If the feature writes fewer tests than this, sound ones are put among them.
    size: int = 0


@dataclass(frozen=True)
class Suite:
    pool: Pool
    flags: Flags
    pieces: tuple[Piece, ...]
    #: The suite runs under `--accel` a second time, with the history of the first.
    twice: bool = True

    def __str__(self) -> str:
        pool = f"{self.pool.size} of {self.pool.cards} {'cards' if self.pool.nvml else 'in a rig'}"
        pool = f"{self.pool.slices} slices" if self.pool.slices else pool
        features = " + ".join(it.feature + f" of {it.size}" * bool(it.size) for it in self.pieces)
        return ", ".join(filter(None, [features, pool, " ".join(self.flags.arguments)]))

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @staticmethod
    def from_json(text: str) -> Suite:
        data = json.loads(text)
        mask, older = data["pool"].pop("mask"), data["pool"].pop("older")
        pool = Pool(**data["pool"], mask=mask and tuple(mask), older=tuple(older))
        pieces = tuple(Piece(**it) for it in data["pieces"])
        return Suite(pool, Flags(**data["flags"]), pieces, data["twice"])


@dataclass
class Scene:
    """What is wrong with the host, for every run but the referee's."""

    #: Methods of the stand-in driver, each with the card that it strikes before the run.
    bad_cards: list[tuple[str, int]] = field(default_factory=list)
    #: Faults that `stage.compute` knows, each with the number of the sum whose card it strikes.
    bad_sums: list[tuple[str, int]] = field(default_factory=list)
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

    #: Tests that toss a coin.
    coins: set[str] = field(default_factory=set)
    #: Tests whose result on fewer devices may be a pass, whatever it is on the pool.
    adapting: set[str] = field(default_factory=set)
    #: Those of the adapting and preparing tests that declare their size.
    declared: set[str] = field(default_factory=set)
    #: Tests that need another before them in their process, each with that other.
    needs: dict[str, str] = field(default_factory=dict)
    #: Tests that fail after certain others, each with the beginning of those others' names.
    spoilers: dict[str, str] = field(default_factory=dict)
    #: The spoiler that leaves a sticky fault in its context.
    poisoner: str | None = None
    #: Tests that give no known sign when they lack memory or clash with a neighbour.
    signless: set[str] = field(default_factory=set)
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
    #: Tests for which no other card can take the place of one that is gone.
    need_every_card: set[str] = field(default_factory=set)
    gangs: list[Gang] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    #: Gangs' tests and commands that declare more devices than the pool has.
    unmet: set[str] = field(default_factory=set)
    #: Tests that rank 0 does not collect, each with the one that it has in their place.
    strays: dict[str, str] = field(default_factory=dict)
    #: The retries that single tests declare, and those that the flag gives to all others.
    retries: dict[str, int] = field(default_factory=dict)
    default_retries: int = 0
    #: Tests with declared retries, each with the fewest processes that must have tried it.
    tries: dict[str, int] = field(default_factory=dict)
    quarantined: set[str] = field(default_factory=set)

    def retries_of(self, test: str) -> int:
        return self.retries.get(test, self.default_retries)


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
    #: The test begins a new file, which has nothing of its feature's `module`.
    new_file: bool = False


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
    known: Known
    #: How many tests the piece is to have, where its feature can write any number.
    size: int
    #: How many devices a test can count on, whatever the host's troubles.
    sound: int
    #: The traits of the suite's other features, leaving out tests that only pass.
    beside: list[frozenset[Trait]]

    def is_beside(self, *traits: Trait) -> bool:
        return any(trait in other for other in self.beside for trait in traits)

    @property
    def several(self) -> int:
        """Two devices, unless a test cannot count on so many."""
        return min(2, self.sound)

    @property
    def least(self) -> int:
        """The smallest size that a test can truly declare."""
        return self.several if self.is_beside(Trait.WIDE_SUITE) else 1

    def name(self, role: str) -> str:
        return f"test_{self.id}_{role}"

    def met(self) -> int:
        """A number of devices that a test can have, and above one where it can be."""
        return self.random.randint(self.several, self.sound)

    def need(self) -> int:
        """More than one device, and now and then more than the pool has."""
        return self.pool.size + 1 if self.random.random() < 0.15 or self.sound < 2 else self.met()

    def card(self) -> int:
        """The host's number of a card in the pool. The first is likeliest, as it is used most."""
        return self.random.choice([self.pool.in_view[0], *self.pool.in_view])

    def pick(self, *forms: str) -> str:
        return self.random.choice(forms)


class Trait(Enum):
    STEADY = "with all devices in view, has only tests that end the same way in every attempt"
    LEARNT = "is steady once the history knows that its file needs its order"
    WIDE_SUITE = "makes every test need two devices"
    MEMORY = "takes much of a card"
    NEIGHBOURS = "is best drawn where two workers share a card"
    TWO_WORKERS = "is best drawn with several workers that no group binds"
    WIDTH = "is best drawn with several devices, and may need more than a guess gives it"
    GROWS = "is best drawn with many tests"
    OWN_FILE = "acts on its whole module"
    HOST = "is a trouble of the host"
    DRIVER = "needs NVML"
    SLICES = "needs a card with MIG slices"
    UNLIKE = "needs cards of two models"
    TAKES_A_CARD = "leaves the run one device fewer"
    OWN_REFEREE = "means nothing to one plain pytest, so something else must say its verdict"
    GANG = "has several processes import the suite with the same devices in view"
    SUITE_OF_RANKS = "runs every test on several ranks"
    ON_ANY_RANK = "keeps its meaning in a suite of ranks"


class Place(IntEnum):
    """A suite has at most one piece in each place but ANYWHERE."""

    FIRST = 0
    ANYWHERE = 1
    #: Under plain pytest, no later test could use a device.
    LATE = 2
    #: Under plain pytest, no later test would run.
    LAST = 3


@dataclass(frozen=True)
class Feature:
    write: Callable[[Context], Code]
    traits: frozenset[Trait]
    place: Place
    #: How often the feature is drawn, relative to the others.
    weight: int
