# Attested TLS. docs/guide/attested-tls.md describes it.

# What the keys shield compiles to make certificates.
ATTESTED_SOURCES := shields/attested/certificate.c

# The library for clients. It is built with the commands, which have compiled all that it depends on.
ATTESTED := build/lib/occlum/attested
CARGO_COMMANDS += --package occlum-attested

.PHONY: attested attested-guarded
all: attested

attested: libos
	install -C -D -m 644 -t $(ATTESTED)/include/occlum shields/attested/client/include/occlum/*.h
	install -D -m 644 --strip build/cargo/release/libocclum_attested.so $(ATTESTED)/lib/libocclum-attested.so

# The same for occlum-gcc. It is built only on request, since it first builds Rust's standard library with guards.
# The debugging data of its assembly names the checkout.
attested-guarded: attested $(OCCLUM_CARGO) $(TC)/sysroot/window/.built-c++
	MAKEFLAGS= OCCLUM_CACHE="$${OCCLUM_CACHE:-$(CURDIR)/.cache}" $(TC)/bin/occlum-cargo rustc --locked --release \
		--package occlum-attested --crate-type staticlib --target-dir build/cargo-guarded \
		--config profile.release.debug=false --config profile.release.lto=true
	@mkdir -p $(ATTESTED)/guarded
	llvm-objcopy-22 --strip-debug build/cargo-guarded/x86_64-unknown-linux-musl/release/libocclum_attested.a \
		$(ATTESTED)/guarded/libocclum-attested.a

test-slow: attested-guarded

# Once it is there it is kept up to date, so that no installation gets old checks.
all: $(if $(wildcard $(ATTESTED)/guarded),attested-guarded)
