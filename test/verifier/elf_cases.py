"""ELF files of every shape that docs/internals/abi.md rules out, each with an accepted twin.

The loader's tests use them too.
"""

import struct
from dataclasses import replace
from typing import NamedTuple

from verifier.binaries import (
    CODE_ADDRESS,
    DATA_ADDRESS,
    DT_RELA,
    DT_RELAENT,
    DT_RELASZ,
    EXIT_CODE,
    LABEL,
    PT_DYNAMIC,
    PT_INTERP,
    PT_LOAD,
    PT_NOTE,
    RELOCATIONS,
    RODATA_ADDRESS,
    RW,
    RWX,
    RX,
    Elf,
    R,
    Segment,
    dynamic_table,
    elf_with,
    note,
    relocation,
)

UNREADABLE = "unreadable"
FREE_ADDRESS = 0x2000_0000


class Case(NamedTuple):
    name: str
    rule: str  # or UNREADABLE
    hostile: Elf
    legal: Elf = Elf()


def change(name, **fields):
    """The valid program, with some fields of one segment changed."""
    return Elf(**{name: replace(getattr(Elf(), name), **fields)})


def add(*segments):
    return Elf(extra=list(segments))


def add_load(vaddr=FREE_ADDRESS, flags=RW, contents=b"", memsz=0x1000):
    return add(Segment(PT_LOAD, flags, vaddr, contents, memsz=memsz))


def with_host_stub(target, cut=0):
    """The entry point is a stub for Linux after the code. It names the offset `target` in the code."""
    stub = b"\x48\x8d\x05" + struct.pack("<i", target - len(EXIT_CODE) - 7) + b"\x0f\x05"
    return elf_with(EXIT_CODE + stub[: len(stub) - cut], len(EXIT_CODE))


def add_note(version, kind):
    return add(Segment(PT_NOTE, R, 0, note(struct.pack("<II", version, kind))))


def with_note(version, kind):
    return change("note", contents=note(struct.pack("<II", version, kind)))


def with_note_aligned_to(alignment):
    start, contents = note()[:20], note()[20:]
    return change("note", contents=start + bytes(-len(start) % alignment) + contents, align=alignment)


def with_dynamic(*entries):
    return change("dynamic", contents=dynamic_table(*entries))


def with_tag(tag):
    return with_dynamic(*RELOCATIONS, (tag, 0))


def with_table(address=RODATA_ADDRESS, size=24, entry_size=24):
    return with_dynamic((DT_RELA, address), (DT_RELASZ, size), (DT_RELAENT, entry_size))


def relocating(target, kind=8):
    return change("rodata", contents=relocation(target, kind))


def code_at(address):
    return replace(change("code", vaddr=address), entry=address)


def data_at(address):
    return replace(relocating(address), data=replace(Elf().data, vaddr=address))


def program_headers(count):
    return add(*[Segment(0, 0, 0, b"")] * (count - 5))


def sharing_bytes(count):
    """A segment of 4 KiB, and others that map as many bytes from the start of the file."""
    again = [Segment(PT_LOAD, R, FREE_ADDRESS + 0x1000 * n, b"", filesz=0x1000, offset=0) for n in range(1, count)]
    return add(Segment(PT_LOAD, R, FREE_ADDRESS, bytes(0x1000)), *again)


def with_mpx_data_at(address):
    elf = elf_with(EXIT_CODE, guards="mpx")
    return replace(elf, data=replace(elf.data, vaddr=address))


