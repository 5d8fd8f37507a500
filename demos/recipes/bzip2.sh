# shellcheck shell=bash
unpack bzip2
make bzip2 CC="$GUEST_CC"
