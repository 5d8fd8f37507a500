# Installing, and the Debian package. docs/install.md describes both.

PREFIX ?= /usr/local

.PHONY: install uninstall dist

# Through the environment, so that no shell reads the names.
install uninstall: export OCCLUM_PREFIX = $(PREFIX)
install uninstall: export OCCLUM_DESTDIR = $(DESTDIR)

install: all
	@packaging/install "$$OCCLUM_PREFIX" "$$OCCLUM_DESTDIR"

uninstall:
	@packaging/install --remove "$$OCCLUM_PREFIX" "$$OCCLUM_DESTDIR"

dist: all
	@packaging/build-deb build/dist
