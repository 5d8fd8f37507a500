# shellcheck shell=bash
unpack redis
make -C src redis-server CC="$GUEST_CC" MALLOC=libc USE_SYSTEMD=no DEBUG=
cp src/redis-server .
