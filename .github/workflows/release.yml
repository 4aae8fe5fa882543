# A tag such as v0.3.0 publishes to PyPI. Started by hand, it only builds the files and tries them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: make test-installs
      - run: make dist
      - name: The tag names the version
        if: github.ref_type == 'tag'
        run: test -f "wheelhouse/accelrun-${GITHUB_REF_NAME#v}.tar.gz"
      - name: The sdist builds
        run: .venv/bin/pip wheel --no-deps --wheel-dir "$RUNNER_TEMP" wheelhouse/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: wheelhouse
          path: wheelhouse
          if-no-files-found: error

  try:
    needs: build
    strategy:
      matrix:
        include:
          - {runner: ubuntu-latest, machine: x86_64}
          - {runner: ubuntu-24.04-arm, machine: aarch64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: wheelhouse
          path: wheelhouse
      # The actions above cannot run under glibc 2.17, so only this step is in the container.
      - name: The demo runs under glibc 2.17
        env:
          IMAGE: quay.io/pypa/manylinux2014_${{ matrix.machine }}
        run: >-
          docker run --rm --volume "$PWD:/source:ro" --env PYTHON=python3.10 "$IMAGE"
          /source/tests/try_wheel.sh /source/wheelhouse

  publish:
    if: github.ref_type == 'tag' && github.event_name == 'push'
    needs: try
    runs-on: ubuntu-latest
    timeout-minutes: 15
    # PyPI must list this workflow and this environment as a trusted publisher.
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: wheelhouse
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
