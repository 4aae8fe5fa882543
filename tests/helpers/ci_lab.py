"""What the tests of the CI chain are run against: git repositories, servers and compiled wheels."""

import contextlib
import hashlib
import http.server
import json
import os
import re
import shutil
import subprocess
import threading
import urllib.request
import zipfile

import pytest
from lab import REPOSITORY, wait_for

TOOLS = REPOSITORY / ".venv-ci"
TOOL_PATH = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


def needed(found, what):
    """A laptop may lack a tool. CI may not."""
    if not found:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"needs {what}; see .ci/tools")
    return found


def tool(name):
    return needed(shutil.which(name, path=TOOL_PATH), name)


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = [tool("git"), "-C", folder, *who, *arguments]
    return subprocess.check_output(command, env=env, text=True).strip()


class Upstream:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        git(path, "init", "-q", "-b", "main")
        self.first = self.move()

    def move(self):
        git(self.path, "commit", "-q", "--allow-empty", "-m", "move")
        return git(self.path, "rev-parse", "HEAD")

    def settings(self, ref="main", name="torch"):
        return f"[upstreams.{name}]\ngit = {json.dumps(str(self.path))}\nref = {json.dumps(ref)}\n"


def digest(body):
    return "sha256:" + hashlib.sha256(body).hexdigest()


class Registry:
    """A real registry server, on a port of the loopback address that the kernel chose."""

    def __init__(self, folder, name="plain", tls=None, **more):
        config = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(folder / "images")}},
            "http": {"addr": "127.0.0.1:0", **({"tls": tls} if tls else {})},
            **more,
        }
        (folder / f"{name}.yml").write_text(json.dumps(config))
        log = folder / f"{name}.log"
        with open(log, "w") as out:
            command = [tool("docker-registry"), "serve", folder / f"{name}.yml"]
            self.process = subprocess.Popen(command, stdout=out, stderr=out)

        def address():
            assert self.process.poll() is None, log.read_text()
            return re.search(r"listening on (127\.0\.0\.1:\d+)\D", log.read_text())

        self.host = wait_for(address)[1]

    def close(self):
        self.process.kill()
        self.process.wait()

    def _send(self, method, url, body=b"", kind="application/octet-stream"):
        request = urllib.request.Request(url, body, {"Content-Type": kind}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.headers

    def _put(self, repository, tag, kind, **fields):
        body = json.dumps({"schemaVersion": 2, "mediaType": kind, **fields}).encode()
        self._send("PUT", f"http://{self.host}/v2/{repository}/manifests/{tag}", body, kind)
        return {"mediaType": kind, "digest": digest(body), "size": len(body)}

    def push(self, repository, tag):
        blob = json.dumps({"tag": tag}).encode()
        place = self._send("POST", f"http://{self.host}/v2/{repository}/blobs/uploads/")["Location"]
        self._send("PUT", f"{place}&digest={digest(blob)}", blob)
        kind = "application/vnd.oci.image.config.v1+json"
        config = {"mediaType": kind, "digest": digest(blob), "size": len(blob)}
        return self._put(repository, tag, MANIFEST, config=config, layers=[])

    def push_index(self, repository, tag):
        manifests = [
            {**self.push(repository, arch), "platform": {"os": "linux", "architecture": arch}}
            for arch in ("amd64", "arm64")
        ]
        return self._put(repository, tag, INDEX, manifests=manifests)


@contextlib.contextmanager
def server(answer):
    """Serves what `answer` gives for a request: a status, headers and a body. Yields the host."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self):
            # A client tries TLS first, and would wait for an answer to its greeting.
            if self.rfile.peek(1)[:1] != b"\x16":
                super().handle()

        def respond(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_CONNECT = respond

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{running.server_port}"
        finally:
            running.shutdown()


def library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [tool("g++"), "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path]
    command += ["-xc++", "-", "-xnone", "-Wl,--no-as-needed", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def wheel(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, body in members.items():
            archive.writestr(name, body.read_bytes() if hasattr(body, "read_bytes") else body)
    return path
