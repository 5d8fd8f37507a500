# shellcheck shell=bash
unpack mawk
cross_configure ./configure CFLAGS="-O2 -std=gnu17" BUILD_CC=gcc
make mawk
