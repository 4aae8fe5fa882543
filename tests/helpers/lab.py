"""A small project in a folder of its own, where the installed accelrun is run as a user would."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
import time
import xml.etree.ElementTree as ET
from dataclasses import dataclass
from pathlib import Path

import pytest
from accelrun.shared import binary

REPOSITORY = Path(__file__).parents[2]
SCRIPTS = Path(sysconfig.get_path("scripts"))
ACCELRUN = str(binary.find())
DEADLINE = 120
LOOPBACK_ONLY = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
SUBTESTS = "" if hasattr(pytest, "Subtests") else ",pytest_subtests.plugin"
#: Unmarked tests then get one device, as a guess.
ONE = "--accel-default-devices=1"
#: On one device: a worker at a time, each kind of lease in its own, and no promise of order.
IN_TURN = ("-n", "2", "--accel-per-device=1")
PRELUDE = "import os, signal, subprocess, sys, time, unittest, warnings\nimport fakegpu, pytest\n"


def wait_for(condition):
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def require(present, what):
    """A laptop may lack it. CI may not, or a test would be lost."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def _stat(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except OSError:
        return None


def state(pid):
    """The kernel's letter for it. One that is gone counts as a zombie."""
    return (_stat(pid) or "Z")[0]


def alive(pid):
    return state(pid) != "Z"


def parent(pid):
    return int(_stat(pid)[1])


@dataclass
class Result:
    code: int
    out: str
    err: str
    junit: Path | None = None

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def cases(self):
        return list(ET.parse(self.junit).iter("testcase"))

    @property
    def verdicts(self):
        """From the JUnit file, by test name. A test that is there twice is an error."""
        found = {}
        for case in filter(lambda case: case.get("name"), self.cases):
            tags = {child.tag: child for child in case}
            verdict = "failed" if "failure" in tags else "error" if "error" in tags else "passed"
            if verdict == "passed" and "skipped" in tags:
                verdict = "xfailed" if tags["skipped"].get("type") == "pytest.xfail" else "skipped"
            assert case.get("name") not in found, f"two verdicts for {case.get('name')}"
            found[case.get("name")] = verdict
        return found

    def expect(self, code, *texts):
        assert self.code == code, self.text
        for text in texts:
            assert text in self.text, self.text
        return self


class Job:
    """A process in a session of its own. Its output goes to files, which can be read as it runs."""

    def __init__(self, command, stem, junit=None, **options):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        self._junit = junit
        options.setdefault("stdin", subprocess.DEVNULL)
        with open(self._out, "wb") as out, open(self._err, "wb") as err:
            self.process = subprocess.Popen(
                command, stdout=out, stderr=err, start_new_session=True, **options
            )
        self.pid = self.process.pid

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    def wait(self):
        return Result(self.process.wait(DEADLINE), self.out, self.err, self._junit)


