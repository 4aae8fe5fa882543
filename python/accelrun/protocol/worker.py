"""Between the binary and a worker."""

from accelrun._record import Record
from accelrun.protocol.parts import (
    AbortKind,
    CollectedTest,
    EnvChange,
    FixtureKey,
    FixturePhase,
    FixtureTable,
    Marker,
    ObstacleKind,
    Outcome,
    Role,
    Skip,
    Span,
    SuiteRules,
    TestRef,
)
from accelrun.protocol.query import Leased

# From a worker.


class Collecting(Record):
    """The collector has begun to load the suite's own code, or has found many unmarked tests."""

    many_unmarked: bool


class Collected(Record):
    tests: list[CollectedTest]
    #: The distinct lists of `accel` markers.
    markers: list[list[Marker]]
    skips: list[Skip]
    #: The numbers and paths of the files that only define tests, which a worker need not import.
    inert: list[tuple[int, str]]
    #: The message of each error in collection.
    errors: list[str]
    reports: Span
    #: What the suite has left in the variables that can hold a cap.
    allocator_settings: dict[str, str]
    fixtures: FixtureTable


class Loaded(Record):
    """A collector with a head start has loaded the conftests."""


class Snapshot(Record):
    #: The pid of the standby.
    pid: int
    #: The shared variables that had been read.
    read: list[str]
    #: How many seconds ago the snapshot was taken.
    age: float


class Settled(Record):
    """A template takes no further snapshot."""

    snapshot: Snapshot | None
    #: The template has collected, and nothing stood in the way of its snapshot.
    is_ready: bool


class Unforkable(Record):
    """A private name that forks or their checks rely on is not as accelrun knows it."""

    unknown: str


class Forked(Record):
    keeper: int


class Missed(Record):
    """The imports that a snapshot lacks."""

    obstacle: ObstacleKind
    event: str
    #: The slowest of the missing imports.
    module: str
    seconds: float
    kept_seconds: float


class Ready(Record):
    pid: int
    missed: Missed | None
    #: From a rank: the ids that it has collected.
    tests: list[str]
    #: From a rank: the modules that it could not collect, each with the cause.
    uncollected: list[tuple[str, str]]


class DevicesSeen(Record):
    """The devices that a framework has found."""

    framework: str
    #: The number of devices, or None if it need not equal the lease's.
    count: int | None
    uuids: list[str]
    on_host: bool
    #: The framework runs on the CPU only, and was not asked to.
    fell_back: bool


class FixtureTime(Record):
    """A shared fixture has been set up, or torn down."""

    key: FixtureKey
    phase: FixturePhase
    seconds: float
    #: After a set-up: the fixture has code to run at its end.
    has_teardown: bool


class Imported(Record):
    """The suite's files that the worker has loaded since its last such message."""

    files: list[str]


class AskNext(Record):
    """Asks which test comes after the one that is about to be torn down."""


class Failure(Record):
    #: The phase, the exception's class and its lines.
    place: str
    message: str
    #: The attempt had an error in a teardown that also ended fixtures of other tests.
    in_shared_teardown: bool


class Failing(Record):
    """The running test has failed. It is sent at once, in case the worker does not live on."""

    failure: Failure
    text: str


class Joined(Record):
    """The first message on a rank's socket."""

    rank: int


class RankFailed(Record):
    """A rank's test has failed, and no plugin has changed that outcome."""

    failing: Failing
    #: When the rank failed, by its host's monotonic clock.
    at: float


class RankExited(Record):
    """A rank has ended. Its parent sends this, on a copy of the rank's socket."""

    #: The exit code, or the negated number of a signal.
    status: int
    at: float


class Answers(Record):
    """What the frameworks say after a test."""

    #: Why the device context does not work now.
    context_fault: str | None
    #: The exceptions behind `context_fault`.
    errors: list[str]
    peak_mib: int | None
    #: A later test could use other devices than those of the lease.
    lost_mask: bool


