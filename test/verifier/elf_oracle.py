"""Serves stage 0 to the loader's fuzzer, libos/trusted/kernel/src/loader/fuzzing.rs, which compares the two.

Each message is a 32-bit length and that many bytes. First come example files, and an empty message. Then each file on
stdin gets a reply: how the verifier takes it to be laid out, or "refused" and why.
"""

import hashlib
import struct
import sys

from occlum_verifier import elf
from occlum_verifier.errors import Rejection, Unusable
from occlum_verifier.verify import check_shape
from verifier.elf_cases import example_files

# What the comparison takes a domain of the pool to add to every address.
BIAS = {1: 0, 2: 0x7_0000_0000}
RIGHTS = {elf.PF_R: "R", elf.PF_RW: "RW", elf.PF_RX: "RX"}


def digest(contents):
    return hex(int.from_bytes(hashlib.sha256(contents).digest()[:8]))


def describe_segment(file, program, segment):
    """Its rights, its pages, and the contents of those that come from the file. The code has a line of its own."""
    start, end = segment.vaddr, segment.vaddr + segment.memsz
    first_page = start - start % elf.PAGE_SIZE
    contents = bytearray()
    if segment.filesz and segment.flags != elf.PF_RX:
        contents += bytes(start - first_page) + file[segment.offset : segment.offset + segment.filesz]
        contents += bytes(-len(contents) % elf.PAGE_SIZE)
    for target, kind, addend in struct.iter_unpack("<QI4xQ", program.relocations):
        if kind == elf.R_X86_64_RELATIVE and start <= target < end:
            struct.pack_into("<Q", contents, target - first_page, (addend + BIAS[program.guard_kind]) % 2**64)
    return f"{RIGHTS[segment.flags]} {first_page:#x}..{end + -end % elf.PAGE_SIZE:#x} {digest(contents)}\n"


def describe(file):
    try:
        program = check_shape(file)
    except (Rejection, Unusable) as error:
        return f"refused: {error}"
    layout = f"guards {program.guard_kind}\nentry {program.entry or 0:#x}\n"
    if program.interpreter:
        layout += f"interpreter {program.interpreter.hex()}\n"
    layout += f"code {program.code_address:#x} {digest(program.code)}\n"
    if BIAS[program.guard_kind]:
        layout += f"data {program.data.start:#x}\n"
    return layout + "".join(describe_segment(file, program, segment) for segment in program.loads)


def send(message):
    sys.stdout.buffer.write(len(message).to_bytes(4, "little") + message)
    sys.stdout.buffer.flush()


def main():
    for file in (*example_files(), b""):
        send(file)
    while length := sys.stdin.buffer.read(4):
        send(describe(sys.stdin.buffer.read(int.from_bytes(length, "little"))).encode())


if __name__ == "__main__":
    main()
