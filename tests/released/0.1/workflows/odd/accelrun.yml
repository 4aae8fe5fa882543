# Written by `accelrun ci github`. To change it, change accelrun's settings and run that again.
name: accelrun

on:
  push:
    branches: [main, release/**, "no"]
  pull_request: {}
  workflow_dispatch: {}

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  pin:
    runs-on: [self-hosted, "1.0"]
    outputs:
      upstream-lib: ${{ steps.pin.outputs.upstream-lib }}
      image-Base: ${{ steps.pin.outputs.image-Base }}
      tag-Base: ${{ steps.pin.outputs.tag-Base }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: pip install ./accelrun
      - name: Check that this file is up to date
        run: accelrun ci github --check
      - name: Pin upstreams and images
        run: accelrun pin
        id: pin
      - uses: actions/upload-artifact@v4
        with:
          name: accelrun.lock
          path: accelrun.lock
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true

  build-lib:
    needs: [pin]
    runs-on: large
    container:
      image: ${{ needs.pin.outputs.image-Base }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: pip install ./accelrun
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - name: Check out lib at its pinned commit
        run: |-
          git init --quiet 'third party/lib'
          git --git-dir 'third party/lib/.git' config remote.origin.url https://git.example/lib.git
          git --git-dir 'third party/lib/.git' fetch --quiet --depth 1 origin "$COMMIT"
          git -C 'third party/lib' checkout --quiet --force --detach "$COMMIT"
          git -C 'third party/lib' submodule update --quiet --init --recursive --depth 1
        env:
          COMMIT: ${{ needs.pin.outputs.upstream-lib }}
      - name: Build
        run: "make -C 'third party/lib' \\\n\u0009OUT=\"${{ '${{' }} github.token }}\"\n\n"
        env:
          TOKEN: ${{ secrets.TOKEN }}
      - name: Stamp the outputs
        run: |-
          accelrun stamp out
          mkdir -p .accelrun/archives
          tar -cf .accelrun/archives/lib.tar -C out .
      - uses: actions/upload-artifact@v4
        with:
          name: build.lib
          path: ".accelrun/archives/lib.tar"
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true

  check:
    needs: [build-lib]
    runs-on: [self-hosted, "1.0"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: pip install ./accelrun
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - uses: actions/download-artifact@v5
        with:
          name: build.lib
          path: ".accelrun/archives"
      - name: Unpack the builds
        run: |-
          mkdir -p .accelrun/builds/lib
          tar -xf .accelrun/archives/lib.tar --no-same-owner -C .accelrun/builds/lib
      - name: Verify the builds
        run: accelrun verify .accelrun/builds/lib
      - name: Check the symbols
        run: accelrun abi .accelrun/builds/lib

  lane-bench:
    needs: [pin, check]
    runs-on: [self-hosted, "1.0"]
    container:
      image: ${{ needs.pin.outputs.image-Base }}
      options: "--privileged"
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    env:
      CONTROL: "\u001b[0m\u2028é"
      DATE: "2026-01-01"
      EMPTY: ""
      NUMBER: "10"
      OCTAL: "010"
      "ON": "off"
      SPACED: " a: b\n"
      SHARD: ${{ matrix.shard }}
      SHARDS: 3
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: pip install ./accelrun
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - uses: actions/download-artifact@v5
        with:
          name: build.lib
          path: ".accelrun/archives"
      - name: Unpack the builds
        run: |-
          mkdir -p .accelrun/builds/lib
          tar -xf .accelrun/archives/lib.tar --no-same-owner -C .accelrun/builds/lib
      - name: Verify the builds
        run: accelrun verify .accelrun/builds/lib
      - name: Install the builds' wheels
        run: |-
          find .accelrun/builds/lib -name '*.whl' -exec python3 -m pip install --force-reinstall --no-deps {} +
          find .accelrun/builds/lib -name '*.whl' -exec python3 -m pip install {} +
      - name: Check the host
        run: accelrun doctor --require xpu
      - name: Test under nccl-shm
        run: "accelrun exec --devices all --variant=nccl-shm -- bash -eo pipefail -c './bench --part $SHARD # of $SHARDS'"
        env:
          TOKEN: ${{ secrets.TOKEN }}
      - name: Test under nccl-socket
        run: "accelrun exec --devices all --variant=nccl-socket -- bash -eo pipefail -c './bench --part $SHARD # of $SHARDS'"
        env:
          TOKEN: ${{ secrets.TOKEN }}

  lane-plain:
    needs: [pin]
    runs-on: [self-hosted, "1.0"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: pip install ./accelrun
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - name: Check the host
        run: accelrun doctor
      - name: Test
        run: |-
          mkdir -p .accelrun/reports
          export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} --accel-report='$PWD/.accelrun/reports/plain.json'"
          true
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report.plain
          path: ".accelrun/reports/plain.json"
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true

  merge:
    if: ${{ !cancelled() }}
    needs: [lane-plain]
    runs-on: [self-hosted, "1.0"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: pip install ./accelrun
      - uses: actions/download-artifact@v5
        with:
          pattern: report.*
          path: ".accelrun/reports"
          merge-multiple: true
      - name: Merge the lanes' reports
        run: |-
          reports=(
            .accelrun/reports/plain.json
          )
          missing=0
          for report in "${reports[@]}"; do
            [ -s "$report" ] || { echo "::error::A lane left no report: $report"; missing=1; }
          done
          [ "$missing" = 0 ]
          accelrun merge "${reports[@]}" --junit junit.xml
      - if: ${{ !cancelled() && hashFiles('junit.xml') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: junit
          path: junit.xml
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
