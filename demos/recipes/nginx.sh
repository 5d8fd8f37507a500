# shellcheck shell=bash
# nginx with TLS. Its configure script cannot cross-compile: it runs its test programs, and nginx-tests keeps what it has
# found. The modules left out need PCRE and zlib.
usr=$PWD/nginx/usr
add_built nginx openssl
unpack nginx source
cd source || exit
# On Linux nginx finds OpenSSL from its own place, and configure's programs through the variable.
# shellcheck disable=SC2016 # for make, and then for its shell
LD_LIBRARY_PATH=$usr/lib ./configure --with-cc="$GUEST_CC" --with-cc-opt="-O2 -g0 -Wno-error -I$usr/include" \
    --with-ld-opt="-L$usr/lib "'-Wl,-rpath,\$$ORIGIN/../lib' --prefix=/var/nginx --with-http_ssl_module \
    --without-http_{rewrite,gzip}_module
make -f objs/Makefile binary
rm -r "${usr:?}"/{bin,include,lib/engines-3,lib/ossl-modules}
install -D -t "$usr/sbin" objs/nginx
install -D -m 644 -t ../nginx-tests objs/ngx_auto_config.h
