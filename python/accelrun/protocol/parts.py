"""Parts that several messages have."""

from collections.abc import Mapping, MutableMapping
from typing import Literal

from accelrun._record import Record

#: The offset and length of an entry in a spool file.
Span = tuple[int, int]
#: A test's id, and how many earlier tests have the same id.
TestRef = tuple[str, int]
#: A test's seconds under pytest-timeout; whether a marker gives them; whether fixtures are exempt.
PluginTimeout = tuple[float, bool, bool]
#: One test in the collector's list. The fields are those of the binary's `ListedTest`: id, markers,
#: variant, file, cases, group, is_skipped, reruns, timeout, mpi_ranks, command, fixtures.
CollectedTest = tuple[
    str,
    int,
    str | None,
    int,
    int,
    int | None,
    bool,
    int,
    PluginTimeout | None,
    int | None,
    int | None,
    int,
]
#: The id of the node that a shared fixture lasts for, its name and its parameter.
FixtureKey = tuple[str, str, str]
FixturePhase = Literal["setup", "failed_setup", "teardown"]
#: The id of a skipped test or module, and the reason.
Skip = tuple[str, str]
SummaryLine = tuple[Literal["plain", "warning", "error"], str]
Outcome = Literal["passed", "skipped", "xfailed", "failed"]
ObstacleKind = Literal["read", "runtime", "import", "native", "thread", "process", "resource"]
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
    #: The address of the role's host.
    host: str
    #: Whether the role is on another host than the test.
    is_remote: bool
    #: What the binary needs in order to start a process of this role.
    destination: str


class Marker(Record):
    name: str
    args: list[object]
    kwargs: dict[str, object]


class FixtureTable(Record):
    """The shared fixtures of a list of tests, each of which names one of the `sets`."""

    keys: list[FixtureKey]
    #: Each set lists indices into `keys`, in the order of the set-ups.
    sets: list[list[int]]


class CommandTests(Record):
    """As much of a `[[commands]]` entry as it takes to collect its tests."""

    name: str
    files: list[str]
    #: The shell line, split wherever the file's name is to be inserted.
    line: list[str]
    keywords: dict[str, object]


class SuiteRules(Record):
    """What every process that collects must know."""

    #: The markers that can give a need.
    markers: list[str]
    #: Whether a rule could match a test that has none of `markers`.
    patterns: bool
    variants: list[str]
    #: The packages that must be imported from the tree at `root`.
    checkout: list[str]
    root: str | None
    #: The variables that hide devices.
    masks: list[str]
    #: The variables through which frameworks take a cap on their memory.
    cap_variables: list[str]
    settings_file: str | None
    commands: list[CommandTests]


class ShardRequest(Record):
    text: str
    history: str | None


class Outputs(Record):
    report: str | None
    html: str | None
    step_summary: str | None
    #: Where to write a report of only the failures, if no other report is written.
    failures: str | None
    #: Whether to record each test's devices and variant, for a JUnit file.
    properties: bool
