# shellcheck shell=bash
unpack busybox
make defconfig
make busybox busybox.links CC="$GUEST_CC" CONFIG_STATIC=y SKIP_STRIP=y KCONFIG_NOTIMESTAMP=1
