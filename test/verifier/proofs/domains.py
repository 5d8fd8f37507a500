"""The ABI's memory and its rules for transfers as z3 formulas, for each kind of guards. Every address is unknown."""

import z3
from verifier.binaries import CODE_ADDRESS, LABEL
from verifier.kinds import DATA
from verifier.proofs.machine import WORD
from verifier.soundness.domains import RETURN_LABEL

# The 8 bytes at an address in the code, which never change.
code_word = z3.Function("code_word", z3.IntSort(), z3.IntSort())

_ADDRESS, _VALUE, _SLOT_VALUE = z3.Ints("address value slot_value")
_PRIVATE_SIZE = 0x2_0000
_SPILL_WORDS = (16, 24, 32, 40)


def within(address, size, start, end):
    return z3.And(start <= address, address + size <= end)


def number(label):
    return int.from_bytes(label, "little")


class Domain:
    """What both kinds share. An access within `reach` succeeds only if it is in `mappable`.

    The FS block, the return slot and the gate lie in memory of the LibOS, anywhere else.
    """

    bias, code_end, fs = z3.Ints("bias code_end fs")
    # What is added to the addresses at which the code is linked.
    code_bias = bias
    slot, gate = fs + 0x1000, fs + 0x2000

    def __init__(self, mappable, reach, layout):
        self.mappable, self.reach, self.code_start = mappable, reach, self.code_bias + CODE_ADDRESS
        is_elsewhere = z3.Or(self.fs + _PRIVATE_SIZE <= self.bias - 0x1_0000, self.fs >= reach[1])
        in_address_space = (self.bias >= 0x1_0000, reach[1] <= 2**56, self.fs >= 0, self.fs <= 2**56)
        self.layout = z3.And(is_elsewhere, *in_address_space, self.code_start < self.code_end, *layout)
        self._verdicts = {}
        known = [z3.Implies(place == _ADDRESS, word == _VALUE) for place, word in self.known_words(_SLOT_VALUE)]
        self._load = z3.And(z3.Implies(self.in_code(_ADDRESS), code_word(_ADDRESS) == _VALUE), *known)

    def segment_base(self, segment):
        return self.fs if segment == "fs" else self.gs

    def in_code(self, address, size=8):
        return within(address, size, self.code_start, self.code_end)

    def judge(self, address, size, written):
        """When an access may succeed, and when it is allowed: it succeeds, or it must fault."""
        if (size, written) not in self._verdicts:
            words = [
                *(self.fs + word for word in _SPILL_WORDS),
                *([] if written else [self.fs]),
                *self.private_words(written),
            ]
            is_private = z3.And(size == 8, z3.Or([word == _ADDRESS for word in words]))
            reads_code = z3.And(not written, self.in_code(_ADDRESS, size))
            succeeds = z3.Or(within(_ADDRESS, size, *self.mappable), reads_code, is_private)
            self._verdicts[size, written] = succeeds, z3.Or(succeeds, within(_ADDRESS, size, *self.reach))
        return [z3.substitute(formula, (_ADDRESS, address)) for formula in self._verdicts[size, written]]

    def constrain_load(self, address, value, slot_value):
        """What is known of the word at `address`: nothing, wherever a SIP might write."""
        return z3.substitute(self._load, (_ADDRESS, address), (_VALUE, value), (_SLOT_VALUE, slot_value))

    def check_transfer(self, machine, target, instruction):
        label = RETURN_LABEL if instruction.mnemonic == "ret" else LABEL
        is_gate = z3.And(target == self.gate, instruction.mnemonic == "jmp")
        machine.require(z3.Or(is_gate, self.is_safe_target(target, label)), "its target is not a label")
        machine.require(self.entries(machine.registers).get(label, False), "it transfers with the stack astray")


class Window(Domain):
    """docs/internals/abi.md, "The window" and "The code space".

    The code lies at any offset of its space, as a shared object's does. Other objects lie there too, of which only
    the labels may be entered. So a target's bytes are `code_word` wherever in the space it can be read.
    """

    gs = Domain.bias
    code_space, code_bias = z3.Ints("code_space code_bias")

    def __init__(self):
        mappable, reach = (self.gs + 0x1_0000, self.gs + 0xFFFF_0000), (self.gs - 0x1_0000, self.gs + 0x1_0001_0000)
        start, end = self.code_space, self.code_space + 2**32 + 0x1_0000
        layout = [
            z3.And(start >= 0, end <= 2**56),
            z3.Or(end <= reach[0], start >= reach[1]),
            z3.Or(end <= self.fs, start >= self.fs + _PRIVATE_SIZE),
            self.code_bias + CODE_ADDRESS >= start + 0x2_0000,
            self.code_end <= start + 0x6000_0000,
        ]
        super().__init__(mappable, reach, layout)

    def in_code(self, address, size=8):
        """Whether a guard may read there. Nothing but code is mapped in its space, so the read gives that or faults."""
        return z3.And(size == 8, within(address, 1, self.code_space, self.code_space + 2**32))

    def near_window(self, address, distance):
        return within(address, 1, self.gs - distance, self.gs + 2**32 + distance)

    def entries(self, registers):
        """What holds on entry at each kind of label. A return label takes its %rsp from %r10."""
        return {LABEL: self.near_window(registers["rsp"], 0), RETURN_LABEL: self.near_window(registers["r10"], 0)}

    def private_words(self, written):
        return [self.slot] if written else [self.slot, self.fs + 8, self.fs + 48]

    def known_words(self, slot_value):
        runtime_page = (self.gs, number(LABEL), self.gate, number(RETURN_LABEL))
        known = [(self.gs + 0x1_0000 + 8 * index, word) for index, word in enumerate(runtime_page)]
        return [*known, (self.fs + 8, self.slot), (self.fs + 48, self.code_space), (self.slot, slot_value)]

    def bounds(self, _):
        """Without MPX, its checks are no-ops."""
        return 0, WORD

    def is_safe_target(self, target, label):
        return z3.And(self.in_code(target), code_word(target) == number(label))


class Mpx(Domain):
    """docs/internals/mpx.md, "The domain". The data region runs from `first` to `last`."""

    gs = Domain.fs
    first, last = Domain.bias + DATA.start, z3.Int("last")
    label = z3.Int("label")

    def __init__(self):
        mappable, reach = (self.first, self.last + 1), (self.first - (1 << 20), self.last + 1 + (1 << 20))
        layout = [self.code_end <= reach[0], self.last >= self.bias + DATA.stop - 1]
        super().__init__(mappable, reach, layout)

    def entries(self, registers):
        return {LABEL: within(registers["rsp"], 1, self.first - (128 << 10), self.last + 1 + (128 << 10))}

    def private_words(self, written):
        return [] if written else [self.gs + 0x1_0010]

    def known_words(self, _):
        return [(self.gs + 0x1_0010, self.gate)]

    def bounds(self, register):
        return [(self.first, self.last), (self.label, self.label), (self.code_start, self.code_end - 8)][register]

    def is_safe_target(self, target, _):
        return z3.And(self.in_code(target), code_word(target) == self.label)


DOMAINS = {"window": Window(), "mpx": Mpx()}
