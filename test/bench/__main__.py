"""Measures the LibOS against Linux. Prints Markdown tables, and writes every sample as JSON and a chart as SVG."""

import argparse
import itertools
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from support import ROOT, run, veth

from bench import chart, report
from bench.datagrams import LINK_ROWS, LinkRow, measure_link
from bench.growth import GROWTH_ROWS
from bench.keys import KEY_ROWS
from bench.measure import Bench
from bench.results import Measurement, Results
from bench.rows import COMMAND_ROWS, CommandRow
from bench.servers import SERVER_ROWS, ServerBench, ServerRow
from bench.shields import SHIELD_ROWS
from bench.summary import summarize
from bench.systems import why_gvisor_cannot_run
from bench.webapp import WEBAPP_ROWS

Row = CommandRow | ServerRow | LinkRow
ROWS: tuple[Row, ...] = (
    *COMMAND_ROWS,
    *GROWTH_ROWS,
    *SERVER_ROWS,
    *WEBAPP_ROWS,
    *SHIELD_ROWS,
    *KEY_ROWS,
    *LINK_ROWS,
)


def parse_arguments() -> argparse.Namespace:
    names = ", ".join(row.name for row in ROWS)
    sections = ", ".join(dict.fromkeys(row.section for row in ROWS))
    available = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        prog="bench", description=__doc__, epilog='Example: make bench BENCH_ARGS="--rounds 3 spawn guards"'
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {names}; or the sections {sections} (default: all)")
    add("--rounds", type=int, help="samples for each system (default: 3 to 11, by row)")
    add("--scale", type=float, default=1.0, help="multiplies the number of operations in a sample, as 0.1 or 10")
    add("--cpus", type=int, default=min(2, available), help="CPUs to use (default: %(default)s)")
    add("--no-gvisor", action="store_true", help="leave out gVisor, which otherwise runs if runsc does")
    add("--json", type=Path, default=ROOT / "build/bench.json", help="default: build/bench.json")
    add("--chart", type=Path, help="default: beside the JSON, as .svg")
    add("--show", type=Path, metavar="JSON", help="measure nothing: print and draw the results of an earlier run")
    add(
        "--directory",
        type=Path,
        default=ROOT / "build",
        help="on the disk to test; instances are kept in its bench-instances (default: build)",
    )
    arguments = parser.parse_args()
    arguments.chart = arguments.chart or (arguments.show or arguments.json).with_suffix(".svg")
    known = {word for row in ROWS for word in (row.name, row.section)}
    if unknown := [name for name in arguments.rows if name not in known]:
        parser.error(f"there is no row {unknown[0]}; the rows are {names}; the sections are {sections}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 1 <= arguments.cpus <= available or not 0 < arguments.scale <= 1000:
        parser.error(f"--cpus must be from 1 to {available}, and --scale above 0 and up to 1000")
    for directory in (arguments.directory, arguments.json.parent, arguments.chart.parent):
        if not directory.is_dir():
            parser.error(f"{directory} is not a directory; create it")
    return arguments


def describe_machine(cpus: Sequence[int]) -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    release = platform.release().split("-")[0]
    return f"{model[1] if model else platform.machine()}, {len(cpus)} CPUs, Linux {release}, simulation"


def choose(words: Sequence[str]) -> list[list[Row]]:
    """The chosen rows, in the groups that are measured together."""
    groups = (list(group) for _, group in itertools.groupby(ROWS, lambda row: (row.section, row.pair or row.name)))
    return [group for group in groups if not words or any(row.name in words or row.section in words for row in group)]


def measure_group(bench: Bench, group: Sequence[Row], scale: float) -> list[Measurement]:
    if isinstance(server := group[0], ServerRow):
        return [ServerBench(server, bench.systems(server.image), bench.cpus, scale).measure()]
    if isinstance(link := group[0], LinkRow):
        return [measure_link(link, bench.systems(link.image), bench.cpus, scale)]
    return bench.measure([row.scaled(scale) for row in group if isinstance(row, CommandRow)])


def measure(arguments: argparse.Namespace) -> tuple[Results, bool]:
    """Saves the results after each row. Also returns whether every row was measured."""
    cpus = tuple(sorted(os.sched_getaffinity(0))[: arguments.cpus])
    directory = arguments.directory.absolute() / "bench-instances"
    results = Results(describe_machine(cpus))
    runsc = shutil.which("runsc")
    if reason := "--no-gvisor was given" if arguments.no_gvisor else why_gvisor_cannot_run(runsc, directory):
        results.notes.append(f"gVisor is left out: {reason}")
    elif runsc:
        results.machine += ", " + run(runsc, "--version").check().stdout.splitlines()[0]
    bench = Bench(directory, cpus, None if reason else runsc, results.notes)

    groups = choose(arguments.rows)
    if any(isinstance(group[0], LinkRow) for group in groups) and (reason := veth.why_there_is_no_xdp()):
        results.notes.append(f"The rows of AF_XDP are left out: {reason}")
        groups = [group for group in groups if not isinstance(group[0], LinkRow)]
    start = time.monotonic()
    for number, group in enumerate(groups, 1):
        names = ", ".join(row.name for row in group)
        minutes, seconds = divmod(round(time.monotonic() - start), 60)
        try:
            print(f"[{number}/{len(groups)} at {minutes}:{seconds:02}] {names}: ", end="", file=sys.stderr, flush=True)
            rows = [replace(row, rounds=arguments.rounds or row.rounds) for row in group]
            measurements = measure_group(bench, rows, arguments.scale)
            results.measurements += measurements
            print(", ".join(report.ratio(each.speed) for each in measurements), file=sys.stderr)
        except (AssertionError, OSError, ValueError, subprocess.SubprocessError) as failure:
            print(f"failed: {failure}", file=sys.stderr)
            results.notes.append(f"{names} failed: {str(failure).strip().splitlines()[-1]}")
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            results.notes.append(f"The run was interrupted at {names}")
            break
        finally:
            summary = [{**asdict(figure), "met": figure.met} for figure in summarize(results.measurements)]
            results.save(arguments.json, summary)
    print(f"{time.monotonic() - start:.0f} s in all; the samples are in {arguments.json}\n", file=sys.stderr)
    return results, len(results.measurements) == sum(map(len, groups))


def main() -> int:
    arguments = parse_arguments()
    if arguments.show:
        try:
            results, complete = Results.load(arguments.show), True
        except (OSError, ValueError) as error:
            sys.exit(f"bench: cannot show {arguments.show}: {error}; `make bench` writes such a file")
    else:
        for interruption in (signal.SIGINT, signal.SIGTERM):
            signal.signal(interruption, signal.default_int_handler)
        results, complete = measure(arguments)
    print(report.markdown(results))
    arguments.chart.write_text(chart.svg(results))
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
