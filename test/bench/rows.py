"""What is measured."""

from dataclasses import dataclass
from enum import Enum, auto


class Timing(Enum):
    # The workload takes the number of operations as its first argument, and prints how long they took.
    INSIDE = auto()
    # The whole command is one operation, timed from outside, in slices. Both systems must print the same.
    WHOLE = auto()
    # A native launcher starts the whole command once for each operation.
    LAUNCH = auto()


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    # The program's name and arguments. In an argument, "{root}" is the directory that holds bin/ and data/.
    command: tuple[str, ...]
    operations: int
    # The least speed, as a multiple of Linux's, that counts as good.
    target: float | None
    timing: Timing = Timing.INSIDE
    # An operation moves one MiB, and the figure is a throughput.
    moves_mib: bool = False
    # Linux also runs on a single CPU, and its better placement counts.
    best_placement: bool = False
    # This workload runs first with as many operations, and then the host's cache of what it wrote is dropped.
    cold_after: tuple[str, ...] = ()


def _processes(name: str, title: str, arguments: str, operations: int, target: float | None) -> Row:
    command = ("processes", *arguments.split())
    return Row(name, title, command, operations, target, moves_mib=command[1] == "stream", best_placement=True)


ROWS = (
    _processes("getppid", "getppid", "getppid", 1_000_000, 10),
    _processes("spawn", "posix_spawn + wait", "spawn {root}/bin/empty", 1000, 10),
    _processes("fork", "fork + exit + wait", "fork 0", 1000, 5),
    _processes("fork-16m", "fork + exit + wait, 16 MiB heap", "fork 16", 50, None),
    _processes("pipe-latency", "pipe round trip", "ping-pong", 30_000, 10),
    _processes("pipe-4k", "pipe throughput, 4 KiB writes", "stream 4096", 400, 2),
    _processes("pipe-64k", "pipe throughput, 64 KiB writes", "stream 65536", 400, 2),
    Row("lua", "Lua, mixed script, 8 passes", ("lua", "{root}/data/mix.lua", "8"), 1, 1 / 1.2, Timing.WHOLE),
    Row("lua-once", "Lua, mixed script, 1 pass", ("lua", "{root}/data/mix.lua", "1"), 1, None, Timing.WHOLE),
    Row("bzip2", "bzip2 -9, 8 MiB of text", ("bzip2", "-9c", "{root}/data/text"), 1, 1 / 1.2, Timing.WHOLE),
    Row("hello", "hello world, start to exit", ("hello",), 30, 1 / 30, Timing.LAUNCH),
    Row("write", "sequential write + fsync", ("files", "write"), 256, 0.8, moves_mib=True),
    Row(
        "read-cold", "sequential read, cold", ("files", "read"), 256, 0.8, moves_mib=True, cold_after=("files", "write")
    ),
    Row("read-warm", "sequential read, warm (64 MiB file)", ("files", "reread", "64"), 1024, 0.8, moves_mib=True),
    Row("create", "create a small file", ("files", "create"), 10_000, 2),
    Row("stat", "stat a small file", ("files", "stat", "10000"), 100_000, 2),
    Row("unlink", "unlink a small file", ("files", "unlink", "10000"), 10_000, 2),
)
