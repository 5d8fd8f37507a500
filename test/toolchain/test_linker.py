"""What the linker makes of its inputs: a static or a dynamic program, a shared object, or a clear error."""

import re

import pytest
from support import NATIVE_GCC, OCCLUM_GCC, OCCLUM_VERIFY, run

SOURCES = {
    "main.c": "int answer(void);\nint main(void) { return answer(); }\n",
    "answer.c": "int answer(void) { return 42; }\n",
    "opens.c": '#include <dlfcn.h>\nvoid *open_it(void) { return dlopen("x", RTLD_NOW); }\n',
    "other.c": "int other;\n",
    "libscript.so": "INPUT(-lanswer)\n",
}
COMPILERS = {"guarded": OCCLUM_GCC, "native": NATIVE_GCC}


def prepare(directory, compiler):
    for name, text in SOURCES.items():
        (directory / name).write_text(text)
    run(compiler, "-c", "-fPIC", "main.c", "answer.c", "opens.c", "other.c", cwd=directory).check()
    run("ar", "rcs", "libanswer.a", "answer.o", cwd=directory).check()
    for name in ("answer", "other"):
        run(compiler, "-shared", f"{name}.o", "-o", f"lib{name}.so", cwd=directory).check()
    return directory


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    return {kind: prepare(tmp_path_factory.mktemp(kind), compiler) for kind, compiler in COMPILERS.items()}


@pytest.fixture
def gcc(projects, tmp_path):
    """Runs occlum-gcc among the files above, with its output in the test's own `out`."""
    return lambda *arguments: run(OCCLUM_GCC, *arguments, "-o", tmp_path / "out", cwd=projects["guarded"])


def needed(file):
    return re.findall(r"Shared library: \[(.*)\]", run("readelf", "-d", file).check().stdout)


@pytest.mark.parametrize("kind", COMPILERS)
@pytest.mark.parametrize(
    ("flags", "libraries"),
    [
        ("answer.o -rdynamic -lm -lc -ldl -lpthread -lstdc++ -Wl,-Bdynamic -lgcc_s", []),
        ("-lanswer", ["libanswer.so", "libc.so"]),
        ("-lscript", ["libanswer.so", "libc.so"]),
        ("-lanswer -static", []),
        ("-Wl,-Bstatic -lanswer -Wl,-Bdynamic", []),
        ("-Wl,-static -lanswer -Wl,-Bdynamic -lother", ["libother.so", "libc.so"]),
        ("-lother -Wl,-Bstatic -lanswer", ["libother.so", "libc.so"]),
        ("answer.o -Wl,--as-needed -lother", []),
        ("answer.o opens.o", ["libc.so"]),
        ("answer.o opens.o -static", []),
        ("answer.o opens.o -Wl,--gc-sections", []),
        ("answer.o -Wl,--gc-sections,-u,dlopen -s", ["libc.so"]),
    ],
)
def test_a_program_is_dynamic_only_if_it_must_be(projects, tmp_path, kind, flags, libraries):
    program = tmp_path / "program"
    result = run(COMPILERS[kind], "main.o", "-L.", *flags.split(), "-o", program, cwd=projects[kind]).check()
    assert (result.stdout, result.stderr) == ("", "")
    assert needed(program) == libraries
    if kind == "native":
        assert run(program, env={"LD_LIBRARY_PATH": str(projects[kind])}).returncode == 42
    else:
        assert (b"/lib/ld-musl-x86_64.so.1\0" in program.read_bytes()) == bool(libraries)


def test_undefined_symbols_are_reported_once(gcc):
    assert gcc("main.o", "libother.so").stderr.count("undefined symbol: answer") == 1
    assert "undefined symbol: answer" in gcc("-shared", "main.o", "-Wl,-z,defs").stderr
    gcc("-shared", "main.o").check()


def test_a_shared_object_without_guards_is_named(gcc, projects, tmp_path):
    library = projects["native"] / "libanswer.so"
    result = gcc("main.o", library)
    assert result.returncode == 1 and f"{library} was not built with window guards; rebuild it" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["answer.o", "libanswer.a", "libanswer.so"])
def test_an_input_of_the_first_abi_is_named(gcc, projects, tmp_path, name):
    old = tmp_path / name
    old.write_bytes((projects["guarded"] / name).read_bytes().replace(b"Occlum\0\0\2", b"Occlum\0\0\1"))
    result = gcc("main.o", old)
    assert result.returncode == 1 and not (tmp_path / "out").exists()
    assert re.search(rf"{name}\S* was built by another version of Occlum.*rebuild it with occlum-gcc", result.stderr)


@pytest.mark.parametrize("flag", ["-shared", "-Wl,-shared"])
def test_mpx_guards_have_no_shared_objects(gcc, flag):
    result = gcc("--guards=mpx", "answer.c", flag)
    assert result.returncode == 1 and "not supported with MPX guards; build a static library" in result.stderr


@pytest.mark.parametrize("flags", ["-s -Wl,-z,now,-z,relro,-z,pack-relative-relocs", "-nostdlib -g -Wl,--emit-relocs"])
def test_shared_objects_verify(gcc, tmp_path, flags):
    gcc("-shared", "main.o", "opens.o", *flags.split()).check()
    run(OCCLUM_VERIFY, tmp_path / "out").check()


def test_a_static_program_reads_no_got_even_with_fpic(gcc, tmp_path):
    (tmp_path / "user.c").write_text("extern int other;\nvoid *pick(int n) { return n ? (void *)pick : &other; }\n")
    gcc("-O2", "-fPIC", tmp_path / "user.c", "main.o", "answer.o", "other.o").check()
    code = run("objdump", "--disassemble=pick", tmp_path / "out").check().stdout
    assert [line.split("\t")[2].split()[0] for line in code.splitlines() if "(%eip)" in line] == ["lea", "lea"]


def test_a_static_program_with_relaxed_thread_local_accesses(tmp_path, make_instance):
    (tmp_path / "variable.c").write_text("__thread long variable[4] = {1, 2, 3, 4};\n")
    (tmp_path / "main.c").write_text(
        """extern __thread long variable[];
        long dropped(void) { return variable[0]; }
        int main(int argc, char **argv) {
          register long *pointer __asm__("r12");
          __asm__("movq %%fs:0, %0; addq variable@gottpoff(%%rip), %0" : "=r"(pointer));
          return 10 * variable[argc] + pointer[3];
        }"""
    )
    run(OCCLUM_GCC, "-O2", "-fPIC", "-ffunction-sections", "-r", "main.c", "-o", "part.o", cwd=tmp_path).check()
    run(OCCLUM_GCC, "part.o", "variable.c", "-s", "-Wl,--gc-sections,--icf=all", "-o", "main", cwd=tmp_path).check()
    assert make_instance(tmp_path / "main").run("/bin/main").returncode == 24
