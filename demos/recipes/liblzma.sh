# shellcheck shell=bash
unpack xz-utils
./configure CC="$GUEST_CC" CFLAGS=-O2 --prefix=/usr --disable-{static,nls,dependency-tracking,symbol-versions}
make -C src/liblzma install DESTDIR="$PWD/liblzma"
rm -r liblzma/usr/lib/{*.la,pkgconfig}
