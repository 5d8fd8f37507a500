"""What the stages need to know about a kind of guards. The kinds are window/ and mpx/."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from . import instruction_set
from .disassembly import Disassembly, Progress
from .elf import Program
from .forms import Form


def sequence(*instructions: str) -> re.Pattern[bytes]:
    """A pattern from regular expressions in which two hex digits stand for a byte, and a dot for any byte."""
    pattern = re.sub(r"[0-9A-F]{2}", r"\\x\g<0>", " ".join(instructions)).replace(" ", "")
    return re.compile(pattern.encode(), re.DOTALL)


def matches(disassembly: Disassembly, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, int]]:
    """The start and end of each place where the code has these instructions."""
    # If the first byte starts an instruction then so does each line, since none but the last ends the flow.
    for match in pattern.finditer(disassembly.code):
        if disassembly.is_instruction(match.start()):
            yield match.span()


class Guard(NamedTuple):
    """A sequence that is safe as a whole, provided that it is entered at `start`.

    From `body` to `end` its bytes are the ABI's, so they need no further check. An instruction between `start` and
    `body` is the program's own choice, and its memory operand is checked like any other.
    """

    start: int
    body: int
    end: int


class GuardMap:
    """Which bytes of the code belong to guards."""

    def __init__(self, code_size: int, guards: Iterable[Guard]) -> None:
        self.in_body = bytearray(code_size)
        self.past_start = bytearray(code_size)
        for start, body, end in guards:
            self.in_body[body:end] = b"\1" * (end - body)
            self.past_start[start + 1 : end] = b"\1" * (end - start - 1)

    def outside(self, offsets: Iterable[int]) -> list[int]:
        """Those instructions that no guard vouches for."""
        in_body = self.in_body
        return [offset for offset in offsets if not in_body[offset]]


class GuardKind(NamedTuple):
    name: str
    # The bytes at a target of an indirect call or jump, and of a return. Only a return may reach the second.
    label: bytes
    return_label: bytes | None
    find_guards: Callable[[Disassembly], Iterable[Guard]]
    # Stage 4's proof that explicit memory operands, and the stack, stay in the domain.
    check_addresses: Callable[[Disassembly, GuardMap, Progress], None]
    # What the kind adds to stage 0, and its version of stage 2.
    check_layout: Callable[[Program], None] = lambda _: None
    check_form: Callable[[Form, int], None] = instruction_set.check_form
    # Whether check_addresses also proves string instructions, which otherwise must end a guard.
    proves_strings: bool = False
    # About how much of the time check_addresses takes, if that is enough for it to report its progress.
    share_of_stage_4: float = 0

    @property
    def labels(self) -> tuple[bytes, ...]:
        return (self.label, self.return_label) if self.return_label else (self.label,)
