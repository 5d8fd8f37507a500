"""Programs with shared objects, on Linux and in the LibOS.

Each directory in dynamic/ has a self-checking program, `main`, and its libraries, which are built in the order of
their names. A line `// cflags: ...` adds flags to a file's command, with SOURCES for its directory.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import Instance, compile_c, run

CASES = sorted((Path(__file__).parent / "dynamic").iterdir())

LOADER = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW);
  if (!library)
    return puts(dlerror()), 1;
  printf("%d\n", ((int (*)(void))dlsym(library, "answer"))());
}
"""
# Copies a file. `flip` changes the byte at an offset, and `cut` ends the copy there.
SPOILER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
  static char bytes[1 << 20];
  size_t size = fread(bytes, 1, sizeof bytes, fopen("/lib/libanswer.so", "r"));
  size_t offset = (atol(argv[2]) + size) % size;
  if (argv[1][0] == 'f')
    bytes[offset] ^= 1;
  if (argv[1][0] == 'c')
    size = offset;
  FILE *copy = fopen("/tmp/libanswer.so", "w");
  fwrite(bytes, 1, size, copy);
  fclose(copy);
  execve(argv[3], argv + 3, (char *[]){"LD_LIBRARY_PATH=/tmp", NULL});
  return 99;
}
"""
NOT_SIGNED = "it is not signed for this instance, or was changed or truncated after signing"


def build(case, directory, *extra, native=False):
    for source in sorted([*case.glob("*.c"), *case.glob("*.cpp")]):
        own = re.search(r"^// cflags: (.*)$", source.read_text(), re.MULTILINE)
        flags = [flag.replace("SOURCES", str(case)) for flag in shlex.split(own[1] if own else "")]
        flags += ["-O2", f"-L{directory}", "-Wl,-rpath,$ORIGIN", *extra]
        if source.stem == "main":
            compile_c(source, directory / "main", flags, native=native)
        else:
            compile_c(source, directory / f"{source.stem}.so", ["-fPIC", "-shared", *flags], native=native)


def instance_of_all_cases(directory, *flags):
    instance = Instance.new(directory / "app")
    for case in CASES:
        build(case, instance.image / "opt" / case.name, *flags)
    return instance.build()


@pytest.fixture(scope="module")
def all_cases(tmp_path_factory):
    return instance_of_all_cases(tmp_path_factory.mktemp("dynamic"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_on_linux(case, tmp_path):
    build(case, tmp_path, native=True)
    run(tmp_path / "main", cwd=tmp_path).check()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_in_the_libos(case, all_cases):
    all_cases.run(f"/opt/{case.name}/main").check()


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", ["-O0 -g", "-Os -s -ffunction-sections -fdata-sections -Wl,--gc-sections,--as-needed"]
)
def test_with_other_flags(flags, tmp_path):
    instance = instance_of_all_cases(tmp_path, *flags.split())
    for case in CASES:
        instance.run(f"/opt/{case.name}/main").check()


@pytest.fixture(scope="module")
def loading(cc, tmp_path_factory):
    library = cc("int answer(void) { return 42; }", "-shared", name="libanswer.so")
    needs = cc("int answer(void); int main(void) { return answer(); }", f"-L{library.parent}", "-lanswer", name="needs")
    programs = [cc(LOADER, name="load"), cc(SPOILER, name="spoil"), needs]
    host = tmp_path_factory.mktemp("host")
    shutil.copy(library, host)
    mounts = [{"target": "/host", "type": "hostfs", "source": str(host)}]
    instance = Instance.new(tmp_path_factory.mktemp("loading") / "app", programs, {"mount": mounts})
    (instance.image / "lib").mkdir(exist_ok=True)
    shutil.copy(library, instance.image / "lib")
    return instance.build()


def test_a_signed_object_loads_from_anywhere(loading):
    assert loading.run("/bin/load", "libanswer.so").check().stdout == "42\n"
    assert loading.run("/bin/spoil", "keep", "0", "/bin/load", "/tmp/libanswer.so").check().stdout == "42\n"
    assert loading.run("/bin/spoil", "keep", "0", "/bin/needs").returncode == 42


def test_an_unsigned_object_is_refused(loading):
    result = loading.run("/bin/load", "/host/libanswer.so")
    assert result.returncode == 1 and f"/host/libanswer.so: {NOT_SIGNED}" in result.stdout


@pytest.mark.parametrize(
    ("how", "offset"), [("flip", 24), ("flip", 0x1008), ("flip", -40), ("cut", 0), ("cut", 0x1000), ("cut", -1)]
)
def test_a_changed_or_truncated_object_is_refused(loading, how, offset):
    result = loading.run("/bin/spoil", how, str(offset), "/bin/load", "/tmp/libanswer.so")
    assert result.returncode == 1 and f"/tmp/libanswer.so: {NOT_SIGNED}" in result.stdout


def test_a_program_does_not_start_with_a_changed_library(loading):
    result = loading.run("/bin/spoil", "flip", "4104", "/bin/needs")
    assert result.returncode == 127 and f"libanswer.so: {NOT_SIGNED}" in result.stderr
    assert "(needed by /bin/needs)" in result.stderr


def test_a_program_is_not_a_shared_object(loading):
    result = loading.run("/bin/load", "/bin/needs")
    assert result.returncode == 1 and "rebuild it with `occlum-gcc -shared`" in result.stdout


def test_the_dynamic_linker_lists_what_a_program_needs(loading):
    assert "libanswer.so => /lib/libanswer.so" in (
        loading.run("/lib/ld-musl-x86_64.so.1", "--list", "/bin/needs").check().stdout
    )
