"""Prints docs/internals/mpx.md's table. Arguments pick programs by name."""

import bz2
import sys
from collections.abc import Callable
from typing import NamedTuple

from support.tools import PROGRAMS, ROOT

from guard_counts.counting import GuardCounts
from guard_counts.emulator import Emulator


class Workload(NamedTuple):
    arguments: list[str]
    stdin: bytes
    is_right: Callable[[bytes], bool]


def lua() -> Workload:
    """The benchmark's mix, made smaller."""
    functions = (ROOT / "test/bench/workloads/mix.lua").read_text().partition("math.randomseed")[0]
    calls = """
        math.randomseed(1)
        print(fibonacci(22), count_primes(20000), churn_trees(1), integrate_circle(40000), most_frequent_word(3000))
    """
    return Workload(["-"], (functions + calls).encode(), lambda out: out.startswith(b"17711\t2262\t8191\t3.14159"))


def bzip2() -> Workload:
    """Compresses its own sources."""
    text = b"".join(path.read_bytes() for path in sorted((PROGRAMS / "mpx/bzip2-tree").glob("b[lz]*.c")))
    return Workload(["-c"], text, lambda out: bz2.decompress(out) == text)


def sqlite3() -> Workload:
    script = """
        CREATE TABLE t(id INTEGER PRIMARY KEY, bucket INTEGER, name TEXT);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
            INSERT INTO t SELECT i, i % 100, printf('row %d', i * 7919 % 10007) FROM n;
        CREATE INDEX by_name ON t(name);
        UPDATE t SET name = upper(name) WHERE bucket < 20;
        SELECT count(*) FROM t a JOIN t b ON a.name = b.name;
        SELECT count(*) FROM (SELECT bucket, max(name) FROM t GROUP BY bucket);
    """
    return Workload(["-batch", "-init", ""], script.encode(), lambda out: out.endswith(b"3000\n100\n"))


WORKLOADS = {workload.__name__: workload for workload in (lua, bzip2, sqlite3)}


def row(name: str) -> str:
    file, workload = (PROGRAMS / "mpx" / name).read_bytes(), WORKLOADS[name]()
    emulator = Emulator(file, [name, *workload.arguments], workload.stdin)
    emulator.run()
    if emulator.status != 0 or not workload.is_right(emulator.output):
        sys.exit(f"{name} went wrong, with status {emulator.status}: {emulator.output[:500]!r}")
    counts = GuardCounts(file)
    cells = [
        f"{tally.accesses:,} | {tally.guards:,} | {tally.removed:.0%} ({tally.removed_off_stack:.0%})"
        for tally in (counts.static(), counts.executed(emulator.blocks))
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    names = sys.argv[1:] or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"there is no workload {unknown.pop()}; choose from {', '.join(WORKLOADS)}")
    print("| Program | Accesses in the code | Guards | Removed | Accesses executed | Guards | Removed |")
    print("|---|---|---|---|---|---|---|", flush=True)
    for name in names:
        print(row(name), flush=True)


if __name__ == "__main__":
    main()
