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
    RODATA_ADDRESS,
    RW,
    RWX,
    RX,
    Elf,
    R,
    Segment,
    abi_note,
    dynamic_table,
    elf_with,
    note,
    relocation,
)

UNREADABLE = "unreadable"
FREE_ADDRESS = 0x2000_0000
# With MPX guards no segment may come before the code, so the relocations lie here.
TABLE_ADDRESS = DATA_ADDRESS - 0x1000
RELOCATIONS = ((DT_RELA, TABLE_ADDRESS), (DT_RELASZ, 24), (DT_RELAENT, 24))
INTERPRETER = b"/lib/ld-musl-x86_64.so.1\0"


class Case(NamedTuple):
    name: str
    rule: str  # or UNREADABLE
    hostile: Elf
    legal: Elf = Elf()


PROGRAM = Elf()


def change(name, base=PROGRAM, **fields):
    """A valid file, with some fields of one segment changed."""
    return replace(base, **{name: replace(getattr(base, name), **fields)})


def add(*segments, base=PROGRAM):
    return replace(base, extra=list(segments))


def add_load(vaddr=FREE_ADDRESS, flags=RW, contents=b"", memsz=0x1000, base=PROGRAM):
    return add(Segment(PT_LOAD, flags, vaddr, contents, memsz=memsz), base=base)


SHARED_OBJECT = replace(change("rodata", vaddr=0), entry=0)
MPX_PROGRAM = Elf(
    rodata=replace(PROGRAM.rodata, vaddr=TABLE_ADDRESS),
    dynamic=replace(PROGRAM.dynamic, contents=dynamic_table(*RELOCATIONS)),
    note=replace(PROGRAM.note, contents=abi_note(2, 2)),
    code_first=True,
)


def with_host_stub(target, cut=0):
    """The entry point is a stub for Linux after the code. It names the offset `target` in the code."""
    stub = b"\x48\x8d\x05" + struct.pack("<i", target - len(EXIT_CODE) - 7) + b"\x0f\x05"
    return elf_with(EXIT_CODE + stub[: len(stub) - cut], len(EXIT_CODE))


def add_note(version, kind):
    return add(Segment(PT_NOTE, R, 0, abi_note(version, kind)))


def with_note(version, kind):
    return change("note", contents=abi_note(version, kind))


def with_note_aligned_to(alignment):
    start, contents = note()[:20], note()[20:]
    return change("note", contents=start + bytes(-len(start) % alignment) + contents, align=alignment)


def with_dynamic(*entries):
    return change("dynamic", MPX_PROGRAM, contents=dynamic_table(*entries))


def with_tag(tag):
    return with_dynamic(*RELOCATIONS, (tag, 0))


def with_table(address=TABLE_ADDRESS, size=24, entry_size=24):
    return with_dynamic((DT_RELA, address), (DT_RELASZ, size), (DT_RELAENT, entry_size))


def relocating(target, kind=8):
    return change("rodata", MPX_PROGRAM, contents=relocation(target, kind))


def code_at(address):
    return replace(change("code", vaddr=address), entry=address)


def data_at(address):
    return change("data", vaddr=address)


def program_headers(count):
    return add(*[Segment(0, 0, 0, b"")] * (count - 5))


def sharing_bytes(count):
    """A segment of 4 KiB, and others that map as many bytes from the start of the file."""
    again = [Segment(PT_LOAD, R, FREE_ADDRESS + 0x1000 * n, b"", filesz=0x1000, offset=0) for n in range(1, count)]
    return add(Segment(PT_LOAD, R, FREE_ADDRESS, bytes(0x1000)), *again, base=MPX_PROGRAM)


def with_mpx_data_at(address):
    elf = elf_with(EXIT_CODE, guards="mpx")
    return replace(elf, data=replace(elf.data, vaddr=address))


def naming(*paths, base=PROGRAM):
    """With a note for each of these interpreters."""
    return add(Segment(PT_NOTE, R, 0, b"".join(note(path, note_type=2) for path in paths)), base=base)


def starting_at(entry, base=SHARED_OBJECT):
    return replace(base, entry=entry)


def code_at_zero(base):
    return change("code", change("rodata", base, type=0), vaddr=0)


