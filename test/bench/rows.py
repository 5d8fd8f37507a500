"""What is measured."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from support import ROOT

from bench.images import BUSYBOX, FISH, Image, Part, ThirdParty, c_files, compiled, data, installed, preprocessed, text
from bench.packages import linked_with

# For rows whose samples vary by more than the distance to their targets.
NOISY_ROUNDS = 11


class Timing(Enum):
    # The workload takes the number of operations as its first argument, and prints how long they took. The systems
    # must agree in whatever it prints before that line.
    INSIDE = auto()
    # The whole command is one operation, timed from outside, in slices. The systems must print the same.
    SLICES = auto()
    # A native launcher starts the whole command once for each operation. The systems must print the same.
    LAUNCH = auto()
    # The command is `openssl speed`, which counts its operations for a second and prints their rate.
    OPENSSL = auto()


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    title: str
    section: str
    # The least speed, as a multiple of Linux's, that counts as good.
    target: float | None
    # An operation moves one MiB, and the figure is a throughput.
    moves_mib: bool = False
    # Rows with the same label take turns within each round, since they are compared with each other.
    pair: str = ""
    # Samples for each system. Long rows take fewer, so that a whole run lasts about ten minutes.
    rounds: int = 5

    @property
    def is_against_unconfined(self) -> bool:
        """The LibOS under OCCLUM_CONFINE=off takes Linux's place."""
        return self.section == "confinement"

    @property
    def is_against_unshielded(self) -> bool:
        """The LibOS, doing the same work without a shield, takes Linux's place."""
        return self.section == "shields"

    @property
    def is_against_linux(self) -> bool:
        return not self.is_against_unconfined and not self.is_against_unshielded


@dataclass(frozen=True, kw_only=True)
class CommandRow(Row):
    image: Image
    # A path from the image's root, and arguments. In an argument, "{root}" is that root.
    command: tuple[str, ...]
    timing: Timing = Timing.INSIDE
    operations: int = 1
    # gVisor is slow enough to need a count of its own. With none, the row does not run there.
    gvisor_operations: int = 0
    # Exits are counted over this many times the operations, so that rare ones stand out from those of starting.
    exit_run_factor: int = 1
    # Linux and gVisor also run on a single CPU, and their better placement counts.
    best_placement: bool = False
    # This command runs first with as many operations, and then the host's cache of what it wrote is dropped.
    cold_after: tuple[str, ...] = ()
    # This command runs afterwards, untimed, and must print the same on each system.
    check: tuple[str, ...] = ()
    # What the reference runs, if that is another command.
    reference_command: tuple[str, ...] = ()

    @property
    def reference(self) -> "CommandRow":
        return replace(self, command=self.reference_command or self.command)

    def scaled(self, factor: float) -> "CommandRow":
        def scale(count: int) -> int:
            return count and max(1, round(count * factor))

        return replace(self, operations=scale(self.operations), gvisor_operations=scale(self.gvisor_operations))


PROCESSES = Image("processes", (compiled("processes"), compiled("empty")))
SIZED = Image(
    "sized",
    (
        compiled("processes"),
        compiled("sized", "400k", "-DSIZE=400000"),
        compiled("sized", "14m", "-DSIZE=14000000"),
    ),
)
OPENSSL = Image("openssl", (ThirdParty("openssl"),))
FILES = Image("files", (compiled("files"),))
GCC = Image("gcc", (ThirdParty("gcc"), ThirdParty("binutils"), ThirdParty("busybox"), c_files))


def _process_row(name: str, title: str, arguments: str, counts: tuple[int, int], target: float | None) -> CommandRow:
    return CommandRow(
        name=name,
        title=title,
        section="processes",
        target=target,
        moves_mib=arguments.startswith("stream"),
        image=PROCESSES,
        command=("bin/processes", *arguments.split()),
        operations=counts[0],
        gvisor_operations=counts[1],
        exit_run_factor=10 if counts[0] >= 5 else 1,
        best_placement=True,
    )


def _sized_spawn_rows(name: str, size: str, cold_target: float) -> tuple[CommandRow, ...]:
    title, spawn = f"posix_spawn + wait, {size}", f"spawn {{root}}/bin/{name}"
    warm = _process_row(f"spawn-{name}", f"{title}, warm", spawn, (500, 10), 3)
    cold = _process_row(f"spawn-{name}-cold", f"{title}, cold", f"-w 0 {spawn}", (1, 1), cold_target)
    return replace(warm, image=SIZED), replace(cold, image=SIZED)


