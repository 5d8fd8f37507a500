# shellcheck shell=bash
# PyCryptodome's C code for AES in CTR and GCM mode, as a static library. Its setup.py makes only Python's extension
# modules, so this gives the compiler the options that the script finds on x86-64 Linux.
unpack pycryptodome source
cd source/src || exit
options=(-O2 -fPIC -msse2 -DNDEBUG -DSYS_BITS=64 -DPYCRYPTO_LITTLE_ENDIAN -DUSE_SSE2
    -DHAVE_{STDINT_H,UINT128,CPUID_H,POSIX_MEMALIGN,X86INTRIN_H,WMMINTRIN_H,TMMINTRIN_H})
$GUEST_CC "${options[@]}" -c AES.c raw_ctr.c ghash_portable.c
$GUEST_CC "${options[@]}" -maes -c AESNI.c
$GUEST_CC "${options[@]}" -mpclmul -mssse3 -c ghash_clmul.c
install -d ../../pycryptodome/usr/lib
ar rcs ../../pycryptodome/usr/lib/libpycryptodome.a ./*.o
