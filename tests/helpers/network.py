"""Several hosts on this machine: namespaces on a private bridge, each with a real sshd.

The hosts share the project's folder. Each has a lock folder and a temporary folder of its own,
and cannot see the others'.
"""

import contextlib
import copy
import os
import shutil
import signal
import subprocess
from pathlib import Path

from lab import REPOSITORY, alive, require, wait_for

NAMES = "abcd"
_SEARCHED = f"{REPOSITORY}/.venv-ci/bin:/usr/sbin:{os.environ['PATH']}"
_HOLD = ("sh", "-c", "echo; exec sleep 86400")


def address(host):
    return f"10.77.0.{NAMES.index(host) + 1}"


def _command_line(pid):
    return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")


class Network:
    """`network["a"]` is the lab as a user on that host has it."""

    def __init__(self, lab, count=2):
        sshd = shutil.which("sshd", path=_SEARCHED)
        require(sshd and shutil.which("ssh") and os.geteuid() == 0, "OpenSSH, and to be root")
        require(shutil.which("ip"), "iproute2")
        self.hosts = list(NAMES[:count])
        self._lab, self._folder = lab, lab.home / "network"
        self._holders, self._servers = {}, {}
        self._write_files()
        self._holders["switch"] = self._hold("--net")
        self.on("switch", "ip link add bridge type bridge && ip link set bridge up")
        for host in self.hosts:
            self._add(host, os.path.realpath(sshd))
        for host in self.hosts:
            wait_for((self._folder / f"{host}.pid").exists)

    def __getitem__(self, host):
        lab = copy.copy(self._lab)
        lab.prefix = (*self._enter(host), f"--wd={lab.project}")
        lab.env = {**lab.env, **self._own_variables(host)}
        return lab

    def flag(self, *hosts):
        return f"--accel-hosts={','.join(hosts or self.hosts)}"

    def on(self, host, line):
        subprocess.run([*self._enter(host), "sh", "-ec", line], check=True)

    def overlay(self, host, path, text):
        """Gives one host other contents for a file."""
        own = self._folder / f"{host}-{Path(path).name}"
        own.write_text(text)
        shutil.copymode(path, own)
        self.on(host, f"mount --bind {own} {path}")

    def log_in_with(self, host, line):
        """A line for the start-up file of that host's shell."""
        with open(self._folder / ".bashrc", "a") as file:
            file.write(f'if [ "$HOSTNAME" = {host} ]; then {line}; fi\n')

    def cut(self, host):
        self.on("switch", f"ip link set to-{host} down")

    def mend(self, host):
        self.on("switch", f"ip link set to-{host} up")

    def processes(self, host):
        """The command line of each by its pid, but for the host's own and its sshd's."""
        holder = self._holders[host].pid
        found, namespace = {}, os.readlink(f"/proc/{holder}/ns/net")
        for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
            with contextlib.suppress(OSError):
                if pid != holder and os.readlink(f"/proc/{pid}/ns/net") == namespace and alive(pid):
                    found[pid] = _command_line(pid)
        return found

    def left_behind(self):
        lines = (line for host in self.hosts for line in self.processes(host).values())
        return [line for line in lines if not line.startswith("sshd")]

    def kill(self, host, words, number=signal.SIGKILL):
        """The host's processes that have `words` in their command lines. Says if there was one."""
        found = [pid for pid, line in self.processes(host).items() if words in line]
        for pid in found:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return bool(found)

    def is_clean(self):
        return not self.left_behind() and all(self[host].all_free() for host in self.hosts)

    def close(self):
        for host in self._servers:
            self.kill(host, "")
        for process in (*self._servers.values(), *self._holders.values()):
            process.kill()
            process.wait()

    def _hold(self, *namespaces):
        holder = subprocess.Popen(["unshare", *namespaces, *_HOLD], stdout=subprocess.PIPE)
        with holder.stdout:
            require(holder.stdout.readline(), "namespaces")
        return holder

    def _enter(self, host):
        others = [] if host == "switch" else ["--uts", "--mount"]
        return ["nsenter", f"--target={self._holders[host].pid}", "--net", *others]

    def _own_variables(self, host):
        return {"ACCELRUN_LOCK_DIR": f"/run/locks-{host}", "TMPDIR": f"/run/tmp-{host}"}

    def _write_files(self):
        folder = self._folder
        (folder / ".ssh").mkdir(parents=True)
        key = folder / ".ssh" / "id_ed25519"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        shutil.copy(f"{key}.pub", folder / ".ssh" / "authorized_keys")
        options = "StrictHostKeyChecking no\nLogLevel ERROR\nKexAlgorithms curve25519-sha256\n"
        (folder / ".ssh" / "config").write_text(options)
        (folder / "passwd").write_text(f"root:*:0:0::{folder}:/bin/bash\nsshd:*:99:99::/run:/\n")
        names = "".join(f"{address(host)} {host}\n" for host in NAMES)
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")

    def _add(self, host, sshd):
        folder, own = self._folder, self._own_variables(host)
        holder = self._holders[host] = self._hold("--net", "--uts", "--mount")
        self.on(
            "switch",
            f"ip link add to-{host} type veth peer name eth0 netns {holder.pid}\n"
            f"ip link set to-{host} master bridge up",
        )
        self.on(
            host,
            f"hostname {host}; ip link set lo up; ip link set eth0 up\n"
            f"ip address add {address(host)}/24 dev eth0\n"
            f"mount --bind {folder}/hosts /etc/hosts; mount --bind {folder}/passwd /etc/passwd\n"
            f"mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd {own['TMPDIR']}",
        )
        options = [
            f"ListenAddress={address(host)}",
            f"HostKey={folder}/.ssh/id_ed25519",
            f"PidFile={folder}/{host}.pid",
            "StrictModes=no",
            "SetEnv=" + " ".join(f"{name}={value}" for name, value in own.items()),
        ]
        command = [sshd, "-D", "-f", os.devnull, "-E", f"{folder}/{host}.log"]
        command += [f"-o{option}" for option in options]
        self._servers[host] = subprocess.Popen([*self._enter(host), *command])
