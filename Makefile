# `make demo` and `make test` need rustup and a C compiler. The other targets also need Python 3.11 or later.

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
DEBUG := $(TARGET_DIR)/debug/chanbox
RELEASE := $(TARGET_DIR)/release/chanbox
VENV := target/venv
WASM := wasm32-wasip2

# The cargo workspaces that build for WebAssembly.
GUESTS := $(wildcard connectors/Cargo.toml guest-sdk/rust/Cargo.toml tests/guests/Cargo.toml)
# Those of them that have unit tests, which run natively.
UNIT_TESTED_GUESTS := connectors/Cargo.toml guest-sdk/rust/Cargo.toml
# mypy takes each of these as one program.
PYTHON_SOURCES := host/python/python/chanbox tests/rig tests/interop

.PHONY: demo test test-bundled test-host hostile test-guests test-all test-rig test-node test-standard-webhooks
.PHONY: lint bench debug release wasm-target

demo: debug
	$(DEBUG) demo

test:
	$(MAKE) --no-print-directory --keep-going test-bundled test-host hostile test-guests

# These tests run first, one at a time. One fills the cache of compiled connectors, which concurrent tests would each
# compile. The other detects a retry loop by its request rate, which load reduces.
SERIAL_TESTS := bundled_connectors_pass fault_injection_detects_each_listener_defect

test-bundled: wasm-target
	cargo test --locked --workspace --test e2e -- --test-threads 1 $(SERIAL_TESTS)

# These tests mostly wait for timers and sockets, so they use more threads than a small machine has cores. The hostile
# tests in chanbox-tests are CPU-bound and have short timeouts, so they keep the default.
test-host: wasm-target
	cargo test --locked --workspace --exclude chanbox-tests --no-fail-fast -- --test-threads 8 $(SERIAL_TESTS:%=--skip %)

test-guests:
	for manifest in $(UNIT_TESTED_GUESTS); do \
	  cargo test --manifest-path $$manifest --locked --workspace --all-features --target-dir target/guests \
	    --config tests/guest-build.toml --release --target host-tuple || exit; \
	done

hostile: wasm-target
	cargo test --locked --workspace --test hostile

.PHONY: test-integration test-slow test-kills test-workers tools

test-all: test test-integration test-slow
test-integration: test-node test-standard-webhooks test-rig
# Too slow for CI on two cores, which runs shorter forms of the first two.
test-slow: test-kills test-workers

test-kills: wasm-target
	CHANBOX_TEST_KILLS=200 cargo test --locked --workspace --test e2e crash

# Downloads what the tests and linters need. It uses no cargo, so it can run beside a build.
tools: $(VENV)/ready target/interop/ready target/synapse/ready target/llama/ready target/opencode/opencode

test-rig: debug $(VENV)/ready
	for script in faults sanitizer delivery_cases model_cases; do \
	  $(VENV)/bin/python tests/rig/$$script.py $(DEBUG) || exit; \
	done
	$(VENV)/bin/python tests/rig/stress $(DEBUG) --quick

