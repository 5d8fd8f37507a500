# shellcheck shell=bash
# OpenSSL with its assembly: the command, the shared libraries and their headers, the legacy provider and the engines.
# The tree stays as openssl-tests, in which `make` goes on to build the static libraries and the test programs.
usr=$PWD/openssl/usr
unpack openssl openssl-tests
cd openssl-tests || exit
# On Linux the command finds its libraries from its own place.
# shellcheck disable=SC2016 # for make, and then for its shell
./Configure linux-x86_64 CC="$GUEST_CC" LDFLAGS='-Wl,-rpath,\$$ORIGIN/../lib' --prefix=/usr --libdir=lib \
    --openssldir=/etc/ssl

# `make install` and the files for pkg-config would compile everything a second time, for the static libraries.
modules=(providers/legacy.so engines/{afalg,loader_attic,padlock}.so)
make build_generated
make apps/openssl "${modules[@]}"
install -D -t "$usr/bin" apps/openssl
install -D -t "$usr/lib" lib{crypto,ssl}.so.3
cp -P lib{crypto,ssl}.so "$usr/lib"
install -D -t "$usr/lib/ossl-modules" "${modules[0]}"
install -D -t "$usr/lib/engines-3" "${modules[@]:1}"
install -D -m 644 -t "$usr/include/openssl" include/openssl/*.h
install -D -m 644 -t "$usr/../etc/ssl" apps/openssl.cnf

# The tree moves, so its configuration must find the Perl modules from its own place. A newer file would rebuild all.
sed "s|'$PWD/|(__FILE__ =~ s/configdata.pm\$//r) . './|" configdata.pm >relocatable.pm
touch -r configdata.pm relocatable.pm
mv relocatable.pm configdata.pm