# Each twin is a static program with window guards, which exits with 0.
CASES = [
    Case("bad-magic", UNREADABLE, Elf(ident=b"\x7fELG\x02\x01\x01")),
    Case("code-past-the-file", UNREADABLE, change("code", offset=0x10000)),
    Case("code-offset-wraps", UNREADABLE, change("code", offset=2**64 - 8)),
    Case("data-past-the-file", UNREADABLE, change("data", filesz=0x1000), change("data", filesz=72)),
    Case("note-past-the-file", UNREADABLE, change("note", filesz=0x1000)),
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
    Case("older-abi", "abi-note", with_note(1, 1)),
    Case("older-abi-with-mpx", "abi-note", with_note(1, 2)),
    Case("newer-abi", "abi-note", with_note(3, 1)),
    Case("part-of-older-abi", "abi-note", add_note(1, 1), add_note(2, 1)),
    Case("third-word", "abi-note", change("note", contents=note(struct.pack("<III", 2, 1, 0)))),
    Case("no-guards", "abi-note", with_note(2, 0)),
    Case("unknown-guards", "abi-note", with_note(2, 3)),
    Case("notes-disagree", "abi-note", add_note(2, 2), add_note(2, 1)),
    Case(
        "notes-disagree-in-one-segment",
        "abi-note",
        change("note", contents=note() + abi_note(3, 1)),
        change("note", contents=note() + note(b"other", owner=b"GNU\0") + note()),
    ),
    Case("short-note", "abi-note", change("note", contents=note(struct.pack("<I", 2)))),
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
        change("note", contents=note() + abi_note(2, 2, owner=b"Occlum\0\0")),
        change("note", contents=note(owner=b"Occlum")),
    ),
    Case("large-notes", "abi-note", change("note", contents=note() * 2341), change("note", contents=note() * 2340)),
    Case("interpreter-for-linux", "static-link", add(Segment(PT_INTERP, R, 0, b"/lib/ld.so\0"))),
    Case("in-the-null-page", "segment-layout", change("rodata", vaddr=8)),
    Case("over-runtime-page", "segment-layout", change("rodata", vaddr=0x10000)),
    Case("below-the-start", "segment-layout", change("rodata", vaddr=RODATA_ADDRESS - 1)),
    Case("past-the-limit", "segment-layout", add_load(0x5FFF_F000, memsz=0x1001), add_load(0x5FFF_F000)),
    Case("in-the-next-window", "segment-layout", add_load(2**32 + FREE_ADDRESS), add_load()),
    Case("address-wraps", "segment-layout", add_load(2**64 - 0x1000), add_load()),
    Case("size-wraps", "segment-layout", add_load(memsz=2**64 - 0x1000), add_load()),
    Case("descending", "segment-layout", add_load(0x10_0000), add_load()),
    Case("data-over-code", "segment-layout", data_at(CODE_ADDRESS)),
    Case("data-in-code-page", "segment-layout", data_at(CODE_ADDRESS + 0xFF8), data_at(CODE_ADDRESS + 0x1000)),
    Case("rodata-into-code", "segment-layout", change("rodata", memsz=0x1001), change("rodata", memsz=0x1000)),
    Case("empty-segment", "segment-layout", add_load(memsz=0), add_load(memsz=1)),
    Case("larger-in-file", "segment-layout", change("data", memsz=63), change("data", memsz=64)),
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
    Case("no-entry", "entry-point", Elf(entry=0)),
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
]

OBJECT_CASES = [
    Case("two-interpreters", "interpreter", naming(INTERPRETER, INTERPRETER), naming(INTERPRETER)),
    Case("relative-interpreter", "interpreter", naming(INTERPRETER[1:]), naming(INTERPRETER)),
    Case("interpreter-without-nul", "interpreter", naming(INTERPRETER[:-1]), naming(INTERPRETER)),
    Case("interpreter-with-two-nuls", "interpreter", naming(INTERPRETER + b"\0"), naming(INTERPRETER)),
    Case("interpreter-with-inner-nul", "interpreter", naming(b"/a\0b\0"), naming(b"/a/b\0")),
    Case("empty-interpreter", "interpreter", naming(b"\0"), naming(b"/\0")),
    Case("empty-interpreter-note", "interpreter", naming(b""), naming(b"/\0")),
    Case("long-interpreter", "interpreter", naming(b"/" * 4096 + b"\0"), naming(b"/" * 4095 + b"\0")),
    Case(
        "object-for-linux", "static-link", add(Segment(PT_INTERP, R, 0, INTERPRETER), base=SHARED_OBJECT), SHARED_OBJECT
    ),
    Case("object-of-older-abi", "abi-note", change("note", SHARED_OBJECT, contents=abi_note(1, 1)), SHARED_OBJECT),
    Case("object-a-page-up", "segment-layout", change("rodata", SHARED_OBJECT, vaddr=0x1000), SHARED_OBJECT),
    Case("second-segment-at-zero", "segment-layout", add_load(0), SHARED_OBJECT),
    Case(
        "object-past-the-limit",
        "segment-layout",
        add_load(0x3FFF_F000, memsz=0x1001, base=SHARED_OBJECT),
        add_load(0x3FFF_F000, base=SHARED_OBJECT),
    ),
    Case(
        "object-with-data-in-code-page",
        "segment-layout",
        change("data", code_at_zero(SHARED_OBJECT), vaddr=0xFF8),
        change("data", code_at_zero(SHARED_OBJECT), vaddr=0x1000),
    ),
    Case("object-with-writable-code", "segment-rights", change("code", SHARED_OBJECT, flags=RWX), SHARED_OBJECT),
    Case("object-without-code", "code-segment", change("code", SHARED_OBJECT, flags=R), SHARED_OBJECT),
    Case("object-entry-past-label", "entry-point", starting_at(CODE_ADDRESS + 8), starting_at(CODE_ADDRESS)),
    Case("object-entry-in-headers", "entry-point", starting_at(1), starting_at(0)),
    Case(
        "object-stub-names-zero",
        "entry-point",
        change("rodata", with_host_stub(-CODE_ADDRESS), vaddr=0),
        change("rodata", with_host_stub(0), vaddr=0),
    ),
]


