"""Imports some modules, and then runs each script that it is sent in a fork of itself.

A command's own interpreter runs this file, so it uses only the standard library.
"""

import builtins
import contextlib
import gc
import importlib.machinery
import json
import os
import signal
import socket
import sys
import time
import types
import warnings

_HAS_FOLDER = not getattr(sys.flags, "safe_path", False)
#: Forks would share a temporary file, and the first to end would remove it.
_SHARED = ("tempfile.mkdtemp", "tempfile.mkstemp")


def _fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return os.fork()


def _has_child() -> bool:
    """Whether a child is left. One that has been reaped, as PyTorch's `ldconfig` is, is not."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _load(modules: "list[str]") -> "bytes | None":
    """Imports the modules, and returns their output, or None if it is now unsafe to fork."""
    output = os.memfd_create("output")
    os.dup2(output, 1)
    os.dup2(output, 2)
    descriptors, events = len(os.listdir("/proc/self/fd")), set()
    sys.addaudithook(lambda event, _: events.add(event) if event in _SHARED else None)
    for name in modules:
        __import__(name)
    if events or _has_child() or len(os.listdir("/proc/self/fd")) > descriptors:
        return None
    sys.stdout.flush()
    sys.stderr.flush()
    # A pool that is made to survive a fork, as OpenBLAS's is, ends its threads for one.
    if _fork() == 0:
        os._exit(0)
    os.wait()
    time.sleep(0.01)
    if len(os.listdir("/proc/self/task")) > 1:
        return None
    return os.pread(output, os.fstat(output).st_size, 0)


def _serve(worker: socket.socket, written: bytes) -> "list[str]":
    """Forks for each request. Returns only in the forks, with the script's arguments."""
    while request := worker.recv(1 << 18):
        (pipe,) = socket.recv_fds(worker, 1, 1)[1]
        if (pid := _fork()) == 0:
            os.setpgid(0, 0)
            worker.close()
            os.dup2(pipe, 1)
            os.dup2(pipe, 2)
            os.close(pipe)
            sys.stderr.buffer.write(written)
            sys.stderr.flush()
            return list(json.loads(request))
        os.close(pipe)
        # Until the script is reaped, its pid cannot name another process group.
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        worker.send(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])).encode())
    os._exit(0)


def _seed_anew() -> None:
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _run(arguments: "list[str]") -> None:
    """Runs a script as the interpreter would. `runpy` takes its module away before the exit."""
    path = os.path.join(os.getcwd(), arguments[0])
    sys.argv = arguments
    sys.orig_argv = [*getattr(sys, "orig_argv", [sys.executable])[:1], *arguments]
    sys.path[:0] = [os.path.dirname(os.path.realpath(path))] * _HAS_FOLDER
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(script).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(script))
    except Exception as error:
        own = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(own), own)
        sys.exit(1)


def main() -> None:
    worker = socket.socket(fileno=int(sys.argv[1]))
    worker.setblocking(True)
    # Each script's own folder takes the place of this file's.
    del sys.path[: int(_HAS_FOLDER)]
    if (written := _load(sys.argv[2:])) is None:
        os._exit(0)
    # A fork's garbage collector would otherwise write to all these pages, and copy them.
    gc.freeze()
    loaded = {name.partition(".")[0] for name in sys.modules} - {"__main__"}
    worker.send(" ".join(loaded).encode())
    arguments = _serve(worker, written)
    _seed_anew()
    _run(arguments)


if __name__ == "__main__":
    main()
