"""occlum-gcc as a drop-in CC: gcc's modes and flags, build systems, and clear answers to what it cannot do."""

import os
import shutil

import pytest
from support import NATIVE_GCC, OCCLUM_GCC, OCCLUM_VERIFY, run
from support.tools import TOOLCHAIN

MAIN = '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%d\\n", answer()); }\n'
ANSWER = "int answer(void) { return 42; }\n"


class Project:
    """A directory with main.c and answer.c, whose name needs quoting."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        self.write("main.c", MAIN)
        self.write("answer.c", ANSWER)

    def write(self, name, text):
        (self.directory / name).write_text(text)

    def read(self, name):
        return (self.directory / name).read_text()

    def has(self, name):
        return (self.directory / name).exists()

    def run(self, *command, **options):
        return run(*command, cwd=self.directory, **options)

    def gcc(self, *arguments, **options):
        return self.run(OCCLUM_GCC, *arguments, **options)

    def links(self, *arguments, **options):
        """Links a program without a word of complaint, and has the verifier accept it."""
        assert self.gcc(*arguments, "-o", "program", **options).check().stderr == ""
        self.run(OCCLUM_VERIFY, "program").check()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "mon projet (é) 'x'")


@pytest.mark.parametrize("jump", ["jmp __occlum_host_entry", "call __occlum_host_entry"])
def test_a_program_that_reaches_the_stub_for_linux_is_rejected(project, jump):
    project.write("answer.s", f".globl answer\nanswer: {jump}\nret\n")
    project.gcc("main.c", "answer.s", "-o", "program").check()
    result = project.run(OCCLUM_VERIFY, "program")
    assert result.returncode == 1 and "rule invalid-instruction" in result.stderr
    assert "<__occlum_host_entry+" in result.stderr


@pytest.mark.parametrize("guards", ["window", "mpx"])
def test_all_of_the_c_library_verifies(project, guards):
    libraries = ["-static", "-Wl,--whole-archive", "-lc", "-lgcc", "-Wl,--no-whole-archive"]
    project.links(f"--guards={guards}", "main.c", "answer.c", *libraries)


@pytest.mark.parametrize(
    "flags",
    [
        "-Wl,-E -rdynamic -ldl -lm -lrt -lpthread -lutil -lcrypt -latomic -pthread",
        "-static -no-pie -fno-pie -s -pipe -static-libgcc",
        "-fPIC -pie -fno-plt -fcf-protection=full -Wl,-z,relro,-z,now -Wl,-Bdynamic -fuse-ld=gold",
        "-Os -g3 -gdwarf-4 -ffunction-sections -fdata-sections -Wl,--gc-sections,--icf=all -Wa,--noexecstack",
        "-O2 -Wall -Wextra -Werror -std=c99 -pedantic -fstack-protector-strong -D_FORTIFY_SOURCE=2 --guards=window",
        "-O2 -mcmodel=large -save-temps",
        "-O2 -masm=intel --target=x86_64-unknown-linux-musl",
        "--guards=mpx -Os -g -s -pthread -ffunction-sections -fdata-sections -Wl,--gc-sections,--icf=all,-z,relro",
    ],
)
def test_flags_of_real_makefiles(project, flags):
    project.links("main.c", "answer.c", *flags.split())


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("-flto", "would have no guards"),
        ("-flto=thin", "would have no guards"),
        ("-m32", "only 64-bit"),
        ("--target=aarch64-linux-musl", "the target and its C library are fixed"),
        ("-fsanitize=address", "not built with guards"),
        ("-mavx512f", "x86-64-v3"),
        ("-mgfni", "x86-64-v3"),
        ("--guards=none", "unknown guard kind 'none'"),
        ("-Wa,-mbranches-within-32B-boundaries", "the assembler does not support"),
    ],
)
def test_a_flag_that_cannot_be_honoured_gets_a_clear_answer(project, flag, advice):
    result = project.gcc("main.c", "answer.c", flag)
    assert result.returncode == 1
    assert advice in result.stderr.splitlines()[0]
    assert not project.has("a.out")


def test_a_value_is_not_taken_for_a_flag(project):
    project.gcc("-c", "answer.c", "-MD", "-MT", "-shared").check()
    assert project.read("answer.d").startswith("-shared: answer.c")


def test_the_integrated_assembler_cannot_be_chosen(project):
    project.links("main.c", "answer.c", "-fintegrated-as")


def test_preprocessing_and_dependencies(project):
    assert project.gcc("-E", "-P", "-x", "c", "-", stdin="__occlum__ __linux__").check().stdout.split() == ["1", "1"]
    assert project.gcc("-MM", "main.c").check().stdout == "main.o: main.c\n"
    assert "sysroot/window/usr/include/stdio.h" in project.gcc("-M", "main.c").check().stdout


def test_host_headers_are_out_of_reach_but_linux_headers_are_there(project):
    project.gcc("-fsyntax-only", "-x", "c", "-", stdin="#include <linux/fs.h>\n#include <asm/unistd.h>").check()
    assert "file not found" in project.gcc("-fsyntax-only", "-x", "c", "-", stdin="#include <gnu/stubs.h>").stderr


def test_assembly_output_and_standard_input(project):
    project.gcc("-S", "-O2", "-g", "main.c").check()
    project.links("main.s", "-x", "c", "-", stdin=ANSWER)


def test_preprocessed_assembly_with_includes(project):
    project.write("value.inc", ".set VALUE, 42\n")
    project.write("answer.S", '#define NAME answer\n.include "value.inc"\n.globl NAME\nNAME: movl $VALUE, %eax\nret\n')
    project.links("-g", "main.c", "answer.S")


def test_an_error_in_preprocessed_assembly_names_the_source_line(project):
    project.write("bad.S", "#include <asm/unistd.h>\nnop\nsysenter\n")
    assert project.gcc("-c", "bad.S").stderr.startswith("bad.S:3:1: error: ")


def test_archives_and_partial_links(project):
    project.gcc("-c", "main.c", "answer.c").check()
    project.run("ar", "rcs", "libanswer.a", "answer.o").check()
    project.links("main.o", "-L.", "-lanswer")
    project.run("ar", "rcsT", "libthin.a", "answer.o").check()
    project.links("main.o", "libthin.a")
    project.gcc("-nostdlib", "-r", "main.o", "answer.o", "-o", "both.o").check()
    project.links("both.o")


def test_response_files(project):
    project.write("the answer.c", ANSWER)
    project.write("inner", '"the answer.c"')
    project.write("outer", "main.c @inner")
    project.links("@outer")
    project.write("refused", "-m32")
    assert "'-m32' is not supported" in project.gcc("main.c", "@refused").stderr


def test_a_response_file_longer_than_a_command_line(project):
    project.write("long", "main.c answer.c " + f"-L{'x' * 200} " * 40000)
    project.links("@long")


@pytest.mark.parametrize(
    ("inputs", "culprit"),
    [
        (["plain.o"], "plain.o"),
        (["-L.", "-lplain"], "./libplain.a(plain.o)"),
        (["-r", "-nostdlib", "plain.o"], "plain.o"),
    ],
)
def test_code_without_guards_is_named(project, inputs, culprit):
    project.run("gcc", "-c", "answer.c", "-o", "plain.o").check()
    project.run("ar", "rcs", "libplain.a", "plain.o").check()
    result = project.gcc("main.c", *inputs)
    assert result.returncode == 1
    assert f"error: {culprit} was not built with window guards; rebuild it with occlum-gcc" in result.stderr
    assert not project.has("a.out")


@pytest.mark.parametrize(("built", "linked", "wanted"), [("window", "mpx", "MPX"), ("mpx", "window", "window")])
def test_code_with_the_other_kind_of_guards_is_named(project, built, linked, wanted):
    project.gcc(f"--guards={built}", "-c", "answer.c").check()
    result = project.gcc(f"--guards={linked}", "main.c", "answer.o")
    assert result.returncode == 1
    assert f"error: answer.o was not built with {wanted} guards; rebuild it" in result.stderr
    assert not project.has("a.out")
    project.links(f"--guards={built}", "main.c", "answer.o")


def test_data_and_unused_members_need_no_guards(project):
    project.write("table.c", "const int table[] = {1, 2};\n")
    project.run("gcc", "-c", "table.c", "answer.c").check()
    project.run("ar", "rcs", "libunused.a", "answer.o").check()
    project.links("main.c", "answer.c", "table.o", "libunused.a")


def test_questions_that_configure_scripts_ask(project):
    assert project.gcc("-dumpmachine").check().stdout == "x86_64-unknown-linux-musl\n"
    assert project.gcc("-dumpversion").check().stdout.startswith("22.")
    assert "clang version 22" in project.gcc("--version").check().stdout
    assert "Target: x86_64" in project.gcc("-v").check().stderr
    assert project.gcc("-print-file-name=libc.a").check().stdout.endswith("sysroot/window/usr/lib/libc.a\n")
    assert project.gcc("-print-libgcc-file-name").check().stdout.endswith("sysroot/window/usr/lib/libgcc.a\n")
    assert "compatible with GNU linkers" in project.gcc("-Wl,--version").check().stdout
    assert "--guards=window" in project.gcc("--help").check().stdout


@pytest.mark.parametrize("flag", ["--guards=window", "--guards=mpx", "-static"])
def test_nothing_is_linked_without_an_input(project, flag):
    project.gcc(flag, "-v").check()
    assert "no input files" in project.gcc(flag).stderr
    project.gcc(flag, "-x", "c-header", "answer.c", "-o", "answer.gch").check()


@pytest.mark.parametrize(("function", "status"), [("posix_spawn", 0), ("no_such_function", 1)])
def test_a_link_probe_in_the_style_of_autoconf(project, function, status):
    project.write("conftest.c", f"char {function}();\nmain() {{ exit({function}()); }}\n")
    assert project.gcc("-o", "conftest", "-g", "-O2", "conftest.c").returncode == status


def test_a_cmake_project(project):
    project.write(
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.20)
        project(example C)
        include(CheckTypeSize)
        check_type_size("void *" POINTER_SIZE)
        find_package(Threads REQUIRED)
        add_library(answer answer.c)
        set_target_properties(answer PROPERTIES POSITION_INDEPENDENT_CODE ON)
        add_executable(program main.c)
        target_link_libraries(program answer Threads::Threads)
        """,
    )
    project.run("cmake", "-B", "out", f"-DCMAKE_C_COMPILER={OCCLUM_GCC}", "-DCMAKE_BUILD_TYPE=Release").check()
    project.run("cmake", "--build", "out").check()
    assert "POINTER_SIZE:INTERNAL=8" in project.read("out/CMakeCache.txt")
    project.run(OCCLUM_VERIFY, "out/program").check()


