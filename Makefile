# `make help` lists the targets, from the comments that begin with ## below.
# Everything is installed into .venv, and tests and benchmarks use only what is installed there.

PYTHON ?= python3
# Cargo's profile for the wheel. `dev` reuses what the Rust tests compile, but is no use for benchmarks.
PROFILE ?= release
# How many of pytest's tests run at once.
TEST_JOBS ?= 3

VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
SOURCES := Cargo.toml Cargo.lock pyproject.toml \
	$(shell find crates/*/src crates/*/Cargo.toml python -type f -not -name '*.pyc')
# The Python that is on PATH before .venv is put there, and the binary that is installed with it.
OUTER_PYTHON := $(shell command -v $(PYTHON))
OUTER_ACCELRUN = $(shell $(OUTER_PYTHON) -c "from accelrun.shared import binary; print(binary.find())")
export PATH := $(BIN):$(PATH)

# Most modules of the installed tools are never imported, so Python compiles each on its first use.
INSTALL_TOOLS := pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
INSTALL_WHEEL := pip install --quiet --no-deps --force-reinstall dist/*.whl
PYTEST_WITH_PLUGINS = PYTHONPATH=$(VENV)-plugins/xdist PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
	$(VENV)-plugins/bin/pytest -p xdist.plugin -n $(TEST_JOBS) tests/plugins/test_*_plugins.py

##@ Getting started
.PHONY: demo install help clean

demo: install ## Run the example suite, on a simulated pool if there is no accelerator (the default)
	@if accelrun devices --json | grep -q '"state": "absent"'; then \
		echo "No accelerator was found, so the demo runs on a simulated pool."; \
		export ACCELRUN_RIG=nvidia:4:16G; \
	fi; \
	accelrun devices && cd examples/suite && pytest --accel -v

install: $(VENV)/installed-$(PROFILE) ## Build the wheel, and install it into .venv; PROFILE=dev compiles faster

help: ## List these targets
	@awk -F ':.*## ' '/^##@ / { printf "%s%s\n", gap, substr($$0, 5); gap = "\n" } \
		/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

clean: ## Remove all that was built or installed
	rm -rf $(VENV) $(VENV)-* dist wheelhouse target

##@ Checks for every change
.PHONY: test test-rust test-python test-plugins test-slow test-pytest7 test-matrix lint clippy lint-rest licences docs

test: install ## Run the three test targets below
	$(MAKE) --no-print-directory test-rust test-python
	@if $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))'; \
	then $(MAKE) --no-print-directory test-plugins; \
	else echo "test-plugins is left out: the plugins' supported releases need Python 3.11."; fi

test-rust: ## Run the crates' tests
	cargo test --workspace --locked --quiet

test-python: install ## Run the suite in tests/ against the installed wheel
	pytest -n $(TEST_JOBS)

test-plugins: install $(VENV)-plugins/tools ## Test with other projects' pytest plugins, and with real MPI and JAX
	$(VENV)-plugins/bin/$(INSTALL_WHEEL)
	$(PYTEST_WITH_PLUGINS) -m 'plugins and not torch and not slow' tests/ranks/test_real_ranks.py

test-slow: install $(VENV)-plugins/tools ## Run the tests that are marked slow, which `make test` leaves out
	pytest -n $(TEST_JOBS) -m 'slow and not plugins'
	$(VENV)-plugins/bin/$(INSTALL_WHEEL)
	$(PYTEST_WITH_PLUGINS) -m 'slow and plugins and not torch'

test-pytest7: install $(VENV)-pytest7/tools ## Test what touches pytest's insides under the oldest supported pytest
	$(VENV)-pytest7/bin/$(INSTALL_WHEEL)
	$(VENV)-pytest7/bin/pip check
	$(VENV)-pytest7/bin/pytest -n $(TEST_JOBS) \
		tests/plugins/test_still_pytest.py tests/plugins/test_pytest_releases.py \
		tests/reports/test_resume.py::test_a_teardown_that_the_killed_try_never_came_to_is_not_lost \
		tests/debugging/test_replay.py::test_the_cap_the_variant_and_the_ranks_are_recreated \
		tests/suites/test_variants.py::test_proof_is_found_wherever_it_is_written \
		tests/suites/test_variants.py::test_each_variant_is_selected_and_remembered_by_itself \
		tests/workers/test_forks.py::test_an_id_that_exists_only_on_more_devices_does_not_stop_a_fork \
		tests/workers/test_forks.py::test_workers_share_one_import_and_each_has_its_own_lease

test-matrix: install ## Run the example suite on each supported Python and pytest
	.ci/matrix

lint: clippy lint-rest ## Run the two lint targets below

clippy: ## Run clippy
	cargo clippy --workspace --all-targets --locked --quiet -- -D warnings

lint-rest: $(VENV)/tools ## Run rustfmt, ruff and mypy
	cargo fmt --all --check
	ruff format --check .
	ruff check .
	mypy

licences: ## Check the crates' licences with cargo-deny, which .ci/tools fetches
	PATH="$(CURDIR)/.venv-ci/bin:$$PATH" cargo-deny check licenses

docs: $(VENV)/docs-tools ## Build the manual's site, and fail on any warning
	mkdocs build --strict

##@ Generated files
.PHONY: snapshots schema picture dist

snapshots: install ## Rewrite the snapshots of what users read, in tests/output
	pytest --snapshot-update tests/output

schema: ## Rewrite the settings' JSON schema
	UPDATE_SCHEMA=1 cargo test -p accelrun-core --lib schema

picture: install ## Retake the README's picture of the timeline
	python tests/helpers/picture.py docs/ci/timeline.png

# Zig links against glibc 2.17, whatever this host has, and compiles C for Arm.
TARGETS ?= x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu
dist: $(VENV)/tools ## Build a release's wheels and source archive in wheelhouse/
	$(BIN)/pip install --quiet -r requirements-dist.txt
	rm -rf wheelhouse
	for target in $(TARGETS); do \
		test -d "$$(rustc --print target-libdir --target $$target)" || rustup target add $$target || exit; \
		$(BIN)/maturin build --release --zig --compatibility manylinux2014 --target $$target --out wheelhouse || exit; \
	done
	$(BIN)/maturin sdist --out wheelhouse

##@ Long checks, run by hand
.PHONY: fidelity compare stress take-turns hard-hosts wheel-table test-installs test-slurm runners test-gpu hardware

# PROGRAMS=FOLDER tests the pytest that is there, and ARGS=--resume goes on where a run stopped.
SUITES ?= 1000
SEED ?= 0
JOBS ?= 2
fidelity: $(if $(PROGRAMS),,install) ## Check generated suites against plain pytest; ARGS=--help has the options
	PYTHONPATH=tests:tests/standin $(or $(PROGRAMS),$(BIN))/python -m fidelity \
		--suites $(SUITES) --seed $(SEED) --jobs $(JOBS) $(ARGS)

compare: install ## Check other projects' suites against plain pytest; installs JAX and PyTorch
	benches/with_suites.sh pytest -m torch tests/ranks/test_real_ranks.py tests/verdicts/test_session_end.py
	PYTHONPATH=benches benches/with_suites.sh python tests/campaigns/compare.py

stress: install ## Kill and stop leases, workers, runs and hosts at random; LEASES=N shortens it
	python tests/campaigns/stress.py
	PYTHONPATH=benches python tests/campaigns/stress_forks.py
	python tests/campaigns/resume_kills.py
	pytest -n 4 -m stress tests/campaigns/test_host_kills.py

# The first release is built from git's history, unless RELEASED=PATH names a binary of it.
RELEASE_COMMIT := 4fb15b5
RELEASE := target/$(RELEASE_COMMIT)
RELEASED ?= $(RELEASE)/target/release/accelrun
take-turns: install $(RELEASED) ## Check that the first release and this tree never share a device
	python tests/campaigns/take_turns.py $(RELEASED)

hard-hosts: install ## Check real PyTorch in a hung collective and under memory limits; makes cgroups
	PYTHONPATH=$(CURDIR)/tests/standin benches/with_suites.sh python tests/campaigns/hard_hosts.py

wheel-table: install ## Check `accelrun abi` on published wheels; downloads about 2.3 GB
	python tests/campaigns/wheel_table.py $(or $(WHEELS),$(or $(TMPDIR),/tmp)/accelrun-wheels)

test-installs: install ## Try each of the manual's ways to install; compiles several times
	pytest -m installs

test-slurm: install ## Test on a real Slurm of two nodes, started in a private network
	tests/cluster/with_slurm.sh pytest -v tests/cluster/on_slurm.py
	benches/with_suites.sh tests/cluster/with_slurm.sh pytest -v -m torch tests/cluster/on_slurm.py

runners: install ## Run the examples under real Bazel and cargo-nextest
	pytest -m runners

# Run it where `python` has PyTorch, JAX and CuPy for the GPU, and this project's wheel.
test-gpu: ## Test with real frameworks on an idle NVIDIA GPU, which it fills
	$(OUTER_PYTHON) -m pytest -m gpu tests/gpu

hardware: ## On real devices, run `accelrun selftest`, then compare, test-gpu and bench-gpu
	$(OUTER_ACCELRUN) selftest --python $(OUTER_PYTHON)
	$(MAKE) --no-print-directory compare test-gpu bench-gpu

##@ Benchmarks
.PHONY: bench bench-gpu bench-reports bench-scaling

bench: install ## Time accelrun against its peers; ROWS="exec empty" picks rows, REPEATS=N sets the runs
	PYTHONPATH=tests/helpers benches/with_suites.sh python benches/bench.py $(ROWS)

# Run it where `python` has JAX for the GPU, optax 0.2.8, pytest-xdist and this project's wheel.
bench-gpu: ## Time the rows that need a real GPU
	$(OUTER_PYTHON) benches/bench.py exec-gpu optax-gpu

bench-reports: install ## Time `accelrun merge` and the page on large reports
	for part in merge page memory; do python benches/reports.py $$part || exit; done

bench-scaling: ## Simulate the scheduler on 1 to 1,000 devices, from a recorded trace
	cargo run --release --locked --quiet -p accelrun-core --example scaling benches/traces/optax-h100.json

# What the targets above depend on. The empty files record when an environment was last filled.

$(VENV)/tools: requirements-dev.txt
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/$(INSTALL_TOOLS) -r $<
	touch $@

$(VENV)/docs-tools: requirements-docs.txt $(VENV)/tools
	$(BIN)/$(INSTALL_TOOLS) -r $<
	touch $@

$(VENV)/installed-$(PROFILE): $(VENV)/tools $(SOURCES)
	rm -rf dist $(VENV)/installed-*
	$(BIN)/maturin build --profile $(PROFILE) --quiet --out dist
	$(BIN)/$(INSTALL_WHEEL)
	touch $@

$(VENV)-pytest7/tools: Makefile
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(@D)/bin/$(INSTALL_TOOLS) pytest==7.4.0 pluggy==1.2.0 \
		pytest-cov pytest-rerunfailures pytest-subtests pytest-timeout pytest-xdist
	touch $@

# Other plugins would slow and reorder the other tests, so they have an environment of their own.
# pytest-xdist is in a folder beside it, so that a test can have it or truly lack it.
$(VENV)-plugins/tools: requirements-plugins.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/$(INSTALL_TOOLS) -r $<
	$(@D)/bin/$(INSTALL_TOOLS) --no-deps --target $(@D)/xdist 'pytest-xdist>=3.8' execnet
	touch $@

$(RELEASE)/Cargo.toml:
	mkdir -p $(RELEASE)
	git archive $(RELEASE_COMMIT) | tar -x -C $(RELEASE)

$(RELEASE)/target/release/accelrun: $(RELEASE)/Cargo.toml
	cargo build --release --locked --quiet --manifest-path $< --target-dir $(RELEASE)/target
