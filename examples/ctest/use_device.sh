#!/bin/sh
# Stands in for a test that needs its devices to itself. It fails if another test has one.
set -eu
for device in $(echo "${ACCELRUN_DEVICES:?run this under accelrun exec}" | tr , ' '); do
    set -- "$@" flock --nonblock --verbose "${CLAIMS:-/dev/shm}/example-$device"
done
exec "$@" sleep 0.3
