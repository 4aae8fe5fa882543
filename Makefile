# Everything is installed into .venv, and tests and benchmarks use only what is installed there.
PYTHON ?= python3
# Cargo's profile for the wheel. `dev` reuses what the Rust tests compile, but is no use for benchmarks.
PROFILE ?= release
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
SOURCES := Cargo.toml Cargo.lock pyproject.toml \
	$(shell find crates/*/src crates/*/Cargo.toml python -type f -not -name '*.pyc')
OUTER_PYTHON := $(shell command -v $(PYTHON))
OUTER_ACCELRUN = $(shell $(OUTER_PYTHON) -c "from accelrun.shared import binary; print(binary.find())")
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-pytest7 test-plugins lint install compare bench bench-gpu hardware dist test-installs runners stress hard-hosts wheel-table clean

demo: install
	@if accelrun devices --json | grep -q '"state": "absent"'; then \
		echo "No accelerator was found, so the demo runs on a simulated pool."; \
		export ACCELRUN_RIG=nvidia:4:16G; \
	fi; \
	accelrun devices && cd examples/suite && pytest --accel -v

test: install
	cargo test --workspace --locked --quiet
	pytest -n 3
	$(MAKE) --no-print-directory test-pytest7 test-plugins

# What touches pytest's insides, once more under the oldest pytest and pluggy that are supported.
test-pytest7: install
	test -d $(VENV)-pytest7 || $(PYTHON) -m venv $(VENV)-pytest7
	$(VENV)-pytest7/bin/pip install --quiet pytest==7.4.0 pluggy==1.2.0 \
		pytest-cov pytest-rerunfailures pytest-subtests pytest-timeout pytest-xdist
	$(VENV)-pytest7/bin/pip install --quiet --no-deps --force-reinstall dist/*.whl
	$(VENV)-pytest7/bin/pip check
	$(VENV)-pytest7/bin/pytest -n 3 tests/plugins/test_still_pytest.py tests/plugins/test_pytest_releases.py \
		tests/reports/test_resume.py::test_a_teardown_that_the_killed_try_never_came_to_is_not_lost \
		tests/debugging/test_replay.py::test_the_cap_the_variant_and_the_ranks_are_recreated \
		tests/suites/test_variants.py::test_proof_is_found_wherever_it_is_written \
		tests/suites/test_variants.py::test_each_variant_is_selected_and_remembered_by_itself \
		tests/workers/test_forks.py::test_an_id_that_exists_only_on_more_devices_does_not_stop_a_fork \
		tests/workers/test_forks.py::test_workers_share_one_import_and_each_has_its_own_lease

# Other plugins would slow and reorder the other tests, so they have an environment of their own.
# pytest-xdist is in a folder beside it, so that a test can have it or truly lack it.
test-plugins: install $(VENV)-plugins/tools
	$(VENV)-plugins/bin/pip install --quiet --no-deps --force-reinstall dist/*.whl
	PYTHONPATH=$(VENV)-plugins/xdist PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(VENV)-plugins/bin/pytest -p xdist.plugin -n 3 -m 'plugins and not torch' \
		tests/plugins/test_*_plugins.py tests/ranks/test_real_ranks.py

lint: $(VENV)/tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked --quiet -- -D warnings
	ruff format --check .
	ruff check .
	mypy

install: $(VENV)/installed-$(PROFILE)

# A release's files. Zig links against glibc 2.17, whatever this host has, and compiles C for Arm.
TARGETS ?= x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu
dist: $(VENV)/tools
	$(BIN)/pip install --quiet -r requirements-dist.txt
	rm -rf wheelhouse
	for target in $(TARGETS); do \
		test -d "$$(rustc --print target-libdir --target $$target)" || rustup target add $$target || exit; \
		$(BIN)/maturin build --release --zig --compatibility manylinux2014 --target $$target --out wheelhouse || exit; \
	done
	$(BIN)/maturin sdist --out wheelhouse

# The manual's ways to install. They compile for some minutes.
test-installs: install
	pytest -m installs

# Other people's suites must get plain pytest's verdicts. It installs JAX and PyTorch, and takes some minutes.
compare: install
	benches/with_suites.sh pytest -m torch tests/ranks/test_real_ranks.py tests/verdicts/test_session_end.py
	PYTHONPATH=benches benches/with_suites.sh python tests/campaigns/compare.py

# The examples under real Bazel and cargo-nextest. CTest's is part of `test`.
runners: install
	pytest -m runners

# ROWS="exec empty" picks rows, and REPEATS how often each runs.
bench: install
	PYTHONPATH=tests/helpers benches/with_suites.sh python benches/bench.py $(ROWS)

# Run it where `python` has JAX for the GPU, optax 0.2.8, pytest-xdist and this project's wheel.
bench-gpu:
	$(OUTER_PYTHON) benches/bench.py exec-gpu optax-gpu

# Run it in the same place. It checks accelrun's promises on the real devices, and then its verdicts and speed.
hardware:
	$(OUTER_ACCELRUN) selftest --python $(OUTER_PYTHON)
	$(MAKE) --no-print-directory compare bench-gpu

stress: install
	python tests/campaigns/stress.py
	PYTHONPATH=benches python tests/campaigns/stress_forks.py
	python tests/campaigns/resume_kills.py
	pytest -n 4 -m stress tests/campaigns/test_host_kills.py

# Real PyTorch in a collective that hangs, and under real memory limits. It needs the right to make a cgroup.
hard-hosts: install
	PYTHONPATH=$(CURDIR)/tests/standin benches/with_suites.sh python tests/campaigns/hard_hosts.py

# `accelrun abi` must count the missing symbols of published wheels. It downloads about 2.3 GB.
wheel-table: install
	python tests/campaigns/wheel_table.py $(or $(WHEELS),$(or $(TMPDIR),/tmp)/accelrun-wheels)

.PHONY: test-slurm bench-reports bench-scaling picture

# Starts a real Slurm of two nodes in a private network, and stops it again. It takes some minutes.
test-slurm: install
	tests/cluster/with_slurm.sh pytest -v tests/cluster/on_slurm.py
	benches/with_suites.sh tests/cluster/with_slurm.sh pytest -v -m torch tests/cluster/on_slurm.py

bench-reports: install
	for part in merge page memory; do python benches/reports.py $$part || exit; done

bench-scaling:
	cargo run --release --locked --quiet -p accelrun-core --example scaling benches/traces/optax-h100.json

picture: install
	python tests/helpers/picture.py docs/timeline.png

.PHONY: fidelity

# Generated suites must get plain pytest's verdicts. PROGRAMS=FOLDER tests the pytest that is there,
# and ARGS=--resume goes on where a run stopped; ARGS=--help has the rest.
SUITES ?= 1000
SEED ?= 0
JOBS ?= 2
fidelity: $(if $(PROGRAMS),,install)
	PYTHONPATH=tests:tests/standin $(or $(PROGRAMS),$(BIN))/python -m fidelity \
		--suites $(SUITES) --seed $(SEED) --jobs $(JOBS) $(ARGS)

.PHONY: take-turns

# The first release, from git's history. RELEASED=PATH names a binary of it that is built already.
RELEASE_COMMIT := 4fb15b5
RELEASE := target/$(RELEASE_COMMIT)
RELEASED ?= $(RELEASE)/target/release/accelrun

# That release and this tree share one lock folder, and must never share a device.
take-turns: install $(RELEASED)
	python tests/campaigns/take_turns.py $(RELEASED)

$(RELEASE)/Cargo.toml:
	mkdir -p $(RELEASE)
	git archive $(RELEASE_COMMIT) | tar -x -C $(RELEASE)

$(RELEASE)/target/release/accelrun: $(RELEASE)/Cargo.toml
	cargo build --release --locked --quiet --manifest-path $< --target-dir $(RELEASE)/target

$(VENV)/tools: requirements-dev.txt
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

$(VENV)-plugins/tools: requirements-plugins.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet -r $<
	$(@D)/bin/pip install --quiet --no-deps --target $(@D)/xdist 'pytest-xdist>=3.8' execnet
	touch $@

$(VENV)/installed-$(PROFILE): $(VENV)/tools $(SOURCES)
	rm -rf dist $(VENV)/installed-*
	$(BIN)/maturin build --profile $(PROFILE) --quiet --out dist
	$(BIN)/pip install --quiet --no-deps --force-reinstall dist/*.whl
	touch $@

clean:
	rm -rf $(VENV) $(VENV)-* dist wheelhouse target
