# Every cargo command names the whole workspace, so that all share one build of the dependencies.
CARGO_FLAGS := --workspace --locked
CARGO_TARGET_DIR ?= target
BIN := $(CARGO_TARGET_DIR)/debug

.PHONY: help demo test test-quick fixtures bench conformance soak image generate lint lint-rust lint-scripts lint-go

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: ## Export a Service between two local clusters. KEEP=1 leaves them running
	cargo build $(CARGO_FLAGS) --bin cloudmap-mcs --bin lab-demo
	@$(BIN)/lab-demo

test: ## Run the tests. ARGS filters them by name; LAB_NODES=1 adds those with real pods (root, Go)
	hack/test.sh $(ARGS)

test-quick: ## Run the tests that need no API server. ARGS filters them by name
	hack/test.sh --quick $(ARGS)

VERSION = $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
fixtures: ## Capture what this version stores and offers in tests/releases, for its release
	cargo build $(CARGO_FLAGS) --bin cloudmap-mcs --examples
	CAPTURE_RELEASE=$(VERSION) cargo test $(CARGO_FLAGS) --test compatibility -- --skip reading:: --skip upgrade::

bench: ## Measure a release build against its targets. ARGS names scenarios; ARGS=--help lists them
	cargo build --release --locked --bin cloudmap-mcs
	cargo build $(CARGO_FLAGS) --bin lab-bench
	LAB_CONTROLLER=$(CARGO_TARGET_DIR)/release/cloudmap-mcs $(BIN)/lab-bench $(ARGS)

conformance: ## Run the official MCS conformance suite in both Cloud Map layouts, and packed (root, Go)
	tests/lab/scripts/install-node-packages.sh
	cargo build $(CARGO_FLAGS) --bin cloudmap-mcs --bin lab-conformance
	$(BIN)/lab-conformance
	$(BIN)/lab-conformance --name conformance-one-namespace --namespace-creation 40s -- --cloud-map-namespace=mcs --check-reachability
	$(BIN)/lab-conformance --name conformance-packed --namespace-creation 40s -- --cloud-map-format=packed

SEEDS ?= 0..2000
SOAK_PROFILE ?= soak
soak: ## Run the seeded simulation on every core. SEEDS is a range or one seed; LOG=info tells each story
	SEEDS=$(SEEDS) cargo test $(CARGO_FLAGS) --profile $(SOAK_PROFILE) --test simulation -- --nocapture \
		--exact clusterset::clusters_keep_the_invariants_and_converge

image: ## Build the container image. Takes IMAGE, PLATFORM and ENGINE
	hack/image.sh

generate: ## Rewrite crds/, config/ and the reference pages from the code and the chart
	UPDATE_GENERATED=1 cargo test $(CARGO_FLAGS) --test reference
	UPDATE_GENERATED=1 cargo test $(CARGO_FLAGS) --test install generated::

lint: lint-rust lint-scripts lint-go ## Check the Rust, the scripts, the workflows, the chart and the Go

lint-rust:
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings

# --examples selects the features that the tests have, so their build serves.
lint-scripts:
	cargo build $(CARGO_FLAGS) --bin lab-tool --examples
	$(BIN)/lab-tool shellcheck .ci/run $$(git ls-files '*.sh')
	shellcheck=$$($(BIN)/lab-tool --path shellcheck) && $(BIN)/lab-tool actionlint -shellcheck="$$shellcheck"
	$(BIN)/lab-tool helm lint --strict charts/cloudmap-mcs
	$(BIN)/lab-tool helm lint --strict charts/cloudmap-mcs --values tests/e2e/tests/install/every-value.yaml

lint-go:
	unformatted=$$(gofmt -d tests/conformance) && test -z "$$unformatted" || { echo "$$unformatted"; false; }
