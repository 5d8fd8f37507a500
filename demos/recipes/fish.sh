# shellcheck shell=bash
# fish with its functions, and the two libraries that it needs.
libraries=$PWD/libraries

unpack ncurses ncurses
(
    cd ncurses || exit
    cross_configure ./configure --prefix="$libraries" --with-build-cc=gcc --with-termlib --enable-overwrite \
        --with-default-terminfo-dir=/usr/share/terminfo --with-terminfo-dirs=/etc/terminfo:/lib/terminfo \
        --without-{shared,debug,cxx,ada,progs,tests,manpages} CFLAGS=-O2
    make -C include install
    make -C ncurses ../lib/libtinfo.a
    install -D -t "$libraries/lib" lib/libtinfo.a
)

unpack pcre2 pcre2
(
    cd pcre2 || exit
    cross_configure ./configure --enable-pcre2-32 --disable-{pcre2-8,shared,dependency-tracking} CFLAGS=-O2
    make libpcre2-32.la
    install -t "$libraries/lib" .libs/libpcre2-32.a
    install -t "$libraries/include" src/pcre2.h
)

unpack fish source
CC=$GUEST_CC CXX=$GUEST_CXX cmake -S source -B objects -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_INSTALL_PREFIX=/usr \
    -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O2 -w" -DBUILD_DOCS=OFF -DWITH_GETTEXT=OFF \
    -DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON -DCMAKE_INSTALL_SYSCONFDIR=/etc \
    -DCURSES_{CURSES,NCURSES,FORM}_LIBRARY="$libraries/lib/libtinfo.a" -DCURSES_TINFO="$libraries/lib/libtinfo.a" \
    -DCURSES_INCLUDE_PATH="$libraries/include" -DCMAKE_FIND_ROOT_PATH="$libraries" -DCMAKE_PREFIX_PATH=/ \
    -DCMAKE_FIND_ROOT_PATH_MODE_{LIBRARY,INCLUDE}=ONLY
make -C objects fish

install -D objects/fish fish/usr/bin/fish
mkdir -p fish/usr/share/fish
cp -r source/share/{config.fish,functions} fish/usr/share/fish/
