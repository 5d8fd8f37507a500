"""Databases whose processes meet in a mapped file."""

from pathlib import Path

import pytest
from support import Instance, compile_c, run, third_party

# Each of four writers moves 1 between two rows, and must always see their sum as 0.
WAL_SCRIPT = """
sqlite3=$1
$sqlite3 db 'PRAGMA journal_mode = WAL; CREATE TABLE t(n); INSERT INTO t VALUES (0), (0)'
move='BEGIN IMMEDIATE; UPDATE t SET n = n + 1 WHERE rowid = 1; UPDATE t SET n = n - 1 WHERE rowid = 2; COMMIT;'
for writer in 1 2 3 4; do
    round=0
    while [ $((round += 1)) -le 100 ]; do
        echo "$move SELECT 'torn' WHERE (SELECT sum(n) FROM t) != 0;"
    done | $sqlite3 -bail -cmd '.timeout 60000' -cmd 'PRAGMA synchronous = NORMAL' db || echo failed &
done
wait
$sqlite3 db 'SELECT n FROM t; PRAGMA integrity_check'
"""


def test_four_processes_share_a_sqlite_database_in_wal_mode(tmp_path):
    instance = Instance.new(tmp_path / "app", [third_party("busybox"), third_party("sqlite3")])
    instance.build()
    result = instance.run("/bin/busybox", "sh", "-c", WAL_SCRIPT, "sh", "/bin/sqlite3").check()
    assert (result.stdout.split(), result.stderr) == (["wal", "400", "-400", "ok"], "")


@pytest.mark.slow
def test_the_same_script_on_linux(tmp_path):
    result = run("sh", "-c", WAL_SCRIPT, "sh", third_party("sqlite3", native=True), cwd=tmp_path).check()
    assert (result.stdout.split(), result.stderr) == (["wal", "400", "-400", "ok"], "")


@pytest.mark.slow
@pytest.mark.parametrize("native", [True, False], ids=["linux", "libos"])
def test_lmdb_recovers_its_lock_from_a_killed_writer(native, tmp_path):
    usr, program = third_party("lmdb", native=native) / "usr", tmp_path / "writers"
    flags = ["-O2", f"-I{usr}/include", "-Wl,--whole-archive", f"{usr}/lib/liblmdb.a", "-Wl,--no-whole-archive"]
    compile_c(Path(__file__).parent / "lmdb_writers.c", program, flags, native=native)
    if native:
        result = run(program, cwd=tmp_path)
    else:
        instance = Instance.new(tmp_path / "app", [program])
        instance.build()
        result = instance.run("/bin/writers")
    assert result.check().stdout == "800\n"
