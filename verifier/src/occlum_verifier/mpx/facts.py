"""What is known at one point of the code, and the transfer rules that carry it across an instruction.

Every rule is monotone: knowing more before an instruction never means knowing less after it. So the fixed point does
not depend on the order of the search, and whatever a weaker analysis with these rules proves, this one proves too.
"""

from . import ranges
from .effects import REGISTER, STACK_POINTER, Access, Effect, Operation, Sum
from .ranges import Range


class Facts:
    """The ranges of some sums, and the maxima of some registers. ranges.py says what those mean."""

    __slots__ = ("maxima", "ranges")

    def __init__(self, known_ranges: dict[Sum, Range], maxima: dict[str, int]) -> None:
        self.ranges = known_ranges
        self.maxima = maxima

    @staticmethod
    def at_entry() -> "Facts":
        return Facts({STACK_POINTER: ranges.NEAR}, {})

    def copy(self) -> "Facts":
        return Facts(self.ranges.copy(), self.maxima.copy())

    def stack_is_near(self) -> bool:
        known = self.ranges.get(STACK_POINTER)
        return known is not None and ranges.within(known, ranges.NEAR)

    def locate(self, address: Sum) -> Range | None:
        known = self.ranges.get(address)
        if address.index in self.maxima and (base := self.ranges.get(REGISTER[address.base])):
            from_parts = ranges.indexed(base, self.maxima[address.index], address.scale)
            return ranges.meet(known, from_parts) if known else from_parts
        return known

    def covers(self, access: Access, displacement: int) -> bool:
        known = self.locate(access.address)
        return known is not None and ranges.covers(known, access.offset + access.displaced * displacement, access.size)

    def learn(self, address: Sum, displacement: int) -> None:
        """The byte at address + displacement is in the data region."""
        self._narrow(address, ranges.after_access(displacement))
        if address.index in self.maxima:
            reach = self.maxima[address.index] * address.scale
            self._narrow(REGISTER[address.base], ranges.after_access(displacement, reach))

    def step(self, effect: Effect, displacement: int, immediate: int, fixed_address: Range | None = None) -> bool:
        """Moves past one instruction, unless one of its accesses is not proved.

        `fixed_address` is the range of %rip + displacement, and is needed only for Operation.FIXED_ADDRESS.
        """
        for access in effect.accesses:
            if not self.covers(access, displacement):
                return False
        # A covered access that does not fault has missed the margins.
        for access in effect.accesses:
            if access.must_fault:
                self.learn(access.address, access.offset + access.displaced * displacement)

        operation = effect.operation
        if operation is None:
            if effect.clobber_mask:
                self.forget(effect)
            return True
        constant = effect.fixed + effect.per_displacement * displacement + effect.per_immediate * immediate
        if operation is _ADD:
            self._add(effect.destination, constant)
            if effect.clobber_mask:
                self.forget(effect)
            return True

        known, maximum = self._result(effect, constant, fixed_address)
        self.forget(effect)
        if known is not None:
            self.ranges[REGISTER[effect.destination]] = known
        if maximum is not None:
            self.maxima[effect.destination] = maximum
        return True

    def forget(self, effect: Effect) -> None:
        mask = effect.clobber_mask
        for address in tuple(self.ranges):
            if address.mask & mask:
                del self.ranges[address]
        if self.maxima:
            for register in effect.clobbers:
                self.maxima.pop(register, None)

    def joined(self, earlier: "Facts | None") -> "Facts | None":
        """What holds at a branch target that this reaches, if that is less than `earlier`, which held so far."""
        known_ranges, maxima = {}, {}
        for address, known in self.ranges.items():
            old = ranges.NEAR if earlier is None else earlier.ranges.get(address)
            if old and (new := ranges.rounded(known)):
                known_ranges[address] = old if new is ranges.NEAR else new
        for register, maximum in self.maxima.items():
            old_maximum = 0 if earlier is None else earlier.maxima.get(register)
            if old_maximum is not None and (new_maximum := ranges.rounded_maximum(maximum)):
                maxima[register] = max(old_maximum, new_maximum)
        if earlier and known_ranges == earlier.ranges and maxima == earlier.maxima:
            return None
        return Facts(known_ranges, maxima)

    def _narrow(self, address: Sum, known: Range) -> None:
        old = self.ranges.get(address)
        self.ranges[address] = ranges.meet(old, known) if old else known

    def _add(self, register: str, constant: int) -> None:
        mask = REGISTER[register].mask
        for address, old in tuple(self.ranges.items()):
            if address.mask & mask:
                if (new := ranges.shifted(old, address.weight(register) * constant)) is None:
                    del self.ranges[address]
                else:
                    self.ranges[address] = new
        self.maxima.pop(register, None)

    def _result(self, effect: Effect, constant: int, fixed_address: Range | None) -> tuple[Range | None, int | None]:
        """The destination's new range and maximum."""
        operation = effect.operation
        if operation is _COPY:
            return self.ranges.get(effect.source), self.maxima.get(effect.source.base)
        if operation is _COPY_32:
            return None, self.maxima.get(effect.source.base)
        if operation is _AT_MOST:
            return None, ranges.small(constant)
        if operation is _ADDRESS:
            known = self.locate(effect.source)
            return (ranges.shifted(known, constant) if known else None), None
        if operation is _FIXED_ADDRESS:
            return fixed_address, None
        # The CPU masks a larger count, and with a count of 0 need not clear the upper half.
        if not 0 < constant < 32:
            return None, None
        if operation is Operation.SHIFT_RIGHT_32:
            return None, ranges.small(0xFFFF_FFFF >> constant)
        maximum = self.maxima.get(effect.destination)
        return None, (None if maximum is None else ranges.small(maximum << constant))


# Looking a member up in its enumeration would take a tenth of the analysis' time.
_ADD, _ADDRESS, _FIXED_ADDRESS = Operation.ADD, Operation.ADDRESS, Operation.FIXED_ADDRESS
_COPY, _COPY_32, _AT_MOST = Operation.COPY, Operation.COPY_32, Operation.AT_MOST
