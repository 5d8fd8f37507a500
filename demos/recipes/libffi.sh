# shellcheck shell=bash
# libffi as a shared library, with its headers. Calls work. Closures need new code, so ffi_closure_alloc gives null.
image=$PWD/libffi
unpack libffi source
cd source || exit
cross_configure ./configure CFLAGS=-O2 --prefix=/usr --disable-{static,docs,multi-os-directory,dependency-tracking}
make
make install DESTDIR="$image"
rm -r "${image:?}"/usr/{share,lib/*.la}