test-node: debug target/interop/ready
	CHANBOX=$(DEBUG) node --test tests/interop/*.test.js

test-standard-webhooks: debug $(VENV)/ready
	$(VENV)/bin/python tests/interop/standard_webhooks.py $(DEBUG)

lint: wasm-target $(VENV)/ready
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	for manifest in $(GUESTS); do \
	  cargo fmt --manifest-path $$manifest --all --check && \
	  cargo clippy --manifest-path $$manifest --locked --workspace --target $(WASM) --target-dir target/guests \
	    --all-targets --all-features -- -D warnings || exit; \
	done
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	for source in $(PYTHON_SOURCES); do $(VENV)/bin/mypy --strict --cache-dir target/mypy $$source || exit; done

# Naming both packages gives the binary and the benchmark one build of their dependencies.
BENCH := --locked --package chanbox-cli --package chanbox-tests --bench library

bench: wasm-target $(VENV)/ready
	cargo build --release $(BENCH) --bin chanbox
	$(VENV)/bin/python tests/rig/compare.py nagents $(RELEASE)
	$(VENV)/bin/python tests/rig/library.py $(RELEASE) cargo bench --quiet $(BENCH) --
	$(VENV)/bin/python tests/rig/stress/containment.py $(RELEASE)
	$(VENV)/bin/python tests/rig/first_text.py $(RELEASE)
	ulimit -n 4096 && cargo bench --quiet $(BENCH)

.PHONY: bench-wide soak

# It times the Python package too, if that is on PYTHONPATH.
bench-wide: wasm-target $(VENV)/ready
	cargo build --release $(BENCH) --bin chanbox
	$(VENV)/bin/python tests/rig/interfaces.py $(RELEASE)
	$(VENV)/bin/python tests/rig/growth.py $(RELEASE)
	$(VENV)/bin/python tests/rig/worker_latency.py $(RELEASE)

soak: wasm-target $(VENV)/ready
	cargo build --release $(BENCH) --bin chanbox
	$(VENV)/bin/python tests/rig/soak.py $(RELEASE)

# Asking for a test too gives every dependency the features that `make test` does, so that the two share one build.
debug: wasm-target
	cargo build --locked --workspace --bin chanbox --test e2e

release: wasm-target
	cargo build --locked --release --package chanbox-cli

wasm-target:
	@test -d "$$(rustc --print target-libdir --target $(WASM))" || rustup target add $(WASM)

# The Telegram connector of nagents pins an older nagents than the one that it runs on, hence --no-deps.
$(VENV)/ready: tests/requirements.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	$(VENV)/bin/pip install --quiet --no-deps nagents-channel-telegram-bot==0.1.2
	touch $@

.PHONY: test-proxy test-synapse
test-integration: test-proxy test-synapse

# Needs tinyproxy on the path.
test-proxy: wasm-target
	cargo test --locked --workspace --test e2e network:: -- --ignored

test-synapse: wasm-target target/synapse/ready
	cargo test --locked --workspace --test e2e matrix::synapse -- --ignored

target/synapse/ready:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile matrix-synapse==1.167.1
	touch $@

.PHONY: test-acp
test-integration: test-acp

# Runs a test executable in a network namespace that has only loopback, so that OpenCode can reach nothing else.
LOOPBACK_RUNNER := ["unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec \"$$@\"", "sh"]
OPENCODE = opencode-linux-$(shell node --print process.arch)

# Needs Linux, with unshare and ip on the path.
test-acp: wasm-target target/synapse/ready target/interop/ready target/opencode/opencode
	cargo test --locked --workspace --test e2e --config 'target."cfg(unix)".runner=$(LOOPBACK_RUNNER)' acp:: -- --ignored

target/opencode/opencode:
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund $(OPENCODE)@1.19.6
	ln -sf node_modules/$(OPENCODE)/bin/opencode $@

.PHONY: test-model-apis test-real-model
test-integration: test-model-apis test-real-model

MODEL := target/models/smollm2-135m.gguf

test-model-apis: wasm-target $(VENV)/ready
	cargo test --locked --workspace --test e2e official_clients:: -- --ignored

# Needs micromamba on the path.
test-real-model: wasm-target target/synapse/ready target/llama/ready $(MODEL)
	if test -f $(MODEL); then cargo test --locked --workspace --test e2e real_model:: -- --ignored --nocapture; \
	else echo "SKIPPED $@: the hub refused the model download; its response is printed above"; fi

target/llama/ready:
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge 'llama.cpp=9222=cpu*'
	touch $@

# The script succeeds without writing the file only if the hub refuses the download.
$(MODEL): tests/interop/build_gguf.py | $(VENV)/ready
	mkdir -p $(@D)
	$(VENV)/bin/python $< $@

target/interop/ready: tests/interop/package.json tests/interop/package-lock.json
	mkdir -p $(@D)
	cp $^ $(@D)
	npm ci --prefix $(@D) --ignore-scripts --no-audit --no-fund
	touch $@

.PHONY: test-tui
test-integration: test-tui

# Needs tmux on the path.
test-tui: wasm-target
	cargo test --locked --workspace --bin chanbox --test e2e tui:: -- --ignored

.PHONY: test-python
test-integration: test-python

# $(call wheel,OUTPUT_DIRECTORY,CARGO ARGUMENTS,MATURIN OPTIONS)
wheel = rm -rf $(1) && CARGO=$(CURDIR)/host/python/share-build SHARED_BUILD="$(2)" \
  $(VENV)/bin/maturin build --quiet --manifest-path host/python/Cargo.toml --out $(1) $(3)

PYTHON_TESTS := CHANBOX=$(DEBUG) XDG_CACHE_HOME=$(CURDIR)/target/wheel/cache PYTHONPATH=target/wheel/installed:tests/rig \
  $(VENV)/bin/python -m unittest discover --start-directory tests/python

.PHONY: debug-wheel
debug-wheel: wasm-target $(VENV)/ready
	$(call wheel,target/wheel,build --locked --workspace --lib --test e2e,--compression-level 1)
	$(VENV)/bin/pip install --quiet --no-index --target target/wheel/installed target/wheel/*.whl

test-python: debug-wheel target/interop/ready
	$(PYTHON_TESTS)

test-workers: debug-wheel target/interop/ready
	CHANBOX_TEST_MESSAGES=2000 $(PYTHON_TESTS) --pattern test_workers.py

.PHONY: dist test-dist
DIST = chanbox-$(shell cargo pkgid chanbox | sed 's/.*[^0-9.]//')-$(shell rustc --print host-tuple)
STAGE = target/dist/$(DIST)
DIST_BUILD := build --locked --release --package chanbox-cli --package chanbox-python

dist: wasm-target $(VENV)/ready
	rm -rf dist target/dist host/bundled/prebuilt $(TARGET_DIR)/package
	mkdir -p dist host/bundled/prebuilt $(STAGE)/completions $(STAGE)/crates
	cargo $(DIST_BUILD)
	cp -R $(RELEASE) README.md CHANGELOG.md LICENSE-* docs $(STAGE)
	$(RELEASE) completions bash > $(STAGE)/completions/chanbox.bash
	$(RELEASE) completions fish > $(STAGE)/completions/chanbox.fish
	$(RELEASE) completions zsh > $(STAGE)/completions/_chanbox
	$(call wheel,$(STAGE)/python,$(DIST_BUILD),--release)
	cp $(patsubst connectors/%/connector.toml,target/guests/$(WASM)/release/%.wasm,$(wildcard connectors/*/connector.toml)) \
	  host/bundled/prebuilt
	cd connectors && tar -cf - */scenario.toml | tar -xf - -C ../host/bundled/prebuilt
	cargo package --quiet --locked --workspace --exclude chanbox-python --exclude chanbox-tests --no-verify --allow-dirty
	rm -r host/bundled/prebuilt
	cp $(TARGET_DIR)/package/*.crate $(STAGE)/crates
	tar -czf dist/$(DIST).tar.gz -C target/dist $(DIST)

test-dist: dist
	$(VENV)/bin/python tests/rig/dist.py

.PHONY: test-console lint-console
test-integration: test-console
lint: lint-console

CONSOLE := host/server/console tests/interop/console
NODE_BIN := target/interop/node_modules/.bin

# It needs Chromium: `chromium` on the PATH, or the file that $CHROMIUM names.
test-console: debug target/interop/ready
	CHANBOX=$(DEBUG) node --test --test-concurrency=1 tests/interop/console/*.test.js

lint-console: target/interop/ready
	$(NODE_BIN)/tsc --project host/server/console
	$(NODE_BIN)/eslint --config tests/interop/console/eslint.config.js $(CONSOLE)
	$(NODE_BIN)/prettier --print-width 120 --check $(CONSOLE)

.PHONY: fuzz
FUZZ_SECONDS := 30
FUZZ_TARGETS := $(notdir $(wildcard fuzz/seeds/*))

# Needs `cargo install cargo-fuzz` and a C++ compiler. The parsers have no unsafe code, so they need no sanitizer.
fuzz:
	for target in $(FUZZ_TARGETS); do \
	  mkdir -p target/fuzz/corpus/$$target && \
	  cargo fuzz run --dev --sanitizer none --target-dir target/fuzz $$target target/fuzz/corpus/$$target fuzz/seeds/$$target \
	    -- -max_total_time=$(FUZZ_SECONDS) -max_len=512 -timeout=10 -verbosity=0 -print_final_stats=1 || exit; \
	done

include guest-sdk/sdk.mk
