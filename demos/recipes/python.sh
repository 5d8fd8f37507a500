# shellcheck shell=bash
# CPython with pip, its extension modules as shared objects, and their libraries. Its own tests go to python-tests.

# No host has a Python with this prefix, whose headers pip would otherwise compile against.
prefix=/usr/local/cpython
image=$PWD/python
add_built "$image" zlib libbz2 liblzma libsqlite3 libffi openssl
rm -rf "${image:?}"/usr/{bin,share,lib/*.a,lib/pkgconfig}

# The build and pip run the interpreter on Linux, where it finds those libraries from its own place. The build's
# directory is as deep as bin/, so the same path serves there.
unpack python3.11 "$image$prefix/source"
(
    cd "$image$prefix/source" || exit
    # shellcheck disable=SC2016 # for make, and then for its shell
    ./configure CC="$GUEST_CC" CXX="$GUEST_CXX" OPT="-DNDEBUG -fwrapv -O2" --prefix=$prefix \
        --with-openssl="$image/usr" --without-pkg-config --without-static-libpython \
        CPPFLAGS="-I$image/usr/include" LDFLAGS="-L$image/usr/lib" LDFLAGS_NODIST='-Wl,-rpath,\$$ORIGIN/../../../lib'
    make
    make install DESTDIR="$image"
)
library=$image$prefix/lib/python3.11
# `make install` forgets some of the tests.
cp -R --no-clobber --preserve=timestamps "$image$prefix/source/Lib/test" "$library"
rm -r "$image$prefix"/{source,share}
install -d "$image/usr/bin"
ln -s "..${prefix#/usr}/bin/python3" "$image/usr/bin/python3"

# Extensions are built with the flags that these files record, and this directory will be gone by then.
sed -i "s|$image||g" "$library"/{_sysconfigdata_*.py,config-*/Makefile}
"$image/usr/bin/python3" -m compileall -d $prefix/lib/python3.11 "$library"/_sysconfigdata_*.py
find "$library" -name '*.opt-[12].pyc' -delete

# A module that fails to build does not stop make.
"$image/usr/bin/python3" -c 'import bz2, ctypes, lzma, sqlite3, ssl, zlib'

mkdir -p python-tests$prefix/lib/python3.11
mv "$library/test" python-tests$prefix/lib/python3.11/
