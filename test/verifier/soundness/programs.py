"""Small programs as lists of instructions, and the ways in which the fuzzer changes them.

A branch names the line that it goes to, so it survives the insertion and removal of others.
"""

import re
from itertools import accumulate, count
from typing import NamedTuple

import iced_x86 as iced
from verifier.binaries import LABEL, UD2

from verifier import generator

# The limits of the ABI, at which a rule that is off by a little shows.
_LIMITS = (0, 8, 16, 40, 48, 1 << 7, 1 << 12, 1 << 15, 1 << 16, 1 << 17, 1 << 19, 1 << 20, 1 << 21, 1 << 30, 1 << 31)
_REACHES = (1 << 15, 1 << 15, 1 << 17, 1 << 19, 1 << 20)
_BRANCHES = (b"\xeb\0", b"\x74\0", b"\x75\0", b"\x72\0", b"\xe2\0", b"\xe9\0\0\0\0", b"\xe8\0\0\0\0")
_names = count()


class Line(NamedTuple):
    name: int
    code: bytes
    # For a direct branch, the name of a line and a distance from it. If the line is gone, the first one stands in.
    target: tuple[int, int] | None = None


def new_line(code, target=None):
    return Line(next(_names), code, target)


def split(code):
    """The lines of `code`. A branch that leaves it goes to the first line instead."""
    instructions = list(iced.Decoder(64, code, iced.DecoderOptions.MPX))
    names = {instruction.ip: next(_names) for instruction in instructions}
    lines = []
    for instruction in instructions:
        is_branch = instruction.op0_kind == iced.OpKind.NEAR_BRANCH64
        target = (names.get(instruction.near_branch_target, -1), 0) if is_branch else None
        lines.append(Line(names[instruction.ip], code[instruction.ip : instruction.next_ip], target))
    return lines


def assemble(lines):
    starts = [0, *accumulate(len(line.code) for line in lines)]
    by_name = {line.name: start for line, start in zip(lines, starts, strict=False)}
    code = bytearray()
    for line, end in zip(lines, starts[1:], strict=True):
        code += line.code
        if line.target:
            name, skew = line.target
            size = 4 if len(line.code) >= 5 else 1
            code[-size:] = ((by_name.get(name, 0) + skew - end) % 256**size).to_bytes(size, "little")
    return bytes(code)


def pieces(code, rng, size=96):
    """Endless stretches of a real program's code, each from a label on, between two traps."""
    labels = [match.start() for match in re.finditer(re.escape(LABEL), code)]
    while True:
        start = rng.choice(labels)
        yield [new_line(UD2), *split(code[start : start + rng.randrange(24, 2 * size)])[:-3], new_line(UD2)]


