# shellcheck shell=bash
unpack lua5.4
make posix CC="$GUEST_CC"
cp src/lua .
