# shellcheck shell=bash
unpack redis
settings=(CC="$GUEST_CC" MALLOC=libc USE_SYSTEMD=no DEBUG=)
make -C src redis-server "${settings[@]}"
# That one can load modules, and stays in the tree. The benchmark and the demo use the same objects, linked statically.
mv src/redis-server redis-server-dynamic
# shellcheck disable=SC2016 # for make
make -C src redis-server "${settings[@]}" REDIS_LD='$(CC) $(FINAL_LDFLAGS) -static'
cp src/redis-server .
