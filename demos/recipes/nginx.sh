# shellcheck shell=bash
# Its configure script cannot cross-compile: it runs its test programs. The modules left out need PCRE and zlib.
unpack nginx
./configure --with-cc="$GUEST_CC" --with-cc-opt="-O2 -g0 -Wno-error" --prefix=/var/nginx \
    --without-http_{rewrite,gzip}_module
make -f objs/Makefile binary
cp objs/nginx .
