# shellcheck shell=bash
unpack bash
# configure learns about job control and signals by running programs, and one with MPX guards runs only in the LibOS.
# The native compiler has the same libc, so its answers hold for both variants.
# `enable -f` would make the program dynamic. Its test for strtoimax is inverted, which breaks a static link.
./configure CC=occlum-native-gcc CFLAGS="-O2 -std=gnu17 -w -Wno-error=implicit-function-declaration" \
    LDFLAGS=-static --prefix=/usr --without-bash-malloc --disable-nls bash_cv_func_strtoimax=no
make CC="$GUEST_CC" CC_FOR_BUILD=occlum-native-gcc
