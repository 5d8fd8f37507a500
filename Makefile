# The entry point of the build. Each part keeps its own rules in a fragment, and adds its products to `all`.
#
#   make            install what is missing, and build build/bin/*
#   make demo       run Lua and bzip2 as a pipeline of SIPs, and show the isolation and the encryption
#   make test       the test suite; `make test-slow` has the long ones, and `make test-large` the largest programs
#   make test-keys  the tests of confinement, in an emulated machine that has protection keys
#   make lint       formatters in check mode, linters and the type checker
#   make contention count the locks that virtual CPUs share; pick cases with CASES="pipe spawn"
#   make bench      measure against native Linux; pick rows with BENCH_ARGS="getppid spawn"
#   make install    install under PREFIX, by default /usr/local; `make uninstall` undoes it
#   make dist       make a Debian package in build/dist
#   make clean      remove build/, and keep the downloads in .cache/

.PHONY: all demo test test-slow test-keys lint bench contention clean
.DELETE_ON_ERROR:

all:

export CARGO_TARGET_DIR := build/cargo

# Make brings an included file up to date and starts again before it looks at any goal. So every other rule, and every
# $(shell) in a fragment, can count on the Debian packages and on Rust.
ifneq ($(MAKECMDGOALS),clean)
-include build/prerequisites.mk
endif

build/prerequisites.mk: scripts/packages.txt scripts/install-prerequisites
	scripts/install-prerequisites build/rust-bin
	echo 'export PATH := $$(CURDIR)/build/rust-bin:$$(PATH)' > $@

ifneq ($(wildcard build/prerequisites.mk),)

include verifier/verifier.mk
-include toolchain/toolchain.mk toolchain/runner/runner.mk toolchain/rust/rust.mk toolchain/translate/translate.mk
-include libos/libos.mk demos/demos.mk packaging/packaging.mk
-include shields/attested/attested.mk shields/shields.mk

# pytest tests the crates left out here, whose many dependencies would otherwise be compiled a second time.
CARGO_TEST := cargo test --locked --workspace $(CARGO_HOSTED_EXCLUDE) \
	$(addprefix --exclude occlum-,quote debug evidence attested)

test: all $(VENV)
	$(CARGO_TEST)
	build/venv/bin/python -m pytest --numprocesses=2 -m "not slow and not large" $(PYTEST_ARGS)

# The tests of gcm are not slow: they are ignored only on a CPU that cannot run them.
test-slow: all $(VENV)
	$(CARGO_TEST) -- --ignored --skip gcm::tests
	build/venv/bin/python -m pytest -m slow $(PYTEST_ARGS)

test-keys: all $(VENV)
	scripts/with-protection-keys build/venv/bin/python -m pytest $(or $(PYTEST_ARGS),test/confinement)

contention: all $(VENV)
	MAKEFLAGS= scripts/build-enclave --features contention --target-dir build/cargo/contention
	PYTHONPATH=test build/venv/bin/python -m contention build/cargo/contention/enclave/occlum-enclave $(CASES)

bench: $(VENV)
	@$(MAKE) --no-print-directory $(VENV) $(shell PYTHONPATH=test build/venv/bin/python -m bench.needs $(BENCH_ARGS))
	PYTHONPATH=test build/venv/bin/python -m bench $(BENCH_ARGS)

lint: $(VENV)
	CARGO_HOSTED_EXCLUDE="$(CARGO_HOSTED_EXCLUDE)" scripts/lint

else ifneq ($(MAKECMDGOALS),clean)

# Reached only if the installation failed, which Make ignores for an optional include.
all demo test test-slow test-keys lint bench contention install dist:
	$(error the prerequisites could not be installed: see the messages above)

endif

clean:
	rm -rf build
