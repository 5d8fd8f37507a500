# shellcheck shell=bash
unpack sqlite3
./configure --host=x86_64-linux-musl --build=x86_64-linux-gnu CC="$GUEST_CC" BUILD_CC=gcc CFLAGS=-O2 \
    --disable-shared --disable-tcl --disable-readline --disable-load-extension
make sqlite3
