# shellcheck shell=bash
# The static library and its header.
unpack lmdb source
make -C source/libraries/liblmdb liblmdb.a CC="$GUEST_CC" OPT=-O2
install -D -m 644 -t lmdb/usr/lib source/libraries/liblmdb/liblmdb.a
install -D -m 644 -t lmdb/usr/include source/libraries/liblmdb/lmdb.h
