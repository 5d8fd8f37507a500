#!/bin/sh
# Runs in the enclave: two SQLite SIPs each commit COUNT transfers to one database, and print the number of each
# transfer once its commit has returned.
#
# Usage: writers.sh COUNT
set -eu

# The table of accounts and the table of transfers must agree, so half a transaction would show.
transfers() {
    echo ".timeout 60000"
    for amount in $(seq "$2"); do
        echo "BEGIN IMMEDIATE;
              INSERT INTO transfer(writer, amount, memo) VALUES ('$1', $amount, hex(randomblob(300)));
              UPDATE account SET balance = balance + $amount WHERE name = '$1';
              COMMIT;"
        echo "SELECT last_insert_rowid();"
    done
}

transfers left "$1" | sqlite3 -bail ledger.db &
left=$!
transfers right "$1" | sqlite3 -bail ledger.db
wait "$left"
