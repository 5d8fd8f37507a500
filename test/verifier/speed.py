"""Measures occlum-verify's CPU time and memory, and prints a Markdown table. Run it as `make bench-verifier`."""

import struct
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path

from occlum_verifier import elf, verify
from occlum_verifier.disassembly import Disassembly
from support import OCCLUM_VERIFY
from support.tools import PROGRAMS
from verifier.binaries import CODE_ADDRESS, DATA_ADDRESS, elf_with

from verifier import limits

DIRECTORIES = {"window": PROGRAMS / "guarded", "mpx": PROGRAMS / "mpx"}
ROUNDS = 3


def movable(path):
    """A program, and the offsets in its code of the displacements that lead from %rip to its data."""
    program = elf.parse(path.read_bytes())
    disassembly = Disassembly(program.code, program.code_address)
    disassembly.explore(verify.GUARD_KINDS[program.guard_kind].labels, lambda _: None)
    return program, [
        offset + form.displacement.start
        for form, offsets in disassembly.by_form()
        if any(operand.base == "rip" for operand in form.memory)
        for offset in offsets
        if offset + form.length + form.displacement.read(program.code, offset) not in range(len(program.code))
    ]


def joined(parts, size, guards):
    """One program with at least `size` bytes of code: that of the parts in turn, which share one data segment."""
    code, parts = bytearray(), cycle(parts)
    while len(code) < size:
        program, displacements = next(parts)
        start = len(code)
        code += program.code
        shift = (DATA_ADDRESS - program.data.start) - (CODE_ADDRESS + start - program.code_address)
        for offset in displacements:
            struct.pack_into("<i", code, start + offset, struct.unpack_from("<i", code, start + offset)[0] + shift)
    file = elf_with(bytes(code), start + program.entry - program.code_address, guards)
    file.data.memsz = 64 << 20
    return file.to_bytes()


def measure(path):
    """The verdict, the least CPU time of a few runs, and the peak memory."""
    runs = []
    for _ in range(ROUNDS):
        # A direct child would count the memory of this process as its own.
        result = subprocess.run([sys.executable, "-Sc", _TIME, OCCLUM_VERIFY, path], capture_output=True, text=True)
        status, seconds, kilobytes = result.stdout.splitlines()[-1].split()
        runs.append((float(seconds), int(kilobytes), int(status)))
    seconds, kilobytes, status = min(runs)
    return ("accepted", "rejected", "unreadable")[status], f"{seconds:.2f} s", f"{kilobytes >> 10} MiB"


_TIME = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def inputs():
    for guards, directory in DIRECTORIES.items():
        parts = [movable(directory / name) for name in ("lua", "bzip2", "sqlite3")]
        yield f"Lua, {guards} guards", (directory / "lua").read_bytes()
        yield f"Lua and bzip2 joined, {guards} guards", joined(parts[:2], 10**6, guards)
        yield f"SQLite, {guards} guards", (directory / "sqlite3").read_bytes()
        yield f"all three joined, {guards} guards", joined(parts, 15 * 10**6, guards)
    for make in limits.RULES:
        yield make.__name__.replace("_", " "), make()


def main():
    print("| Input | File | Verdict | CPU time | Memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "program")
        for name, file in inputs():
            if all(word in name for word in sys.argv[1:]):
                path.write_bytes(file)
                print("|", " | ".join((name, f"{len(file) / 10**6:.1f} MB", *measure(path))), "|", flush=True)


if __name__ == "__main__":
    main()
