"""Stage 1, complete disassembly: every instruction that can ever run.

An indirect transfer goes only to a label's bytes (stage 3 sees to that), so the walk starts at every occurrence of
them, intended or not, and follows all direct flow. Bytes that it does not reach cannot run, and are not judged.
Afterwards no two instructions overlap, so each byte has at most one meaning.
"""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from .elf import PAGE_SIZE
from .errors import Rejection, Rule
from .forms import Flow, Form, FormTable
from .zydis import MAX_INSTRUCTION_LENGTH

MAX_CODE_SIZE = 128 << 20
MAX_FORMS = 200_000
# Time goes by the number of instructions. Compiled ones average about four bytes; past so many, they must average two.
MAX_TINY_INSTRUCTIONS = 1 << 20

# Takes the fraction done, once for each PROGRESS_STEP bytes of code.
Progress = Callable[[float], None]
PROGRESS_STEP = 1 << 16

_UNSEEN, _START, _INSIDE = 0, 1, 2
# By an instruction's length, its bytes' marks before and after it is found. Assigning bytes would convert them first.
_BLANKS = [bytes([_UNSEEN] * length) for length in range(MAX_INSTRUCTION_LENGTH + 1)]
_MARKS = [bytearray([_START] + [_INSIDE] * (length - 1)) for length in range(MAX_INSTRUCTION_LENGTH + 1)]


class Disassembly:
    """The reachable instructions of `code`, which is linked at `address`. Offsets count from the start of the code.

    `data` spans the program's other segments. Only the rules for MPX guards may depend on it or on `address`.
    """

    def __init__(self, code: bytes, address: int, data: range = range(0), forms: FormTable | None = None) -> None:
        if len(code) > MAX_CODE_SIZE:
            raise Rejection(Rule.CODE_LIMIT, f"more than {MAX_CODE_SIZE >> 20} MiB of code; split the program")
        self.code = code
        self.address = address
        self.data = data
        self._sites: defaultdict[Form, array[int]] = defaultdict(lambda: array("I"))
        self._forms = forms or FormTable()
        self._marks = bytearray(len(code))

    def by_form(self) -> Iterable[tuple[Form, Sequence[int]]]:
        """Each form in the code, with the offsets of its instructions."""
        return self._sites.items()

    def is_instruction(self, offset: int) -> bool:
        return self._marks[offset] == _START

    def form_at(self, offset: int) -> Form:
        form = self._forms.at(self.code, offset)
        if form is None:
            raise Rejection(Rule.INVALID_INSTRUCTION, "these bytes can be reached, but are no instruction", offset)
        return form

    def falls_into(self, offset: int) -> int | None:
        """The instruction from which execution runs on into the one at `offset`, if there is one."""
        if offset == 0 or self._marks[offset - 1] == _UNSEEN:
            return None
        previous = self._marks.rfind(_START, 0, offset)
        return previous if self.form_at(previous).falls_through else None

    def occurrences(self, pattern: bytes) -> Iterator[int]:
        """Every offset at which the bytes occur, at an instruction boundary or not."""
        offset = self.code.find(pattern)
        while offset >= 0:
            yield offset
            offset = self.code.find(pattern, offset + 1)

    def explore(self, labels: Sequence[bytes], progress: Progress) -> None:
        """Decodes all that can be reached from any occurrence of `labels`."""
        pending = array("I", heapq.merge(*map(self.occurrences, labels)))
        pending.reverse()
        # This loop runs once per instruction, so it keeps what it needs in local variables.
        code, marks, sites, known_form, ordinary = self.code, self._marks, self._sites, self._forms.at, Flow.NEXT
        size = len(code)
        count = decoded = next_report = 0
        while pending:
            offset = pending.pop()
            while marks[offset] != _START:
                form = known_form(code, offset) or self.form_at(offset)
                length = form.length
                end = offset + length
                if marks[offset:end] != _BLANKS[length]:
                    if end > size:
                        raise Rejection(Rule.LEAVES_CODE, "the code ends inside this instruction", offset)
                    raise self._overlap(offset)
                marks[offset:end] = _MARKS[length]
                sites[form].append(offset)

                count += 1
                decoded += length
                if decoded >= next_report:
                    self._check_limits(count, decoded)
                    progress(decoded / size)
                    next_report += PROGRESS_STEP

                if form.flow is not ordinary:
                    if form.is_direct_branch:
                        pending.append(self._target_in_code(form, offset))
                    if not form.falls_through:
                        break
                if end == size:
                    raise Rejection(Rule.LEAVES_CODE, "execution runs off the end of the code", offset)
                offset = end
        self._check_limits(count, decoded)
        self._check_last_bytes(labels)

    def _check_last_bytes(self, labels: Iterable[bytes]) -> None:
        """Another object's code could lie on the next page, complete a label, and so be entered where it has none."""
        # The loader fills the rest of a page with int3, which is in no label.
        if len(self.code) % PAGE_SIZE:
            return
        for label in labels:
            for length in range(1, len(label)):
                if self.code.endswith(label[:length]):
                    detail = "the code ends with its page, inside a label; add a byte to the code"
                    raise Rejection(Rule.LEAVES_CODE, detail, len(self.code) - length)

    def _target_in_code(self, form: Form, offset: int) -> int:
        target = form.target(self.code, offset)
        if not 0 <= target < len(self.code):
            raise Rejection(Rule.LEAVES_CODE, "the target is outside the code", offset)
        return target

    def _overlap(self, offset: int) -> Rejection:
        if self._marks[offset] == _INSIDE:
            other = self._marks.rfind(_START, 0, offset)
        else:
            other = self._marks.find(_START, offset)
        detail = f"it overlaps the instruction at {self.address + other:#x}; a jump or a label's bytes lead to each"
        return Rejection(Rule.OVERLAP, detail, offset)

    def _check_limits(self, instructions: int, size: int) -> None:
        if instructions > max(MAX_TINY_INSTRUCTIONS, size // 2):
            raise Rejection(Rule.CODE_LIMIT, "over a million instructions of under two bytes; pad with long no-ops")
        if len(self._sites) > MAX_FORMS:
            raise Rejection(Rule.CODE_LIMIT, f"more than {MAX_FORMS} distinct instruction forms; split the program")
