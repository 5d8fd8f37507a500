# shellcheck shell=bash
unpack bzip2
make -f Makefile-libbz2_so CC="$GUEST_CC" CFLAGS="-O2 -fPIC"
install -D libbz2.so.1.0.8 libbz2/usr/lib/libbz2.so.1.0
install -D -m 644 -t libbz2/usr/include bzlib.h
ln -s libbz2.so.1.0 libbz2/usr/lib/libbz2.so
