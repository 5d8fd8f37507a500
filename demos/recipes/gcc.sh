# shellcheck shell=bash
# The C compiler of GCC 12: the driver, cc1 and collect2, with the native musl for the programs that it compiles.
target=x86_64-linux-musl

unpack gcc-12 debian
mkdir -p source objects
tar -xf debian/gcc-12.2.0-dfsg.tar.xz -C source --strip-components=1 --no-same-owner \
    --exclude=gcc/testsuite --exclude=libstdc++-v3 --exclude=libgo --exclude=libphobos

# GCC builds these itself if it finds them in its tree. Debian leaves out GMP's manual, which configure looks for.
unpack gmp source/gmp
unpack mpfr4 source/mpfr
unpack mpclib3 source/mpc
mkdir -p source/gmp/doc
echo 'all install:' >source/gmp/doc/Makefile.in

# GCC's headers redefine isalpha and its kin, which breaks the locale classes that libc++'s containers would bring in.
cxxflags="-O2 -w -D_LIBCPP_HAS_NO_LOCALIZATION -D_LIBCPP_REMOVE_TRANSITIVE_INCLUDES"
# configure learns what the assembler and the linker can do from the system's, which have the same version as ours.
export AS_FOR_TARGET=as LD_FOR_TARGET=ld NM_FOR_TARGET=nm OBJDUMP_FOR_TARGET=objdump READELF_FOR_TARGET=readelf
export CFLAGS_FOR_BUILD=-O1 CXXFLAGS_FOR_BUILD=-O1 MAKEINFO=true
# Not --enable-checking=no: under clang that drops the side effects of assertions, and GCC 12 needs some.
(
    cd objects || exit
    cross_configure ../source/configure --target=$target --prefix=/usr --enable-languages=c \
        --disable-{bootstrap,multilib,shared,nls,lto,plugin,analyzer,fixincludes,gcov} --without-{isl,zstd} \
        CFLAGS="-O2 -w" CXXFLAGS="$cxxflags"
    make all-gcc TARGET-gcc="xgcc cc1 collect2"
)

install -D objects/gcc/xgcc gcc/usr/bin/gcc
install -D -t gcc/usr/libexec/gcc/$target/12.2.0 objects/gcc/{cc1,collect2}
sysroot=$(dirname "$(readlink -f "$(command -v occlum-native-gcc)")")/../sysroot/native/usr
mkdir -p gcc/usr/lib
tar -C "$sysroot" --exclude='c++' --exclude='libc++*' --exclude='*.so*' -ch include lib | tar -C gcc/usr -x
