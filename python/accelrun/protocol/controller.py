"""Between the binary and the controller, during a run."""

from collections.abc import Sequence
from typing import Literal

from accelrun._record import Record
from accelrun.protocol.parts import Outputs, ShardRequest, Span, SummaryLine

# From the controller.


class Caches(Record):
    """Where the workers' compile caches go."""

    folder: str
    #: Whether the caches outlast the run.
    keep: bool


class Launch(Record):
    """All that a worker's process depends on."""

    #: The command that starts a worker. The number of its socket is added.
    command: list[str]
    method: Literal["auto", "fork", "spawn"]
    #: A private folder for this run.
    folder: str
    workers: int | None
    #: pytest-xdist's cap on a number that the user has not given.
    max_workers: int | None
    per_device: int | None
    caches: Caches | None
    #: The variables that the conftests have set.
    suite_variables: list[str]
    #: The command line picks out few tests, so no worker is started before the list is known.
    selective: bool
    is_shard: bool
    has_journal: bool
    torch: str | None
    #: The interpreter's tag, such as `cpython-311`.
    python: str
    uid: str


class HeadStart(Record):
    """Comes before the conftests load, so that the collector can load them meanwhile."""

    launch: Launch
    #: As much of `WorkerInput.data` as is known by then.
    data: str


class LoadingConftests(Record):
    """The controller begins to import the conftests."""

    #: The run's private folder.
    folder: str
    #: The file to which the controller writes its stacks on a signal.
    stacks: str


class ConftestsLoaded(Record):
    """The conftests have been imported, or their import has failed."""


class Invocation(Record):
    """How pytest was started."""

    arguments: list[str]
    folder: str
    root: str
    #: The current folder is on `sys.path`, as under `python -m pytest`.
    imports_from_folder: bool
    python: str


class Resume(Record):
    """What `--accel-resume` needs."""

    journal: str
    #: Where the installed packages are.
    python_path: list[str]
    #: The file with pytest's settings.
    ini_file: str | None


class Start(Record):
    launch: Launch
    max_failures: int
    max_restarts: int | None
    keep_order: bool
    stepwise: bool
    keep_going_after_collection_errors: bool
    uncaptured: bool
    strict: bool
    recheck: Literal["all", "skips", "none"]
    isolate: Literal["test", "file"] | None
    timeout: str | None
    retries: int
    history: str | None
    outputs: Outputs
    shard: ShardRequest | None
    invocation: Invocation
    #: Options that repeat what plugins have chosen at random.
    seeds: list[str]
    resume: Resume | None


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


class SessionEnded(Record):
    exit_code: int


# To the controller.


class WorkerStarting(Record):
    worker: int
    slot: int


class WorkerReady(Record):
    worker: int


class SuiteCollected(Record):
    #: The worker whose spool file has the list.
    worker: int
    reports: Span
    tests: int


class Attempt(Record):
    id: str
    #: The worker that has the reports, and their span in its spool file.
    reports: tuple[int, Span] | None = None
    #: In a gang: the rank that made the reports.
    rank: int | None = None
    #: The rank's name in a gang over several hosts, such as "1 on node-b".
    rank_name: str | None = None
    #: The test fails with this text, whatever its reports say.
    fail: str | None = None


class Verdict(Attempt):
    skip: str | None = None
    #: Titles and texts to show with a failure.
    sections: Sequence[tuple[str, str]] = ()
    #: The crashes of earlier attempts, which a plugin's reruns have made up for.
    reruns: Sequence[str] = ()
    #: For a JUnit file: the other attempts that failed, where it had declared retries.
    retried: Sequence[Attempt] = ()
    #: A failure is to be reported as expected, for this reason.
    xfail_reason: str | None = None
    #: Properties for the test's entry in a JUnit file.
    properties: Sequence[tuple[str, str]] = ()


class Failed(Record):
    """A test has failed for the first time."""

    id: str
    line: str
    #: The failed attempt, if its test has no verdict yet.
    held: Attempt | None


class Cancelled(Record):
    """The run was cancelled during this test, which has no verdict. Only a JUnit file shows it."""

    id: str
    text: str


class WorkerLateReports(Record):
    """The failures among these reports come after their test's verdict."""

    worker: int
    rank: int | None
    reports: Span
    replaces: str | None


class WorkerExited(Record):
    worker: int
    output: str | None
    error: str | None


class Notice(Record):
    text: str


class Done(Record):
    summary: list[SummaryLine]
    failed: bool
    #: How many results were reused from an earlier try.
    reused: int
