"""Takes the samples of rows that run a command. The systems take turns, so that a change in the machine's speed
reaches them all."""

import os
import re
import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from support import run

from bench.images import Image
from bench.results import CodeSize, Measurement, Samples
from bench.rows import PROCESSES, CommandRow, Timing
from bench.slices import Command, time_together
from bench.systems import TIMEOUT, LibOS, System, Systems

# gVisor starts no further round of a row after this long.
GVISOR_SECONDS = 1


@dataclass(frozen=True)
class _Turn:
    row: CommandRow
    system: System
    operations: int
    samples: Samples


@dataclass
class Bench:
    directory: Path
    cpus: tuple[int, ...]
    runsc: str | None
    # Gains a line for each row that gVisor fails, or whose sides run different code.
    notes: list[str]
    _prepared: dict[str, Systems] = field(default_factory=dict)
    # What each row first printed, on any system.
    _outputs: dict[str, bytes] = field(default_factory=dict)

    def systems(self, image: Image) -> Systems:
        if image.name not in self._prepared:
            self._prepared[image.name] = Systems.prepare(image, self.directory, self.runsc)
        return self._prepared[image.name]

    def measure(self, rows: Sequence[CommandRow]) -> list[Measurement]:
        """The rows share their rounds."""
        prepared = [(self.systems(row.image), row) for row in rows]
        if rows[0].name == "rsa-2048" and "avx512ifma" in Path("/proc/cpuinfo").read_text().split():
            self.notes.append("On Linux OpenSSL uses this CPU's AVX-512 IFMA for RSA-2048. A SIP has no AVX-512.")
        try:
            with _on_cpus(self.cpus):
                exits = [_exits_per_operation(systems.libos, row) for systems, row in prepared]
            if rows[0].timing is Timing.SLICES:
                samples = [self._sample_in_slices(systems, row) for systems, row in prepared]
            else:
                samples = self._sample_in_turns(prepared)
            return [
                Measurement(row, linux, libos, count, self._sample_gvisor(systems, row), _code_size(systems, row))
                for (systems, row), (linux, libos), count in zip(prepared, samples, exits, strict=True)
            ]
        finally:
            for systems, _ in prepared:
                systems.remove_files()

    def _sample_in_turns(self, rows: Sequence[tuple[Systems, CommandRow]]) -> list[tuple[Samples, Samples]]:
        on_linux = [self._placements(row.reference, systems.reference(row), row.operations) for systems, row in rows]
        in_libos = [_Turn(row, systems.libos, row.operations, Samples(self.cpus, [])) for systems, row in rows]
        self._take_turns([*(turn for turns in on_linux for turn in turns), *in_libos], in_libos[0].row.rounds)
        return [(_best(turns), turn.samples) for turns, turn in zip(on_linux, in_libos, strict=True)]

    def _sample_gvisor(self, systems: Systems, row: CommandRow) -> Samples | None:
        if not systems.gvisor or not row.gvisor_operations:
            return None
        turns = self._placements(row, systems.gvisor, row.gvisor_operations)
        deadline = time.monotonic() + GVISOR_SECONDS
        try:
            for _ in range(row.rounds):
                self._take_turns(turns, 1)
                if time.monotonic() > deadline:
                    break
        except AssertionError as failure:
            self.notes.append(f"gVisor failed {row.name}: {str(failure).strip().splitlines()[-1]}")
            return None
        return _best(turns)

    def _placements(self, row: CommandRow, system: System, operations: int) -> list[_Turn]:
        placements = [self.cpus, self.cpus[:1]] if row.best_placement and len(self.cpus) > 1 else [self.cpus]
        return [_Turn(row, system, operations, Samples(cpus, [])) for cpus in placements]

    def _take_turns(self, turns: Sequence[_Turn], rounds: int) -> None:
        for number in range(rounds):
            for turn in reversed(turns) if number % 2 else turns:
                with _on_cpus(turn.samples.cpus):
                    turn.samples.seconds.append(self._time(turn) / turn.operations)

    def _time(self, turn: _Turn) -> float:
        row, system = turn.row, turn.system
        command_line = system.command_line(_prepare(system, row, turn.operations))
        if row.timing is Timing.INSIDE:
            *lines, nanoseconds = system.run(command_line).stdout_bytes.splitlines(keepends=True)
            if lines:
                self._compare(row, b"".join(lines))
            return int(nanoseconds) / 1e9
        if row.timing is Timing.OPENSSL:
            return 1 / openssl_rate(system.run(command_line).stdout)

        # A command that is launched many times has one launch for warm-up.
        warm_up = int(row.operations > 1)
        launcher = ["bin/processes", str(turn.operations), "-w", str(warm_up), "spawn"]
        printed = system.run([*self.systems(PROCESSES).linux.command_line(launcher), *command_line]).stdout_bytes
        *lines, nanoseconds = printed.splitlines(keepends=True)
        output = b"".join(lines[: len(lines) // (warm_up + turn.operations)])
        if row.check:
            output += system.run(system.command_line(row.check)).stdout_bytes
        self._compare(row, output)
        return int(nanoseconds) / 1e9

    def _sample_in_slices(self, systems: Systems, row: CommandRow) -> tuple[Samples, Samples]:
        on_linux, in_libos = Samples(self.cpus, []), Samples(self.cpus, [])
        for _ in range(row.rounds):
            commands = [
                Command(system.command_line(_prepare(system, row, 1)), system.work, system.environment)
                for system in (systems.reference(row), systems.libos)
            ]
            with _on_cpus(self.cpus):
                timed = time_together(commands, TIMEOUT)
            for samples, result in zip((on_linux, in_libos), timed, strict=True):
                self._compare(row, result.output)
                samples.seconds.append(result.seconds)
        return on_linux, in_libos

    def _compare(self, row: CommandRow, output: bytes) -> None:
        if not output:
            raise AssertionError("it printed nothing to compare")
        if self._outputs.setdefault(row.name, output) != output:
            raise AssertionError("the systems did not print the same")


def openssl_rate(printed: str) -> float:
    """MiB or signatures in a second, from the output of `openssl speed -mr`."""
    found = re.search(r"^\+F(\d?):\d+:[^:]+:([\d.]+)", printed, re.MULTILINE)
    if not found:
        raise AssertionError(f"openssl speed printed no rate:\n{printed}")
    return float(found[2]) / (1 if found[1] else 1 << 20)


def host_preemptions() -> int:
    """How often Linux has taken the CPU from the children that have ended. Each would be an exit on hardware."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_nivcsw


def executable_bytes(program: Path) -> int:
    headers = run("readelf", "--program-headers", "--wide", program).check().stdout
    return sum(int(size, 16) for size in re.findall(r"^ *LOAD(?: +\S+){3} +(\S+) +\S+ +[R ][W ]E ", headers, re.M))


def _code_size(systems: Systems, row: CommandRow) -> CodeSize | None:
    if row.section != "guards":
        return None
    native, guarded = (root / row.command[0] for root in (systems.linux.root, systems.libos.instance.image))
    return CodeSize(executable_bytes(native), executable_bytes(guarded))


def _best(turns: Sequence[_Turn]) -> Samples:
    return min((turn.samples for turn in turns), key=lambda samples: samples.median)


@contextmanager
def _on_cpus(cpus: Sequence[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _exits_per_operation(libos: LibOS, row: CommandRow) -> float:
    if row.timing is Timing.OPENSSL:
        # Those of starting, and of verifying the signatures, count too.
        printed = libos.run(libos.command_line(row.command)).stdout
        return _exits(libos, row, 1) / openssl_rate(printed)
    if row.timing is not Timing.INSIDE:
        return _exits(libos, row, 1)
    operations = row.operations * row.exit_run_factor
    return max(0, _exits(libos, row, operations) - _exits(libos, row, 0)) / operations


def _exits(libos: LibOS, row: CommandRow, operations: int) -> int:
    command_line = libos.command_line(_prepare(libos, row, operations), stats=True)
    before = host_preemptions()
    printed = libos.run(command_line).stderr
    found = re.search(r"^occlum: exits: (\d+)$", printed, re.MULTILINE)
    if not found:
        raise AssertionError(f"--stats did not count the exits:\n{printed}")
    return int(found[1]) + host_preemptions() - before


def _prepare(system: System, row: CommandRow, operations: int) -> list[str]:
    """Puts the system's files in the state that the row starts from, and returns its command."""

    def counted(command: Sequence[str], count: int) -> list[str]:
        return [command[0], str(count), *command[1:]]

    system.remove_files()
    if row.cold_after:
        system.run(system.command_line(counted(row.cold_after, operations or row.operations)))
        system.drop_host_cache()
    return counted(row.command, operations) if row.timing is Timing.INSIDE else list(row.command)
