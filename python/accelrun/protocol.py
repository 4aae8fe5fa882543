"""The messages between the plugin and the binary. Each is one JSON line, `{kind: fields}`.

The binary defines them too, and both sides are tested against tests/data/protocol.
Reports never pass through the binary: a message only says where in a spool file they are.
"""

from collections.abc import Mapping, MutableMapping, Sequence
from json import JSONDecoder, JSONEncoder
from typing import Literal

from accelrun._record import MissingField, Record, fields_of, from_json

VERSION = 3

# Parts of messages.

#: The offset and length of an entry in a spool file.
Span = tuple[int, int]
#: An id, and how many tests before it have the same.
TestRef = tuple[str, int]
#: A test's id, index into the lists of markers, variant, file's number and group; whether a marker
#: skips it; and how often a plugin lets it run again.
CollectedTest = tuple[str, int, str | None, int, int | None, bool, int]
#: A test's or a module's id, and the reason.
Skip = tuple[str, str]
SummaryLine = tuple[Literal["plain", "warning", "error"], str]
Outcome = Literal["passed", "skipped", "xfailed", "failed"]
ObstacleKind = Literal["read", "runtime", "thread", "process", "resource"]
AbortKind = Literal["exit", "interrupt", "usage", "should_stop", "should_fail"]


class EnvChange(Record):
    set: dict[str, str]
    unset: list[str]

    def apply(self, env: MutableMapping[str, str]) -> None:
        for name in self.unset:
            env.pop(name, None)
        env.update(self.set)

    def inverse(self, env: Mapping[str, str]) -> "EnvChange":
        """The change that brings `env` back after this one."""
        names = [*self.set, *self.unset]
        return EnvChange(
            set={name: env[name] for name in names if name in env},
            unset=[name for name in names if name not in env],
        )


class Placement(EnvChange):
    #: CPU sockets have no variable: their mask is the process's affinity.
    cpus: list[int] | None = None


class Role(EnvChange):
    #: The same change as a prefix for a shell line.
    exports: str


class Marker(Record):
    name: str
    args: list[object]
    kwargs: dict[str, object]


class SuiteRules(Record):
    """What every process that collects must know."""

    #: The markers that can give a need.
    markers: list[str]
    #: Whether a rule could fit a test with none of those.
    patterns: bool
    variants: list[str]
    #: The packages that must be imported from the tree at `root`.
    checkout: list[str]
    root: str | None
    #: The variables that hide devices.
    masks: list[str]


class ShardRequest(Record):
    text: str
    history: str | None


class Outputs(Record):
    report: str | None
    html: str | None
    step_summary: str | None
    #: Each test's devices and variant, for a JUnit file.
    properties: bool


# Queries, each followed by its reply. The reply to any of them may be `Error`.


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
    variants: list[str]
    #: In a worker of pytest-xdist: what undoes its placement.
    caller: EnvChange | None
    #: Where this run's report will go. The binary removes an earlier run's from there.
    report: str | None


class Welcome(Record):
    pool: str
    simulated: bool
    remarks: list[str]
    default_workers: int
    #: The limit where devices admit one process.
    most_workers: int | None
    #: Keeps the controller off the devices.
    controller: EnvChange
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
    #: Each test's id and `--dist` group.
    tests: list[tuple[str, int | None]]


class Shard(Record):
    #: The places of this shard's tests in the list.
    own: list[int]


class Check(Record):
    """Whether this process can run a test with these markers."""

    markers: list[Marker]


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


class Release(Record):
    pass


class Released(Record):
    warnings: list[str]


class Unlisted(Record):
    """The query has all skips, and the reply those that `allow-skips` does not list."""

    skips: list[Skip]


# From the controller.


class Launch(Record):
    """All that a worker's process depends on."""

    #: The command that starts a worker. The number of its socket is added.
    command: list[str]
    method: Literal["auto", "fork", "spawn"]
    #: A private folder for this run.
    folder: str
    workers: int | None
    per_device: int | None
    #: The folder of the workers' JAX compile cache.
    cache: str | None
    #: The command line picks out few tests, so no worker is started before the list is known.
    selective: bool
    is_shard: bool
    torch: str | None
    uid: str


class HeadStart(Record):
    """Comes before the conftests load, so that the collector can load them meanwhile."""

    launch: Launch
    #: As in `WorkerInput`, with what is known by then.
    data: str


