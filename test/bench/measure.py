"""Takes a row's samples. The systems take turns, so that a change in the machine's speed reaches both."""

import os
import re
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from bench.rows import Row, Timing
from bench.slices import Command, time_together
from bench.systems import TIMEOUT, LibOS, Linux, System


@dataclass(frozen=True)
class Samples:
    """Seconds per operation in each round, on these CPUs."""

    cpus: tuple[int, ...]
    seconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half the interquartile range, as a share of the median."""
        if len(self.seconds) < 2:
            return 0.0
        lower, _, upper = statistics.quantiles(self.seconds, method="inclusive")
        return (upper - lower) / 2 / self.median


@dataclass(frozen=True)
class Measurement:
    row: Row
    linux: Samples
    libos: Samples
    exits_per_operation: float

    @property
    def speed(self) -> float:
        """The LibOS's speed as a multiple of Linux's. The two samples of a round share the machine's state."""
        return statistics.median(
            theirs / ours for theirs, ours in zip(self.linux.seconds, self.libos.seconds, strict=True)
        )


@contextmanager
def _on_cpus(cpus: Sequence[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@dataclass(frozen=True)
class Bench:
    linux: Linux
    libos: LibOS
    cpus: tuple[int, ...]
    rounds: int

    def measure(self, row: Row) -> Measurement:
        on_linux, in_libos = self._sample_in_slices(row) if row.timing is Timing.WHOLE else self._sample_in_turns(row)
        with _on_cpus(self.cpus):
            exits = self._exits_per_operation(row)
        self.linux.remove_files()
        self.libos.remove_files()
        return Measurement(row, on_linux, in_libos, exits)

    def _sample_in_turns(self, row: Row) -> tuple[Samples, Samples]:
        placements = [self.cpus, self.cpus[:1]] if row.best_placement and len(self.cpus) > 1 else [self.cpus]
        on_linux = [Samples(cpus, []) for cpus in placements]
        in_libos = Samples(self.cpus, [])
        turns: list[tuple[System, Samples]] = [*((self.linux, samples) for samples in on_linux), (self.libos, in_libos)]
        for _ in range(self.rounds):
            for system, samples in turns:
                with _on_cpus(samples.cpus):
                    samples.seconds.append(self._time(system, row) / row.operations)
            turns.reverse()
        return min(on_linux, key=lambda samples: samples.median), in_libos

    def _sample_in_slices(self, row: Row) -> tuple[Samples, Samples]:
        on_linux, in_libos = Samples(self.cpus, []), Samples(self.cpus, [])
        for _ in range(self.rounds):
            commands = [
                Command(system.command_line(_prepare(system, row, 1)), system.work)
                for system in (self.linux, self.libos)
            ]
            with _on_cpus(self.cpus):
                native, guarded = time_together(commands, TIMEOUT)
            if native.output != guarded.output:
                raise AssertionError(f"{row.name}: the two systems did not print the same")
            on_linux.seconds.append(native.seconds)
            in_libos.seconds.append(guarded.seconds)
        return on_linux, in_libos

    def _time(self, system: System, row: Row) -> float:
        command_line = system.command_line(_prepare(system, row, row.operations))
        if row.timing is Timing.LAUNCH:
            command_line = [*self.linux.command_line(["processes", str(row.operations), "spawn"]), *command_line]
        return int(system.run(command_line).stdout.split()[-1]) / 1e9

    def _exits_per_operation(self, row: Row) -> float:
        if row.timing is not Timing.INSIDE:
            return self._exits(row, 1)
        return max(0, self._exits(row, row.operations) - self._exits(row, 0)) / row.operations

    def _exits(self, row: Row, operations: int) -> int:
        result = self.libos.run(self.libos.command_line(_prepare(self.libos, row, operations), stats=True))
        found = re.search(r"^occlum: exits: (\d+)$", result.stderr, re.MULTILINE)
        if not found:
            raise AssertionError(f"--stats did not count the exits:\n{result.stderr}")
        return int(found[1])


def _prepare(system: System, row: Row, operations: int) -> list[str]:
    """Puts the system's files in the state that the row starts from, and returns its command."""

    def counted(command: Sequence[str], count: int) -> list[str]:
        return [command[0], str(count), *command[1:]]

    system.remove_files()
    if row.cold_after:
        system.run(system.command_line(counted(row.cold_after, row.operations)))
        system.drop_host_cache()
    return counted(row.command, operations) if row.timing is Timing.INSIDE else list(row.command)
