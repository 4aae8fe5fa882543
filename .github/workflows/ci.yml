# Checks each pull request: .ci/run, the slow tests that it leaves out, and the main job on each Python
# and pytest.
name: ci

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # .ci/run takes its tools from Debian, and the tests make hosts of network namespaces.
    container:
      image: rust:1-bookworm
      options: --privileged --init --shm-size 2g
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: apt-get update -qq && apt-get install -qq -y python3-pip
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run

  slow-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - run: sudo apt-get update -qq && sudo apt-get install -qq -y openmpi-bin
      - run: make --keep-going test-slow test-pytest7 PROFILE=dev

  wheel:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - run: make install PROFILE=dev
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist
          if-no-files-found: error

  main-job:
    needs: wheel
    runs-on: ubuntu-latest
    timeout-minutes: 10
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
        pytest: ["7.4", "8", "9"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v5
        with:
          name: wheel
          path: dist
      - run: .ci/matrix "$PYTHON_VERSION" "$PYTEST_VERSION"
        env:
          PYTHON_VERSION: ${{ matrix.python }}
          PYTEST_VERSION: ${{ matrix.pytest }}
