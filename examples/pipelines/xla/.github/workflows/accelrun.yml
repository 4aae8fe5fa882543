# Written by `accelrun ci github`. To change it, change accelrun's settings and run that again.
name: accelrun
"on":
  push:
    branches:
      - main
  pull_request: {}
  schedule:
    - cron: 17 3 * * *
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
      image-dev: ${{ steps.pin.outputs.image-dev }}
      tag-dev: ${{ steps.pin.outputs.tag-dev }}
      upstream-torch: ${{ steps.pin.outputs.upstream-torch }}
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
  image-dev:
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
          image="ghcr.io/${GITHUB_REPOSITORY,,}/${TAG:-dev:latest}"
          printf %s "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          docker buildx build --push --tag "$image" --file Dockerfile \
            --build-arg BASE_IMAGE="$BASE_IMAGE" --metadata-file "$RUNNER_TEMP/image.json" .
          digest=$(grep -oP '"containerimage.digest": *"\K[^"]+' "$RUNNER_TEMP/image.json")
          echo "image=$image@$digest" >>"$GITHUB_OUTPUT"
        id: image
        env:
          BASE_IMAGE: ${{ needs.pin.outputs.image-dev }}
          TAG: ${{ needs.pin.outputs.tag-dev }}
          TOKEN: ${{ github.token }}
  build-torch-cpu:
    needs: [pin, image-dev]
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read
    container:
      image: ${{ needs.image-dev.outputs.image }}
      credentials:
        username: ${{ github.actor }}
        password: ${{ github.token }}
    env:
      USE_CUDA: "0"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - name: Check out torch at its pinned commit
        run: |-
          git init --quiet torch
          git --git-dir torch/.git config remote.origin.url https://github.com/pytorch/pytorch.git
          git --git-dir torch/.git fetch --quiet --depth 1 origin "$COMMIT"
          git -C torch checkout --quiet --force --detach "$COMMIT"
          git -C torch submodule update --quiet --init --recursive --depth 1
        env:
          COMMIT: ${{ needs.pin.outputs.upstream-torch }}
      - name: Build
        run: cd torch && pip install -r requirements.txt && python3 setup.py bdist_wheel
      - name: Stamp the outputs
        run: |-
          accelrun stamp torch/dist
          mkdir -p .accelrun/archives
          tar -cf .accelrun/archives/torch-cpu.tar -C torch/dist .
      - uses: actions/upload-artifact@v4
        with:
          name: build.torch-cpu
          path: .accelrun/archives/torch-cpu.tar
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
  build-torch-cuda:
    needs: [pin, image-dev]
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read
    container:
      image: ${{ needs.image-dev.outputs.image }}
      credentials:
        username: ${{ github.actor }}
        password: ${{ github.token }}
    env:
      TORCH_CUDA_ARCH_LIST: "8.6"
      USE_CUDA: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - name: Check out torch at its pinned commit
        run: |-
          git init --quiet torch
          git --git-dir torch/.git config remote.origin.url https://github.com/pytorch/pytorch.git
          git --git-dir torch/.git fetch --quiet --depth 1 origin "$COMMIT"
          git -C torch checkout --quiet --force --detach "$COMMIT"
          git -C torch submodule update --quiet --init --recursive --depth 1
        env:
          COMMIT: ${{ needs.pin.outputs.upstream-torch }}
      - name: Build
        run: cd torch && pip install -r requirements.txt && python3 setup.py bdist_wheel
      - name: Stamp the outputs
        run: |-
          accelrun stamp torch/dist
          mkdir -p .accelrun/archives
          tar -cf .accelrun/archives/torch-cuda.tar -C torch/dist .
      - uses: actions/upload-artifact@v4
        with:
          name: build.torch-cuda
          path: .accelrun/archives/torch-cuda.tar
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
  build-torch-xla:
    needs: [pin, build-torch-cpu, image-dev]
    runs-on: ubuntu-latest
    timeout-minutes: 360
    permissions:
      contents: read
      packages: read
    container:
      image: ${{ needs.image-dev.outputs.image }}
      credentials:
        username: ${{ github.actor }}
        password: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - name: Check out torch at its pinned commit
        run: |-
          git init --quiet torch
          git --git-dir torch/.git config remote.origin.url https://github.com/pytorch/pytorch.git
          git --git-dir torch/.git fetch --quiet --depth 1 origin "$COMMIT"
          git -C torch checkout --quiet --force --detach "$COMMIT"
          git -C torch submodule update --quiet --init --recursive --depth 1
        env:
          COMMIT: ${{ needs.pin.outputs.upstream-torch }}
      - uses: actions/download-artifact@v5
        with:
          name: build.torch-cpu
          path: .accelrun/archives
      - name: Unpack the builds
        run: |-
          mkdir -p .accelrun/builds/torch-cpu
          tar -xf .accelrun/archives/torch-cpu.tar --no-same-owner -C .accelrun/builds/torch-cpu
      - name: Verify the builds
        run: accelrun verify .accelrun/builds/torch-cpu
      - name: Install the builds' wheels
        run: |-
          find .accelrun/builds/torch-cpu -name '*.whl' -exec python3 -m pip install --force-reinstall --no-deps {} +
          find .accelrun/builds/torch-cpu -name '*.whl' -exec python3 -m pip install {} +
      - name: Build
        run: python3 setup.py bdist_wheel
      - name: Stamp the outputs
        run: |-
          accelrun stamp dist
          mkdir -p .accelrun/archives
          tar -cf .accelrun/archives/torch-xla.tar -C dist .
      - uses: actions/upload-artifact@v4
        with:
          name: build.torch-xla
          path: .accelrun/archives/torch-xla.tar
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
  check:
    needs: [build-torch-cpu, build-torch-cuda, build-torch-xla]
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
          name: build.torch-cpu
          path: .accelrun/archives
      - uses: actions/download-artifact@v5
        with:
          name: build.torch-cuda
          path: .accelrun/archives
      - uses: actions/download-artifact@v5
        with:
          name: build.torch-xla
          path: .accelrun/archives
      - name: Unpack the builds
        run: |-
          mkdir -p .accelrun/builds/torch-cpu .accelrun/builds/torch-cuda .accelrun/builds/torch-xla
          tar -xf .accelrun/archives/torch-cpu.tar --no-same-owner -C .accelrun/builds/torch-cpu
          tar -xf .accelrun/archives/torch-cuda.tar --no-same-owner -C .accelrun/builds/torch-cuda
          tar -xf .accelrun/archives/torch-xla.tar --no-same-owner -C .accelrun/builds/torch-xla
      - name: Verify the builds
        run: accelrun verify .accelrun/builds/torch-cpu .accelrun/builds/torch-cuda .accelrun/builds/torch-xla
      - name: Check the symbols
        run: |-
          accelrun abi .accelrun/builds/torch-cpu .accelrun/builds/torch-xla
          accelrun abi .accelrun/builds/torch-cuda .accelrun/builds/torch-xla
  lane-cpu:
    needs: [pin, check, image-dev]
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
      packages: read
    container:
      image: ${{ needs.image-dev.outputs.image }}
      credentials:
        username: ${{ github.actor }}
        password: ${{ github.token }}
      options: --ipc host
    env:
      PJRT_DEVICE: CPU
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
          name: build.torch-cpu
          path: .accelrun/archives
      - uses: actions/download-artifact@v5
        with:
          name: build.torch-xla
          path: .accelrun/archives
      - name: Unpack the builds
        run: |-
          mkdir -p .accelrun/builds/torch-cpu .accelrun/builds/torch-xla
          tar -xf .accelrun/archives/torch-cpu.tar --no-same-owner -C .accelrun/builds/torch-cpu
          tar -xf .accelrun/archives/torch-xla.tar --no-same-owner -C .accelrun/builds/torch-xla
      - name: Verify the builds
        run: accelrun verify .accelrun/builds/torch-cpu .accelrun/builds/torch-xla
      - name: Install the builds' wheels
        run: |-
          find .accelrun/builds/torch-cpu .accelrun/builds/torch-xla -name '*.whl' -exec python3 -m pip install --force-reinstall --no-deps {} +
          find .accelrun/builds/torch-cpu .accelrun/builds/torch-xla -name '*.whl' -exec python3 -m pip install {} +
      - uses: actions/download-artifact@v5
        with:
          name: history
          path: .accelrun/history
      - name: Check the host
        run: accelrun doctor
      - uses: actions/cache/restore@v4
        with:
          path: .accelrun/cache
          key: accelrun-cache:cpu:${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: "accelrun-cache:cpu:"
      - if: ${{ github.run_attempt != 1 }}
        uses: actions/cache/restore@v4
        with:
          path: .accelrun/journals/*.jsonl
          key: accelrun-journal:cpu:${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: accelrun-journal:cpu:${{ github.run_id }}-
      - name: Test
        run: |-
          mkdir -p .accelrun/reports
          export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} --accel-report='$PWD/.accelrun/reports/cpu.{run}.json' --accel-history='$PWD/.accelrun/history/history.json' --accel-cache-dir='$PWD/.accelrun/cache' --accel-resume='$PWD/.accelrun/journals/{start}.jsonl'"
          pytest --accel test
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: report.cpu
          path: .accelrun/reports
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
      - if: ${{ (failure() || cancelled()) && hashFiles('.accelrun/journals/*.jsonl') != '' }}
        uses: actions/cache/save@v4
        with:
          path: .accelrun/journals/*.jsonl
          key: accelrun-journal:cpu:${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && github.event_name != 'pull_request' && hashFiles('.accelrun/cache/accelrun-cache.lock') != '' }}
        uses: actions/cache/save@v4
        with:
          path: .accelrun/cache
          key: accelrun-cache:cpu:${{ github.run_id }}-${{ github.run_attempt }}
  lane-cuda:
    needs: [pin, check, image-dev]
    runs-on:
      - self-hosted
      - gpu
    timeout-minutes: 90
    permissions:
      contents: read
      packages: read
    container:
      image: ${{ needs.image-dev.outputs.image }}
      credentials:
        username: ${{ github.actor }}
        password: ${{ github.token }}
      options: --ipc host --gpus all
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    env:
      PJRT_DEVICE: CUDA
      SHARD: ${{ matrix.shard }}
      SHARDS: 2
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install accelrun
        run: python3 -m pip install ./tools/accelrun-*.whl
      - uses: actions/download-artifact@v5
        with:
          name: accelrun.lock
      - name: Check out torch at its pinned commit
        run: |-
          git init --quiet torch
          git --git-dir torch/.git config remote.origin.url https://github.com/pytorch/pytorch.git
          git --git-dir torch/.git fetch --quiet --depth 1 origin "$COMMIT"
          git -C torch checkout --quiet --force --detach "$COMMIT"
          git -C torch submodule update --quiet --init --recursive --depth 1
        env:
          COMMIT: ${{ needs.pin.outputs.upstream-torch }}
      - uses: actions/download-artifact@v5
        with:
          name: build.torch-cuda
          path: .accelrun/archives
      - uses: actions/download-artifact@v5
        with:
          name: build.torch-xla
          path: .accelrun/archives
      - name: Unpack the builds
        run: |-
          mkdir -p .accelrun/builds/torch-cuda .accelrun/builds/torch-xla
          tar -xf .accelrun/archives/torch-cuda.tar --no-same-owner -C .accelrun/builds/torch-cuda
          tar -xf .accelrun/archives/torch-xla.tar --no-same-owner -C .accelrun/builds/torch-xla
      - name: Verify the builds
        run: accelrun verify .accelrun/builds/torch-cuda .accelrun/builds/torch-xla
      - name: Install the builds' wheels
        run: |-
          find .accelrun/builds/torch-cuda .accelrun/builds/torch-xla -name '*.whl' -exec python3 -m pip install --force-reinstall --no-deps {} +
          find .accelrun/builds/torch-cuda .accelrun/builds/torch-xla -name '*.whl' -exec python3 -m pip install {} +
      - uses: actions/download-artifact@v5
        with:
          name: history
          path: .accelrun/history
      - name: Check the host
        run: accelrun doctor --require nvidia:2 --framework torch --framework torch_xla
      - uses: actions/cache/restore@v4
        with:
          path: .accelrun/cache
          key: accelrun-cache:cuda.${{ matrix.shard }}:${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: "accelrun-cache:cuda.${{ matrix.shard }}:"
      - if: ${{ github.run_attempt != 1 }}
        uses: actions/cache/restore@v4
        with:
          path: .accelrun/journals/*.jsonl
          key: accelrun-journal:cuda.${{ matrix.shard }}:${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: accelrun-journal:cuda.${{ matrix.shard }}:${{ github.run_id }}-
      - name: Test
        run: |-
          mkdir -p .accelrun/reports
          export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} --accel-report='$PWD/.accelrun/reports/cuda.$SHARD.{run}.json' --accel-history='$PWD/.accelrun/history/history.json' --accel-cache-dir='$PWD/.accelrun/cache' --accel-resume='$PWD/.accelrun/journals/{start}.jsonl' --accel-shard=$SHARD/$SHARDS --accel-require=nvidia:2"
          pytest --accel -m accel test
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: report.cuda.${{ matrix.shard }}
          path: .accelrun/reports
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
      - if: ${{ (failure() || cancelled()) && hashFiles('.accelrun/journals/*.jsonl') != '' }}
        uses: actions/cache/save@v4
        with:
          path: .accelrun/journals/*.jsonl
          key: accelrun-journal:cuda.${{ matrix.shard }}:${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() && github.event_name != 'pull_request' && hashFiles('.accelrun/cache/accelrun-cache.lock') != '' }}
        uses: actions/cache/save@v4
        with:
          path: .accelrun/cache
          key: accelrun-cache:cuda.${{ matrix.shard }}:${{ github.run_id }}-${{ github.run_attempt }}
  merge:
    if: ${{ !cancelled() }}
    needs: [lane-cpu, lane-cuda]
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
          lanes=(cpu cuda.1 cuda.2)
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
