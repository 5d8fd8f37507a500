# shellcheck shell=bash
unpack lighttpd
# A static build takes its list of modules from this header, as lighttpd's INSTALL describes.
printf 'PLUGIN_INIT(mod_%s)\n' access accesslog alias cgi dirlisting fastcgi indexfile proxy setenv staticfile status \
    >src/plugin-static.h
# musl lacks BSD's list macros. The system's header of them depends on nothing else.
install -D /usr/include/x86_64-linux-gnu/sys/queue.h src/sys/queue.h
./configure --host=x86_64-linux-musl --build=x86_64-linux-gnu CC="$GUEST_CC" CC_FOR_BUILD=gcc CFLAGS=-O2 \
    LIGHTTPD_STATIC=yes --disable-shared --disable-dependency-tracking --without-pcre2 --without-zlib
make -C src configparser.c versionstamp
make -C src lighttpd
cp src/lighttpd .
