# shellcheck shell=bash
# GNU as and ld.
unpack binutils source
mkdir -p objects
(
    cd objects || exit
    cross_configure ../source/configure --target=x86_64-linux-musl --prefix=/usr CFLAGS="-O2 -w" MAKEINFO=true \
        --disable-{shared,nls,plugins,libctf,gprofng,werror,dependency-tracking} --without-{zstd,debuginfod}
    make all-gas all-ld MAKEINFO=true
)
install -D objects/gas/as-new binutils/usr/bin/as
install -D objects/ld/ld-new binutils/usr/bin/ld
