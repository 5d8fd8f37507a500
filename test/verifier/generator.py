"""Makes encodings of every instruction that the verifier could accept, without knowing which those are.

An instruction is selected by its map, opcode and mandatory prefix, W, L, ModRM's `reg`, and whether ModRM names memory;
in a few groups `rm` counts too. The sweep visits each such *cell*. The other fields are random.
"""

import random
from functools import cache
from itertools import product
from typing import NamedTuple

from occlum_verifier import zydis
from occlum_verifier.errors import Rejection
from occlum_verifier.forms import FormTable
from occlum_verifier.mpx import MPX

PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3\x41\x48"
# For each cell, in the slow tests.
MANY_VARIANTS = 6

_ADDRESS_PREFIXES = (b"", b"", b"", b"", b"\x65\x67", b"\x65\x67", b"\x65", b"\x64", b"\x67")
# VEX knows the first four. The others select the 16-bit forms of popcnt, crc32 and the like.
_MANDATORY_PREFIXES = (b"", b"\x66", b"\xf3", b"\xf2", b"\x66\xf3", b"\x66\xf2")
_ESCAPES = (b"", b"\x0f", b"\x0f\x38", b"\x0f\x3a")
# By map and opcode, the groups in which each ModRM byte can be an instruction of its own.
_RM_GROUPS = {(0, opcode) for opcode in range(0xD8, 0xE0)} | {(1, 0x01), (1, 0x1E), (1, 0xAE)}
# The index, 3, differs from the mask, 0, and from most destinations, as a gather's must.
_SIB_AND_CONSTANTS = bytes([0x1C, *range(1, 13)])


class Opcode(NamedTuple):
    vex_length: int | None  # VEX.L, or None for a legacy encoding
    table: int
    selector: int  # of the mandatory prefix
    wide: int
    byte: int

    def encode(self, extension=0, vvvv=0, short_vex=False):
        """Up to and with the opcode. `extension` holds REX's R, X and B bits."""
        if self.vex_length is None:
            rex = bytes([0x40 | self.wide << 3 | extension]) if self.wide or extension else b""
            return _MANDATORY_PREFIXES[self.selector] + rex + _ESCAPES[self.table] + bytes([self.byte])
        last = (vvvv ^ 15) << 3 | self.vex_length << 2 | self.selector
        if short_vex and self.table == 1 and not self.wide:
            return bytes([0xC5, (~extension & 4) << 5 | last, self.byte])
        return bytes([0xC4, (extension ^ 7) << 5 | self.table, self.wide << 7 | last, self.byte])

    def modrm_bytes(self):
        """One for each cell. Memory is a SIB byte's, which gathers need."""
        in_group = self.vex_length is None and (self.table, self.byte) in _RM_GROUPS
        return [*range(0x04, 0x40, 8), *(range(0xC0, 0x100) if in_group else range(0xC0, 0x100, 8))]

    def vary(self, modrm, rng):
        """An encoding in the cell of `modrm`, with random registers, address, constants and stray prefixes."""
        stray = bytes(rng.choices(PREFIXES, k=rng.choice((0, 0, 0, 0, 0, 0, 1, 2))))
        extension = rng.choice((0, 0, rng.randrange(8)))
        opcode = self.encode(extension, rng.choice((0, 0, 4, rng.randrange(16))), rng.random() < 0.5)
        constant = rng.choice((0, 8, 16, -8, 32768 - rng.randrange(40), rng.randrange(-(2**31), 2**31)))
        rest = constant.to_bytes(4, "little", signed=True) + rng.randbytes(8)
        rm = rng.choice((4, 4, 4, 5, rng.randrange(8), rng.randrange(8)))
        if modrm >= 0xC0:
            return stray + opcode + bytes([modrm | rng.choice((0, rm, rm))]) + rest
        sib = bytes([rng.choice((0x24, 0x24, 0x25, rng.randrange(256)))]) if rm == 4 else b""
        modrm = rng.randrange(3) << 6 | modrm & 0x38 | rm
        return stray + rng.choice(_ADDRESS_PREFIXES) + opcode + bytes([modrm]) + sib + rest


OPCODES = [
    Opcode(length, *fields)
    for length, tables, selectors in ((None, range(4), 6), (0, range(1, 4), 4), (1, range(1, 4), 4))
    for fields in product(tables, range(selectors), range(2), range(256))
]


def cells():
    """Each cell's opcode, ModRM byte and plainest encoding."""
    for opcode in OPCODES:
        start = opcode.encode()
        for modrm in opcode.modrm_bytes():
            yield opcode, modrm, start + bytes([modrm]) + _SIB_AND_CONSTANTS


def random_encoding(rng):
    """Bytes that start with any instruction, accepted or not. Integer instructions are the likeliest."""
    decoder = zydis.Decoder()
    while True:
        opcode = rng.choice(OPCODES)
        if rng.random() < 0.2:
            opcode = Opcode(None, rng.choice((0, 0, 1)), 0, opcode.wide, opcode.byte)
        code = opcode.vary(rng.choice(opcode.modrm_bytes()), rng)
        if decoder.decode(code):
            return code[: decoder.instruction.length]


def _is_listed(form):
    """The list for MPX guards is that for window guards, and the two bound checks."""
    try:
        MPX.check_form(form, 0)
    except Rejection:
        return False
    return True


_FORMS = FormTable()


def listed(codes):
    """{encoding: form} for each of `codes` that starts with an instruction that stage 2 passes."""
    found = {}
    for code in codes:
        form = _FORMS.at(code, 0)
        if form and _is_listed(form):
            found[code[: form.length]] = form
    return found


@cache
def listed_cells():
    return [(opcode, modrm, plainest) for opcode, modrm, plainest in cells() if listed([plainest])]


@cache
def listed_encodings(variants=1):
    """{encoding: form} for each cell that stage 2 passes, and for those of its random variants that it passes too."""
    rng = random.Random(variants)
    found = listed(plainest for _, _, plainest in listed_cells())
    found |= listed(opcode.vary(modrm, rng) for opcode, modrm, _ in listed_cells() for _ in range(variants))
    if variants > 1:
        # A prefix might turn a cell that is not listed into one that is.
        found |= listed(opcode.vary(modrm, rng) for opcode, modrm, _ in cells())
    return found


def encodings_naming(number):
    """Each listed cell's instruction with general register `number` in one of the fields that can name a register."""
    high, low = divmod(number, 8)
    for opcode, modrm, _ in listed_cells():
        # Memory is at %rsp, which needs no guard.
        operand = bytes([modrm, 0x24]) + _SIB_AND_CONSTANTS
        if modrm >> 3 & 7 == low:
            yield opcode.encode(high << 2) + operand
        if modrm >= 0xC0:
            yield opcode.encode(high) + bytes([modrm | low]) + _SIB_AND_CONSTANTS
        if opcode.vex_length is not None and modrm >> 3 & 7 < 4:
            yield opcode.encode(vvvv=number) + operand
