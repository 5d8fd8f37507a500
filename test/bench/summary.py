"""The figures that come from several rows together."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.growth import GROWTHS
from bench.results import Measurement

# Fewer programs than this say too little about the guards to meet or miss a target.
ENOUGH_PROGRAMS = 8
# A cost that does not grow still varies by this much between two samples.
NO_GROWTH = 1.1
# An operation that takes no exit itself is still pre-empted now and then.
NO_EXIT = 0.001


@dataclass(frozen=True)
class Figure:
    """A ratio, unless it has a unit. Linux has one of its own where the ratio is not between the two systems."""

    name: str
    title: str
    libos: float
    linux: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    unit: str = "\N{MULTIPLICATION SIGN}"

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.libos <= self.at_most
        return None if self.at_least is None else self.libos >= self.at_least


def summarize(measurements: Sequence[Measurement]) -> list[Figure]:
    def section(name: str) -> list[Measurement]:
        return [measurement for measurement in measurements if measurement.row.section == name]

    return [
        *_program_figures(section("guards"), "with guards", 1.08, 1.2),
        *_program_figures(section("translated"), "in translation", 1.4, 2),
        *_scaling_figures({each.row.name: each for each in measurements}),
        *_growth_figures({each.row.name: each for each in measurements}),
        *_network_figures({each.row.name: each for each in measurements}),
        *_shield_figures({each.row.name: each for each in measurements}),
        *map(_confinement_figure, section("confinement")),
    ]


def _program_figures(
    programs: Sequence[Measurement], how: str, mean_limit: float, worst_limit: float
) -> Iterator[Figure]:
    if not programs:
        return

    def figure(name: str, title: str, value: float, limit: float) -> Figure:
        return Figure(name, title, value, at_most=limit if len(programs) >= ENOUGH_PROGRAMS else None)

    section, mean = programs[0].row.section, f"geometric mean of {len(programs)} program{'s' * (len(programs) > 1)}"
    times = {program.row.name: 1 / program.speed for program in programs}
    worst = max(times, key=lambda name: times[name])
    yield figure(f"{section}-mean", f"time {how}, {mean}", statistics.geometric_mean(times.values()), mean_limit)
    yield figure(f"{section}-worst", f"time {how}, the worst ({worst})", times[worst], worst_limit)
    if sizes := [program.code_size.ratio for program in programs if program.code_size]:
        yield figure("code-size", f"code size {how}, {mean}", statistics.geometric_mean(sizes), 1.3)


def _scaling_figures(rows: dict[str, Measurement]) -> Iterator[Figure]:
    if (one := rows.get("busy-1")) and (two := rows.get("busy-2")):
        title = "work done by two busy processes, against one"
        yield Figure("busy", title, 2 * one.libos.over(two.libos), 2 * one.linux.over(two.linux), at_least=1.9)
    for name, title, base, other, target in (
        ("reader", "speed of a reader beside fsyncs, against alone", "reader-alone", "reader-beside-fsync", 0.8),
        ("fsync", "fsyncs a second by eight writers, against one", "fsync-1", "fsync-8", 3),
        ("encrypt", "speed of encrypting a file, against the same in memory", "encrypt-memory", "encrypt-file", 0.97),
    ):
        if (one := rows.get(base)) and (two := rows.get(other)):
            yield Figure(name, title, one.libos.over(two.libos), one.linux.over(two.linux), at_least=target)
    for name in ("getppid", "spawn"):
        if (few := rows.get(f"{name}-10")) and (many := rows.get(f"{name}-1000")):
            title = f"time of {name} with 1,000 live processes, against 10"
            yield Figure(
                f"{name}-growth", title, many.libos.over(few.libos), many.linux.over(few.linux), at_most=NO_GROWTH
            )


def _growth_figures(rows: dict[str, Measurement]) -> Iterator[Figure]:
    """More of anything fits the CPU's caches less well, so what Linux loses is allowed."""
    for growth in GROWTHS:
        if (small := rows.get(growth.small.name)) and (large := rows.get(growth.large.name)):
            libos, linux = large.libos.over(small.libos), large.linux.over(small.linux)
            limit = round(NO_GROWTH * max(1, linux), 2)
            yield Figure(f"{growth.name}-growth", growth.title, libos, linux, at_most=limit)


def _network_figures(rows: dict[str, Measurement]) -> Iterator[Figure]:
    if busy := rows.get("redis-busy"):
        times = (1000 * busy.libos.median, 1000 * busy.linux.median)
        yield Figure("busy-latency", "round trip beside three processes that compute", *times, at_most=1, unit=" ms")
    if streams := [each.exits_per_operation for name, each in rows.items() if name.startswith("iperf3-")]:
        yield Figure("xdp-exits", "exits for each datagram over AF_XDP, the most", max(streams), at_most=0.05, unit="")


def _shield_figures(rows: dict[str, Measurement]) -> Iterator[Figure]:
    for name, unit, seconds, limit in (
        ("shield-call", " ns", 1e-9, 100),
        ("shield-open-cold", " ms", 1e-3, 10),
        ("shield-open", " µs", 1e-6, 100),
    ):
        if each := rows.get(name):
            yield Figure(name, each.row.title, each.libos.median / seconds, at_most=limit, unit=unit)
    if call := rows.get("shield-call"):
        title = "exits for each empty call, the ticks' included"
        yield Figure("shield-exits", title, call.exits_per_operation, at_most=NO_EXIT, unit="")


def _confinement_figure(measurement: Measurement) -> Figure:
    row = measurement.row
    limit = row.target and round(1 / row.target, 3)
    return Figure(row.name, f"time when confined, against not: {row.title}", 1 / measurement.speed, at_most=limit)
