"""Buffer overflows in the manner of the RIPE benchmark: 4 sites, 6 kinds of code pointer, 4 payloads and a control.

Two controls show that a stopped attack is the guards' doing. Without guards every payload runs. With them, the same
overflow does take control if it aims at a label, which is what coarse control-flow integrity allows.
"""

import pytest
from support import SMALL_POOL, run

CELLS = 4 * 6 * 5


def outcomes(result):
    cells = {tuple(line.split()[:3]): line.split()[3] for line in result.check().stdout.splitlines()}
    assert len(cells) == CELLS
    return cells


def test_without_guards_every_payload_runs(build_overflows):
    cells = outcomes(run(build_overflows("native")))
    assert cells == dict.fromkeys(cells, "ran")


@pytest.mark.parametrize("guards", ["window", "mpx"])
def test_injected_code_and_gadgets_never_run(guards, build_overflows, make_instance):
    instance = make_instance(build_overflows(guards), **SMALL_POOL)
    cells = outcomes(instance.run("/bin/overflows", timeout=600))
    assert cells == {cell: "ran" if cell[2] == "label" else "stopped" for cell in cells}