def _crowd_rows(name: str, title: str, arguments: str, operations: int) -> tuple[CommandRow, ...]:
    rows = (
        _process_row(f"{name}-{live}", f"{title}, {live:,} live", f"-l {live} {arguments}", (operations, 0), None)
        for live in (10, 1000)
    )
    return tuple(replace(row, section="scaling", pair=name, rounds=NOISY_ROUNDS) for row in rows)


def _busy_row(children: int, title: str) -> CommandRow:
    row = _process_row(f"busy-{children}", title, f"-w 1 busy {children}", (4, 0), None)
    return replace(row, section="concurrency", pair="busy", best_placement=False)


def _whole_run_row(name: str, title: str, command: str, target: float | None, *parts: Part) -> CommandRow:
    return CommandRow(
        name=name,
        title=title,
        section="commands",
        target=target,
        image=Image(name, parts),
        command=tuple(command.split()),
        timing=Timing.LAUNCH,
        gvisor_operations=1,
    )


def _guard_row(name: str, title: str, command: str, *parts: Part) -> CommandRow:
    row = _whole_run_row(name, title, command, 1 / 1.2, *parts)
    return replace(row, section="guards", timing=Timing.SLICES, gvisor_operations=0, rounds=3)


def _translated_row(row: CommandRow, program: str, *parts: Part, arguments: str = "") -> CommandRow:
    """A guards' row with Debian's binary of its program, which is given the row's arguments unless it has its own."""
    name = f"debian-{row.name}"
    return replace(
        row,
        name=name,
        title=f"Debian's {row.title.removeprefix('BusyBox ')}",
        section="translated",
        target=1 / 2,
        image=Image(name, (installed(program), *(parts or row.image.parts[1:]))),
        command=(f"bin/{Path(program).name}", *(arguments.split() or row.command[1:])),
    )


def _openssl_row(name: str, title: str, algorithm: str) -> CommandRow:
    return CommandRow(
        name=name,
        title=f"OpenSSL, {title}",
        section="cryptography",
        target=0.85,
        moves_mib="-bytes" in algorithm,
        image=OPENSSL,
        command=("usr/bin/openssl", *f"speed -mr -elapsed -seconds 1 {algorithm}".split()),
        timing=Timing.OPENSSL,
        rounds=3,
    )


def _file_row(name: str, title: str, arguments: str, counts: tuple[int, int], target: float | None) -> CommandRow:
    return CommandRow(
        name=name,
        title=title,
        section="files",
        target=target,
        moves_mib=title.startswith("sequential"),
        image=FILES,
        command=("bin/files", *arguments.split()),
        operations=counts[0],
        gvisor_operations=counts[1],
        rounds=NOISY_ROUNDS,
    )


def _sync_row(name: str, title: str, arguments: str, operations: int) -> CommandRow:
    row = _file_row(name, title, arguments, (operations, 0), None)
    return replace(row, section="concurrency", pair=name.partition("-")[0])


def _encryption_row(place: str, title: str) -> CommandRow:
    return replace(
        _file_row(f"encrypt-{place}", f"encrypting 1 GiB {title}", "", (1024, 0), None),
        section="concurrency",
        pair="encrypt",
        moves_mib=True,
        rounds=3,
        image=Image("encrypt", (compiled("files"), linked_with("encrypt", "libmcrypt4", "libmcrypt.so.4"))),
        command=("bin/encrypt", place),
        cold_after=("bin/files", "write") if place == "file" else (),
    )


