"""Shell lines that the settings make into tests."""

from __future__ import annotations

import json
import shlex
from dataclasses import replace

from fidelity.features.table import Need, feature, few, inline, quarantine_now_and_then
from fidelity.model import Code, Command, Context, Trait

_ENDINGS = ("exit 0", "exit 0", "exit 77", "exit 3", "false", "kill -SEGV $$", "kill -TERM $$")
_BINARY = r"printf '\0\377\033[2J\n'"


def _python(statement: str) -> str:
    return f"python -Sc {shlex.quote(f'import fakegpu, sys; {statement}')}"


def _using(ordinal: int = 0) -> str:
    return f"{_python(f'fakegpu.use({ordinal})')} || exit"


def _table(command: Command, need: Need | None = None, files: str = "") -> str:
    keys = {"name": command.name, "run": command.line, "files": files, "expect": command.expect}
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value]
    lines += [f"{key} = {inline(it)}" for key, it in [("env", command.env), ("need", need)] if it]
    return "\n".join(["[[commands]]", *lines, ""])


def _single(it: Context, command: Command, need: Need | None = None) -> Code:
    it.known.commands.append(command)
    return Code([], tables=_table(command, need))


@feature(Trait.OWN_REFEREE, Trait.ON_ANY_RANK)
def command(it: Context) -> Code:
    says = it.pick("echo OK", "echo OK >&2", "echo NOT OK", "printf OK", 'echo "$WORD"')
    steps = [it.pick(_using(), "true"), it.pick(_BINARY, "true"), says, it.pick(*_ENDINGS)]
    env = it.random.choice([{}, {"WORD": "OK"}, {"WORD": "$(echo OK)"}])
    expect = it.random.choice([None, "^OK$"])
    made = Command(f"{it.id}_line", "; ".join(steps), env, expect)
    quarantine_now_and_then(it, made.name)
    return _single(it, made)


@feature(Trait.OWN_REFEREE, Trait.ON_ANY_RANK)
def command_for_each_file(it: Context) -> Code:
    program, suffix = it.random.choice([("bash", "sh"), ("python", "py")])
    endings = {
        "sh": [f"{_using()}\n{ending}" for ending in _ENDINGS],
        "py": [
            f"import fakegpu, os, sys\nfakegpu.use()\n{ending}"
            for ending in ("", "", "sys.exit(77)", "raise ValueError", "os.abort()")
        ],
    }
    stems = it.random.sample(["plain", "a b", "it's", "$HOME", "x;y"], it.random.randint(1, 3))
    files = {f"{it.id}-{stem}.{suffix}": f"{it.pick(*endings[suffix])}\n" for stem in stems}
    each = Command(f"{it.id}_each", f"{program} {{file}}")
    it.known.commands += [
        replace(each, name=f"{each.name}[{file}]", line=f"{program} {shlex.quote(file)}")
        for file in files
    ]
    return Code([], files=files, tables=_table(each, files=f"{it.id}-*.{suffix}"))


@feature(Trait.OWN_REFEREE, Trait.WIDTH)
def command_on_few(it: Context) -> Code:
    """It needs more devices than its guess."""
    count = it.need()
    short = _python(f"sys.exit({few(count)})")
    forms = [f"{short} || {how}" for how in ("exit 77", "exit 1", "kill -ABRT $$")]
    line = it.pick(*forms, _using(count - 1))
    return _single(it, Command(f"{it.id}_wide", f"{line}; {it.pick('true', 'true', 'false')}"))


@feature(Trait.OWN_REFEREE)
def command_with_devices(it: Context) -> Code:
    count, name = it.met(), f"{it.id}_declared"
    if it.random.random() < 0.2:
        count = max(it.pool.size, it.pool.slices) + 1
        it.known.unmet.add(name)
    line = f"{_using(count - 1)}; {it.pick(*_ENDINGS)}"
    return _single(it, Command(name, line), {"devices": count})


@feature(Trait.OWN_REFEREE)
def command_on_ranks(it: Context) -> Code:
    """No rank ends before all have begun, so they must run side by side."""
    ranks = it.random.randint(2, 3)
    need: Need = {"ranks": ranks}
    if ranks > it.sound or it.random.random() < 0.3:
        need["devices"] = it.random.randint(1, min(ranks, it.sound))
    who = it.pick(f"[ $RANK = {it.random.randrange(ranks)} ]", "true")
    begun = f'"$FIDELITY_RUN"/{it.id}-rank'
    steps = [
        f"[ $WORLD_SIZE = {ranks} ] || exit",
        f"touch {begun}$RANK",
        f"until [ $(ls {begun}* | wc -l) = {ranks} ]; do sleep 0.02; done",
        _using(int(need.get("devices", ranks)) - 1),
        f"if {who}; then echo OK; {it.pick(*_ENDINGS)}; fi",
    ]
    expect = it.random.choice([None, None, "^OK", "^never"])
    return _single(it, Command(f"{it.id}_ranks", "; ".join(steps), {}, expect, ranks), need)


@feature(Trait.OWN_REFEREE)
def command_passes_on_a_retry(it: Context) -> Code:
    name = f"{it.id}_retried"
    it.known.tries[name] = 2
    once = f"import stage; sys.exit(stage.tries({name!r}) == 1 and not stage.is_referee())"
    line = f"{_python(once)} || {it.pick('exit 1', 'kill -SEGV $$')}"
    return _single(it, Command(name, line), {"retries": it.random.randint(1, 2)})
