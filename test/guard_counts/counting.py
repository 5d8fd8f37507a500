"""Compares the memory guards in a program with the one per access that it would have without the range analysis.

An access counts if it spells out an address made of registers, or is a string instruction's. Pushes, pops and
addresses from %rip do not, since no scheme guards those. Every guard counts: hoisted ones and the stack's too.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from occlum_verifier import elf
from occlum_verifier.disassembly import Disassembly
from occlum_verifier.forms import Form
from occlum_verifier.guards import GuardMap
from occlum_verifier.instruction_set import is_string
from occlum_verifier.mpx import MPX
from occlum_verifier.mpx.effects import effect_of


@dataclass
class Tally:
    accesses: int = 0
    stack_accesses: int = 0
    guards: int = 0

    def add(self, form: Form, times: int) -> None:
        effect = effect_of(form)
        self.guards += times * (effect.checks is not None)
        for access in effect.accesses:
            if access.displaced or is_string(form):
                self.accesses += times
                self.stack_accesses += times * (access.address.base == "rsp" and access.address.index == "none")

    @property
    def removed(self) -> float:
        return 1 - self.guards / self.accesses

    @property
    def removed_off_stack(self) -> float:
        """The share if accesses at a constant offset from %rsp are taken never to need a guard."""
        return 1 - self.guards / (self.accesses - self.stack_accesses)


class GuardCounts:
    """The instructions of a program, apart from those of its CFI guards."""

    def __init__(self, file: bytes) -> None:
        program = elf.parse(file)
        disassembly = Disassembly(program.code, program.code_address, program.data)
        disassembly.explore(MPX.labels, lambda _: None)
        guards = GuardMap(len(program.code), MPX.find_guards(disassembly))
        self._forms = {
            program.code_address + offset: form
            for form, offsets in disassembly.by_form()
            for offset in guards.outside(offsets)
        }
        self._addresses = sorted(self._forms)

    def static(self) -> Tally:
        return _tally(Counter(self._forms.values()))

    def executed(self, blocks: Mapping[tuple[int, int], int]) -> Tally:
        """`blocks` says how often the code at each (address, size) ran."""
        runs: Counter[Form] = Counter()
        for (start, size), times in blocks.items():
            first, end = (bisect_left(self._addresses, address) for address in (start, start + size))
            for address in self._addresses[first:end]:
                runs[self._forms[address]] += times
        return _tally(runs)


def _tally(forms: Mapping[Form, int]) -> Tally:
    tally = Tally()
    for form, times in forms.items():
        tally.add(form, times)
    return tally