_SPAWN_EMPTY = "spawn {root}/bin/empty"
_PYTHON = "usr/local/cpython/bin/python3"
_SCRIPT_PROGRAMS = (
    *(f"/bin/{name}" for name in ("bash", "cp", "grep", "ls", "mkdir", "mv", "rm", "sed")),
    *(f"/usr/bin/{name}" for name in ("basename", "cut", "seq", "sort", "tail", "tr", "uniq", "wc")),
)
_LUA = _guard_row(
    "lua", "Lua, mixed script, 3 passes", "bin/lua {root}/data/mix.lua 3", ThirdParty("lua"), data("mix.lua")
)
_GUARDED = (
    _LUA,
    replace(
        _guard_row(
            "cc1",
            "cc1 -O2, 5,000 lines",
            "usr/libexec/gcc/x86_64-linux-musl/12.2.0/cc1 -quiet -O2 -w -nostdinc -isystem {root}/usr/include "
            "{root}/data/medium.c -o -",
        ),
        image=GCC,
    ),
    _guard_row(
        "sqlite",
        "SQLite, queries in memory",
        "bin/sqlite3 -bail -init {root}/data/orders.sql :memory: .quit",
        ThirdParty("sqlite3"),
        data("orders.sql"),
    ),
    _guard_row("bzip2", "bzip2 -9, 8 MiB of text", "bin/bzip2 -9c {root}/data/text", ThirdParty("bzip2"), text(8)),
    _guard_row("xz", "xz -6, 2 MiB of text", "bin/xz -6c -T1 {root}/data/text", ThirdParty("xz"), text(2)),
    _guard_row(
        "mawk",
        "mawk, words of 16 MiB of text",
        "bin/mawk -f {root}/data/words.awk {root}/data/text",
        ThirdParty("mawk"),
        data("words.awk"),
        text(16),
    ),
    _guard_row(
        "sed",
        "BusyBox sed, 16 MiB of text",
        r"bin/busybox sed -E s/([a-z]+)(th|sh)([a-z]*)/\3\2\1/g {root}/data/text",
        ThirdParty("busybox"),
        text(16),
    ),
    _guard_row(
        "bash", "bash, built-in commands", "bin/bash {root}/data/mix.bash", ThirdParty("bash"), data("mix.bash")
    ),
    _guard_row("dc", "GNU dc, long numbers", "bin/dc {root}/data/numbers.dc", ThirdParty("dc"), data("numbers.dc")),
)
_GUARD_ROWS = {row.name: row for row in _GUARDED}
_TRANSLATED_ROWS = (
    _translated_row(_LUA, "/usr/bin/lua5.4"),
    _translated_row(
        _GUARD_ROWS["cc1"],
        "/usr/lib/gcc/x86_64-linux-gnu/12/cc1",
        c_files,
        preprocessed,
        arguments="-quiet -O2 -w -fpreprocessed {root}/data/medium.i -o -",
    ),
    _translated_row(_GUARD_ROWS["sqlite"], "/usr/bin/sqlite3"),
    *(_translated_row(_GUARD_ROWS[name], f"/usr/bin/{name}") for name in ("xz", "mawk", "dc")),
    *(_translated_row(_GUARD_ROWS[name], f"/bin/{name}") for name in ("bzip2", "bash")),
    _translated_row(_GUARD_ROWS["sed"], "/bin/sed", arguments=" ".join(_GUARD_ROWS["sed"].command[2:])),
)

_HELLO = replace(
    _whole_run_row("hello", "hello world, start to exit", "bin/hello", 1 / 30, compiled("hello")), operations=30
)


def _confined_row(row: CommandRow, most_time: float, rounds: int) -> CommandRow:
    return replace(
        row,
        name=f"confined-{row.name}",
        section="confinement",
        target=1 / most_time,
        gvisor_operations=0,
        rounds=rounds,
    )


_CONFINED_ROWS = (
    replace(
        _confined_row(_GUARD_ROWS["mawk"], 1.01, 5),
        title="mawk, words of 34 MiB of text",
        image=Image("confined-mawk", (ThirdParty("mawk"), data("words.awk"), text(34))),
    ),
    replace(
        _confined_row(_GUARD_ROWS["sqlite"], 1.024, 5),
        title="SQLite, queries on a file",
        command=tuple("orders.db" if word == ":memory:" else word for word in _GUARD_ROWS["sqlite"].command),
    ),
    _confined_row(_HELLO, 1.1, NOISY_ROUNDS),
)

