"""What the fuzzer, the proofs and the comparisons with other decoders need of each kind of guards."""

from typing import NamedTuple

from occlum_verifier import mpx, window
from occlum_verifier.errors import Rejection
from occlum_verifier.guards import GuardKind
from occlum_verifier.verify import check_code
from verifier.binaries import CODE_ADDRESS, DATA_ADDRESS

DATA = range(DATA_ADDRESS, DATA_ADDRESS + 0x2000)


class Kind(NamedTuple):
    name: str
    guards: GuardKind

    def check(self, code):
        """Stages 1 to 4, on code that lies as in the programs of binaries.py."""
        check_code(code, CODE_ADDRESS, self.guards, data=DATA)

    def accepts(self, code):
        try:
            self.check(code)
        except Rejection:
            return False
        return True


WINDOW, MPX = Kind("window", window.WINDOW), Kind("mpx", mpx.MPX)
KINDS = {kind.name: kind for kind in (WINDOW, MPX)}
