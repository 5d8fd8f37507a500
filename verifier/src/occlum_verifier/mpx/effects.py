"""What an instruction form means to the range analysis: which memory it reaches, and which registers it changes."""

from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from ..forms import Form, Memory
from ..instruction_set import is_string
from ..memory import MAY_NOT_FAULT, explicit_access
from .operands import is_left_to_analysis

_NAMES = [
    *(f"r{letter}x e{letter}x {letter}x {letter}l {letter}h" for letter in "abcd"),
    *(f"r{name} e{name} {name} {name}l" for name in ("sp", "bp", "si", "di")),
    *(f"r{number} r{number}d r{number}w r{number}b" for number in range(8, 16)),
]
# Each name of a general register, and the 64-bit register that it is part of.
WHOLE = {name: names.split()[0] for names in _NAMES for name in names.split()}
_BITS = {names.split()[0]: 1 << number for number, names in enumerate(_NAMES)} | {"none": 0}
_WORD = 8


class Sum:
    """base + index * scale, the subject of a range. There is one object for each, so sums compare by identity."""

    __slots__ = ("base", "index", "mask", "scale")

    def __init__(self, base: str, index: str, scale: int) -> None:
        self.base, self.index, self.scale = base, index, scale
        self.mask = _BITS[base] | _BITS[index]

    def weight(self, register: str) -> int:
        """How far the sum moves when `register` grows by one."""
        return (self.base == register) + (self.index == register) * self.scale

    def __repr__(self) -> str:
        return f"Sum({self.base}, {self.index}, {self.scale})"


@cache
def sum_of(base: str, index: str, scale: int) -> Sum:
    """Absent registers are "none", and then the scale is 0."""
    return Sum(base, index, scale)


REGISTER = {name: sum_of(name, "none", 0) for name in _BITS}
STACK_POINTER = REGISTER["rsp"]


class Access(NamedTuple):
    """`size` bytes at address + offset, plus the instruction's displacement if `displaced`, by the old registers."""

    address: Sum
    offset: int
    displaced: bool
    size: int
    # Whether the instruction can only finish if the first byte is mapped.
    must_fault: bool


class Operation(Enum):
    """How the destination's new value follows from the old registers. `constant` is Effect's."""

    ADD = auto()  # destination + constant
    ADDRESS = auto()  # source + constant
    FIXED_ADDRESS = auto()  # an address in the file: %rip + constant
    COPY = auto()  # source
    COPY_32 = auto()  # the low half of source
    AT_MOST = auto()  # a number in 0 .. constant, if the constant is not negative
    SHIFT_LEFT = auto()  # destination << constant, in 32 or 64 bits
    SHIFT_RIGHT_32 = auto()  # the low half of destination >> constant


class Effect(NamedTuple):
    accesses: tuple[Access, ...] = ()
    # For a bndcl against %bnd0, its operand, to which the displacement adds.
    checks: Sum | None = None
    # Every 64-bit register that may change, but for the destination of an ADD; and the same as a mask for Sum.mask.
    clobbers: frozenset[str] = frozenset()
    clobber_mask: int = 0
    operation: Operation | None = None
    destination: str = "none"
    source: Sum = REGISTER["none"]
    # The operation's constant is the sum of these, the last two times the instruction's fields.
    fixed: int = 0
    per_displacement: int = 0
    per_immediate: int = 0


def effect_of(form: Form) -> Effect:
    """The form has passed stage 2, and has no access that memory.py calls unconfinable."""
    clobbers = {WHOLE[register.name] for register in form.registers if register.written and register.name in WHOLE}
    if is_string(form):
        # Zydis omits that cmps and scas advance their pointers.
        clobbers |= {operand.base for operand in form.memory}
    effect = _operation(form)
    if effect.operation is Operation.ADD:
        clobbers.discard(effect.destination)
    return effect._replace(
        accesses=_accesses(form),
        checks=_checked_address(form),
        clobbers=frozenset(clobbers),
        clobber_mask=sum(_BITS[name] for name in clobbers),
    )


def _address(operand: Memory) -> Sum:
    return sum_of(operand.base, operand.scaled_index, operand.scale if operand.scaled_index != "none" else 0)


