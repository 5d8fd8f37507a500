"""Instruction forms: what Zydis says about an instruction, apart from its displacement and immediate.

The bytes before those two fields, the *head*, decide an instruction's length, operands and effects. A program has far
fewer heads than instructions, so each is decoded once, and the stages judge each form once. Only a rule about a
displacement or an immediate looks at every instruction of a form.
"""

import struct
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from . import zydis


class Flow(Enum):
    """Where execution goes after an instruction."""

    NEXT = auto()
    BRANCH = auto()  # to its direct target, or to the next instruction
    JUMP = auto()  # to its direct target only. So does a call: a return goes to a label, not to whatever follows.
    INDIRECT = auto()
    TRAP = auto()  # nowhere: it always faults, and the LibOS never resumes after it


class Register(NamedTuple):
    name: str
    bits: int
    written: bool
    hidden: bool  # not spelt out in assembly, like the %rsp of a push


class Memory(NamedTuple):
    """A memory operand. `base` and `scaled_index` are "none" where absent."""

    segment: str
    base: str
    scaled_index: str
    size: int
    written: bool
    hidden: bool
    vector_index: bool
    scale: int


class Field(NamedTuple):
    """Where a displacement or an immediate lies in an instruction."""

    start: int
    end: int
    # `read` as a tuple, for loops in which a call of a Python function would count. None if there is no such field.
    unpack: Callable[[bytes, int], tuple[int]] | None

    def read(self, code: bytes, offset: int) -> int:
        """Its signed value in the instruction at `offset`; 0 if the instruction has no such field."""
        return self.unpack(code, offset)[0] if self.unpack else 0


@cache
def field_at(start: int, size: int) -> Field:
    if size == 0:
        return Field(0, 0, None)
    letter = {1: "b", 2: "h", 4: "i", 8: "q"}[size]
    return Field(start, start + size, struct.Struct(f"<{start}x{letter}").unpack_from)


# int3 is not here: the CPU reports it with %rip at the next instruction, where a signal handler returns to.
_TRAPS = frozenset({"ud0", "ud1", "ud2", "hlt"})
_FALLING_THROUGH, _DIRECT = (Flow.NEXT, Flow.BRANCH), (Flow.BRANCH, Flow.JUMP)
_ADDRESS_SIZE_PREFIX = 0x67


class Form:
    """One distinct head, decoded. Forms compare by identity."""

    __slots__ = (
        "displacement",
        "encoding",
        "extension",
        "falls_through",
        "far",
        "flow",
        "has_modrm",
        "head",
        "immediate",
        "is_direct_branch",
        "length",
        "mandatory_prefixes",
        "memory",
        "mnemonic",
        "prefixes",
        "registers",
    )

    def __init__(self, code: bytes, decoder: zydis.Decoder) -> None:
        """Takes what `decoder` has just decoded from the start of `code`."""
        decoded = decoder.instruction
        self.length: int = decoded.length
        self.mnemonic = zydis.name_of("Mnemonic", decoded.mnemonic)
        self.extension = zydis.name_of("ISASet", decoded.meta_isa_set)
        self.encoding: int = decoded.encoding
        self.far: bool = decoded.meta_branch_type == zydis.BRANCH_TYPE_FAR
        self.has_modrm = bool(decoded.attributes & zydis.ATTRIB_HAS_MODRM)

        # REX counts as a prefix; VEX does not.
        self.prefixes = code[: decoded.raw_prefix_count]
        self.mandatory_prefixes = bytes(
            [raw.value for raw in decoded.raw_prefixes[: len(self.prefixes)] if raw.type == zydis.PREFIX_TYPE_MANDATORY]
        )

        displacement, immediate = decoded.raw_disp, decoded.raw_imm[0]
        self.displacement = field_at(displacement.offset, displacement.size // 8)
        self.immediate = field_at(immediate.offset, immediate.size // 8)
        self.head = code[: self.displacement.start or self.immediate.start or self.length]

        self.registers: list[Register] = []
        self.memory: list[Memory] = []
        for operand in decoder.operands[: decoded.operand_count]:
            self._add_operand(operand)

        if immediate.is_relative:
            self.flow = Flow.JUMP if self.mnemonic in ("jmp", "call") else Flow.BRANCH
        elif self.mnemonic in ("jmp", "call", "ret"):
            self.flow = Flow.INDIRECT
        else:
            self.flow = Flow.TRAP if self.mnemonic in _TRAPS else Flow.NEXT
        self.falls_through = self.flow in _FALLING_THROUGH
        self.is_direct_branch = self.flow in _DIRECT

    def _add_operand(self, operand: zydis.DecodedOperand) -> None:
        written = bool(operand.actions & zydis.OPERAND_ACTION_MASK_WRITE)
        hidden = operand.visibility == zydis.OPERAND_VISIBILITY_HIDDEN
        if operand.type == zydis.OPERAND_TYPE_REGISTER:
            self.registers.append(Register(zydis.name_of("Register", operand.mem_type), operand.size, written, hidden))
        elif operand.type == zydis.OPERAND_TYPE_MEMORY:
            segment = zydis.name_of("Register", operand.mem_segment)
            base = zydis.name_of("Register", operand.mem_base)
            index = zydis.name_of("Register", operand.mem_index)
            vector_index = operand.mem_type == zydis.MEMOP_TYPE_VSIB
            size = operand.size // 8
            self.memory.append(Memory(segment, base, index, size, written, hidden, vector_index, operand.mem_scale))

    @property
    def has_short_address(self) -> bool:
        """Whether a prefix makes its explicit address wrap at 32 bits."""
        return _ADDRESS_SIZE_PREFIX in self.prefixes

    def writes(self, register: str) -> bool:
        return any(operand.written and operand.name == register for operand in self.registers)

    def target(self, code: bytes, offset: int) -> int:
        """Where the direct branch at `offset` goes."""
        return offset + self.length + self.immediate.read(code, offset)


class FormTable:
    """Finds the form of an instruction, calling Zydis only for a head that it has not met. Files can share one."""

    def __init__(self) -> None:
        self._decoder = zydis.Decoder()
        # A trie over the bytes of heads, with forms as leaves. No head begins with another one, since a decoder knows
        # where the head ends without looking further.
        self._root: dict[int, Any] = {}
        self.count = 0

    def at(self, code: bytes, offset: int) -> Form | None:
        """The form at `offset`, or None if there is no instruction. It may be longer than the rest of `code`."""
        node: Any = self._root
        position = offset
        try:
            while type(node) is dict:
                node = node[code[position]]
                position += 1
        except LookupError:
            return self._learn(code[offset : offset + zydis.MAX_INSTRUCTION_LENGTH])
        form: Form = node
        return form

    def _learn(self, code: bytes) -> Form | None:
        # With padding, an instruction that the end of the code cuts short is reported as that, not as invalid.
        code = code.ljust(zydis.MAX_INSTRUCTION_LENGTH, b"\0")
        if not self._decoder.decode(code):
            return None
        form = Form(code, self._decoder)
        node = self._root
        for byte in form.head[:-1]:
            node = node.setdefault(byte, {})
        node[form.head[-1]] = form
        self.count += 1
        return form
