# shellcheck shell=bash
# GMP as a static library, with the assembly for every x86-64 CPU, from which it picks at run time.
image=$PWD/gmp
unpack gmp source
cd source || exit
# Debian leaves out the manual, which configure looks for.
mkdir -p doc
echo 'all install:' >doc/Makefile.in
cross_configure ./configure --prefix=/usr --enable-fat --with-pic --disable-shared CC_FOR_BUILD=cc
make
make install DESTDIR="$image"
rm "$image"/usr/lib/*.la
