"""Lets Python scripts that begin with the same slow imports share them.

A line such as `python test_ops.py` is forked from a *server*: the same interpreter, started with
the same environment, that has made just the imports with which the script begins.
"""

from __future__ import annotations

import ast
import json
import re
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

_SERVER = Path(__file__).with_name("script_server.py")
_SERVERS = pytest.StashKey["Servers"]()
#: The modules that a server may import. They start no runtime, and take no notice of the script.
_SLOW, _QUICK = ("torch", "jax"), ("numpy",)
#: Each server holds its imports in memory.
_MAX_SERVERS = 2
#: A line that runs Python with words that mean nothing to a shell, or are in single quotes.
_PLAIN_LINE = re.compile(r"[\w./-]*python[\d.]*( +([\w./=:,+@%-]+|'[^']*'))+ *")


def _leading_imports(tree: ast.Module) -> Iterator[str]:
    """The imports before any other statement, which could set a variable that they read."""
    for node in tree.body[ast.get_docstring(tree) is not None :]:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield str(node.module).partition(".")[0]
        else:
            return


def _shareable(script: Path) -> tuple[str, ...]:
    """The frameworks that a script imports before it runs any code but the standard library's."""
    try:
        tree = ast.parse(script.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ()
    found: list[str] = []
    for name in _leading_imports(tree):
        if name in _SLOW:
            return (*found, name)
        if name in _QUICK:
            found = [name]
        elif name not in sys.stdlib_module_names:
            break
    return ()


class _Server:
    def __init__(
        self, python: str, modules: tuple[str, ...], env: dict[str, str], folder: Path
    ) -> None:
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.settimeout(None)
        #: The modules that the server has loaded. Empty if it cannot serve.
        self.loaded: set[str] = set()
        with theirs:
            self._process = subprocess.Popen(
                [python, _SERVER, str(theirs.fileno()), *modules],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.loaded = set(self.socket.recv(1 << 16).decode().split())

    def serves(self, script: Path) -> bool:
        """Whether the server can run this script. A file beside the script can shadow a module."""
        beside = {path.name.partition(".")[0] for path in script.resolve().parent.iterdir()}
        return bool(self.loaded) and self.loaded.isdisjoint(beside) and self._process.poll() is None

    def close(self) -> None:
        self.socket.close()
        self._process.kill()
        self._process.wait()


class Servers:
    def __init__(self) -> None:
        self._known: dict[object, _Server] = {}

    def prepare(self, line: str, env: dict[str, str], folder: Path) -> int | None:
        """The socket of a server that is about to run the line's script, if one can."""
        if not _PLAIN_LINE.fullmatch(line) or "BASH_ENV" in env:
            return None
        python, *arguments = shlex.split(line)
        script = folder / arguments[0]
        if not (modules := _shareable(script)):
            return None
        key = (python, modules, frozenset(env.items()))
        try:
            server = self._known.pop(key, None) or _Server(python, modules, env, folder)
            self._known[key] = server
            if len(self._known) > _MAX_SERVERS:
                self._known.pop(next(iter(self._known))).close()
            if not server.serves(script):
                return None
            server.socket.send(json.dumps(arguments).encode())
        except OSError:
            return None  # The shell will say what is wrong with the line.
        return server.socket.fileno()

    def close(self) -> None:
        while self._known:
            self._known.popitem()[1].close()


def servers(config: pytest.Config) -> Servers:
    if _SERVERS not in config.stash:
        config.stash[_SERVERS] = Servers()
        config.add_cleanup(config.stash[_SERVERS].close)
    return config.stash[_SERVERS]
