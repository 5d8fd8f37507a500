"""Stage 4 for the accesses that depend on registers: a forward search for a fixed point of facts.py's rules.

An *entry* is a label or a call's target. There the analysis assumes only that %rsp is near, and every way in must show
it. At any other branch target it keeps what holds on every way in. Facts there only ever weaken, so an access that is
not proved at some visit is not proved at the fixed point either.
"""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import NamedTuple

from ..disassembly import PROGRESS_STEP, Disassembly, Progress
from ..errors import Rejection, Rule
from ..forms import Flow, Form
from ..guards import matches
from . import ranges
from .effects import Effect, Operation, effect_of
from .facts import Facts
from .sequences import CFI_CHECKS_LENGTH, CFI_GUARD, LABEL, padding, starts_memory_guard

# Work is counted in facts looked at. The allowance bounds time and memory by the size of the code, and compiled
# programs use less than half of it.
WORK_PER_BYTE, BASE_WORK = 16, 10_000_000
_STEP_WORK, _STORE_WORK, _STORED_FACT_WORK = 8, 128, 16

_JOIN, _ENTRY = 1, 2

# What the search does with an instruction. An enumeration's members are too slow to look up in its loop.
_NOTHING, _FORGET, _LOWER_CHECK, _STEP = range(4)
_FIXED, _INDIRECT, _TRAP, _BRANCH = Operation.FIXED_ADDRESS, Flow.INDIRECT, Flow.TRAP, Flow.BRANCH

_FieldReader = Callable[[bytes, int], tuple[int]]


class _Instruction(NamedTuple):
    action: int
    length: int
    effect: Effect
    read_displacement: _FieldReader | None
    read_immediate: _FieldReader | None
    # None if execution just runs on.
    flow: Flow | None


def check(disassembly: Disassembly, progress: Progress) -> None:
    _Search(disassembly).run(progress)


def _describe(form: Form) -> _Instruction:
    effect, length = effect_of(form), form.length
    if effect.checks:
        length += len(padding(form))
        action = _LOWER_CHECK
    elif effect.accesses or effect.operation:
        action = _STEP
    else:
        action = _FORGET if effect.clobbers else _NOTHING
    flow = None if form.flow is Flow.NEXT else form.flow
    return _Instruction(action, length, effect, form.displacement.unpack, form.immediate.unpack, flow)


# All of a CFI guard but its transfer. Its load reads the code, which %bnd2 vouches for, and no fact about the register
# that it writes outlives the transfer.
_CFI_CHECKS = _Instruction(_NOTHING, CFI_CHECKS_LENGTH, Effect(), None, None, None)
# The search meets only instructions that stage 1 found.
_UNREACHABLE = _Instruction(_NOTHING, 0, Effect(), None, None, Flow.TRAP)


class _Search:
    def __init__(self, disassembly: Disassembly) -> None:
        self._disassembly = disassembly
        self._code = code = disassembly.code
        self._instructions = instructions = [_UNREACHABLE] * len(code)
        self._stops = stops = bytearray(len(code))
        self._at_join: dict[int, Facts] = {}
        self._work_left = BASE_WORK + WORK_PER_BYTE * len(code)

        entries = set(disassembly.occurrences(LABEL))
        for form, offsets in disassembly.by_form():
            instruction = _describe(form)
            for offset in offsets:
                instructions[offset] = instruction
            if form.is_direct_branch:
                targets = [form.target(code, offset) for offset in offsets]
                for target in targets:
                    stops[target] = _JOIN
                if form.mnemonic == "call":
                    entries.update(targets)
        for offset in entries:
            stops[offset] = _ENTRY
        for start, _ in matches(disassembly, CFI_GUARD):
            instructions[start] = _CFI_CHECKS
        # In order of address, most branch targets are met after the ways into them.
        self._pending = sorted(entries)
        self._is_pending = entries

    def run(self, progress: Progress) -> None:
        next_report = 0
        while self._pending:
            offset = heappop(self._pending)
            if offset >= next_report:
                progress(offset / len(self._code))
                next_report = offset + PROGRESS_STEP
            self._is_pending.remove(offset)
            self._walk(offset, Facts.at_entry() if self._stops[offset] == _ENTRY else self._at_join[offset].copy())

    def _walk(self, offset: int, facts: Facts) -> None:
        """Follows the straight line from `offset` up to the next entry or branch target."""
        # This loop runs once or twice per instruction, so it keeps what it needs in local variables.
        code, instructions, stops, work_left = self._code, self._instructions, self._stops, self._work_left
        while True:
            action, length, effect, read_displacement, read_immediate, flow = instructions[offset]
            following = offset + length
            if action == _STEP:
                displacement = read_displacement(code, offset)[0] if read_displacement else 0
                immediate = read_immediate(code, offset)[0] if read_immediate else 0
                fixed_address = self._range_of(following + displacement) if effect.operation is _FIXED else None
                if not facts.step(effect, displacement, immediate, fixed_address):
                    detail = "no guard or earlier access shows that the address is in the data region or its margins"
                    raise Rejection(Rule.UNGUARDED_ACCESS, detail, offset)
            elif action == _FORGET:
                facts.forget(effect)
            elif action and effect.checks and not stops[following] and starts_memory_guard(code, offset, length):
                facts.learn(effect.checks, read_displacement(code, offset)[0] if read_displacement else 0)
                following += length

            work_left -= _STEP_WORK + len(facts.ranges)
            if work_left < 0:
                detail = "the range analysis takes too long; split the program's largest functions"
                raise Rejection(Rule.CODE_LIMIT, detail, offset)

            if flow is not None:
                if flow is _INDIRECT:
                    _check_stack(facts, offset)
                elif read_immediate and flow is not _TRAP:
                    work_left -= self._arrive(following + read_immediate(code, offset)[0], facts, offset)
                if flow is not _BRANCH:
                    break
            if stops[following]:
                work_left -= self._arrive(following, facts, offset)
                break
            offset = following
        self._work_left = work_left

    def _range_of(self, offset: int) -> ranges.Range | None:
        data = self._disassembly.data
        return ranges.shifted(ranges.of_address(self._disassembly.address, data.start, data.stop), offset)

    def _arrive(self, target: int, facts: Facts, source: int) -> int:
        """Carries the facts to a branch target or an entry, and returns the work that it took."""
        if self._stops[target] == _ENTRY:
            _check_stack(facts, source)
            return 0
        work = _STEP_WORK + 4 * len(facts.ranges)
        joined = facts.joined(self._at_join.get(target))
        if joined is None:
            return work
        self._at_join[target] = joined
        if target not in self._is_pending:
            self._is_pending.add(target)
            heappush(self._pending, target)
        return work + _STORE_WORK + _STORED_FACT_WORK * len(joined.ranges)


def _check_stack(facts: Facts, offset: int) -> None:
    if not facts.stack_is_near():
        detail = "it leads to a label or a function, but %rsp is not known to be within 128 KiB of the data region"
        raise Rejection(Rule.LOOSE_STACK, detail, offset)
