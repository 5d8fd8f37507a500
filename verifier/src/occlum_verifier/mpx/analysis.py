"""Stage 4 for the accesses that depend on registers: a forward search for a fixed point of facts.py's rules.

An *entry* is a label or a call's target. There the analysis assumes only that %rsp is near, and every way in must show
it. At any other branch target it keeps what holds on every way in. Facts there only ever weaken, so an access that is
not proved at some visit is not proved at the fixed point either.
"""

from heapq import heappop, heappush
from typing import NamedTuple

from ..disassembly import Disassembly
from ..errors import Rejection, Rule
from ..forms import Flow, Form
from ..guards import GuardMap
from . import ranges
from .effects import Effect, Operation, effect_of
from .facts import Facts
from .sequences import LABEL, starts_memory_guard

# Work is counted in facts looked at. The allowance bounds time and memory by the size of the code.
WORK_PER_BYTE, BASE_WORK = 16, 10_000_000
_STEP_WORK, _STORE_WORK, _STORED_FACT_WORK = 8, 128, 16

_JOIN, _ENTRY = 1, 2


class _Instruction(NamedTuple):
    form: Form
    length: int
    # None if the instruction changes nothing that the analysis follows.
    effect: Effect | None
    runs_on: bool


def check(disassembly: Disassembly, guards: GuardMap) -> None:
    _Search(disassembly, guards).run()


def _describe(form: Form, effect: Effect) -> _Instruction:
    return _Instruction(form, form.length, None if effect == Effect() else effect, form.flow is Flow.NEXT)


class _Search:
    def __init__(self, disassembly: Disassembly, guards: GuardMap) -> None:
        self._disassembly = disassembly
        self._code = code = disassembly.code
        self._instructions: dict[int, _Instruction] = {}
        self._stops = bytearray(len(code))
        self._at_join: dict[int, Facts] = {}
        self._work_left = BASE_WORK + WORK_PER_BYTE * len(code)

        entries = set(disassembly.occurrences(LABEL))
        for form, offsets in disassembly.by_form():
            effect = effect_of(form)
            self._instructions.update(dict.fromkeys(offsets, _describe(form, effect)))
            if effect.accesses and form.flow is Flow.NEXT and form.head == _LOAD_LABEL:
                # A CFI guard loads the label from the code, which %bnd2 vouches for.
                vouched = _describe(form, effect._replace(accesses=()))
                self._instructions.update({offset: vouched for offset in offsets if guards.in_body[offset]})
            elif form.mnemonic == "call" and form.is_direct_branch:
                entries.update(form.target(code, offset) for offset in offsets)
            elif form.is_direct_branch:
                for offset in offsets:
                    self._stops[form.target(code, offset)] = _JOIN
        for offset in entries:
            self._stops[offset] = _ENTRY
        # In order of address, most branch targets are met after the ways into them.
        self._pending = sorted(entries)
        self._is_pending = entries

    def run(self) -> None:
        while self._pending:
            offset = heappop(self._pending)
            self._is_pending.remove(offset)
            self._walk(offset, Facts.at_entry() if self._stops[offset] == _ENTRY else self._at_join[offset].copy())

    def _walk(self, offset: int, facts: Facts) -> None:
        """Follows the straight line from `offset` up to the next entry or branch target."""
        code, instructions, stops = self._code, self._instructions, self._stops
        while True:
            form, length, effect, runs_on = instructions[offset]
            following = offset + length
            if effect is not None:
                self._work_left -= _STEP_WORK + len(facts.ranges)
                if effect.checks is None:
                    self._step(form, effect, offset, facts)
                elif not stops[following] and starts_memory_guard(code, offset, length):
                    facts.learn(effect.checks, form.displacement.read(code, offset))
                    following += length
            else:
                self._work_left -= _STEP_WORK
            if self._work_left < 0:
                detail = "the range analysis takes too long; split the program's largest functions"
                raise Rejection(Rule.CODE_LIMIT, detail, offset)

            if not runs_on:
                if form.is_direct_branch:
                    self._arrive(form.target(code, offset), facts, offset)
                elif form.flow is Flow.INDIRECT:
                    _check_stack(facts, offset)
                if form.flow is not Flow.BRANCH:
                    return
            if stops[following]:
                self._arrive(following, facts, offset)
                return
            offset = following

    def _step(self, form: Form, effect: Effect, offset: int, facts: Facts) -> None:
        code = self._code
        displacement = form.displacement.read(code, offset) if form.displacement.end else 0
        immediate = form.immediate.read(code, offset) if effect.per_immediate else 0
        fixed_address = None
        if effect.per_displacement and effect.operation is Operation.FIXED_ADDRESS:
            address, data = self._disassembly.address + offset + form.length + displacement, self._disassembly.data
            fixed_address = ranges.shifted(ranges.of_address(address, data.start, data.stop), 0)
        if not facts.step(effect, displacement, immediate, fixed_address):
            detail = "no guard or earlier access shows that the address is in the data region or its margins"
            raise Rejection(Rule.UNGUARDED_ACCESS, detail, offset)

    def _arrive(self, target: int, facts: Facts, source: int) -> None:
        if self._stops[target] == _ENTRY:
            _check_stack(facts, source)
            return
        self._work_left -= _STEP_WORK + 4 * len(facts.ranges)
        joined = facts.joined(self._at_join.get(target))
        if joined is None:
            return
        self._work_left -= _STORE_WORK + _STORED_FACT_WORK * len(joined.ranges)
        self._at_join[target] = joined
        if target not in self._is_pending:
            self._is_pending.add(target)
            heappush(self._pending, target)


_LOAD_LABEL = bytes.fromhex("4D 8B 13")


def _check_stack(facts: Facts, offset: int) -> None:
    if not facts.stack_is_near():
        detail = "it leads to a label or a function, but %rsp is not known to be within 128 KiB of the data region"
        raise Rejection(Rule.LOOSE_STACK, detail, offset)