class Finished(Record):
    outcome: Outcome
    reports: Span
    seconds: float
    #: The worker did not collect the test, and the reports say why.
    absent: bool
    failures: int
    #: The reasons of the test's skip, or of its subtests'.
    skips: list[str]
    #: Each exception, as `module.Type: message`.
    errors: list[str]
    #: The device context was found to work after the previous test, so a fault is this test's own.
    context_was_healthy: bool
    failure: Failure | None
    #: The ends of what pytest captured, unless the test passed.
    output: str
    #: How often a plugin ran the test again within this attempt.
    reruns: int
    #: `None` if a runtime has started. Questions to it may hang, so the answers follow in a message
    #: of their own.
    answers: Answers | None


class LateReports(Record):
    """Reports that belong to no attempt, such as an error in the last teardown."""

    reports: Span


class Warn(Record):
    text: str


class MaskRewritten(Record):
    text: str


class Abort(Record):
    """A test or a plugin asked pytest to end. The binary passes this on to the controller."""

    kind: AbortKind
    text: str
    code: int | None


class Exiting(Record):
    #: pytest-xdist's `workeroutput`, packed.
    output: str
    #: What went wrong at the session's end.
    error: str | None


class WaitsToCleanUp(Record):
    """An exit handler of the suite's is about to remove a file or to run a program."""

    #: The file and line that registered the handler.
    location: str


# To a worker.


class Watched(Record):
    #: Variables of which each worker has its own value, so no snapshot may come after a read.
    own: list[str]
    #: Variables whose read limits a later snapshot to the workers with the same value.
    shared: list[str]
    #: The shared variables in which a lease's value replaces the suite's.
    caps: list[str]


class Template(Record):
    #: The worker's end of the socket to its keeper. The standby's socket is waiting on it, to be
    #: received.
    gate: int
    watched: Watched


class Fork(Record):
    #: The change from the template's environment to the fork's.
    env: EnvChange
    #: The keeper's command, which the fork's parent executes, and the numbers of its descriptors.
    keeper: list[str]
    descriptors: list[int]
    #: Whether `Lead` follows.
    leads_gang: bool


class Lead(Record):
    """Replaces `Begin`: fork these ranks, each with its own connection to `socket`."""

    socket: str
    ranks: list[int]


class Input(Record):
    """The whole `WorkerInput.data`, for a collector with a head start."""

    data: str


class Caps(Record):
    env: EnvChange
    #: A framework fails if more than one of these variables is set.
    exclusive: list[str]


class Begin(Record):
    #: The `data` of `WorkerInput`, or of `HeadStart`.
    data: str
    is_head_start: bool
    #: Set if the worker is to leave a snapshot behind.
    template: Template | None
    collector: bool
    #: No other worker could have more devices, so this one runs even a test that it has deselected.
    is_widest: bool
    #: Whether the worker is to send `Imported`.
    reports_imports: bool
    spool: str
    #: The file to which the worker writes its stacks on a signal.
    stacks: str
    #: A folder for the worker to make, in which it keeps the running test's output.
    last_output: str
    #: Where to copy captured output, for a variant that looks for a line in it.
    captured: str | None
    #: Test modules that the worker need not import.
    leave_out: list[str]
    lease: Leased
    caps: Caps | None
    #: What sets a rank apart from the others of its gang.
    rank_env: EnvChange
    suite: SuiteRules


class Next(Record):
    test: TestRef | None


class CommandRun(Record):
    """What it takes to run one of a command's tests."""

    env: EnvChange
    #: Passed on unread to the process that runs the line.
    line_options: dict[str, object]
    #: Whether a line that only starts a Python script may be forked from a server.
    may_fork: bool


class RunTest(Record):
    test: TestRef
    #: The checksum of the function's cases. If the worker's differs, the id may name another case.
    cases: int | None
    roles: dict[str, Role]
    command: CommandRun | None


class Retire(Record):
    #: The worker was forked for an isolated test or file, so its end must be cheap.
    is_disposable: bool


class CleanUp(Record):
    """The answer to `WaitsToCleanUp`, once no test is running."""
