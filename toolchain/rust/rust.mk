# Adds occlum-cargo to the toolchain's tree. It builds Rust's standard library itself, on first use.

RUST_WRAPPERS := $(addprefix $(TC)/libexec/rust/,rustc rustdoc linker)
RUST_MODULES := $(patsubst toolchain/%,$(TC)/lib/%,$(wildcard toolchain/rust/occlum_cargo/*.py))
OCCLUM_CARGO := $(TC)/bin/occlum-cargo $(RUST_WRAPPERS) $(RUST_MODULES)

toolchain: build/bin/occlum-cargo

build/bin/occlum-cargo: | $(OCCLUM_CARGO)
	@mkdir -p $(@D)
	@ln -sf ../toolchain/bin/occlum-cargo $@

$(TC)/bin/occlum-cargo: toolchain/rust/launcher
	@install -D $< $@

$(RUST_WRAPPERS): | $(TC)/bin/occlum-cargo
	@mkdir -p $(@D)
	@ln -sf ../../bin/occlum-cargo $@

$(RUST_MODULES): $(TC)/lib/%: toolchain/%
	@install -D -m 644 $< $@
