# Installing, the Debian package, and the notices of third-party code. docs/guide/install.md describes them.

PREFIX ?= /usr/local

.PHONY: install uninstall dist

# They are made by the build, since `sudo make -o all install` has neither Cargo nor its sources.
all: build/toolchain/NOTICES

build/lib/occlum/NOTICES: packaging/notices LICENSE-MIT LICENSE-APACHE Cargo.lock scripts/fetch-source.list
	@mkdir -p $(@D)
	MAKEFLAGS= packaging/notices runtime > $@

build/toolchain/NOTICES: packaging/notices
	@mkdir -p $(@D)
	packaging/notices toolchain > $@

# Through the environment, so that no shell reads the names.
install uninstall: export OCCLUM_PREFIX = $(PREFIX)
install uninstall: export OCCLUM_DESTDIR = $(DESTDIR)

install: all
	@packaging/install "$$OCCLUM_PREFIX" "$$OCCLUM_DESTDIR"

uninstall:
	@packaging/install --remove "$$OCCLUM_PREFIX" "$$OCCLUM_DESTDIR"

dist: all
	@packaging/build-deb build/dist
