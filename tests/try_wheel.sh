#!/usr/bin/env bash
# Installs this system's wheel from the folder $1, as a user would, and runs the demo with it.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/venv"
export PATH=$scratch/venv/bin:$PATH
pip install --quiet pytest
pip install --quiet --no-index --only-binary=:all: --find-links "$1" accelrun
python -c 'import os, platform; print(platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))'

cp -r "$repository/examples/suite" "$scratch/suite"
cd "$scratch/suite"
export ACCELRUN_RIG=nvidia:4:16G
accelrun devices
accelrun exec --devices 2 -- printenv CUDA_VISIBLE_DEVICES
pytest --accel
