"""Random C programs from csmith must verify, and print in the LibOS what their native builds print.

With MPX guards they run under QEMU, unless the CPU has MPX.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support import SMALL_POOL, Instance, compile_c, run

LEVELS = {
    "O0": ["-O0"],
    "O1": ["-O1"],
    "O2": ["-O2"],
    "O3": ["-O3"],
    "v3": ["-O3", "-march=x86-64-v3"],
}
COMMON_FLAGS = ["-w", "-I/usr/include/csmith"]
TIMED_OUT = 124


def cases(guards, quick, total):
    return [pytest.param(guards, seed, marks=[pytest.mark.slow] * (seed > quick)) for seed in range(1, total + 1)]


@pytest.mark.parametrize(("guards", "seed"), cases("window", quick=12, total=100) + cases("mpx", quick=2, total=12))
def test_prints_what_the_native_build_prints(guards, seed, tmp_path):
    source = tmp_path / "random.c"
    run("csmith", "--seed", str(seed), "--output", source, cwd=tmp_path).check()

    # With the argument 1, a program prints the checksum after each global, which shows where two runs part.
    native = compile_c(source, tmp_path / "native", ["-O1", *COMMON_FLAGS], native=True)
    on_linux = run("timeout", "5", native, "1")
    if on_linux.returncode == TIMED_OUT:
        pytest.skip("csmith does not promise that a program ends, and this one does not on Linux")
    expected = on_linux.check().stdout
    assert "checksum = " in expected

    def build(name):
        return compile_c(source, tmp_path / name, LEVELS[name] + COMMON_FLAGS, guards=guards)

    with ThreadPoolExecutor(max_workers=2) as pool:
        programs = list(pool.map(build, LEVELS))
    # The build verifies every program.
    instance = Instance.new(tmp_path / "app", programs, SMALL_POOL if guards == "mpx" else None).build()
    for name in LEVELS:
        assert instance.run(f"/bin/{name}", "1").check().stdout == expected, name