COMMAND_ROWS = (
    _process_row("getppid", "getppid", "getppid", (500_000, 5000), 10),
    _process_row("spawn", "posix_spawn + wait", _SPAWN_EMPTY, (1000, 10), 10),
    *_sized_spawn_rows("400k", "400 KB", 0.25),
    *_sized_spawn_rows("14m", "14 MB", 0.1),
    replace(
        _process_row("spawn-true", "posix_spawn + wait, Debian's /bin/true", "spawn {root}/bin/true", (500, 10), 1),
        image=Image("true", (compiled("processes"), installed("/bin/true"))),
    ),
    _process_row("fork", "fork + exit + wait", "fork 0", (1000, 10), 5),
    _process_row("fork-1m", "fork + exit + wait, 1 MiB heap", "fork 1", (500, 10), None),
    _process_row("fork-16m", "fork + exit + wait, 16 MiB heap", "-w 5 fork 16", (50, 10), 5),
    replace(_process_row("fork-256m", "fork + exit + wait, 256 MiB heap", "-w 2 fork 256", (5, 5), 20), rounds=3),
    replace(
        _process_row("fork-read-256m", "fork, and the child reads a 256 MiB heap", "-w 2 fork-read 256", (5, 5), 0.7),
        exit_run_factor=2,
        rounds=3,
    ),
    _process_row("touch-1g", "touching and freeing 1 GiB, the first time", "-w 0 touch 1024", (1, 0), 0.45),
    _process_row("pipe-latency", "pipe round trip", "ping-pong", (30_000, 1000), 10),
    _process_row("tcp-latency", "loopback TCP round trip", "tcp-ping-pong", (30_000, 1000), None),
    _process_row("pipe-4k", "pipe throughput, 4 KiB writes", "stream 4096", (400, 10), 2),
    _process_row("pipe-64k", "pipe throughput, 64 KiB writes", "stream 65536", (400, 50), 2),
    *_crowd_rows("getppid", "getppid", "getppid", 1_000_000),
    *_crowd_rows("spawn", "posix_spawn + wait", _SPAWN_EMPTY, 2000),
    _busy_row(1, "one busy process"),
    _busy_row(2, "two busy processes"),
    _sync_row("reader-alone", "sequential read, warm, alone", "reread 16", 4096),
    _sync_row("reader-beside-fsync", "sequential read, warm, beside fsyncs", "reread-beside-syncs 16", 4096),
    _sync_row("fsync-1", "small write + fsync, one writer", "sync 1", 200),
    _sync_row("fsync-8", "small write + fsync, eight writers", "sync 8", 800),
    _encryption_row("memory", "in memory"),
    _encryption_row("file", "from file to file"),
    _HELLO,
    replace(
        _whole_run_row("python", "python3 -c pass, start to exit", f"{_PYTHON} -c pass", 1 / 3, ThirdParty("python")),
        operations=20,
        check=(_PYTHON, "-c", "import math; print(math.factorial(20))"),
    ),
    _whole_run_row(
        "sh", "BusyBox sh, short commands", "bin/sh {root}/data/commands.sh 100", 2, *BUSYBOX, data("commands.sh")
    ),
    _whole_run_row(
        "debian-script",
        "Debian's bash and coreutils, short commands",
        "bin/bash {root}/data/commands.sh 100",
        1.5,
        *map(installed, _SCRIPT_PROGRAMS),
        data("commands.sh"),
    ),
    _whole_run_row(
        "fish",
        "fish, short commands",
        "usr/bin/fish {root}/data/unixbench.fish 100",
        3,
        *FISH,
        *BUSYBOX,
        data(ROOT / "demos/fish/unixbench.fish"),
    ),
    replace(
        _whole_run_row(
            "gcc",
            "GCC -O2, 5,000 lines",
            "usr/bin/gcc --sysroot={root}/ -O2 -w -static {root}/data/medium.c -o medium",
            1 / 1.1,
        ),
        image=GCC,
        check=("bin/busybox", "sha256sum", "medium"),
        rounds=3,
    ),
    replace(
        _LUA,
        name="lua-once",
        title="Lua, mixed script, 1 pass",
        section="commands",
        target=None,
        command=(*_LUA.command[:-1], "1"),
    ),
    *_GUARDED,
    *_TRANSLATED_ROWS,
    _openssl_row("aes-gcm", "AES-128-GCM, 16 KiB blocks", "-bytes 16384 -evp aes-128-gcm"),
    _openssl_row("sha-256", "SHA-256, 16 KiB blocks", "-bytes 16384 -evp sha256"),
    _openssl_row("rsa-2048", "RSA-2048 signature", "rsa2048"),
    _openssl_row("rsa-3072", "RSA-3072 signature", "rsa3072"),
    _openssl_row("ecdsa", "ECDSA P-256 signature", "ecdsap256"),
    _file_row("write", "sequential write + fsync", "write", (256, 64), 1),
    replace(_file_row("read-cold", "sequential read, cold", "read", (256, 64), 1), cold_after=("bin/files", "write")),
    _file_row("read-warm", "sequential read, warm (64 MiB file)", "reread 64", (1024, 128), 0.8),
    _file_row("fstime-256", "overwrite 500 KiB, 256 bytes at a time", "overwrite 256 500", (200_000, 0), 0.8),
    _file_row("fstime-1k", "overwrite 2,000 KiB, 1 KiB at a time", "overwrite 1024 2000", (200_000, 0), 0.8),
    _file_row("fstime-4k", "overwrite 8,000 KiB, 4 KiB at a time", "overwrite 4096 8000", (100_000, 0), 0.8),
    _file_row("create", "create a small file", "create", (10_000, 0), 2),
    _file_row("stat", "stat a small file", "stat 10000", (100_000, 0), 2),
    _file_row("unlink", "unlink a small file", "unlink 10000", (10_000, 0), 2),
    *_CONFINED_ROWS,
)