def _checked_address(form: Form) -> Sum | None:
    if form.mnemonic != "bndcl" or form.registers[0].name != "bnd0":
        return None
    if not form.memory:
        return REGISTER[form.registers[1].name]
    return _address(form.memory[0]) if is_left_to_analysis(form, form.memory[0]) else None


def _accesses(form: Form) -> tuple[Access, ...]:
    if is_string(form):
        # With a rep prefix there may be no access at all. Otherwise each is next to the one before, so none gets past
        # a margin.
        return tuple(Access(REGISTER[operand.base], 0, False, operand.size, False) for operand in form.memory)
    accesses = []
    operand = explicit_access(form)
    if operand and is_left_to_analysis(form, operand):
        # A pop computes its operand's address from the new %rsp.
        offset = _WORD if form.mnemonic == "pop" and operand.base == "rsp" else 0
        must_fault = not form.mnemonic.startswith(MAY_NOT_FAULT)
        accesses.append(Access(_address(operand), offset, True, operand.size, must_fault))
    if form.mnemonic in ("push", "pushfq", "call", "pop"):
        accesses.append(Access(STACK_POINTER, 0 if form.mnemonic == "pop" else -_WORD, False, _WORD, True))
    return tuple(accesses)


def _operation(form: Form) -> Effect:
    """The part of the effect that says what the analysis can follow of a register's new value."""
    name = form.mnemonic
    visible = [register for register in form.registers if not register.hidden]
    if name in ("push", "pushfq", "call"):
        return Effect(operation=Operation.ADD, destination="rsp", fixed=-_WORD)
    if name == "pop" and all(register.name != "rsp" for register in visible):
        return Effect(operation=Operation.ADD, destination="rsp", fixed=_WORD)
    # A write of 8 or 16 bits keeps the rest of the register.
    if not visible or not visible[0].written or visible[0].name not in WHOLE or visible[0].bits < 32:
        return Effect()

    destination, wide = WHOLE[visible[0].name], visible[0].bits == 64
    if name == "lea":
        effect = _lea(form, destination) if wide else Effect()
    elif name == "movzx":
        bits = form.memory[0].size * 8 if form.memory else visible[1].bits
        effect = Effect(operation=Operation.AT_MOST, fixed=(1 << bits) - 1)
    elif form.memory:
        effect = Effect()
    elif len(visible) == 2 and visible[1].name in WHOLE:
        effect = _between_registers(name, destination, WHOLE[visible[1].name], wide)
    elif form.immediate.end:
        effect = _WITH_IMMEDIATE.get((name, visible[0].bits), Effect())
    elif name in ("inc", "dec") and wide:
        effect = Effect(operation=Operation.ADD, fixed=1 if name == "inc" else -1)
    else:
        effect = Effect()
    return effect._replace(destination=destination) if effect.operation else effect


_AT_MOST_IMMEDIATE = Effect(operation=Operation.AT_MOST, per_immediate=1)
_WITH_IMMEDIATE = {
    ("add", 64): Effect(operation=Operation.ADD, per_immediate=1),
    ("sub", 64): Effect(operation=Operation.ADD, per_immediate=-1),
    ("and", 32): _AT_MOST_IMMEDIATE,
    ("and", 64): _AT_MOST_IMMEDIATE,
    ("mov", 32): _AT_MOST_IMMEDIATE,
    ("shl", 32): Effect(operation=Operation.SHIFT_LEFT, per_immediate=1),
    ("shl", 64): Effect(operation=Operation.SHIFT_LEFT, per_immediate=1),
    ("shr", 32): Effect(operation=Operation.SHIFT_RIGHT_32, per_immediate=1),
}


def _between_registers(name: str, destination: str, source: str, wide: bool) -> Effect:
    if name == "mov":
        return Effect(operation=Operation.COPY if wide else Operation.COPY_32, source=REGISTER[source])
    if name == "add" and wide:
        return Effect(operation=Operation.ADDRESS, source=sum_of(destination, source, 1))
    return Effect()


def _lea(form: Form, destination: str) -> Effect:
    operand = form.memory[0]
    if operand.base == "rip":
        return Effect(operation=Operation.FIXED_ADDRESS, per_displacement=1)
    if not is_left_to_analysis(form, operand):
        return Effect()
    if _address(operand) is REGISTER[destination]:
        return Effect(operation=Operation.ADD, per_displacement=1)
    return Effect(operation=Operation.ADDRESS, source=_address(operand), per_displacement=1)
