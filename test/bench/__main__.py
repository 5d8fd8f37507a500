"""Measures the LibOS against Linux, prints a Markdown table, and writes every sample as JSON."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from support import ROOT

from bench import report
from bench.measure import Bench
from bench.rows import ROWS
from bench.servers import SERVER_ROWS, ServerBench, ServerRow
from bench.systems import LibOS, Linux


def parse_arguments() -> argparse.Namespace:
    names = [row.name for row in (*ROWS, *SERVER_ROWS)]
    available = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        prog="bench", description=__doc__, epilog='Example: make bench BENCH_ARGS="--rounds 3 spawn pipe-latency"'
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--rounds", type=int, default=7, help="samples for each system (default: %(default)s)")
    parser.add_argument("--cpus", type=int, default=min(2, available), help="CPUs to use (default: %(default)s)")
    parser.add_argument("--json", type=Path, default=ROOT / "build/bench.json", help="default: build/bench.json")
    parser.add_argument("--directory", type=Path, default=ROOT / "build", help="on the disk to test (default: build)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in names]:
        parser.error(f"there is no row {unknown[0]}; the rows are {', '.join(names)}")
    if arguments.rounds < 1 or not 1 <= arguments.cpus <= available:
        parser.error(f"--rounds must be at least 1, and --cpus from 1 to {available}")
    for directory in (arguments.directory, arguments.json.parent):
        if not directory.is_dir():
            parser.error(f"{directory} is not a directory; create it")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    rows = [row for row in (*ROWS, *SERVER_ROWS) if not arguments.rows or row.name in arguments.rows]
    cpus = tuple(sorted(os.sched_getaffinity(0))[: arguments.cpus])
    measurements = []
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.directory.absolute()) as scratch:
        print("Building the workloads", file=sys.stderr)
        bench = Bench(Linux(Path(scratch, "linux")), LibOS(Path(scratch, "libos")), cpus, arguments.rounds)
        for number, row in enumerate(rows, 1):
            print(f"[{number}/{len(rows)}] {row.title}", file=sys.stderr)
            try:
                if isinstance(row, ServerRow):
                    measurements.append(ServerBench(row, Path(scratch, row.name), cpus).measure(arguments.rounds))
                else:
                    measurements.append(bench.measure(row))
            except AssertionError as failure:
                print(f"{row.name} failed: {failure}", file=sys.stderr)
    print(f"\n{report.machine(cpus)}; medians of {arguments.rounds} rounds.\n\n{report.table(measurements)}")
    arguments.json.write_text(json.dumps(report.as_json(measurements, cpus), indent=2) + "\n")
    return 0 if len(measurements) == len(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
