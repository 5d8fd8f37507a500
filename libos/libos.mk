# The enclave image and the `occlum` command. Cargo decides what is out of date.
#
# The image is built alone, so that no feature that the host's crates turn on in a shared dependency reaches it.
# MAKEFLAGS would point Cargo at a job server that Make has closed.

CARGO_HOSTED_EXCLUDE := --exclude occlum-enclave
# Always built together, so that their dependencies get one set of features and are compiled once.
CARGO_COMMANDS := --package occlum-cli --package occlum-quote --package occlum-debug --package occlum-translate

.PHONY: libos test-host hardware
all: libos

libos: build/lib/occlum/NOTICES
	MAKEFLAGS= scripts/build-enclave
	MAKEFLAGS= cargo build --locked --release $(CARGO_COMMANDS)
	install -C -D -m 644 build/cargo/enclave/occlum-enclave build/lib/occlum/enclave
	install -C -D -t build/bin $(addprefix build/cargo/release/,occlum occlum-quote occlum-debug occlum-translate)
	ln -sfn occlum build/bin/copy_bom

# The tests' own build of the command, which finds the enclave and the verifier beside itself as the real one does.
test test-slow: test-host

test-host: libos
	MAKEFLAGS= cargo build --locked --release $(CARGO_COMMANDS) --package occlum-test-host
	install -C -D build/cargo/release/occlum-test-host build/test-host/bin/occlum
	ln -sfn ../lib build/test-host/lib
	ln -sfn ../../bin/occlum-verify build/test-host/bin/occlum-verify

# SGX_MODE reaches every `occlum build` through the environment. Without the hardware, that would fail test by test.
ifneq ($(filter HW hw hardware,$(SGX_MODE)),)
test-host programs demo: hardware
endif

hardware: libos
	@build/bin/occlum doctor --sgx-mode HW || \
	    { echo "SGX_MODE=HW cannot work on this machine. Mend what is missing, or leave it out to simulate." >&2; exit 1; }
