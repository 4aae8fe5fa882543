"""A libfabric server and client, each on a device of its own: on one host, and on two.

Needs `fi_pingpong` (Debian: libfabric-bin). Without accelerators:

    ACCELRUN_RIG=cpu:2 pytest --accel
    ACCELRUN_RIG=cpu:2 pytest --accel --accel-hosts THIS,OTHER

The server's control port listens on every address of its host while the test runs.
"""

import errno
import time

import pytest

ROLES = {"server": 1, "client": 1}
# -v prints the provider that was opened, which is the variants' proof.
PINGPONG = ["fi_pingpong", "-v", "-e", "rdm", "-I", "10", "-S", "64"]


def pingpong(accel):
    port = str(accel.ports[0])
    server = accel.popen("server", [*PINGPONG, "-B", port])
    while True:
        status = accel.popen("client", [*PINGPONG, "-P", port, accel.host("server")]).wait(60)
        # A client that comes before the server listens does not try again by itself.
        if status != errno.ECONNREFUSED or server.poll() is not None:
            break
        time.sleep(0.05)
    assert (status, server.wait(60)) == (0, 0)


@pytest.mark.accel(roles=ROLES, variants=["fi-tcp", "fi-shm"])
def test_on_one_host(accel):
    pingpong(accel)


@pytest.mark.accel(roles=ROLES, hosts=2, variants=["fi-tcp"])
def test_on_two_hosts(accel):
    pingpong(accel)
