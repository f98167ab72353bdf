PYTHON ?= python3
BIN := .venv/bin
# With true, integer overflow in the native module is an error. CI sets it.
OVERFLOW_CHECKS ?= false
BUILT := .venv/.built-overflow-checks-$(OVERFLOW_CHECKS)
SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)

# One interpreter for every cargo command, or PyO3 would be built again for each.
export VIRTUAL_ENV := $(CURDIR)/.venv
export PATH := $(VIRTUAL_ENV)/bin:$(PATH):$(HOME)/.cargo/bin
export PYO3_PYTHON := $(VIRTUAL_ENV)/bin/python

.PHONY: demo test lint format build bench fuzz installs clean toolchain
.NOTPARALLEL:

demo: build
	@$(BIN)/fairpack plan --nodes examples/demo/nodes.csv examples/demo/jobs.yaml

test: lint
	cargo test --quiet --locked --workspace --exclude fairpack-binding
	$(BIN)/pytest -q -n 2

lint: build .venv/.test
	@cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1 || \
		{ echo "The checks need rustfmt and clippy: rustup component add rustfmt clippy" >&2; exit 1; }
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --quiet --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest fairpack._core

format: .venv/.test
	cargo fmt
	cargo fmt --manifest-path fuzz/Cargo.toml
	$(BIN)/ruff check --quiet --fix-only
	$(BIN)/ruff format --quiet

bench: build .venv/.test .venv/.bench
	$(BIN)/python benches/run_all.py

fuzz: build .venv/.test .venv/.fuzz
	$(BIN)/python fuzz/run.py

installs: build
	$(BIN)/python benches/installs.py

build: $(BUILT)

$(BUILT): $(SOURCES) .venv/.created
	@echo "Building fairpack. The first build takes a few minutes." >&2
	@rm -f .venv/.built*
	@CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS=$(OVERFLOW_CHECKS) PIP_QUIET=1 \
		$(BIN)/maturin develop --quiet --release
	@touch $@

.venv/.test .venv/.bench .venv/.fuzz: .venv/.%: .venv/.created
	@$(BIN)/python -m pip install --quiet --group $*
	@touch $@

.venv/.created: pyproject.toml | toolchain
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || \
		{ echo "Python's venv module is missing. On Debian or Ubuntu: apt install python3-venv" >&2; exit 1; }
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check 'pip>=25.1' 'maturin>=1.9.4,<2'
	@touch $@

toolchain:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || \
		{ echo "fairpack needs Python 3.11 or later: install it from https://www.python.org, or set PYTHON=" >&2; exit 1; }
	@cargo --version >/dev/null 2>&1 || \
		{ echo "fairpack needs Rust 1.89 or later (cargo was not found): install it from https://rustup.rs" >&2; exit 1; }
	@cc --version >/dev/null 2>&1 || \
		{ echo "Rust needs a C linker (cc was not found). On Debian or Ubuntu: apt install build-essential" >&2; exit 1; }

clean:
	rm -rf .venv .tools target dist python/fairpack/_core*.so
