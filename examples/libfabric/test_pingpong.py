"""A libfabric server and client, each on a device of its own, over two providers.

Needs `fi_pingpong` (Debian: libfabric-bin). Without accelerators:

    ACCELRUN_RIG=cpu:2 pytest --accel

The server's control port listens on every address of the host while the test runs.
"""

import errno
import subprocess
import time

import pytest

# -v prints the provider that was opened, which is the variants' proof.
PINGPONG = ["fi_pingpong", "-v", "-e", "rdm", "-I", "10", "-S", "64"]


@pytest.mark.accel(roles={"server": 1, "client": 1}, variants=["fi-tcp", "fi-shm"])
def test_pingpong(accel):
    port = str(accel.ports[0])
    server = subprocess.Popen([*PINGPONG, "-B", port], env=accel.env("server"))
    try:
        while True:
            command = [*PINGPONG, "-P", port, "127.0.0.1"]
            client = subprocess.run(command, env=accel.env("client"), timeout=60)
            # A client that comes before the server listens does not try again by itself.
            if client.returncode != errno.ECONNREFUSED or server.poll() is not None:
                break
            time.sleep(0.05)
        assert (client.returncode, server.wait(60)) == (0, 0)
    finally:
        server.kill()
        server.wait()
