#!/bin/sh
# Runs a command in an environment that has the built wheel, JAX, and other people's test suites.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv-suites
if ! cmp -s "$root/benches/requirements.txt" "$venv/requirements.txt"; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet -r "$root/benches/requirements.txt"
    cp "$root/benches/requirements.txt" "$venv/"
fi
"$venv/bin/pip" install --quiet --no-deps --force-reinstall "$root"/dist/*.whl
PATH=$venv/bin:$PATH exec "$@"
