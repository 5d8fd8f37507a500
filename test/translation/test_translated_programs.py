"""Self-checking programs, built by the system's GCC against glibc, behave in translation as they do on Linux."""

from pathlib import Path

import pytest
from support import ROOT, Instance, compile_c, debian, run
from support.self_checking import self_checking_tests
from support.trees import in_namespaces

PROGRAMS = Path(__file__).parent / "programs"
FLAGS = ["-O2", "-std=gnu2x"]
CXX_PROGRAMS = sorted((ROOT / "test/toolchain/cxx").glob("*.cpp"))
TIMED_OUT = 124

test_dynamic = self_checking_tests(PROGRAMS, flags=FLAGS, guards="translated")
test_static = pytest.mark.slow(self_checking_tests(PROGRAMS, flags=[*FLAGS, "-static"], guards="translated"))
test_hardened = pytest.mark.slow(
    self_checking_tests(
        PROGRAMS,
        flags=["-Os", "-std=gnu2x", "-no-pie", "-fcf-protection", "-fstack-protector-all", "-fno-plt", "-s"],
        guards="translated",
    )
)
test_cxx = pytest.mark.slow(self_checking_tests(CXX_PROGRAMS, flags=["-std=c++20", "-O2"], guards="translated"))

CSMITH_BUILDS = {
    "O0": ["-O0"],
    "Os": ["-Os", "-no-pie", "-fno-pie", "-s"],
    "O2": ["-O2", "-fstack-protector-strong"],
    "v3": ["-O3", "-march=x86-64-v3", "-fno-asynchronous-unwind-tables", "-s"],
}


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 2)) for seed in range(1, 101)])
def test_a_random_program_prints_what_it_prints_on_linux(seed, tmp_path):
    source = tmp_path / "random.c"
    run("csmith", "--seed", str(seed), "--output", source, cwd=tmp_path).check()
    expected = {}
    for name, flags in CSMITH_BUILDS.items():
        program = compile_c(source, tmp_path / name, [*flags, "-w", "-I/usr/include/csmith"], guards="translated")
        # With the argument 1, a program prints the checksum after each global.
        on_linux = run("timeout", "5", program, "1")
        if on_linux.returncode == TIMED_OUT:
            pytest.skip("csmith does not promise that a program ends, and this one does not on Linux")
        expected[program] = on_linux.check().stdout
    instance = Instance.new(tmp_path / "app", expected).add_libraries_of(*expected).build()
    for program, output in expected.items():
        assert "checksum = " in output
        assert instance.run(f"/bin/{program.name}", "1").check().stdout == output, program.name


@pytest.mark.slow
def test_a_go_program_serves_collects_and_recovers(tmp_path):
    debian.unpack(["golang-1.19-go"], tmp_path)
    go, program = tmp_path / "usr/lib/go-1.19", tmp_path / "server"
    env = {"GOROOT": str(go), "GOCACHE": str(tmp_path / "cache"), "CGO_ENABLED": "0"}
    run(go / "bin/go", "build", "-o", program, PROGRAMS.parent / "go/main.go", env=env, timeout=600).check()
    expected = run(*in_namespaces(), "sh", "-c", 'ip link set lo up && "$0"', program).check().stdout
    assert "nil pointer dereference" in expected and expected.endswith("child ran\n")
    assert Instance.new(tmp_path / "app", [program]).build().run("/bin/server").check().stdout == expected
