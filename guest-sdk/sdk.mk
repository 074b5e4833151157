# Tests and lints the SDKs. Besides Python and Node.js, these need Go 1.25 or later, and clang 19 with WASI's libc,
# clang-tidy and clang-format.

SDK_LANGUAGES := rust python js go c
SDK_TOOLS := target/sdk
SDK_NODE := $(CURDIR)/$(SDK_TOOLS)/js/node_modules/.bin
SDK_PYTHON := $(CURDIR)/$(VENV)/bin
SDK_READY := $(SDK_TOOLS)/js/ready $(VENV)/ready
# An SDK has its bindings only inside a project, so types are checked in new ones.
SDK_PROJECTS := $(SDK_TOOLS)/projects
SDK_WORLD := .chanbox/sdk/wit

.PHONY: test-sdks test-compiled-sdks test-interpreted-sdks lint-sdks sdk-projects lint-sdk-rust lint-sdk-python lint-sdk-js lint-sdk-go lint-sdk-c
test-integration: test-compiled-sdks
test-slow: test-interpreted-sdks
tools: $(SDK_READY)
lint: lint-sdks
lint-sdks: lint-sdk-rust lint-sdk-python lint-sdk-js lint-sdk-go lint-sdk-c

SDK_TESTS := PATH="$(SDK_NODE):$(SDK_PYTHON):$$PATH" cargo test --locked --workspace --test e2e -- --ignored --show-output

test-sdks: test-compiled-sdks test-interpreted-sdks

test-compiled-sdks: wasm-target
	$(SDK_TESTS) sdk:: --skip sdk::python:: --skip sdk::js::

# Each of these connectors contains an interpreter, which a debug build takes minutes to compile.
test-interpreted-sdks: wasm-target $(SDK_READY)
	$(SDK_TESTS) sdk::python:: sdk::js::

sdk-projects: debug
	rm -rf $(SDK_PROJECTS) && mkdir -p $(SDK_PROJECTS)
	cd $(SDK_PROJECTS) && for language in $(SDK_LANGUAGES); do \
	  $(abspath $(DEBUG)) new $$language --lang $$language > /dev/null || exit; \
	done

lint-sdk-rust: sdk-projects
	rustfmt --check --edition 2024 guest-sdk/templates/rust/src/lib.rs tests/probes/rust/src/lib.rs
	for source in guest-sdk/templates tests/probes; do \
	  cp $$source/rust/src/lib.rs $(SDK_PROJECTS)/rust/src && \
	  cargo clippy --manifest-path $(SDK_PROJECTS)/rust/Cargo.toml --target $(WASM) --target-dir target/guests \
	    -- -D warnings || exit; \
	done

# `lint` runs ruff on all Python.
lint-sdk-python: sdk-projects $(SDK_READY)
	cd $(SDK_PROJECTS)/python && \
	  $(SDK_PYTHON)/componentize-py --quiet --wit-path $(SDK_WORLD) --world connector bindings .chanbox/bindings && \
	  $(SDK_PYTHON)/mypy connector.py .chanbox/sdk/chanbox_entry.py

# ESLint finds its plugins from where its config is, so it reads the copy that lies beside them.
lint-sdk-js: sdk-projects $(SDK_READY)
	cp eslint.config.js $(SDK_TOOLS)/js
	$(SDK_NODE)/eslint --config $(SDK_TOOLS)/js/eslint.config.js --max-warnings 0 .
	$(SDK_NODE)/prettier --print-width 120 --check eslint.config.js guest-sdk/js guest-sdk/templates/js tests/probes/js
	cd $(SDK_PROJECTS)/js && \
	  $(SDK_NODE)/jco guest-types $(SDK_WORLD) --world-name connector --out-dir .chanbox/bindings --quiet && \
	  $(SDK_NODE)/tsc

lint-sdk-go: sdk-projects
	unformatted=$$(gofmt -d guest-sdk tests/probes) && test -z "$$unformatted" || { echo "$$unformatted"; exit 1; }
	mkdir $(SDK_PROJECTS)/go/probe && cp tests/probes/go/*.go $(SDK_PROJECTS)/go/probe
	cd $(SDK_PROJECTS)/go && GOCACHE=$(CURDIR)/target/go-cache GOOS=wasip1 GOARCH=wasm \
	  go vet ./... chanbox chanbox/internal/exports chanbox/internal/wit/...

lint-sdk-c: sdk-projects
	clang-format-19 --dry-run --Werror guest-sdk/c/*.[ch] guest-sdk/templates/c/*.c tests/probes/c/*.c
	cp tests/probes/c/connector.c $(SDK_PROJECTS)/c/probe.c
	cd $(SDK_PROJECTS)/c && clang-19 @compile_flags.txt -Werror -fsyntax-only *.c .chanbox/sdk/*.c && \
	  clang-tidy-19 --quiet --config-file $(CURDIR)/.clang-tidy -p . *.c .chanbox/sdk/*.c

$(SDK_TOOLS)/js/ready: guest-sdk/package.json guest-sdk/package-lock.json
	mkdir -p $(@D)
	cp $^ $(@D)
	npm ci --prefix $(@D) --ignore-scripts --no-audit --no-fund --loglevel error
	touch $@

.PHONY: bench-sdks
SDK_BENCH := $(CURDIR)/$(SDK_TOOLS)/bench

bench-sdks: wasm-target $(SDK_READY)
	cargo build --release $(BENCH) --bin chanbox
	rm -rf $(SDK_BENCH) && mkdir -p $(SDK_BENCH)
	cd $(SDK_BENCH) && export PATH="$(SDK_NODE):$(SDK_PYTHON):$$PATH" && for language in $(SDK_LANGUAGES); do \
	  $(abspath $(RELEASE)) new $$language --lang $$language > /dev/null && $(abspath $(RELEASE)) build $$language || exit; \
	done
	cargo bench --quiet $(BENCH) -- templates $(SDK_LANGUAGES:%=$(SDK_BENCH)/%/connector.wasm)