class Start(Record):
    launch: Launch
    max_failures: int
    keep_order: bool
    keep_going_after_collection_errors: bool
    uncaptured: bool
    strict: bool
    recheck: Literal["all", "skips", "none"]
    isolate: Literal["test", "file"] | None
    history: str | None
    outputs: Outputs
    shard: ShardRequest | None


class WorkerInput(Record):
    worker: int
    #: A packed `WorkerSetup`, which the binary passes on unread.
    data: str


class Stop(Record):
    """Start no more tests."""


class Interrupt(Record):
    """End the running tests too, and let workers tear their fixtures down."""


class Kill(Record):
    """End the workers at once."""


# To the controller.


class WorkerStarting(Record):
    worker: int
    slot: int


class WorkerReady(Record):
    worker: int


class SuiteCollected(Record):
    #: Whose spool file has the list.
    worker: int
    reports: Span
    tests: int


class Verdict(Record):
    id: str
    #: The worker whose spool file has them, and where.
    reports: tuple[int, Span] | None = None
    skip: str | None = None
    #: The test fails with this text, whatever its reports say.
    fail: str | None = None
    #: Titles and texts to show with a failure.
    sections: Sequence[tuple[str, str]] = ()
    #: How its earlier attempts crashed, which a plugin's reruns have made up for.
    reruns: Sequence[str] = ()
    #: A failure is to be reported as expected.
    probe: bool = False
    #: For the test's entry in a JUnit file.
    properties: Sequence[tuple[str, str]] = ()


class WorkerLateReports(Record):
    """The failures among these reports come after their test's verdict."""

    worker: int
    reports: Span


class WorkerExited(Record):
    worker: int
    output: str | None
    error: str | None


class Notice(Record):
    text: str


class Done(Record):
    summary: list[SummaryLine]
    failed: bool


# From a worker.


class Collecting(Record):
    """The collector has begun to load the suite's own code, or has found many unmarked tests."""

    many_unmarked: bool


class Collected(Record):
    tests: list[CollectedTest]
    #: The distinct lists of `accel` markers.
    markers: list[list[Marker]]
    skips: list[Skip]
    #: The numbers and paths of files that only define tests.
    inert: list[tuple[int, str]]
    #: The message of each error in collection.
    errors: list[str]
    reports: Span


class Loaded(Record):
    """A collector with a head start has loaded the conftests."""


class Snapshot(Record):
    #: The standby's.
    pid: int
    #: The shared variables that had been read.
    read: list[str]
    #: In seconds.
    age: float


class Settled(Record):
    """A template takes no further snapshot."""

    snapshot: Snapshot | None
    #: It has collected, and nothing stood in the way.
    is_ready: bool


class Forked(Record):
    keeper: int


class Missed(Record):
    """The imports that a snapshot lacks."""

    obstacle: ObstacleKind
    event: str
    #: The slowest of them.
    module: str
    seconds: float
    kept_seconds: float


class Ready(Record):
    pid: int
    missed: Missed | None


class Seen(Record):
    """The devices that a framework has found in a forked worker."""

    framework: str
    count: int
    uuids: list[str]
    on_host: bool


class AskNext(Record):
    """Which test comes after the one that is about to be torn down."""


class Failure(Record):
    #: The phase, the exception's class and its lines.
    place: str
    message: str
    in_teardown: bool
    #: The place of an error in a teardown that also ended fixtures of other tests.
    shared_teardown: str | None


class Failing(Record):
    """The running test has failed. It is sent at once, in case the worker does not live on."""

    failure: Failure
    text: str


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
    #: The context was found to work after the test before, so a fault is this test's own.
    context_was_healthy: bool
    #: Why it does not work now.
    context_fault: str | None
    failure: Failure | None
    #: The ends of what pytest captured, unless the test passed.
    output: str
    #: How often a plugin ran it again within this attempt.
    reruns: int
    peak_mib: int | None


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


# To a worker.


class Watched(Record):
    #: Each worker has its own value, so no snapshot may come after a read.
    own: list[str]
    #: A snapshot that comes after a read serves only the workers with the same value.
    shared: list[str]


class Template(Record):
    #: The socket to its keeper, on which the standby's socket waits.
    gate: int
    watched: Watched


class Fork(Record):
    #: From the template's environment to its own.
    env: EnvChange
    #: The command that its parent turns into, and the numbers of that one's descriptors.
    keeper: list[str]
    descriptors: list[int]