class Mutator:
    """Takes new lines from `donors`, which are programs, and from the generator."""

    def __init__(self, rng, donors):
        self._rng = rng
        self._donors = donors
        weights = {
            self._remove: 3,
            self._repeat: 1,
            self._swap: 1,
            self._insert_borrowed: 6,
            self._insert_generated: 3,
            self._insert_branch: 3,
            self._retarget: 1,
            self._flip_bit: 4,
            self._change_prefix: 2,
            self._change_constant: 5,
            self._change_most_constants: 3,
            self._hide_in_constant: 1,
        }
        self._changes = [change for change, weight in weights.items() for _ in range(weight)]

    def mutate(self, program):
        lines = list(program)
        for _ in range(self._rng.choice((1, 1, 2, 2, 3, 5))):
            if lines:
                self._rng.choice(self._changes)(lines, self._rng.randrange(len(lines)))
        return lines

    def _remove(self, lines, at):
        del lines[at : at + self._rng.choice((1, 1, 2))]

    def _repeat(self, lines, at):
        lines.insert(at, new_line(lines[at].code, lines[at].target))

    def _swap(self, lines, at):
        lines[at : at + 2] = lines[at : at + 2][::-1]

    def _insert_borrowed(self, lines, at):
        donor = self._rng.choice(self._donors)
        start = self._rng.randrange(len(donor))
        borrowed = donor[start : start + self._rng.choice((1, 1, 2, 3, 12))]
        lines[at:at] = [new_line(line.code, line.target) for line in borrowed]

    def _insert_generated(self, lines, at):
        lines.insert(at, new_line(generator.random_encoding(self._rng)))

    def _insert_branch(self, lines, at):
        lines.insert(at, new_line(self._rng.choice(_BRANCHES), self._any_target(lines)))

    def _retarget(self, lines, _):
        if branches := [at for at, line in enumerate(lines) if line.target]:
            at = self._rng.choice(branches)
            lines[at] = lines[at]._replace(target=self._any_target(lines))

    def _any_target(self, lines):
        skew = self._rng.choice((0, 0, 0, 0, self._rng.randrange(1, 8), self._any_constant()))
        return self._rng.choice(lines).name, skew

    def _flip_bit(self, lines, at):
        code = bytearray(lines[at].code)
        code[self._rng.randrange(min(len(code), 6))] ^= 1 << self._rng.randrange(8)
        lines[at] = lines[at]._replace(code=bytes(code))

    def _change_prefix(self, lines, at):
        code = lines[at].code
        position = self._rng.randrange(1 + min(len(code) - len(code.lstrip(generator.PREFIXES)), 2))
        prefix = self._rng.choice((b"", bytes([self._rng.choice(generator.PREFIXES)])))
        lines[at] = lines[at]._replace(code=code[:position] + prefix + code[position + (not prefix) :] or code)

    def _change_constant(self, lines, at):
        """Gives the next line that has a displacement or a 32-bit immediate another one."""
        for index in range(at, len(lines)):
            if code := _moved_by(lines[index].code, self._any_constant()):
                lines[index] = lines[index]._replace(code=code)
                return

    def _change_most_constants(self, lines, _):
        """Steps that are each within a limit add up only if they all go the same way."""
        constant = self._rng.choice((1, -1)) * self._rng.choice(_REACHES)
        for index, line in enumerate(lines):
            if self._rng.random() < 0.8:
                lines[index] = line._replace(code=_moved_by(line.code, constant) or line.code)

    def _any_constant(self):
        value = self._rng.choice((1, -1)) * self._rng.choice(_LIMITS) + self._rng.choice((0, 0, 0, 1, -1, -8, 8))
        return min(max(value, -(2**31)), 2**31 - 1)

    def _hide_in_constant(self, lines, at):
        """Makes a line the immediate of a movabs, so that it runs only if something jumps into that."""
        line = lines[at]
        lines[at : at + 1] = [new_line(b"\x48\xb8"), line, new_line(b"\x90" * max(8 - len(line.code), 1))]


_FRAGILE = {iced.Mnemonic.NOP, iced.Mnemonic.BNDCL, iced.Mnemonic.BNDCU}
_WIDER = {
    iced.Code.ADD_RM64_IMM8: iced.Code.ADD_RM64_IMM32,
    iced.Code.SUB_RM64_IMM8: iced.Code.SUB_RM64_IMM32,
    iced.Code.AND_RM64_IMM8: iced.Code.AND_RM64_IMM32,
}


def _moved_by(code, constant):
    """The instruction with this displacement, or adding this immediate; None if it has neither."""
    instruction = iced.Decoder(64, code, iced.DecoderOptions.MPX).decode()
    kinds = [instruction.op_kind(number) for number in range(instruction.op_count)]
    # Labels and the padding of bound checks would not survive.
    if iced.OpKind.MEMORY in kinds and instruction.mnemonic not in _FRAGILE:
        instruction.memory_displacement = constant % 2**64
        instruction.memory_displ_size = 4 if 0x67 in code[:3] else 8
    elif kinds[1:] in ([iced.OpKind.IMMEDIATE8TO64], [iced.OpKind.IMMEDIATE32TO64]):
        instruction.code = _WIDER.get(instruction.code, instruction.code)
        instruction.op1_kind = iced.OpKind.IMMEDIATE32TO64
        instruction.immediate32to64 = (
            min(-constant, 2**31 - 1) if instruction.mnemonic == iced.Mnemonic.SUB else constant
        )
    else:
        return None
    encoder = iced.Encoder(64)
    try:
        encoder.encode(instruction, 0)
    except ValueError:
        return None
    return encoder.take_buffer()