CASES = [
    Case("bad-magic", UNREADABLE, Elf(ident=b"\x7fELG\x02\x01\x01")),
    Case("code-past-the-file", UNREADABLE, change("code", offset=0x10000)),
    Case("code-offset-wraps", UNREADABLE, change("code", offset=2**64 - 8)),
    Case("data-past-the-file", UNREADABLE, change("data", filesz=0x1000), change("data", filesz=72)),
    Case("note-past-the-file", UNREADABLE, change("note", filesz=0x1000)),
    Case("dynamic-past-the-file", UNREADABLE, change("dynamic", offset=2**63)),
    Case("32-bit", "elf-machine", Elf(ident=b"\x7fELF\x01\x01\x01")),
    Case("big-endian", "elf-machine", Elf(ident=b"\x7fELF\x02\x02\x01")),
    Case("other-elf-version", "elf-machine", Elf(ident=b"\x7fELF\x02\x01\x02")),
    Case("aarch64", "elf-machine", Elf(machine=183)),
    Case("object-file", "elf-type", Elf(type=1, phentsize=0)),
    Case("fixed-address", "elf-type", Elf(type=2)),
    Case("core-file", "elf-type", Elf(type=4)),
    Case("too-many-headers", "program-headers", program_headers(65), program_headers(64)),
    Case("header-size", "program-headers", Elf(phentsize=64)),
    Case("headers-at-zero", "program-headers", Elf(phoff=0)),
    Case("no-note", "not-occlum", change("note", type=0)),
    Case("note-of-other-owner", "not-occlum", change("note", contents=note(owner=b"Occlun\0"))),
    Case("note-of-other-type", "not-occlum", change("note", contents=note(note_type=2))),
    Case("newer-abi", "abi-note", with_note(2, 1)),
    Case("no-guards", "abi-note", with_note(1, 0)),
    Case("unknown-guards", "abi-note", with_note(1, 3)),
    Case("notes-disagree", "abi-note", add_note(1, 2), add_note(1, 1)),
    Case(
        "notes-disagree-in-one-segment",
        "abi-note",
        change("note", contents=note() + note(struct.pack("<II", 2, 1))),
        change("note", contents=note() + note(b"other", owner=b"GNU\0") + note()),
    ),
    Case("short-note", "abi-note", change("note", contents=note(struct.pack("<I", 1)))),
    Case("note-overruns", "abi-note", change("note", contents=note()[:-4])),
    Case(
        "later-note-overruns",
        "abi-note",
        change("note", contents=note() + note(owner=b"GNU\0")[:-4]),
        change("note", contents=note() + note(owner=b"GNU\0")),
    ),
    Case("note-header-cut", "abi-note", change("note", contents=note() + bytes(8))),
    Case("note-alignment", "abi-note", with_note_aligned_to(16), with_note_aligned_to(8)),
    Case(
        "notes-disagree-under-padded-name",
        "abi-note",
        change("note", contents=note() + note(struct.pack("<II", 1, 2), owner=b"Occlum\0\0")),
        change("note", contents=note(owner=b"Occlum")),
    ),
    Case("large-notes", "abi-note", change("note", contents=note() * 2341), change("note", contents=note() * 2340)),
    Case("interpreter", "static-link", add(Segment(PT_INTERP, R, 0, b"/lib/ld.so\0"))),
    Case("shared-library", "static-link", with_tag(1), with_tag(21)),
    Case("over-null", "segment-layout", change("rodata", vaddr=0)),
    Case("over-runtime-page", "segment-layout", change("rodata", vaddr=0x10000)),
    Case("below-the-start", "segment-layout", change("rodata", vaddr=RODATA_ADDRESS - 1)),
    Case("past-the-limit", "segment-layout", add_load(0x7FFF_F000, memsz=0x1001), add_load(0x7FFF_F000)),
    Case("in-the-next-window", "segment-layout", add_load(2**32 + FREE_ADDRESS), add_load()),
    Case("address-wraps", "segment-layout", add_load(2**64 - 0x1000), add_load()),
    Case("size-wraps", "segment-layout", add_load(memsz=2**64 - 0x1000), add_load()),
    Case("descending", "segment-layout", add_load(0x10_0000), add_load()),
    Case("data-over-code", "segment-layout", data_at(CODE_ADDRESS)),
    Case("data-in-code-page", "segment-layout", data_at(CODE_ADDRESS + 0xFF8), data_at(CODE_ADDRESS + 0x1000)),
    Case("rodata-into-code", "segment-layout", change("rodata", memsz=0x1001), change("rodata", memsz=0x1000)),
    Case("empty-segment", "segment-layout", add_load(memsz=0), add_load(memsz=1)),
    Case("larger-in-file", "segment-layout", change("data", memsz=63), change("data", memsz=64)),
    Case("no-margin-after-mpx-code", "segment-layout", with_mpx_data_at(CODE_ADDRESS + 0x10_0000)),
    Case("file-mapped-twice", "segment-layout", sharing_bytes(2), sharing_bytes(1)),
    Case("writable-code", "segment-rights", change("code", flags=RWX)),
    Case("executable-data", "segment-rights", change("data", flags=RWX)),
    Case("execute-only", "segment-rights", change("code", flags=1)),
    Case("write-only", "segment-rights", add_load(flags=2), add_load(flags=RW)),
    Case("no-rights", "segment-rights", add_load(flags=0), add_load(flags=R)),
    Case("no-code", "code-segment", change("code", flags=R)),
    Case(
        "second-code",
        "code-segment",
        add_load(flags=RX, contents=EXIT_CODE, memsz=None),
        add_load(flags=R, contents=EXIT_CODE, memsz=None),
    ),
    Case("unaligned-code", "code-segment", code_at(CODE_ADDRESS + 16), code_at(CODE_ADDRESS + 0x1000)),
    Case("zero-filled-code", "code-segment", change("code", memsz=len(EXIT_CODE) + 1)),
    Case("entry-past-label", "entry-point", Elf(entry=CODE_ADDRESS + 8)),
    Case("stub-names-no-label", "entry-point", with_host_stub(8), with_host_stub(0)),
    Case("stub-names-itself", "entry-point", with_host_stub(len(EXIT_CODE)), with_host_stub(0)),
    Case("stub-leads-far-back", "entry-point", with_host_stub(-(1 << 30)), with_host_stub(0)),
    Case("stub-leads-far-on", "entry-point", with_host_stub(1 << 30), with_host_stub(0)),
    Case("stub-cut-off", "entry-point", with_host_stub(0, cut=3), with_host_stub(0, cut=2)),
    Case("entry-at-end", "entry-point", Elf(entry=CODE_ADDRESS + len(EXIT_CODE))),
    Case("entry-before-code", "entry-point", Elf(entry=CODE_ADDRESS - len(EXIT_CODE))),
    Case("entry-in-next-window", "entry-point", Elf(entry=CODE_ADDRESS + 2**32)),
    Case("entry-in-data", "entry-point", replace(change("data", contents=LABEL * 8), entry=DATA_ADDRESS + 8)),
    Case("entry-in-runtime-page", "entry-point", Elf(entry=0x10008)),
    Case("two-dynamic-tables", "dynamic-table", add(Segment(PT_DYNAMIC, R, 0, dynamic_table()))),
    Case("dynamic-cut-in-entry", "dynamic-table", change("dynamic", filesz=40), change("dynamic", type=0)),
    Case("large-dynamic-table", "dynamic-table", with_dynamic(*[(21, 0)] * 4096), with_dynamic(*[(21, 0)] * 4095)),
    Case("rel", "dynamic-table", with_tag(17)),
    Case("textrel", "dynamic-table", with_tag(22), with_dynamic(*RELOCATIONS, (0, 0), (22, 0))),
    Case("jmprel", "dynamic-table", with_tag(23)),
    Case("relr", "dynamic-table", with_tag(36)),
    Case("two-relocation-tables", "dynamic-table", with_dynamic(*RELOCATIONS, (DT_RELA, DATA_ADDRESS))),
    Case("table-without-size", "dynamic-table", with_dynamic((DT_RELA, RODATA_ADDRESS)), with_dynamic()),
    Case("table-without-address", "dynamic-table", with_dynamic((DT_RELASZ, 24))),
    Case("table-entry-size", "dynamic-table", with_table(entry_size=16)),
    Case("table-cut-in-entry", "dynamic-table", with_table(size=16), with_table(size=0)),
    Case("table-past-segment", "dynamic-table", with_table(size=48)),
    Case("table-size-wraps", "dynamic-table", with_table(size=2**64 - 16)),
    Case("table-in-zero-fill", "dynamic-table", with_table(DATA_ADDRESS + 48), with_table(DATA_ADDRESS + 40)),
    Case("symbolic-relocation", "relocation", relocating(DATA_ADDRESS, kind=1)),
    Case("ifunc", "relocation", relocating(DATA_ADDRESS, kind=37)),
    Case("relocates-code", "relocation", relocating(CODE_ADDRESS + 8), relocating(CODE_ADDRESS + 8, kind=0)),
    Case("relocates-rodata", "relocation", relocating(RODATA_ADDRESS)),
    Case("relocates-runtime-page", "relocation", relocating(0x10010)),
    Case("relocates-before-data", "relocation", relocating(DATA_ADDRESS - 1)),
    Case("relocates-past-data", "relocation", relocating(DATA_ADDRESS + 57), relocating(DATA_ADDRESS + 56)),
    Case("relocates-next-window", "relocation", relocating(DATA_ADDRESS + 2**32)),
    Case("relocation-wraps", "relocation", relocating(2**64 - 4)),
]


def example_files():
    """What the fuzzers start from: both sides of each case, and programs with MPX guards."""
    relocated = [with_mpx_data_at(CODE_ADDRESS + 0x10_1000 + skew) for skew in (0, 8, 0xFF8, 0x1000)]
    for elf in relocated:
        address = elf.data.vaddr
        elf.data.contents, elf.dynamic = relocation(address + 24) + bytes(8), with_table(address).dynamic
    sides = [side for case in CASES for side in (case.hostile, case.legal)]
    return list(dict.fromkeys(elf.to_bytes() for elf in sides + relocated))
