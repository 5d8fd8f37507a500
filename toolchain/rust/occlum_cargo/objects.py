"""Looks into the objects that rustc makes: LLVM bitcode, or ELF files with their bitcode in a section."""

import struct
from mmap import mmap

_BITCODE_MAGIC = b"BC\xc0\xde"
# The name, offset, size and link of an ELF64 section.
_SECTION = struct.Struct("<I20xQQI20x")
_TOO_MANY_SECTIONS = 0xFFFF


def is_rust(name: str) -> bool:
    return name.endswith(".rcgu.o")


def is_bitcode(contents: bytes) -> bool:
    return contents.startswith(_BITCODE_MAGIC)


def has_guards(contents: bytes | mmap, start: int, end: int) -> bool:
    """Goes by the name of the note's section, which is near the end. The linker checks the note itself."""
    return not is_bitcode(contents[start : start + 4]) and contents.rfind(b".note.occlum\0", start, end) >= 0


def bitcode(contents: bytes) -> bytes | None:
    if is_bitcode(contents):
        return contents
    table, count, names_index = struct.unpack_from("<40xQ12xHH", contents)
    # The first section has the numbers that are too large for the file's header.
    _, _, large_count, large_index = _SECTION.unpack_from(contents, table)
    sections = list(_SECTION.iter_unpack(contents[table : table + (count or large_count) * _SECTION.size]))
    names = sections[large_index if names_index == _TOO_MANY_SECTIONS else names_index][1]
    for name, offset, size, _ in sections:
        if contents.startswith(b".llvmbc\0", names + name):
            return contents[offset : offset + size]
    return None
