"""Makes programs without the toolchain: code from plain clang, in ELF files of any shape."""

import hashlib
import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from support import OCCLUM_VERIFY, run

HERE = Path(__file__).parent
LABEL = bytes.fromhex("0f1f841b4f43434c")
UD2 = b"\x0f\x0b"

PT_NULL, PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 0, 1, 2, 3, 4
R, RW, RX, RWX = 4, 6, 5, 7
DT_RELA, DT_RELASZ, DT_RELAENT = 7, 8, 9
R_X86_64_RELATIVE = 8

RODATA_ADDRESS, CODE_ADDRESS, DATA_ADDRESS = 0x2_0000, 0x2_1000, 0x1000_0000

# exit(0) through the gate, so that a loader can run the file too.
EXIT_CODE = LABEL + bytes.fromhex("b83c000000 31ff 8d0d08000000 65ff242510000100") + LABEL + UD2


def note(contents=None, owner=b"Occlum\0", note_type=1):
    contents = struct.pack("<II", 2, 1) if contents is None else contents
    padded = [part + bytes(-len(part) % 4) for part in (owner, contents)]
    return struct.pack("<III", len(owner), len(contents), note_type) + b"".join(padded)


def abi_note(version, guard_kind, **fields):
    return note(struct.pack("<II", version, guard_kind), **fields)


def dynamic_table(*entries):
    return b"".join(struct.pack("<QQ", *entry) for entry in (*entries, (0, 0)))


def relocation(target, kind=R_X86_64_RELATIVE):
    return struct.pack("<QQq", target, kind, CODE_ADDRESS)


@dataclass
class Segment:
    """A program header and its bytes. A size or offset of None follows from the bytes."""

    type: int
    flags: int
    vaddr: int
    contents: bytes
    filesz: int | None = None
    memsz: int | None = None
    offset: int | None = None
    align: int = 4


RELOCATIONS = ((DT_RELA, RODATA_ADDRESS), (DT_RELASZ, 24), (DT_RELAENT, 24))


@dataclass
class Elf:
    """A valid program with one segment of each kind, for a test to change."""

    rodata: Segment = field(default_factory=lambda: Segment(PT_LOAD, R, RODATA_ADDRESS, relocation(DATA_ADDRESS)))
    code: Segment = field(default_factory=lambda: Segment(PT_LOAD, RX, CODE_ADDRESS, EXIT_CODE))
    data: Segment = field(default_factory=lambda: Segment(PT_LOAD, RW, DATA_ADDRESS, bytes(64), memsz=0x2000))
    dynamic: Segment = field(default_factory=lambda: Segment(PT_DYNAMIC, R, 0, dynamic_table(*RELOCATIONS)))
    note: Segment = field(default_factory=lambda: Segment(PT_NOTE, R, 0, note()))
    extra: list[Segment] = field(default_factory=list)
    code_first: bool = False
    entry: int = CODE_ADDRESS
    ident: bytes = b"\x7fELF\x02\x01\x01"
    type: int = 3
    machine: int = 62
    phoff: int = 64
    phentsize: int = 56

    def to_bytes(self):
        first = [self.code, self.rodata] if self.code_first else [self.rodata, self.code]
        segments = [*first, self.data, self.dynamic, self.note, *self.extra]
        start = 64 + 56 * len(segments)
        headers, body = b"", b""
        for segment in segments:
            body += bytes(-len(body) % 8)
            offset = start + len(body) if segment.offset is None else segment.offset
            filesz = len(segment.contents) if segment.filesz is None else segment.filesz
            memsz = filesz if segment.memsz is None else segment.memsz
            fields = (segment.type, segment.flags, offset, segment.vaddr, 0, filesz, memsz, segment.align)
            headers += struct.pack("<IIQQQQQQ", *fields)
            body += segment.contents
        fields = (self.ident, self.type, self.machine, 1, self.entry, self.phoff, 0, 0, 64, self.phentsize)
        return struct.pack("<16sHHIQQQIHHH6x", *fields, len(segments)) + headers + body


def elf_with(code, entry_offset=0, guards="window"):
    elf = Elf(code=Segment(PT_LOAD, RX, CODE_ADDRESS, code), entry=CODE_ADDRESS + entry_offset)
    if guards == "mpx":
        # No segment may come before the code.
        elf.rodata.type = elf.dynamic.type = PT_NULL
        elf.note.contents = abi_note(2, 2)
    return elf


def program_with(code, entry_offset=0, guards="window"):
    return elf_with(code, entry_offset, guards).to_bytes()


def assemble_sections(source, directory, guards="window"):
    """Assembles `source`, which may use guards.inc or mpx.inc, and returns the bytes of each section by name."""
    # Only GNU as still knows the MPX instructions.
    macros, assembler = ("mpx.inc", ["as"]) if guards == "mpx" else ("guards.inc", ["clang-22", "-c"])
    (directory / "sections.s").write_text(f'.include "{macros}"\n{source}\n')
    run(*assembler, "-I", HERE, "sections.s", "-o", "sections.o", cwd=directory).check()
    file = (directory / "sections.o").read_bytes()
    table, count, names_index = struct.unpack_from("<Q12xHH", file, 40)
    sections = [struct.unpack_from("<I20xQQ", file, table + 64 * index) for index in range(count)]
    names = file[sections[names_index][1] :]
    return {
        names[name : names.index(0, name)].decode(): file[offset : offset + size] for name, offset, size in sections
    }


def link(source, output):
    """Assembles and links a whole program, which starts at _start."""
    layout = "-Wl,--image-base=0x20000,--apply-dynamic-relocs,-z,separate-code,-z,norelro"
    flags = ["-nostdlib", "-static-pie", "--ld-path=ld.lld-22", layout]
    run("clang-22", *flags, "-I", HERE, source, "-o", output).check()
    return output


def sign(file, key, guard_kind=1, rules=2, magic=b"OCCLSIG2"):
    """The file with the trailer of docs/internals/abi.md, whether or not the verifier would accept it."""
    hashes = b"".join(hashlib.sha256(file[start : start + 16384]).digest() for start in range(0, len(file), 16384))
    claims = struct.pack("<IIQ8s", guard_kind, rules, len(file), magic)
    return file + hashes + key.sign(claims + hashlib.sha256(hashes).digest()) + claims


def verify_all(files, directory):
    """Runs the verifier once over {name: contents}, and returns its reports by name."""
    for name, contents in files.items():
        (directory / name).write_bytes(contents)
    result = run(OCCLUM_VERIFY, "--json", *files, cwd=directory)
    assert not result.stderr, result.stderr
    reports = [json.loads(line) for line in result.stdout.splitlines()]
    return {report["file"]: report for report in reports}
