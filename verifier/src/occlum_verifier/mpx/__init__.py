"""MPX guards, as docs/internals/mpx.md gives them."""

from .. import instruction_set
from ..disassembly import Disassembly, Progress
from ..elf import PAGE_SIZE, Program
from ..errors import Rejection, Rule
from ..forms import Form
from ..guards import GuardKind, GuardMap
from . import analysis, operands, sequences
from .ranges import MARGIN


def _check_layout(program: Program) -> None:
    code_end = program.code_address + len(program.code)
    if not program.data or program.data.start < code_end + -code_end % PAGE_SIZE + MARGIN:
        detail = "the code must come first, and the data 1 MiB after it; link with occlum-gcc --guards=mpx"
        raise Rejection(Rule.SEGMENT_LAYOUT, detail)


def _check_form(form: Form, offset: int) -> None:
    if not sequences.BOUND_CHECK.fullmatch(form.head):
        instruction_set.check_form(form, offset)


def _check_addresses(disassembly: Disassembly, guards: GuardMap, progress: Progress) -> None:
    sequences.check_padding(disassembly)
    operands.check(disassembly, guards)
    analysis.check(disassembly, progress)


MPX = GuardKind(
    "mpx",
    sequences.LABEL,
    None,
    sequences.find_guards,
    _check_addresses,
    check_layout=_check_layout,
    check_form=_check_form,
    proves_strings=True,
    share_of_stage_4=0.5,
)
