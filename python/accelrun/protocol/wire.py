"""Which message is of which kind, and how one becomes a line."""

from collections.abc import Mapping
from json import JSONDecoder, JSONEncoder

from accelrun._record import MissingField, Record, fields_of, from_json
from accelrun.protocol.controller import (
    Cancelled,
    ConftestsLoaded,
    Done,
    Failed,
    HeadStart,
    Interrupt,
    Kill,
    LoadingConftests,
    Notice,
    SessionEnded,
    Start,
    Stop,
    SuiteCollected,
    Verdict,
    WorkerExited,
    WorkerInput,
    WorkerLateReports,
    WorkerReady,
    WorkerStarting,
)
from accelrun.protocol.query import (
    AskCommand,
    Check,
    Checked,
    Error,
    Held,
    Hello,
    Hold,
    Infer,
    Inferred,
    InLauncher,
    Lease,
    Leased,
    Place,
    Placed,
    Release,
    Released,
    Shard,
    Split,
    Unlisted,
    Welcome,
)
from accelrun.protocol.worker import (
    Abort,
    Answers,
    AskNext,
    Begin,
    CleanUp,
    Collected,
    Collecting,
    CommandRun,
    DevicesSeen,
    Exiting,
    Failing,
    Finished,
    FixtureTime,
    Fork,
    Forked,
    Imported,
    Input,
    Joined,
    LateReports,
    Lead,
    Loaded,
    MaskRewritten,
    Next,
    RankExited,
    RankFailed,
    Ready,
    Retire,
    RunTest,
    Settled,
    Unforkable,
    WaitsToCleanUp,
    Warn,
)

VERSION = 9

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
    "hold": Hold,
    "command": AskCommand,
    "unlisted": Unlisted,
}
BINARY_TO_QUERY: Kinds = {
    "error": Error,
    "welcome": Welcome,
    "in_launcher": InLauncher,
    "placed": Placed,
    "inferred": Inferred,
    "shard": Shard,
    "checked": Checked,
    "leased": Leased,
    "held": Held,
    "command": CommandRun,
    "released": Released,
    "unlisted": Unlisted,
}
CONTROLLER_TO_BINARY: Kinds = {
    "head_start": HeadStart,
    "loading_conftests": LoadingConftests,
    "conftests_loaded": ConftestsLoaded,
    "start": Start,
    "worker_input": WorkerInput,
    "stop": Stop,
    "interrupt": Interrupt,
    "kill": Kill,
    "session_ended": SessionEnded,
}
BINARY_TO_CONTROLLER: Kinds = {
    "error": Error,
    "worker_starting": WorkerStarting,
    "worker_ready": WorkerReady,
    "shard": Shard,
    "collected": SuiteCollected,
    "verdict": Verdict,
    "failed": Failed,
    "cancelled": Cancelled,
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
    "unforkable": Unforkable,
    "forked": Forked,
    "ready": Ready,
    "devices_seen": DevicesSeen,
    "fixture": FixtureTime,
    "imported": Imported,
    "next": AskNext,
    "failing": Failing,
    "joined": Joined,
    "rank_failed": RankFailed,
    "rank_exited": RankExited,
    "finished": Finished,
    "answers": Answers,
    "late_reports": LateReports,
    "warn": Warn,
    "mask_rewritten": MaskRewritten,
    "abort": Abort,
    "exiting": Exiting,
    "waits_to_clean_up": WaitsToCleanUp,
}
BINARY_TO_WORKER: Kinds = {
    "fork": Fork,
    "lead": Lead,
    "begin": Begin,
    "input": Input,
    "inferred": Inferred,
    "next": Next,
    "run": RunTest,
    "retire": Retire,
    "clean_up": CleanUp,
}

_KIND_OF = {
    message: kind
    for kinds in (
        *(QUERY_TO_BINARY, CONTROLLER_TO_BINARY, WORKER_TO_BINARY),
        *(BINARY_TO_QUERY, BINARY_TO_CONTROLLER, BINARY_TO_WORKER),
    )
    for kind, message in kinds.items()
}

# Tests may replace the `json` module's functions, so these two are made before any test runs.
to_json = JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=fields_of).encode
_parse_json = JSONDecoder().decode


class ProtocolError(Exception):
    """The binary sent what this plugin does not expect."""


def unexpected(message: Record, expected: str) -> ProtocolError:
    return ProtocolError(f"expected {expected} from the binary, but got {type(message).__name__}")


def json_line(value: object) -> bytes:
    return to_json(value).encode("utf-8", "replace") + b"\n"


def on_the_wire(text: str) -> str:
    """A text as the binary returns it, with any lone surrogate replaced."""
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
