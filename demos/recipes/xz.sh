# shellcheck shell=bash
unpack xz-utils
cross_configure ./configure CFLAGS=-O2 --disable-{shared,nls,dependency-tracking}
make -C src/liblzma
make -C src/xz
cp src/xz/xz .