class Lab:
    def __init__(self, folder):
        self.home = folder
        self.project = folder / "project"
        self.locks = folder / "locks"
        for path in (self.project, folder / "tmp", folder / "bin"):
            path.mkdir(parents=True)
        self._jobs = []
        #: Goes before every command.
        self.prefix = ()
        self.env = {
            "PATH": os.pathsep.join([str(folder / "bin"), str(SCRIPTS), os.environ["PATH"]]),
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "COLUMNS": "200",
            "PYTHONPATH": str(REPOSITORY / "tests" / "standin"),
            # Other plugins slow each start; tests that want one name it with -p.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "accelrun.plugin" + SUBTESTS,
            "ACCELRUN_LOCK_DIR": str(self.locks),
            "ACCELRUN_RIG": "nvidia:2:16G",
            "FAKEGPU_JOURNAL": str(folder / "journal"),
        }

    def use_installed_plugins(self):
        del self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"], self.env["PYTEST_PLUGINS"]

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def module(self, text, name="test_it.py"):
        return self.write(name, PRELUDE + textwrap.dedent(text))

    def tool(self, name, script):
        """A program on PATH."""
        path = self.home / "bin" / name
        path.write_text("#!/bin/sh\n" + textwrap.dedent(script))
        path.chmod(0o755)

    def host(self, *nodes):
        """Discovery then reads a root with these device nodes, and no rig."""
        root = self.home / "root"
        root.mkdir(exist_ok=True)
        for node in nodes:
            (root / node).parent.mkdir(parents=True, exist_ok=True)
            (root / node).touch()
        self.env.pop("ACCELRUN_RIG", None)
        self.env["ACCELRUN_ROOT"] = str(root)

    def rig(self, *devices, vendor="nvidia", name="rig.json"):
        """A rig file. Each device is the keys in which it differs from a plain 16 GiB card."""
        plain = {"name": "card", "memory_mib": 16384, "arch": None, "capabilities": []}
        devices = [
            {"id": f"card-{index}", "selector": str(index), **plain, **device}
            for index, device in enumerate(devices)
        ]
        path = self.home / name
        path.write_text(json.dumps({"schema": 1, "vendor": vendor, "devices": devices}))
        self.env["ACCELRUN_RIG"] = str(path)

    def start(self, *command, env=None, **options):
        """In `env`, None removes a variable."""
        merged = {k: v for k, v in {**self.env, **(env or {})}.items() if v is not None}
        options.setdefault("cwd", self.project)
        job = Job(
            [*self.prefix, *command], self.home / f"job{len(self._jobs)}", env=merged, **options
        )
        self._jobs.append(job)
        return job

    def run(self, *command, **options):
        return self.start(*command, **options).wait()

    def accelrun(self, *arguments, **options):
        return self.run(ACCELRUN, *arguments, **options)

    def start_pytest(self, *arguments, python=sys.executable, **options):
        junit = self.home / f"job{len(self._jobs)}.xml"
        command = [python, "-m", "pytest", f"--junitxml={junit}", *arguments]
        return self.start(*command, junit=junit, **options)

    def pytest(self, *arguments, **options):
        return self.start_pytest(*arguments, **options).wait()

    def accel(self, *arguments, **options):
        return self.pytest("--accel", *arguments, **options)

    def hold(self, *flags, **options):
        """Starts `accelrun exec` with a command that prints its pid, and stays."""
        command = ["sh", "-c", "echo $$; exec sleep 600"]
        return self.start(ACCELRUN, "exec", *flags, "--", *command, **options)

    def holding(self, *flags, **options):
        """The same, once it has its lease; with the command's pid."""
        job = self.hold(*flags, **options)
        return job, int(wait_for(lambda: job.out))

    def unshare(self, *namespaces):
        """The start of a command that runs in new namespaces."""
        command = ["unshare", *([] if os.geteuid() == 0 else ["-Ur"]), *namespaces]
        require(self.run(*command, "true").code == 0, "namespaces")
        return command

    def status(self):
        return self.accelrun("status", "--json").expect(0).json

    def all_free(self):
        return self.accelrun("exec", "--devices", "all", "--wait", "0", "--", "true").code == 0

    def journal(self, kind="use", test=None):
        path = Path(self.env["FAKEGPU_JOURNAL"])
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        entries = map(json.loads, lines)
        return [e for e in entries if e["kind"] == kind and test in (None, e["test"])]

    def widths(self, test):
        """How many cards each attempt of a test saw."""
        return [len(use["cards"]) for use in self.journal(test=test)]

    def overlaps(self):
        """The pairs of uses that were on one card at one time."""
        return [
            (a, b)
            for a, b in itertools.combinations(self.journal(), 2)
            if set(a["cards"]) & set(b["cards"])
            and a["since"] < b["time"]
            and b["since"] < a["time"]
        ]

    def collisions(self):
        """The overlaps in which one side needed the card whole."""
        return [pair for pair in self.overlaps() if any(use["gib"] is None for use in pair)]

    def close(self):
        for job in self._jobs:
            if job.process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)
                job.process.wait()
