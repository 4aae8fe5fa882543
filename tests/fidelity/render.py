"""Turns a suite into its files."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass
from random import Random
from textwrap import indent

from fidelity.features import FEATURES
from fidelity.features.table import BRIEF, FILLER
from fidelity.model import Code, Context, Known, Suite, Test, Trait

_IMPORTS = "import atexit, os, signal, sys, time\nimport fakegpu, pytest, stage"
#: Each of these built-in plugins costs every process some time, and no suite uses it.
_UNUSED = "doctest pastebin stepwise junitxml legacypath unraisableexception threadexception"
_INI = f"""[pytest]
addopts = -q -rN --tb=short --assert=plain {" ".join(f"-p no:{it}" for it in _UNUSED.split())}
markers =
    accel
    distributed
    world_size
    xdist_group
"""


@dataclass
class Project:
    files: dict[str, str]
    known: Known
    tests: int


def _function(test: Test, in_class: bool) -> str:
    marks = "".join(f"@pytest.mark.{mark}\n" for mark in test.marks)
    arguments = ", ".join(filter(None, ["self" if in_class else "", test.fixtures]))
    return f"{marks}def {test.name}({arguments}):\n{indent(test.body, '    ')}"


def _source(code: Code, tests: list[Test], name: str, in_class: bool) -> list[str]:
    in_class = in_class or bool(code.class_body)
    functions = [_function(test, in_class) for test in tests]
    if in_class:
        body = "\n\n".join(filter(None, [code.class_body, *functions]))
        functions = [f"class Test{name.upper()}:\n{indent(body, '    ')}"]
    return functions


def _pad(it: Context, tests: list[Test]) -> None:
    """Puts sound tests before some of a feature's, and so also between them."""
    own = list(tests)
    for number in range(it.size - len(own) if own else 0):
        tests.insert(tests.index(it.random.choice(own)), Test(it.name(f"pad{number}"), BRIEF))


def _by_file(tests: list[Test]) -> list[list[Test]]:
    starts = [at for at, test in enumerate(tests) if at == 0 or test.new_file]
    return [tests[start:end] for start, end in itertools.pairwise([*starts, len(tests)])]


def traits(suite: Suite) -> list[Trait]:
    return [trait for piece in suite.pieces for trait in FEATURES[piece.feature].traits]


def sound_devices(suite: Suite) -> int:
    """How many devices a test can count on."""
    return suite.pool.size - traits(suite).count(Trait.TAKES_A_CARD)


def _settings(codes: list[Code], known: Known) -> str:
    patterns = [f"::{name}" for name in sorted(known.quarantined)]
    keys = [f"quarantine = {json.dumps(patterns)}"] * bool(patterns)
    parts = [*keys, *sorted({it.settings for it in codes}), *(it.tables for it in codes)]
    return "".join(f"{part}\n" for part in parts if part)


def render(suite: Suite) -> Project:
    project = Project({"pytest.ini": _INI}, Known(), 0)
    modules: dict[str, list[str]] = {}
    codes: list[Code] = []
    closed = True
    for number, piece in enumerate(suite.pieces):
        feature, name = FEATURES[piece.feature], f"p{number}"
        others = suite.pieces[:number] + suite.pieces[number + 1 :]
        beside = [FEATURES[it.feature].traits for it in others if it.feature != FILLER]
        random, sound = Random(piece.seed), sound_devices(suite)
        context = Context(random, name, suite.pool, project.known, piece.size, sound, beside)
        codes.append(code := feature.write(context))
        _pad(context, code.tests)
        project.files.update(code.files)
        project.tests += len(code.tests)
        for part, tests in enumerate(_by_file(code.tests)):
            if closed or part or piece.new_file or Trait.OWN_FILE in feature.traits:
                module = modules[f"test_{number}{part:02}.py"] = []
            closed = Trait.OWN_FILE in feature.traits
            module += [code.module] * (part == 0) + _source(code, tests, name, piece.in_class)
        if code.conftest:
            modules.setdefault("conftest.py", []).append(code.conftest)
    project.tests += len(project.known.commands)
    if settings := _settings(codes, project.known):
        project.files["accelrun.toml"] = settings
    for path, parts in modules.items():
        project.files[path] = "\n\n".join(it.strip() for it in [_IMPORTS, *parts] if it) + "\n"
    return project