def mpx_case(name, rule, hostile, legal=MPX_PROGRAM):
    return Case(f"mpx-{name}", rule, hostile, legal)


MPX_CASES = [
    mpx_case("movable", "static-link", starting_at(0, code_at_zero(MPX_PROGRAM))),
    mpx_case("interpreter", "static-link", naming(INTERPRETER, base=MPX_PROGRAM)),
    mpx_case("no-entry", "entry-point", starting_at(0, MPX_PROGRAM)),
    mpx_case(
        "past-the-limit",
        "segment-layout",
        add_load(0x7FFF_F000, memsz=0x1001, base=MPX_PROGRAM),
        add_load(0x7FFF_F000, base=MPX_PROGRAM),
    ),
    mpx_case("dynamic-past-the-file", UNREADABLE, change("dynamic", MPX_PROGRAM, offset=2**63)),
    mpx_case("shared-library", "static-link", with_tag(1), with_tag(21)),
    mpx_case("no-margin-after-code", "segment-layout", with_mpx_data_at(CODE_ADDRESS + 0x10_0000)),
    mpx_case("file-mapped-twice", "segment-layout", sharing_bytes(2), sharing_bytes(1)),
    mpx_case("two-dynamic-tables", "dynamic-table", add(Segment(PT_DYNAMIC, R, 0, dynamic_table()), base=MPX_PROGRAM)),
    mpx_case(
        "dynamic-cut-in-entry",
        "dynamic-table",
        change("dynamic", MPX_PROGRAM, filesz=40),
        change("dynamic", MPX_PROGRAM, type=0),
    ),
    mpx_case("large-dynamic-table", "dynamic-table", with_dynamic(*[(21, 0)] * 4096), with_dynamic(*[(21, 0)] * 4095)),
    mpx_case("rel", "dynamic-table", with_tag(17)),
    mpx_case("textrel", "dynamic-table", with_tag(22), with_dynamic(*RELOCATIONS, (0, 0), (22, 0))),
    mpx_case("jmprel", "dynamic-table", with_tag(23)),
    mpx_case("relr", "dynamic-table", with_tag(36)),
    mpx_case("two-relocation-tables", "dynamic-table", with_dynamic(*RELOCATIONS, (DT_RELA, DATA_ADDRESS))),
    mpx_case("table-without-size", "dynamic-table", with_dynamic((DT_RELA, TABLE_ADDRESS)), with_dynamic()),
    mpx_case("table-without-address", "dynamic-table", with_dynamic((DT_RELASZ, 24))),
    mpx_case("table-entry-size", "dynamic-table", with_table(entry_size=16)),
    mpx_case("table-cut-in-entry", "dynamic-table", with_table(size=16), with_table(size=0)),
    mpx_case("table-past-segment", "dynamic-table", with_table(size=48)),
    mpx_case("table-size-wraps", "dynamic-table", with_table(size=2**64 - 16)),
    mpx_case("table-in-zero-fill", "dynamic-table", with_table(DATA_ADDRESS + 48), with_table(DATA_ADDRESS + 40)),
    mpx_case("symbolic-relocation", "relocation", relocating(DATA_ADDRESS, kind=1)),
    mpx_case("ifunc", "relocation", relocating(DATA_ADDRESS, kind=37)),
    mpx_case("relocates-code", "relocation", relocating(CODE_ADDRESS + 8), relocating(CODE_ADDRESS + 8, kind=0)),
    mpx_case("relocates-rodata", "relocation", relocating(TABLE_ADDRESS)),
    mpx_case("relocates-runtime-page", "relocation", relocating(0x10010)),
    mpx_case("relocates-before-data", "relocation", relocating(DATA_ADDRESS - 1)),
    mpx_case("relocates-past-data", "relocation", relocating(DATA_ADDRESS + 57), relocating(DATA_ADDRESS + 56)),
    mpx_case("relocates-next-window", "relocation", relocating(DATA_ADDRESS + 2**32)),
    mpx_case("relocation-wraps", "relocation", relocating(2**64 - 4)),
]

ALL_CASES = CASES + OBJECT_CASES + MPX_CASES

# What only the rules for MPX guards look at. With window guards, these same files are accepted.
UNREAD = {
    case.name.replace("mpx-", "window-"): change("note", case.hostile, contents=note())
    for case in MPX_CASES
    if case.name not in ("mpx-no-entry", "mpx-past-the-limit")
}


def example_files():
    """What the fuzzers start from: both sides of each case, and programs with MPX guards."""
    relocated = [with_mpx_data_at(CODE_ADDRESS + 0x10_1000 + skew) for skew in (0, 8, 0xFF8, 0x1000)]
    for elf in relocated:
        address = elf.data.vaddr
        elf.data.contents, elf.dynamic = relocation(address + 24) + bytes(8), with_table(address).dynamic
    sides = [side for case in ALL_CASES for side in (case.hostile, case.legal)]
    return list(dict.fromkeys(elf.to_bytes() for elf in [*sides, *relocated, *UNREAD.values()]))
