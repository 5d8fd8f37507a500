"""Window guards, as docs/internals/guards.md gives them."""

from ..disassembly import Disassembly, Progress
from ..guards import GuardKind, GuardMap
from . import operands, sequences, stack


def _check_addresses(disassembly: Disassembly, guards: GuardMap, _: Progress) -> None:
    operands.check(disassembly, guards)
    stack.check(disassembly, guards)


WINDOW = GuardKind("window", sequences.LABEL, sequences.RETURN_LABEL, sequences.find_guards, _check_addresses)
