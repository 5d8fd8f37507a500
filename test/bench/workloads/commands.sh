#!/bin/sh
# Short commands on small files, as in an installer or a configure script. Each is a process of its own, apart from the
# shell's built-in commands. The argument is the number of passes.
set -eu

seq 1 200 >numbers
pass=0
while [ "$pass" -lt "$1" ]; do
    pass=$((pass + 1))
    mkdir "pass-$pass"
    cp numbers "pass-$pass/input"
    sort -r "pass-$pass/input" | tail -n 20 >"pass-$pass/top"
    matches=$(grep -c 1 "pass-$pass/top")
    name=$(basename "pass-$pass/top")
    sed "s/^/$name /" "pass-$pass/top" | tr '[:lower:]' '[:upper:]' | cut -c 1-6 | uniq | wc -l
    mv "pass-$pass/top" "pass-$pass/$matches"
    ls "pass-$pass"
    rm -r "pass-$pass"
done
