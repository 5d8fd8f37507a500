# shellcheck shell=bash
unpack sqlite3
./configure CC="$GUEST_CC" BUILD_CC=gcc CFLAGS=-O2 --prefix=/usr --disable-{static,tcl,readline}
make lib_install DESTDIR="$PWD/libsqlite3"
install -D -m 644 -t libsqlite3/usr/include sqlite3.h
rm libsqlite3/usr/lib/*.la
