"""The README and the guide are run as a reader would type them, and the manual's links resolve.

In those two pages, each line of an `sh` block is a command, and so is each `$` line of a `console`
block. A command must exit with 0, unless `echo $?` follows it. The output that is shown must come
in that order, and `...` stands for any lines. Any other block is a file, named in its first line.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from urllib.parse import unquote

import pytest
from lab import ACCELRUN, DEADLINE, REPOSITORY, SCRIPTS

# These would run this suite again, compile for minutes or install something. Each has a cheaper
# check in its place, which runs in the repository. `make -ns` prints nothing for a false target.
# `make test-installs` runs the others than `make test` as they stand.
STAND_INS = {
    "make test": "make -ns test | grep pytest",
    "make demo": "make -ns demo | grep 'pytest --accel'",
    "make dist": "make -ns dist | grep .",
    "pip install .": (
        "pip install --dry-run --no-index --no-deps --no-build-isolation --ignore-installed ."
        " | grep 'Would install accelrun-'"
    ),
    "pip install wheelhouse/accelrun-*_x86_64.whl": (
        'python -m venv --without-pip "$SCRATCH/venv"'
        ' && pip --python "$SCRATCH/venv" install --no-index --no-deps dist/accelrun-*.whl'
        ' && "$SCRATCH/venv/bin/accelrun" --version'
    ),
    "cargo install --locked --path crates/accelrun": (
        "cargo tree --offline --locked --depth 0 --manifest-path crates/accelrun/Cargo.toml"
        " | grep '^accelrun v' && test -f crates/accelrun/src/main.rs"
    ),
}
# The guide says in words that it fails on a simulated pool.
STATUSES = {"accelrun selftest": 1}

PAGES = ["README.md", "docs/start/guide.md"]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
INLINE_COMMAND = re.compile(r"`((?:accelrun|cargo|make|pip|pytest|python3?) [^`]+)`")
# Times, the order of results, and which worker and device got a test.
VARIES = re.compile(r"[\d.]+ ?s\b|\d+ workers started.*|: busy .*|^[.sxF]+ +(?=\[)")


@dataclass
class Command:
    line: str
    status: int = 0
    shown: list[str] = field(default_factory=list)


def commands_of(text):
    """A file's block becomes the command that writes it."""
    commands = []
    for language, body in BLOCK.findall(text):
        if language not in ("sh", "console"):
            name = re.match(r"# (\S+\.\w+)\n", body)
            assert name, f"this block is neither commands nor a named file:\n{body}"
            commands.append(Command(f"printf %s {shlex.quote(body)} > {name[1]}"))
            continue
        lines = iter(body.replace("\\\n", "").splitlines())
        for line in lines:
            if line == "$ echo $?":
                commands[-1].status = int(next(lines))
            elif language == "sh" or line.startswith("$ "):
                line = re.sub(r"^\$ | +# .*", "", line)
                commands.append(Command(line, STATUSES.get(line, 0)))
            elif line != "...":
                commands[-1].shown.append(line)
    # One that is only named in a sentence is run too, unless a block has it or a link explains it.
    for line in INLINE_COMMAND.findall(re.sub(r"\[`[^`]*`\]", "", BLOCK.sub("", text))):
        if not any(command.line.startswith(line) for command in commands):
            commands.append(Command(line))
    return commands


def steady(line):
    return " ".join(re.sub("=+", "=", VARIES.sub("", line)).split())


def faults_of(commands, lab):
    """They run in one shell, so that `cd` and `export` last."""
    script = (
        f"{{ {command.line}\n}} > ~/{index}.log 2>&1; echo $? > ~/{index}.status"
        for index, command in enumerate(commands)
    )
    lab.run("bash", "-c", "\n".join(script), env={"ACCELRUN_RIG": None}).expect(0)
    for index, command in enumerate(commands):
        output = (lab.home / f"{index}.log").read_text()
        status = int((lab.home / f"{index}.status").read_text())
        if status != command.status:
            yield f"`{command.line}` exited with {status}:\n{output}"
        rest = map(steady, output.splitlines())
        if missing := next((line for line in command.shown if steady(line) not in rest), None):
            yield f"`{command.line}` did not print {missing!r}:\n{output}"


@pytest.mark.parametrize("page", PAGES)
def test_a_page_does_what_it_shows(lab, page):
    shutil.copytree(
        REPOSITORY / "examples" / "suite",
        lab.project / "examples" / "suite",
        ignore=shutil.ignore_patterns(".*", "__pycache__"),
    )
    # Until a page chooses a rig, it finds a host with no devices.
    lab.host()
    lab.use_installed_plugins()
    commands = commands_of((REPOSITORY / page).read_text())
    faults = list(faults_of([it for it in commands if it.line not in STAND_INS], lab))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("line", STAND_INS)
def test_a_command_that_is_too_slow_has_a_stand_in(tmp_path, line):
    pages = "\n".join((REPOSITORY / page).read_text() for page in PAGES)
    assert line in [command.line for command in commands_of(pages)], "no page has it any more"
    path = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", STAND_INS[line]],
        cwd=REPOSITORY,
        env={**os.environ, "PATH": path, "SCRATCH": str(tmp_path), "MAKEFLAGS": ""},
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.installs
@pytest.mark.parametrize(
    "lines",
    [
        ["pip install ."],
        ["make dist", "pip install wheelhouse/accelrun-*_x86_64.whl"],
        ["cargo install --locked --path crates/accelrun"],
        ["make demo"],
    ],
    ids=" && ".join,
)
def test_a_way_to_install_gives_a_binary_that_runs(tmp_path, lines):
    assert set(lines) <= set(STAND_INS)
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "CARGO_INSTALL_ROOT": str(tmp_path), "MAKEFLAGS": ""}
    for line in lines:
        subprocess.run(line, shell=True, cwd=REPOSITORY, env=env, check=True)
    binary = ACCELRUN if lines == ["make demo"] else tmp_path / "bin" / "accelrun"
    assert subprocess.check_output([binary, "--version"]).startswith(b"accelrun ")


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("```console\n$ printf 'a\\nb\\n'; false\na\n...\nb\n$ echo $?\n1\n```", 0),
        ("```console\n$ printf 'a\\nb\\n'\nb\na\n```", 1),
        ("```console\n$ echo 7 passed in 1.0s\n8 passed in 1.0s\n```", 1),
        ("```sh\ntrue\nfalse\n```", 1),
        ("Run `accelrun no-such-command` first.", 1),
    ],
)
def test_a_planted_fault_in_a_page_is_found(lab, text, count):
    assert len(list(faults_of(commands_of(text), lab))) == count


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_every_link_resolves():
    pages = [*sorted(REPOSITORY.glob("*.md")), *sorted((REPOSITORY / "docs").rglob("*.md"))]
    broken = [f"{it.relative_to(REPOSITORY)}: {link}" for it in pages for link in broken_links(it)]
    assert not broken, "\n".join(broken)


def test_a_planted_broken_link_is_found(lab):
    page = lab.write("a.md", "# It's `up`\n[a](#its-up) [b](a.md#down) [c](b.md) [d](https://e)")
    assert list(broken_links(page)) == ["a.md#down", "b.md"]
