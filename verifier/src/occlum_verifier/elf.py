"""Stage 0, ELF shape: which bytes become executable, and where. The loader holds files to the same rules.

Only program headers count. Sections are not looked at, since the loader does not look at them.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from .errors import Rejection, Rule, Unusable

ABI_VERSION = 2
WINDOW_GUARDS, MPX_GUARDS = 1, 2
MAX_FILE_SIZE = 1 << 30
MAX_PROGRAM_HEADERS = 64
MAX_TABLE_SIZE = 1 << 16  # of a note segment or the dynamic table
MAX_RELOCATIONS = 1 << 22
PROGRAM_START = 0x2_0000
# Where the segments must end: those of a fixed object, a movable one, and a program with MPX guards.
FIXED_END, MOVABLE_END, MPX_END = 0x6000_0000, 0x4000_0000, 0x8000_0000
MAX_INTERPRETER_SIZE = 4096  # with its NUL
PAGE_SIZE = 0x1000

ET_REL, ET_DYN = 1, 3
EM_X86_64 = 62
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
PF_R, PF_RX, PF_RW = 4, 5, 6
DT_NULL, DT_NEEDED, DT_RELA, DT_RELASZ, DT_RELAENT = 0, 1, 7, 8, 9
R_X86_64_NONE, R_X86_64_RELATIVE = 0, 8

_FORBIDDEN_TAGS = {17: "DT_REL", 22: "DT_TEXTREL", 23: "DT_JMPREL", 36: "DT_RELR"}
_NOTE_OWNER, _ABI_NOTE, _INTERPRETER_NOTE = b"Occlum", 1, 2
REBUILD = "rebuild it from source with occlum-gcc (for example: make CC=occlum-gcc)"

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_NOTE = struct.Struct("<III")
_NOTE_CONTENTS = struct.Struct("<II")
_LEA_RAX, _HOST_STUB = b"\x48\x8d\x05", struct.Struct("<3xi")  # lea entry(%rip),%rax
_DYNAMIC = struct.Struct("<QQ")
_RELA = struct.Struct("<QQq")


class Header(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    vaddr: int
    paddr: int
    filesz: int
    memsz: int
    align: int

    def holds(self, address: int, size: int) -> bool:
        """Whether the range lies in the part of the segment that comes from the file."""
        return self.vaddr <= address and address + size <= self.vaddr + self.filesz


class Program(NamedTuple):
    guard_kind: int
    code: bytes
    code_address: int
    # None for a movable object that cannot be started.
    entry: int | None
    interpreter: bytes | None
    loads: list[Segment]
    # Those that the loader applies, which with window guards is none.
    relocations: memoryview

    @property
    def data(self) -> range:
        """The addresses from the first page of the other segments to the end of the last."""
        others = [segment for segment in self.loads if segment.flags != PF_RX]
        if not others:
            return range(0)
        return range(others[0].vaddr - others[0].vaddr % PAGE_SIZE, others[-1].vaddr + others[-1].memsz)


def check_size(size: int) -> None:
    if size > MAX_FILE_SIZE:
        raise Rejection(Rule.FILE_SIZE, "the file is larger than 1 GiB; strip it, or move data into separate files")


def read_header(file: bytes) -> Header:
    if not file.startswith(b"\x7fELF"):
        raise Unusable("not an ELF file" if file else "the file is empty")
    return Header._make(_HEADER.unpack(_extract(file, 0, _HEADER.size, "the ELF header")))


def parse(file: bytes) -> Program:
    """Checks the shape of `file`, which has no signature trailer, and returns its code."""
    check_size(len(file))
    header = read_header(file)
    if header.ident[4:7] != b"\x02\x01\x01" or header.machine != EM_X86_64:
        raise Rejection(Rule.ELF_MACHINE, f"not a little-endian ELF64 file for x86-64; {REBUILD}")
    if header.type == ET_REL:
        raise Rejection(Rule.ELF_TYPE, "an object file, not a program; link it with occlum-gcc")
    segments = _read_segments(file, header)

    # The note comes first, so that an ordinary Linux program gets the one message that helps.
    guard_kind = _read_guard_kind(_occlum_notes(file, segments, _ABI_NOTE))
    if header.type != ET_DYN:
        raise Rejection(Rule.ELF_TYPE, "not a PIE or a shared object (ET_DYN); link it with occlum-gcc")
    if any(segment.type == PT_INTERP for segment in segments):
        raise Rejection(Rule.STATIC_LINK, "it asks Linux for a dynamic linker (PT_INTERP); link it with occlum-gcc")
    interpreter = _read_interpreter(_occlum_notes(file, segments, _INTERPRETER_NOTE))

    loads = [segment for segment in segments if segment.type == PT_LOAD]
    movable = bool(loads) and loads[0].vaddr == 0
    if guard_kind == MPX_GUARDS:
        if movable or interpreter:
            raise Rejection(Rule.STATIC_LINK, "with MPX guards there are no shared objects; link it statically")
        allowed = range(PROGRAM_START, MPX_END)
    else:
        allowed = range(MOVABLE_END) if movable else range(PROGRAM_START, FIXED_END)
    _check_loads(file, loads, allowed)
    code = _find_code(loads)
    # With window guards an object relocates itself, and can write nothing that way that it could not write anyway.
    relocations = _check_for_copying(file, segments, loads) if guard_kind == MPX_GUARDS else memoryview(b"")
    code_bytes = file[code.offset : code.offset + code.filesz]
    entry = None if movable and header.entry == 0 else _skip_host_stub(code_bytes, code.vaddr, header.entry)
    return Program(guard_kind, code_bytes, code.vaddr, entry, interpreter, loads, relocations)


def _skip_host_stub(code: bytes, address: int, entry: int) -> int:
    """Linux may have an entry point of its own, whose first instruction names the real one."""
    offset = entry - address
    if not (0 <= offset <= len(code) - _HOST_STUB.size and code.startswith(_LEA_RAX, offset)):
        return entry
    return int(entry + _HOST_STUB.size + _HOST_STUB.unpack_from(code, offset)[0])


def _extract(file: bytes, offset: int, size: int, what: str) -> memoryview:
    if size and offset + size > len(file):
        raise Unusable(f"truncated or garbled: {what} ends at byte {offset + size}, but the file has {len(file)}")
    return memoryview(file)[offset : offset + size]


def _read_segments(file: bytes, header: Header) -> list[Segment]:
    if header.phentsize != _SEGMENT.size or header.phnum > MAX_PROGRAM_HEADERS:
        raise Rejection(
            Rule.PROGRAM_HEADERS,
            f"{header.phnum} program headers of {header.phentsize} bytes, "
            f"not at most {MAX_PROGRAM_HEADERS} of {_SEGMENT.size}",
        )
    if header.phoff == 0:
        raise Rejection(Rule.PROGRAM_HEADERS, "the ELF header points at no program headers")
    table = _extract(file, header.phoff, header.phnum * _SEGMENT.size, "the program header table")
    return [Segment._make(fields) for fields in _SEGMENT.iter_unpack(table)]


def _read_notes(file: bytes, segment: Segment) -> Iterator[tuple[bytes, int, bytes]]:
    """The owner, type and contents of each note in the segment."""
    notes = _extract(file, segment.offset, segment.filesz, "a note segment")
    if len(notes) > MAX_TABLE_SIZE:
        raise Rejection(Rule.ABI_NOTE, "a note segment is larger than 64 KiB")
    alignment = max(segment.align, 4)
    if alignment not in (4, 8):
        raise Rejection(Rule.ABI_NOTE, f"a note segment is aligned to {alignment} bytes, not to 4 or 8")
    position = 0
    while position < len(notes):
        if position + _NOTE.size > len(notes):
            raise Rejection(Rule.ABI_NOTE, "a note segment ends inside the header of a note")
        owner_size, contents_size, note_type = _NOTE.unpack_from(notes, position)
        owner = position + _NOTE.size
        contents = _round_up(owner + owner_size, alignment)
        end = contents + contents_size
        if end > len(notes):
            raise Rejection(Rule.ABI_NOTE, "a note runs past the end of its segment")
        yield bytes(notes[owner : owner + owner_size]).rstrip(b"\0"), note_type, bytes(notes[contents:end])
        position = _round_up(end, alignment)


def _occlum_notes(file: bytes, segments: list[Segment], wanted_type: int) -> list[bytes]:
    return [
        contents
        for segment in segments
        if segment.type == PT_NOTE
        for owner, note_type, contents in _read_notes(file, segment)
        if (owner, note_type) == (_NOTE_OWNER, wanted_type)
    ]


def _read_guard_kind(notes: list[bytes]) -> int:
    if not notes:
        raise Rejection(Rule.NOT_OCCLUM, f"an ordinary Linux binary, without guards; {REBUILD}")
    if len(set(notes)) > 1:
        detail = "its parts were built for different ABIs or guard kinds; rebuild every object file and library in it"
        raise Rejection(Rule.ABI_NOTE, detail)
    contents = notes[0]
    if len(contents) != _NOTE_CONTENTS.size:
        raise Rejection(Rule.ABI_NOTE, f"the Occlum note holds {len(contents)} bytes, not {_NOTE_CONTENTS.size}")
    version, guard_kind = _NOTE_CONTENTS.unpack(contents)
    if version != ABI_VERSION:
        release = "an older" if version < ABI_VERSION else "a newer"
        detail = f"built by {release} toolchain, for ABI version {version} and not {ABI_VERSION}; {REBUILD}"
        raise Rejection(Rule.ABI_NOTE, detail)
    if guard_kind not in (WINDOW_GUARDS, MPX_GUARDS):
        raise Rejection(Rule.ABI_NOTE, f"guard kind {guard_kind} is unknown; rebuild it with occlum-gcc")
    return int(guard_kind)


def _read_interpreter(notes: list[bytes]) -> bytes | None:
    if not notes:
        return None
    if len(notes) > 1:
        raise Rejection(Rule.INTERPRETER, "more than one note names an interpreter")
    (contents,) = notes
    if len(contents) > MAX_INTERPRETER_SIZE or not contents.startswith(b"/") or contents.find(0) != len(contents) - 1:
        detail = f"the interpreter's note is not an absolute path and one NUL, in at most {MAX_INTERPRETER_SIZE} bytes"
        raise Rejection(Rule.INTERPRETER, detail)
    return contents[:-1]


def _check_loads(file: bytes, loads: list[Segment], allowed: range) -> None:
    first_free = allowed.start
    for segment in loads:
        name = f"the segment at {segment.vaddr:#x}"
        end = segment.vaddr + segment.memsz
        if segment.vaddr < allowed.start or end > allowed.stop:
            raise Rejection(Rule.SEGMENT_LAYOUT, f"{name} does not lie in {allowed.start:#x}..{allowed.stop:#x}")
        if segment.vaddr < first_free:
            raise Rejection(Rule.SEGMENT_LAYOUT, f"{name} is out of order, or shares a page with the one before")
        if segment.memsz == 0:
            raise Rejection(Rule.SEGMENT_LAYOUT, f"{name} is empty")
        if segment.filesz > segment.memsz:
            raise Rejection(Rule.SEGMENT_LAYOUT, f"{name} is larger in the file than in memory")
        if segment.flags not in (PF_R, PF_RW, PF_RX):
            raise Rejection(Rule.SEGMENT_RIGHTS, f"{name} has flags {segment.flags:#x}, not R, RW or RX")
        _extract(file, segment.offset, segment.filesz, name)
        first_free = _round_up(end, PAGE_SIZE)


def _find_code(loads: list[Segment]) -> Segment:
    executable = [segment for segment in loads if segment.flags == PF_RX]
    if len(executable) != 1:
        raise Rejection(Rule.CODE_SEGMENT, f"{len(executable)} segments are executable, not exactly one")
    (code,) = executable
    if code.vaddr % PAGE_SIZE:
        raise Rejection(Rule.CODE_SEGMENT, f"the code starts at {code.vaddr:#x}, not on a page boundary")
    if code.filesz != code.memsz:
        raise Rejection(Rule.CODE_SEGMENT, "the code is larger in memory than in the file")
    return code


def _check_for_copying(file: bytes, segments: list[Segment], loads: list[Segment]) -> memoryview:
    """The rules for a program that the loader copies whole and relocates. Returns the relocations."""
    # The loader makes sure of room for one copy of the file.
    if sum(segment.filesz for segment in loads) > len(file):
        raise Rejection(Rule.SEGMENT_LAYOUT, "the segments together hold more bytes than the file")
    relocations = _read_relocations(file, loads, _read_dynamic_table(file, segments))
    _check_relocations(relocations, loads)
    return relocations


def _read_dynamic_table(file: bytes, segments: list[Segment]) -> dict[int, int]:
    """The entries that describe relocations."""
    tables = [segment for segment in segments if segment.type == PT_DYNAMIC]
    if not tables:
        return {}
    if len(tables) > 1:
        raise Rejection(Rule.DYNAMIC_TABLE, "there is more than one dynamic table")
    table = _extract(file, tables[0].offset, tables[0].filesz, "the dynamic table")
    if len(table) % _DYNAMIC.size or len(table) > MAX_TABLE_SIZE:
        raise Rejection(Rule.DYNAMIC_TABLE, "the dynamic table ends inside an entry, or is larger than 64 KiB")
    entries = {}
    for tag, value in _DYNAMIC.iter_unpack(table):
        if tag == DT_NULL:
            break
        if tag == DT_NEEDED:
            raise Rejection(Rule.STATIC_LINK, "it needs a shared library, which MPX guards rule out; use a static one")
        if tag in _FORBIDDEN_TAGS:
            raise Rejection(Rule.DYNAMIC_TABLE, f"it has {_FORBIDDEN_TAGS[tag]}; the loader applies only DT_RELA")
        if tag in entries:
            raise Rejection(Rule.DYNAMIC_TABLE, f"dynamic tag {tag} is given twice")
        if tag in (DT_RELA, DT_RELASZ, DT_RELAENT):
            entries[tag] = value
    return entries


def _read_relocations(file: bytes, loads: list[Segment], dynamic: dict[int, int]) -> memoryview:
    if not dynamic:
        return memoryview(b"")
    address, size = dynamic.get(DT_RELA), dynamic.get(DT_RELASZ)
    if address is None or size is None or size % _RELA.size or dynamic.get(DT_RELAENT, _RELA.size) != _RELA.size:
        raise Rejection(Rule.DYNAMIC_TABLE, "DT_RELA, DT_RELASZ and DT_RELAENT do not describe a table")
    if size > MAX_RELOCATIONS * _RELA.size:
        raise Rejection(Rule.DYNAMIC_TABLE, f"more than {MAX_RELOCATIONS} relocations; use fewer tables of pointers")
    home = next((segment for segment in loads if segment.holds(address, size)), None)
    if home is None:
        raise Rejection(Rule.DYNAMIC_TABLE, "the relocations do not lie in the file part of a segment")
    return _extract(file, home.offset + address - home.vaddr, size, "the relocation table")


def _check_relocations(table: memoryview, loads: list[Segment]) -> None:
    writable = [segment for segment in loads if segment.flags == PF_RW]
    starts = [segment.vaddr for segment in writable]
    for target, info, _ in _RELA.iter_unpack(table):
        kind = info & 0xFFFF_FFFF
        if kind == R_X86_64_NONE:
            continue
        if kind != R_X86_64_RELATIVE:
            raise Rejection(Rule.RELOCATION, f"the relocation of {target:#x} has type {kind}, not R_X86_64_RELATIVE")
        following = bisect_right(starts, target)
        if following == 0 or not writable[following - 1].holds(target, 8):
            raise Rejection(Rule.RELOCATION, f"the relocation of {target:#x} is not in initialised, writable data")


def _round_up(value: int, alignment: int) -> int:
    return value + -value % alignment