class Input(Record):
    """That of `WorkerInput`, for a collector with a head start."""

    data: str


class Begin(Record):
    #: That of `WorkerInput`, or of `HeadStart`.
    data: str
    is_head_start: bool
    #: If it is to leave a snapshot behind.
    template: Template | None
    collector: bool
    #: No other worker could have more devices, so it runs even a test that it has deselected.
    is_widest: bool
    spool: str
    #: Where to copy captured output, for a variant that looks for a line in it.
    captured: str | None
    #: Modules that it need not import.
    leave_out: list[str]
    lease: Leased
    suite: SuiteRules


class Next(Record):
    test: TestRef | None


class RunTest(Record):
    test: TestRef
    roles: dict[str, Role]


class Retire(Record):
    #: It was forked for an isolated test or file, so its end must be cheap.
    is_disposable: bool


# The kinds of message in each direction. A name may mean another class in another direction.

Kinds = Mapping[str, type[Record]]

QUERY_TO_BINARY: Kinds = {
    "hello": Hello,
    "place": Place,
    "infer": Infer,
    "split": Split,
    "check": Check,
    "lease": Lease,
    "release": Release,
    "unlisted": Unlisted,
}
BINARY_TO_QUERY: Kinds = {
    "error": Error,
    "welcome": Welcome,
    "placed": Placed,
    "inferred": Inferred,
    "shard": Shard,
    "checked": Checked,
    "leased": Leased,
    "released": Released,
    "unlisted": Unlisted,
}
CONTROLLER_TO_BINARY: Kinds = {
    "head_start": HeadStart,
    "start": Start,
    "worker_input": WorkerInput,
    "stop": Stop,
    "interrupt": Interrupt,
    "kill": Kill,
}
BINARY_TO_CONTROLLER: Kinds = {
    "error": Error,
    "worker_starting": WorkerStarting,
    "worker_ready": WorkerReady,
    "shard": Shard,
    "collected": SuiteCollected,
    "verdict": Verdict,
    "late_reports": WorkerLateReports,
    "worker_exited": WorkerExited,
    "notice": Notice,
    "abort": Abort,
    "done": Done,
}
WORKER_TO_BINARY: Kinds = {
    "collecting": Collecting,
    "infer": Infer,
    "collected": Collected,
    "loaded": Loaded,
    "settled": Settled,
    "forked": Forked,
    "ready": Ready,
    "seen": Seen,
    "next": AskNext,
    "failing": Failing,
    "finished": Finished,
    "late_reports": LateReports,
    "warn": Warn,
    "mask_rewritten": MaskRewritten,
    "abort": Abort,
    "exiting": Exiting,
}
BINARY_TO_WORKER: Kinds = {
    "fork": Fork,
    "begin": Begin,
    "input": Input,
    "inferred": Inferred,
    "next": Next,
    "run": RunTest,
    "retire": Retire,
}

_KIND_OF = {
    message: kind
    for kinds in (
        *(QUERY_TO_BINARY, CONTROLLER_TO_BINARY, WORKER_TO_BINARY),
        *(BINARY_TO_QUERY, BINARY_TO_CONTROLLER, BINARY_TO_WORKER),
    )
    for kind, message in kinds.items()
}

# Tests replace `json`, so these are made before any test runs.
to_json = JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=fields_of).encode
_parse_json = JSONDecoder().decode


class ProtocolError(Exception):
    """The binary sent what this plugin does not expect."""


def unexpected(message: Record, expected: str) -> ProtocolError:
    return ProtocolError(f"expected {expected} from the binary, but got {type(message).__name__}")


def json_line(value: object) -> bytes:
    return to_json(value).encode("utf-8", "replace") + b"\n"


def on_the_wire(text: str) -> str:
    """A text as the binary gives it back. It cannot hold lone surrogates."""
    return text.encode("utf-8", "replace").decode()


def encode(message: Record) -> bytes:
    return json_line({_KIND_OF[type(message)]: message})


def decode(line: bytes, kinds: Kinds) -> Record:
    ((kind, fields),) = _parse_json(line.decode()).items()
    if kind not in kinds:
        raise ProtocolError(f"the binary sent a message of the unknown kind {kind!r}")
    try:
        return from_json(kinds[kind], fields)
    except MissingField as error:
        raise ProtocolError(f"in the binary's message {kind!r}, {error}") from None
