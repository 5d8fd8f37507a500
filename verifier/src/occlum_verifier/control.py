"""Stage 3, control transfers: every indirect one is guarded, and every guard is entered at its start.

It follows that execution stays on the instructions that stage 1 found.
"""

from .disassembly import Disassembly
from .errors import Rejection, Rule
from .forms import Flow
from .guards import GuardKind, GuardMap


def check(disassembly: Disassembly, kind: GuardKind, guards: GuardMap) -> None:
    _check_indirect_transfers(disassembly, guards)
    _check_direct_targets(disassembly, kind, guards)
    if kind.return_label:
        _check_return_labels(disassembly, kind.return_label)


def _check_indirect_transfers(disassembly: Disassembly, guards: GuardMap) -> None:
    for form, offsets in disassembly.by_form():
        if form.flow is not Flow.INDIRECT:
            continue
        for offset in guards.outside(offsets):
            if form.mnemonic == "ret":
                raise Rejection(Rule.UNGUARDED_RETURN, "it does not end a return guard", offset)
            raise Rejection(Rule.UNGUARDED_BRANCH, "it neither ends a CFI guard nor is the jump to the gate", offset)


def _check_direct_targets(disassembly: Disassembly, kind: GuardKind, guards: GuardMap) -> None:
    code = disassembly.code
    for form, offsets in disassembly.by_form():
        if not form.is_direct_branch:
            continue
        for offset in offsets:
            target = form.target(code, offset)
            if guards.past_start[target]:
                raise Rejection(Rule.JUMP_INTO_GUARD, "the target is past the first instruction of a guard", offset)
            if kind.return_label and code.startswith(kind.return_label, target):
                raise Rejection(
                    Rule.RETURN_LABEL, "the target is a return label, which only a return may reach", offset
                )


def _check_return_labels(disassembly: Disassembly, return_label: bytes) -> None:
    for label in disassembly.occurrences(return_label):
        previous = disassembly.falls_into(label)
        if previous is not None:
            raise Rejection(
                Rule.RETURN_LABEL, "it runs on into a return label, which only a return may reach", previous
            )

    # Data on the next page could complete a label that the end of the code cuts short. A guard would then accept it,
    # and any whole instruction in it would run, unknown to stage 1 and to the LibOS.
    first_instruction = 3
    for length in range(first_instruction, len(return_label)):
        if disassembly.code.endswith(return_label[:length]):
            raise Rejection(Rule.RETURN_LABEL, "the code ends inside a return label", len(disassembly.code) - length)
