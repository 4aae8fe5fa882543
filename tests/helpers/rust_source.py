"""Reads enough of a workspace's Rust to say which file defines what each path names."""

import re
from dataclasses import dataclass, field
from pathlib import Path

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | b?r(\#*)".*?"\1 | b?"(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'
    | (?P<code> \w+ | :: | -> | \S )""",
    re.DOTALL | re.VERBOSE,
)
_DEFINERS = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}
_CLOSERS = {"{": "}", "(": ")", "[": "]", "<": ">"}
_TEST_ONLY = ["#", "[", "cfg", "(", "test", ")", "]"]


@dataclass(eq=False)
class Module:
    file: Path
    parent: "Module | None"
    children: dict = field(default_factory=dict)
    items: set = field(default_factory=set)
    #: What each `use` calls its path, and the paths before a `*`.
    aliases: list = field(default_factory=list)
    globs: list = field(default_factory=list)
    #: The paths that its code and its private `use`s name.
    mentions: list = field(default_factory=list)
    #: The type of each inherent `impl`.
    impls: list = field(default_factory=list)

    @property
    def root(self):
        return self.parent.root if self.parent else self

    def walk(self):
        yield self
        for child in self.children.values():
            yield from child.walk()


@dataclass(frozen=True)
class Target:
    module: Module
    #: None where the path names the module itself.
    item: str | None = None


def _after_group(tokens, at):
    depth, opener = 0, tokens[at]
    while True:
        depth += (tokens[at] == opener) - (tokens[at] == _CLOSERS[opener])
        at += 1
        if not depth:
            return at


def _after_item(tokens, at):
    while tokens[at] not in (";", "{"):
        at = _after_group(tokens, at) if tokens[at] in ("(", "[") else at + 1
    return at + 1 if tokens[at] == ";" else _after_group(tokens, at)


def _use_tree(tokens, prefix=()):
    """Each name that a `use` brings in, with its path."""
    at, path, alias = 0, prefix, None
    while at <= len(tokens):
        token = tokens[at] if at < len(tokens) else ","
        if token == "{":
            end = _after_group(tokens, at)
            yield from _use_tree(tokens[at + 1 : end - 1], path)
            at, path = end - 1, prefix
        elif token == ",":
            if path != prefix:
                path = path[:-1] if path[-1] == "self" else path
                yield alias or path[-1], path
            path, alias = prefix, None
        elif token == "as":
            at += 1
            alias = tokens[at]
        elif token != "::":
            path += (token,)
        at += 1


def _path_at(tokens, at):
    path = [tokens[at]]
    while tokens[at + 1 : at + 2] == ["::"] and tokens[at + 2].isidentifier():
        at += 2
        path.append(tokens[at])
    return tuple(path)


def _starts_path(before, token, after):
    # Any other word in lower case is a variable, which may share a function's name.
    names_item = after in ("::", "(") or not token.islower()
    return token.isidentifier() and names_item and before not in ("::", ".", "fn") and after != ":"


def _read_impl(module, tokens):
    start = _after_group(tokens, 1) if tokens[1] == "<" else 1
    if "for" not in tokens[: tokens.index("{")]:
        module.impls.append(_path_at(tokens, start))


def _read(module, tokens, folder):
    at = depth = 0
    is_public = False
    while at < len(tokens):
        token, end = tokens[at], at + 1
        before, after = tokens[at - 1] if at else "", "".join(tokens[end : end + 1])
        if tokens[at : at + len(_TEST_ONLY)] == _TEST_ONLY:
            end = _after_item(tokens, at + len(_TEST_ONLY))
        elif token == "pub" and after == "(":
            end = _after_group(tokens, end)
        elif token == "use" and after != "<":
            end = tokens.index(";", at)
            for name, path in _use_tree(tokens[at + 1 : end]):
                if name == "*":
                    module.globs.append(path[:-1])
                else:
                    module.aliases.append((name, path))
                    module.mentions += [] if is_public else [path]
        elif token == "mod":
            end = _after_item(tokens, at)
            if tokens[at + 2] == "{":
                child, body = Module(module.file, module), tokens[at + 3 : end - 1]
            else:
                flat = folder / f"{after}.rs"
                child = Module(flat if flat.exists() else folder / after / "mod.rs", module)
                body = _tokens(child.file)
            module.children[after] = _read(child, body, folder / after)
        elif token == "impl" and not depth and before in ("", "}", ";", "]"):
            _read_impl(module, tokens[at : _after_item(tokens, at)])
        elif token in _DEFINERS and not depth and before != "'":
            module.items.add(after)
        elif _starts_path(before, token, after):
            module.mentions.append(_path_at(tokens, at))
        depth += (token == "{") - (token == "}")
        is_public, at = token == "pub", end
    return module


def _tokens(file):
    return [found["code"] for found in _TOKEN.finditer(file.read_text()) if found["code"]]


class Workspace:
    def __init__(self, folder):
        self.roots = {}
        for file in sorted([*folder.glob("*/src/lib.rs"), *folder.glob("*/src/main.rs")]):
            name = file.parent.parent.name.replace("-", "_")
            self.roots[name] = _read(Module(file, None), _tokens(file), file.parent)
        self.modules = [module for root in self.roots.values() for module in root.walk()]

    def resolve(self, module, path, seen=frozenset()):
        """Where `path`, as written in `module`, is defined. None if not in this workspace."""
        starts = {"crate": module.root, "self": module, **self.roots}
        target = Target(starts.get(path[0], module))
        names = path[1:] if path[0] in starts else path
        for place, name in enumerate(names, 1):
            if target.item:
                break
            if name == "super":
                found = Target(target.module.parent)
            else:
                found = self._member(target.module, name, place < len(names), seen)
            if not found:
                return None
            target = found
        return target

    def _member(self, module, name, goes_on, seen):
        if name in module.children and (goes_on or (module, name) in seen):
            return Target(module.children[name])
        if (module, name) in seen:
            return None
        seen |= {(module, name)}
        found = [Target(module.children[name])] if name in module.children else []
        found += [Target(module, name)] if name in module.items else []
        found += [self.resolve(module, path, seen) for it, path in module.aliases if it == name]
        if not found:
            for source in filter(None, (self.resolve(module, it, seen) for it in module.globs)):
                if not source.item:
                    found.append(self._member(source.module, name, goes_on, seen))
        # A module and a function may have one name.
        return min(filter(None, found), key=lambda it: bool(it.item) == goes_on, default=None)
