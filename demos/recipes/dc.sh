# shellcheck shell=bash
# GNU dc. It shares its arithmetic with bc, whose build has to run the program that it compiles.
unpack bc source
(
    cd source || exit
    cross_configure ./configure CFLAGS="-O2 -std=gnu17" --disable-dependency-tracking
    make -C lib
    make -C dc
)
cp source/dc/dc .
