# shellcheck shell=bash
# PostgreSQL with its clients and two extensions. Its regression suite goes to postgresql-tests.
prefix=/usr/local/pgsql
top=$PWD
unpack postgresql-15 source
cd source || exit
# On Linux the programs find their libraries from their own place.
# shellcheck disable=SC2016 # for make, and then for its shell
./configure CC="$GUEST_CC" CFLAGS=-O2 --prefix=$prefix --without-readline --without-zlib --disable-rpath \
    LDFLAGS='-Wl,-rpath,\$$ORIGIN/../lib'

# Its `install` would compile without waiting for them.
make -C src/backend generated-headers
for directory in src/{backend,backend/snowball,backend/utils/mb/conversion_procs,backend/replication/libpqwalreceiver} \
    src/{timezone,interfaces/libpq,pl/plpgsql,bin/{initdb,pg_ctl,psql,pgbench}} contrib/{hstore,pg_trgm}; do
    make -C "$directory" install DESTDIR="$top/postgresql"
done
rm -rf "$top/postgresql$prefix"/{include,lib/*.a,lib/pkgconfig}

make -C src/test/regress
install -d "$top/postgresql-tests/regress"
cp -RL src/test/regress/{pg_regress,*.so,parallel_schedule,resultmap,data,expected,sql} "$top/postgresql-tests/regress"