def test_shared_libraries_with_cmakes_toolchain_file(project):
    project.write(
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.21)
        project(example C)
        include(CheckCSourceRuns)
        check_c_source_runs("int main(void) { return 0; }" RUNS)
        add_library(answer answer.c)
        set_target_properties(answer PROPERTIES VERSION 1.2 SOVERSION 1)
        add_executable(program main.c)
        target_link_libraries(program answer)
        """,
    )
    project.run(
        "cmake", "-B", "out", "--toolchain", TOOLCHAIN / "share/toolchain.cmake", "-DBUILD_SHARED_LIBS=ON"
    ).check()
    project.run("cmake", "--build", "out").check()
    assert "RUNS:INTERNAL=1" in project.read("out/CMakeCache.txt")
    project.run(OCCLUM_VERIFY, "out/program", "out/libanswer.so.1").check()
    assert project.run("out/program").check().stdout == "42\n"


@pytest.mark.slow
def test_shared_libraries_with_mesons_cross_file(project):
    project.write(
        "meson.build",
        """project('example', 'c')
        executable('program', 'main.c', link_with: library('answer', 'answer.c', version: '1.2.3'))
        shared_module('module', 'main.c')
        """,
    )
    path = {"PATH": f"{TOOLCHAIN / 'bin'}:{os.environ['PATH']}"}
    options = ["--cross-file", TOOLCHAIN / "share/meson-cross.ini", "-Ddefault_library=shared"]
    project.run("meson", "setup", "out", *options, env=path, timeout=300).check()
    project.run("meson", "compile", "-C", "out", env=path).check()
    project.run(OCCLUM_VERIFY, "out/program", "out/libanswer.so.1", "out/libmodule.so").check()
    assert project.run("out/program").check().stdout == "42\n"


def test_the_tree_is_relocatable(project):
    moved = project.directory / "moved tree"
    shutil.copytree(OCCLUM_GCC.parents[1], moved, symlinks=True, ignore=shutil.ignore_patterns("native", "linux"))
    result = project.run(moved / "bin/occlum-gcc", "main.c", "answer.c", "-Wl,--trace").check()
    assert f"{moved}/sysroot/window/usr/lib/libc.a(printf.lo)" in result.stdout
    project.run(OCCLUM_VERIFY, "a.out").check()


def test_the_native_reference_runs_on_linux(project):
    project.run(NATIVE_GCC, "-O2", "main.c", "answer.c").check()
    assert project.run(project.directory / "a.out").check().stdout == "42\n"
    assert project.run(OCCLUM_VERIFY, "a.out").returncode == 1
