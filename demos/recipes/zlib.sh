# shellcheck shell=bash
# The shared library, from the copy of zlib 1.2.12 in binutils, which has replaced zlib's own build system.
unpack binutils
cd zlib || exit
# shellcheck disable=SC2086 # the compiler may come with a flag
$GUEST_CC -O2 -w -fPIC -shared -DHAVE_UNISTD_H -DHAVE_HIDDEN -Wl,-soname,libz.so.1 -o libz.so.1 \
    {adler32,compress,crc32,deflate,infback,inffast,inflate,inftrees,trees,uncompr,zutil}.c gz*.c
cd ..
mv zlib source
install -D -t zlib/usr/lib source/libz.so.1
install -D -m 644 -t zlib/usr/include source/{zconf,zlib}.h
ln -s libz.so.1 zlib/usr/lib/libz.so
