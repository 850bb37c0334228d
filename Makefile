SHELL := bash
.SHELLFLAGS := -euo pipefail -c

# One set of packages and targets for every command, so that cargo compiles each crate once.
ALL := --locked --workspace --all-targets
BIN := $(or $(CARGO_TARGET_DIR),target)
TOOLS := source tests/cluster/tools.sh
HOST := $(shell rustc --print host-tuple)
export STATIC_RUNNER := $(abspath $(BIN))/$(HOST)/release/taskaction-runner
SCRIPTS = $(shell git grep -lE '^\#(!/usr/bin/env bash| shellcheck shell)')

.PHONY: test lint unit simulate scenarios interop build runner release demo bench soak crds

test: lint unit scenarios

lint:
	cargo fmt --all --check
	cargo clippy $(ALL) -- --deny warnings
	$(TOOLS) && need shellcheck && shellcheck --external-sources $(SCRIPTS)
	$(TOOLS) && need ruff && ruff check --no-cache . && ruff format --no-cache --check tests
	$(TOOLS) && need mypy && mypy --strict --ignore-missing-imports --cache-dir=/dev/null examples
	$(TOOLS) && need shellcheck actionlint && actionlint
	$(TOOLS) && need cargo-deny && cargo-deny --locked check --hide-inclusion-graph licenses bans sources

unit: build
	cargo test --locked --workspace --lib --bins

# With 100 fresh seeds, or with SEEDS.
simulate:
	SEEDS="$(or $(SEEDS),$$(shuf -i 100-999999999 -n 100))" cargo test --locked --workspace --lib tests::simulation::the_promises

# `make scenarios ONLY=denial` runs the tests whose names contain that word.
scenarios: build runner
	$(TOOLS) && source tests/release/release.sh && need lua weed && need_prometheus && need_releases && \
	  need_flyte_sdk tests/flyte/requirements.txt && tests/scenarios.sh $(ONLY)

# Against other projects' real programs, from PATH. `ONLY=word` picks files by name.
interop: build runner
	ONLY=$(ONLY) tests/interop/run

build:
	cargo build $(ALL)

# It runs in any image, so even the tests need it static.
runner:
	RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target $(HOST) -p taskaction-runner

release: runner
	cargo build --locked --release --workspace --bins

demo: build
	tests/cluster/run $(BIN)/debug/testbed demo

# A binary fresh from the linker shows some MiB more resident than one that is read from disk.
bench soak: release
	sync && dd if=$(BIN)/release/taskaction-operator iflag=nocache count=0 status=none
ifeq ($(ONLY),flyte)
	$(TOOLS) && need weed && need_flyte_sdk tests/flyte/requirements.txt && \
	  tests/cluster/run tests/interop/flyte-control-plane $(BIN)/release/testbed bench flyte
else ifeq ($(ONLY),kubelet)
	tests/cluster/run $(BIN)/release/testbed bench kubelet
else ifeq ($(ONLY),nodes)
	tests/cluster/run --nodes=3 $(BIN)/release/testbed soak nodes
else
	$(TOOLS) && need_flyte_sdk tests/flyte/requirements.txt && tests/cluster/run --no-node $(BIN)/release/testbed $@ $(ONLY)
endif

crds: build
	$(BIN)/debug/taskaction-operator crd | tee crds/taskactions.yaml >charts/taskaction-operator/files/taskactions.yaml
