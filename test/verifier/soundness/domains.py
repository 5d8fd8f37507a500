"""The memory around a SIP as the ABI describes it, for each kind of guards, with none of the verifier's constants.

All that a SIP could have mapped is mapped, since a fault only ends a run early.
"""

from typing import NamedTuple

from verifier.binaries import CODE_ADDRESS, LABEL
from verifier.kinds import DATA

PAGE = 0x1000
CODE_SIZE = PAGE
GATE = 0x5000_0000_0000
FS_BLOCK = 0x6000_0000_0000
RETURN_LABEL = bytes.fromhex("4c89d40f1f441b7e")


class Region(NamedTuple):
    start: int
    end: int
    writable: bool = False
    # No other thread and no signal handler can write it.
    private: bool = False

    def holds(self, address, size=1):
        return self.start <= address and address + size <= self.end


def words(*values):
    return b"".join(value if isinstance(value, bytes) else value.to_bytes(8, "little") for value in values)


class Window:
    """docs/internals/abi.md, "The window" and "The code space"."""

    gs = 0x7_0000_0000
    # The code lies at an offset that the verifier is not told of, as a shared object's does.
    _code_space, _offset = 0x1B_0000_0000, 0x1234_5000
    code = Region(_code_space + _offset, _code_space + _offset + CODE_SIZE)
    _copy_of_code = Region(gs + _offset, gs + _offset + CODE_SIZE)
    data = Region(_copy_of_code.end, gs + 0xFFFF_0000, writable=True)
    _slot = FS_BLOCK + 0x800
    _runtime_page = Region(gs + 0x1_0000, gs + 0x1_1000)

    # What a SIP may access. An access to the rest of `reach` faults.
    regions = (
        data,
        code,
        _copy_of_code,
        _runtime_page,
        Region(gs + 0x2_0000, _copy_of_code.start, writable=True),
        Region(FS_BLOCK, FS_BLOCK + 16),
        Region(FS_BLOCK + 16, FS_BLOCK + 48, writable=True),
        Region(FS_BLOCK + 48, FS_BLOCK + 56),
        Region(_slot, _slot + 8, writable=True, private=True),
    )
    reach = Region(gs - 0x1_0000, gs + 2**32 + 0x1_0000)
    # A guard's read of a label faults here, and so does a jump, unless it is to code.
    code_space = Region(_code_space, _code_space + 2**32 + 8)
    stack_range = (gs, gs + 2**32 - 1)
    call_label, return_label = LABEL, RETURN_LABEL

    def load(self, code):
        """What the LibOS puts in memory, by address."""
        return {
            self.code.start: code.ljust(CODE_SIZE, b"\xcc"),
            self._copy_of_code.start: code.ljust(CODE_SIZE, b"\xcc"),
            self._runtime_page.start: words(self.gs, LABEL, GATE, RETURN_LABEL),
            FS_BLOCK + 8: words(self._slot),
            FS_BLOCK + 48: words(self._code_space),
        }

    def bounds(self, code):
        """Without MPX, its checks are no-ops."""
        return [(0, 2**64 - 1)] * 4


class Mpx:
    """docs/internals/mpx.md, "The domain". The code lies outside `reach`, since some CPUs let a write to it pass."""

    gs = 0x4000_0000_0000
    _bias = 0x7_0000_0000
    code = Region(_bias + CODE_ADDRESS, _bias + CODE_ADDRESS + CODE_SIZE)
    data = Region(_bias + DATA.start, _bias + DATA.stop, writable=True)
    _gate_word = Region(gs + 0x1_0010, gs + 0x1_0018)

    regions = (
        data,
        code,
        _gate_word,
        Region(FS_BLOCK, FS_BLOCK + 8),
        Region(FS_BLOCK + 16, FS_BLOCK + 48, writable=True),
    )
    reach = Region(data.start - (1 << 20), data.end + (1 << 20))
    code_space = Region(0, 0)
    stack_range = (data.start - (128 << 10), data.end - 1 + (128 << 10))
    call_label = return_label = LABEL[:4] + b"\x50\x58\xc3\x01"

    def load(self, code):
        code = code.replace(LABEL, self.call_label)
        return {self.code.start: code.ljust(CODE_SIZE, b"\xcc"), self._gate_word.start: words(GATE)}

    def bounds(self, code):
        label = int.from_bytes(self.call_label, "little")
        code_bounds = (self.code.start, self.code.start + len(code) - 8)
        return [(self.data.start, self.data.end - 1), (label, label), code_bounds, (0, 2**64 - 1)]


DOMAINS = {"window": Window(), "mpx": Mpx()}
