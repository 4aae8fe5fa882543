# Written by `accelrun ci github`. To change it, change accelrun's settings and run that again.
name: accelrun
"on":
  push:
    branches:
      - main
  pull_request: {}
  workflow_dispatch: {}
permissions:
  contents: read
concurrency:
  group: accelrun-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
defaults:
  run:
    shell: bash
jobs:
  pin:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    outputs:
      image-rocm: ${{ steps.pin.outputs.image-rocm }}
      tag-rocm: ${{ steps.pin.outputs.tag-rocm }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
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
      - uses: actions/cache/restore@v4
        with:
          path: .accelrun/history/history.json
          key: accelrun-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: accelrun-history-
      - name: Start a history if there is none
        run: mkdir -p .accelrun/history && touch .accelrun/history/history.json
      - uses: actions/upload-artifact@v4
        with:
          name: history
          path: .accelrun/history/history.json
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
  image-rocm:
    needs: [pin]
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
      packages: write
    outputs:
      image: ${{ steps.image.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build on the pinned base, and push
        run: |-
          image="ghcr.io/${GITHUB_REPOSITORY,,}/${TAG:-rocm:latest}"
          printf %s "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          docker buildx build --push --tag "$image" --file ci/Dockerfile \
            --build-arg BASE_IMAGE="$BASE_IMAGE" --metadata-file "$RUNNER_TEMP/image.json" .
          digest=$(grep -oP '"containerimage.digest": *"\K[^"]+' "$RUNNER_TEMP/image.json")
          echo "image=$image@$digest" >>"$GITHUB_OUTPUT"
        id: image
        env:
          BASE_IMAGE: ${{ needs.pin.outputs.image-rocm }}
          TAG: ${{ needs.pin.outputs.tag-rocm }}
          TOKEN: ${{ github.token }}
  build-mori:
    needs: [pin, image-rocm]
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read
    container:
      image: ${{ needs.image-rocm.outputs.image }}
      credentials:
        username: ${{ github.actor }}
        password: ${{ github.token }}
    env:
      GPU_TARGETS: gfx942;gfx950
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - name: Build
        run: pip wheel --no-deps --no-build-isolation --wheel-dir dist .
      - name: Stamp the outputs
        run: |-
          accelrun stamp dist
          mkdir -p .accelrun/archives
          tar -cf .accelrun/archives/mori.tar -C dist .
      - uses: actions/upload-artifact@v4
        with:
          name: build.mori
          path: .accelrun/archives/mori.tar
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
  check:
    needs: [build-mori]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - uses: actions/download-artifact@v5
        with:
          name: build.mori
          path: .accelrun/archives
      - name: Unpack the builds
        run: |-
          mkdir -p .accelrun/builds/mori
          tar -xf .accelrun/archives/mori.tar --no-same-owner -C .accelrun/builds/mori
      - name: Verify the builds
        run: accelrun verify .accelrun/builds/mori
      - name: Check the symbols
        run: accelrun abi .accelrun/builds/mori
  lane-transports:
    needs: [pin, check, image-rocm]
    runs-on:
      - self-hosted
      - mi300
    timeout-minutes: 120
    permissions:
      contents: read
      packages: read
    container:
      image: ${{ needs.image-rocm.outputs.image }}
      credentials:
        username: ${{ github.actor }}
        password: ${{ github.token }}
      options: --ipc host --device /dev/kfd --device /dev/dri --group-add video --device /dev/infiniband --ulimit memlock=-1
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - uses: actions/download-artifact@v5
        with:
          name: build.mori
          path: .accelrun/archives
      - name: Unpack the builds
        run: |-
          mkdir -p .accelrun/builds/mori
          tar -xf .accelrun/archives/mori.tar --no-same-owner -C .accelrun/builds/mori
      - name: Verify the builds
        run: accelrun verify .accelrun/builds/mori
      - name: Install the builds' wheels
        run: |-
          find .accelrun/builds/mori -name '*.whl' -exec python3 -m pip install --force-reinstall --no-deps {} +
          find .accelrun/builds/mori -name '*.whl' -exec python3 -m pip install {} +
      - uses: actions/download-artifact@v5
        with:
          name: history
          path: .accelrun/history
      - name: Check the host
        run: accelrun doctor --require amd:8 --framework torch
      - uses: actions/cache/restore@v4
        with:
          path: .accelrun/cache
          key: accelrun-cache:transports:${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: "accelrun-cache:transports:"
      - if: ${{ github.run_attempt != 1 }}
        uses: actions/cache/restore@v4
        with:
          path: .accelrun/journals/*.jsonl
          key: accelrun-journal:transports:${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: accelrun-journal:transports:${{ github.run_id }}-
      - name: Test
        run: |-
          mkdir -p .accelrun/reports
          export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} --accel-report='$PWD/.accelrun/reports/transports.{run}.json' --accel-history='$PWD/.accelrun/history/history.json' --accel-cache-dir='$PWD/.accelrun/cache' --accel-resume='$PWD/.accelrun/journals/{start}.jsonl' --accel-require=amd:8 --accel-variant=mori-p2p --accel-variant=mori-sdma --accel-variant=mori-rdma"
          pytest --accel tests/python
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: report.transports
          path: .accelrun/reports
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
      - if: ${{ (failure() || cancelled()) && hashFiles('.accelrun/journals/*.jsonl') != '' }}
        uses: actions/cache/save@v4
        with:
          path: .accelrun/journals/*.jsonl
          key: accelrun-journal:transports:${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && github.event_name != 'pull_request' && hashFiles('.accelrun/cache/accelrun-cache.lock') != '' }}
        uses: actions/cache/save@v4
        with:
          path: .accelrun/cache
          key: accelrun-cache:transports:${{ github.run_id }}-${{ github.run_attempt }}
  merge:
    if: ${{ !cancelled() }}
    needs: [lane-transports]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
      - uses: actions/download-artifact@v5
        with:
          pattern: report.*
          path: .accelrun/reports
          merge-multiple: true
      - name: Check that every lane left a report
        run: |-
          lanes=(transports)
          missing=0
          for lane in "${lanes[@]}"; do
            reports=(.accelrun/reports/"$lane".*.json)
            [ -s "${reports[0]}" ] || { echo "::error::Lane $lane left no report"; missing=1; }
          done
          [ "$missing" = 0 ]
      - uses: actions/download-artifact@v5
        with:
          name: history
          path: .accelrun/history
      - name: Merge the lanes' reports
        run: accelrun merge .accelrun/reports/*.json --junit junit.xml --history .accelrun/history/history.json
      - if: ${{ !cancelled() && hashFiles('junit.xml') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: junit
          path: junit.xml
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
      - if: ${{ !cancelled() && hashFiles('junit.xml') != '' }}
        uses: actions/cache/save@v4
        with:
          path: .accelrun/history/history.json
          key: accelrun-history-${{ github.run_id }}-${{ github.run_attempt }}
