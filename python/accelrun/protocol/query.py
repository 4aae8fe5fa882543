"""Queries, each followed by its reply. The reply to any of them may be `Error`."""

from accelrun._record import Record
from accelrun.protocol.parts import (
    EnvChange,
    FixtureTable,
    Marker,
    Placement,
    Role,
    ShardRequest,
    Skip,
    SuiteRules,
)


class Error(Record):
    message: str
    hint: str | None
    #: Further lines, such as a worker's output.
    details: str | None
    usage: bool


class Hello(Record):
    version: int
    #: Where to look for settings.
    folders: list[str]
    vendor: str | None
    require: str | None
    default_devices: str | None
    variants: list[str]
    #: In a worker of pytest-xdist: the change that restores the caller's environment.
    caller: EnvChange | None
    #: Where this run's report will go. The binary removes an earlier run's from there.
    report: str | None
    #: The sender is the controller of a run.
    will_run: bool
    #: The sender has `--accel`, whether it will run tests or only list them.
    has_accel: bool
    is_shard: bool
    ranks: int | None
    launcher: str | None
    hosts: str | None
    #: This interpreter's path.
    python: str


class InLauncher(Record):
    """Replaces the welcome in one of a launcher's ranks, which should have had `flags` instead."""

    ranks: int
    flags: str


class Welcome(Record):
    pool: str
    simulated: bool
    remarks: list[str]
    default_workers: int
    #: What sets `default_workers`.
    default_reason: str
    #: The most workers that the host takes, and why.
    host_bound: tuple[int, str]
    #: Describes the cgroup's memory limit, which may leave room for fewer workers.
    memory_limit: str | None
    #: The most workers that can have a device, if devices admit only one process.
    max_workers: int | None
    #: Keeps the controller off the devices.
    controller: EnvChange
    #: Lets the controller load conftests that expect to be in a rank.
    lone_rank: EnvChange
    suite: SuiteRules


class Place(Record):
    policy: str
    workers: int


class Placed(Record):
    placements: list[Placement]


class Infer(Record):
    #: Each test's id, and its markers as an index into `markers`.
    tests: list[tuple[str, int]]
    markers: list[list[Marker]]


class Inferred(Record):
    #: For each test, the keywords of the `accel` marker to add.
    keywords: list[dict[str, object] | None]


class Split(Record):
    shard: ShardRequest
    #: Each test's id, `--dist` group and set of fixtures.
    tests: list[tuple[str, int | None, int]]
    fixtures: FixtureTable


class Shard(Record):
    #: The indices of this shard's tests in the list.
    own: list[int]


class Check(Record):
    """Whether this process can run a test with these markers."""

    markers: list[Marker]
    #: This process was given the test's ranks and its variant.
    is_placed: bool


class Checked(Record):
    skip: str | None


class Lease(Record):
    """Leases ports and roles until `Release`."""

    markers: list[Marker]


class Leased(Record):
    """A lease as the `accel` fixture shows it."""

    devices: list[str]
    ports: list[int]
    variant: str | None
    own: Role
    roles: dict[str, Role]
    #: This process's rank, and the number of ranks in its gang.
    rank: tuple[int, int] | None


class WantedTest(Record):
    """A test that stands for all tests with the same markers, variant and kind."""

    id: str
    markers: list[Marker]
    variant: str | None
    is_command: bool


class Hold(Record):
    """Takes one lease that serves all these tests, for as long as this process lives."""

    tests: list[WantedTest]


class Held(Record):
    placement: Placement
    variant: str | None
    #: A line for the header.
    text: str


class AskCommand(Record):
    """How to run a command under the last `Lease`. The reply is a `CommandRun`."""

    #: The command's index in the settings.
    index: int
    markers: list[Marker]
    #: A file in which MPI's ranks can note that they skip.
    skips: str


class Release(Record):
    pass


class Released(Record):
    warnings: list[str]


class Unlisted(Record):
    """The query has all skips, and the reply those that `allow-skips` does not list."""

    skips: list[Skip]
