"""Runs the stages over a file, and says what came of it."""

from typing import NamedTuple

from . import control, elf, memory, symbols, zydis
from .disassembly import Disassembly, Progress
from .errors import STAGE_NAMES, Rejection, Rule
from .forms import FormTable
from .guards import GuardKind, GuardMap
from .mpx import MPX
from .window import WINDOW

# By the number that stands for the kind in the ELF note and the signature.
GUARD_KINDS = {elf.WINDOW_GUARDS: WINDOW, elf.MPX_GUARDS: MPX}


class Violation(NamedTuple):
    """A rejection, with its place in the program if it has one."""

    rule: Rule
    detail: str
    address: int | None = None
    symbol: str | None = None
    instruction: str | None = None

    def __str__(self) -> str:
        place = ""
        if self.address is not None:
            symbol = f" <{self.symbol}>" if self.symbol else ""
            place = f" at {self.address:#x}{symbol}: `{self.instruction}`"
        stage = self.rule.stage
        return f"rejected by stage {stage} ({STAGE_NAMES[stage]}), rule {self.rule.title}{place}: {self.detail}"


class Verdict(NamedTuple):
    """The file is accepted if there is no violation. `guard_kind` is a key of GUARD_KINDS, once stage 0 has passed."""

    guard_kind: int | None
    violation: Violation | None


def verify(file: bytes, progress: Progress = lambda _: None, forms: FormTable | None = None) -> Verdict:
    """Judges `file`, which has no signature trailer. Raises Unusable if it is not a whole ELF file."""
    try:
        program = check_shape(file)
    except Rejection as rejection:
        return Verdict(None, Violation(rejection.rule, rejection.detail))
    try:
        check_code(program.code, program.code_address, GUARD_KINDS[program.guard_kind], progress, program.data, forms)
    except Rejection as rejection:
        return Verdict(program.guard_kind, _locate(rejection, file, program))
    return Verdict(program.guard_kind, None)


def check_shape(file: bytes) -> elf.Program:
    """Stage 0."""
    program = elf.parse(file)
    kind = GUARD_KINDS[program.guard_kind]
    kind.check_layout(program)
    _check_entry(program, kind)
    return program


def check_code(
    code: bytes,
    address: int,
    kind: GuardKind,
    progress: Progress = lambda _: None,
    data: range = range(0),
    forms: FormTable | None = None,
) -> None:
    """Stages 1 to 4. Each relies on those before it."""
    disassembly = Disassembly(code, address, data, forms)
    share = kind.share_of_stage_4
    disassembly.explore(kind.labels, lambda done: progress(done * (1 - share)))
    for form, offsets in disassembly.by_form():
        kind.check_form(form, offsets[0])
    guards = GuardMap(len(code), kind.find_guards(disassembly))
    control.check(disassembly, kind, guards)
    memory.check(disassembly, kind, guards, lambda done: progress(1 - share + done * share))


def _check_entry(program: elf.Program, kind: GuardKind) -> None:
    if program.entry is None:
        return
    offset = program.entry - program.code_address
    if not (0 <= offset < len(program.code) and program.code.startswith(kind.label, offset)):
        raise Rejection(Rule.ENTRY_POINT, f"the entry point {program.entry:#x} is not a label in the code")


def _locate(rejection: Rejection, file: bytes, program: elf.Program) -> Violation:
    if rejection.offset is None:
        return Violation(rejection.rule, rejection.detail)
    address = program.code_address + rejection.offset
    code = program.code[rejection.offset : rejection.offset + zydis.MAX_INSTRUCTION_LENGTH]
    symbol = symbols.name_address(file, program.code_address, address)
    return Violation(rejection.rule, rejection.detail, address, symbol, zydis.format_instruction(code, address))
