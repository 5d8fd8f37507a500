# shellcheck shell=bash
# zstd as a static library, with its Huffman decoder in assembly. The crate that carries the source has no makefile.
usr=$PWD/zstd/usr
unpack zstd-sys source
cd source/zstd/lib || exit
$GUEST_CC -O2 -c {common,compress,decompress}/*.c decompress/*.S
install -D -m 644 -t "$usr/include" zstd.h zstd_errors.h
mkdir "$usr/lib"
ar rcs "$usr/lib/libzstd.a" ./*.o
