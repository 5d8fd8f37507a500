"""Linux runs a guarded program through the runner, as configure scripts need. See docs/internals/runner.md."""

import shutil
from pathlib import Path

import pexpect
import pytest
from support import OCCLUM_GCC, ROOT, compile_c, run
from support.tools import OCCLUM_GXX, TOOLCHAIN

HERE = Path(__file__).parent
# The LibOS's own tests, which Linux checks as well. The others need what the runner leaves out, or are slow.
QUICK = ["process/programs/signal_context.c", "process/programs/threads.c", "toolchain/programs/faults.c"]
SLOW = [
    *(f"process/programs/{name}.c" for name in ("exec", "faults", "futexes", "job_control", "malloc_churn")),
    *(f"process/programs/{name}.c" for name in ("signal_delivery", "timers", "waiting")),
    *(f"toolchain/programs/{name}.c" for name in ("calls", "indirect_jumps", "inline_assembly", "threads")),
    *(f"toolchain/cxx/{name}.cpp" for name in ("exceptions", "threads")),
]
HELLO = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **arguments) {
  char self[4096] = "";
  readlink("/proc/self/exe", self, sizeof self - 1);
  printf("%s|%s|%s|%s\\n", arguments[0], arguments[count - 1], getenv("WORD"), self);
  fflush(stdout);
  return system("exit 7") >> 8;
}
"""


@pytest.fixture(scope="module")
def hello(cc):
    return cc(HELLO, "-Wl,--gc-sections", "-s")


def test_a_program_sees_itself_and_can_start_the_hosts(hello):
    result = run("./program", "last one", cwd=hello.parent, env={"WORD": "set"})
    assert (result.returncode, result.stdout, result.stderr) == (7, f"./program|last one|set|{hello}\n", "")


def test_a_person_is_warned_and_a_build_is_not(hello):
    assert b"NO ENCLAVE" in pexpect.run(str(hello))
    printed = pexpect.run(f"sh -c '{hello}; true'")
    assert b"program|" in printed and b"runner" not in printed


def test_a_program_whose_toolchain_is_gone_says_how_to_run_it(hello, tmp_path):
    moved = Path(shutil.copy(hello, tmp_path))
    moved.write_bytes(hello.read_bytes().replace(b"/lib/runner\0", b"/lib/absent\0"))
    result = run(moved)
    assert (result.returncode, result.stdout) == (126, "") and "`occlum run`" in result.stderr


def test_a_program_with_mpx_guards_says_how_to_run_it(tmp_path):
    (tmp_path / "main.c").write_text(HELLO)
    result = run(compile_c(tmp_path / "main.c", tmp_path / "program", guards="mpx"))
    assert (result.returncode, result.stdout) == (126, "")
    assert "MPX" in result.stderr and "`occlum run`" in result.stderr


def test_a_limit_on_addresses_is_named(hello):
    result = run("sh", "-c", 'ulimit -v 100000000; exec "$0"', hello)
    assert result.returncode == 126 and "ulimit -v" in result.stderr


@pytest.mark.parametrize("source", sorted((HERE / "programs").glob("*.c")), ids=lambda source: source.stem)
def test_program(source, tmp_path):
    run(compile_c(source, tmp_path / source.stem), cwd=tmp_path).check()


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_a_program_that_passes_in_the_libos_passes_here(name, tmp_path):
    source = ROOT / "test" / name
    first_line = source.read_text().partition("\n")[0]
    flags = first_line.split()[2:] if first_line.startswith("// cflags:") else []
    run(compile_c(source, tmp_path / "bin" / source.stem, ["-O2", *flags]), cwd=tmp_path).check()


def test_cpuid_is_the_liboss(cc, make_instance):
    program = cc(HERE / "cpuid.c")
    assert run(program).check().stdout == make_instance(program).run("/bin/cpuid").check().stdout


def test_libraries_come_from_beside_the_program_and_from_the_toolchain(tmp_path):
    (tmp_path / "plugin.cpp").write_text(
        '#include <stdexcept>\nextern "C" int answer() try { throw std::range_error("*"); }'
        " catch (std::exception &error) { return *error.what(); }"
    )
    (tmp_path / "main.c").write_text(
        "#include <dlfcn.h>\n#include <stdio.h>\n"
        "int main(int count, char **names) { void *plugin = dlopen(names[1], RTLD_NOW);"
        " if (!plugin) return puts(dlerror()), 0;"
        ' return ((int (*)(void))dlsym(plugin, "answer"))(); }'
    )
    run(OCCLUM_GXX, "-shared", "-fPIC", "plugin.cpp", "-o", "plugin.so", cwd=tmp_path).check()
    run(OCCLUM_GCC, "main.c", "-Wl,-rpath,$ORIGIN", "-o", "main", cwd=tmp_path).check()
    assert run(tmp_path / "main", "plugin.so").returncode == ord("*")

    whole = (tmp_path / "plugin.so").read_bytes()
    (tmp_path / "cut.so").write_bytes(whole[:4096])
    for refused in ("cut.so", TOOLCHAIN / "lib/occlum-pass.so"):
        result = run(tmp_path / "main", refused)
        assert result.returncode == 0 and str(refused) in result.stdout
