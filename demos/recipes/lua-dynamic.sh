# shellcheck shell=bash
# The Lua that can load C libraries.
unpack lua5.4
make linux CC="$GUEST_CC"
cp src/lua lua-dynamic
