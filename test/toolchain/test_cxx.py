"""C++ with both kinds of guards, and the files that point CMake and Meson at the toolchain."""

import json
import os
from pathlib import Path

import pytest
from support import OCCLUM_GCC, OCCLUM_VERIFY, run
from support.self_checking import self_checking_tests
from support.tools import OCCLUM_GXX, TOOLCHAIN

PROGRAMS = sorted((Path(__file__).parent / "cxx").glob("*.cpp"))
WITHOUT_FORK = [source for source in PROGRAMS if "fork" not in source.stem]
EXCEPTIONS = [source for source in PROGRAMS if source.stem == "exceptions"]
FLAGS = ["-std=c++20", "-O2"]

test_window = self_checking_tests(PROGRAMS, flags=FLAGS)
test_mpx = self_checking_tests(EXCEPTIONS, flags=FLAGS, guards="mpx")
test_unoptimized = pytest.mark.slow(self_checking_tests(PROGRAMS, flags=["-std=c++20", "-O0", "-g"]))
test_dynamic = pytest.mark.slow(self_checking_tests(PROGRAMS, flags=[*FLAGS, "-Wl,-u,dlopen"]))
test_all_with_mpx = pytest.mark.slow(self_checking_tests(WITHOUT_FORK, flags=FLAGS, guards="mpx"))

MAIN = 'extern "C" int answer();\nint main() { try { throw answer(); } catch (int value) { return value; } }\n'
ANSWER = "int answer(void) { return 42; }\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "main.cpp").write_text(MAIN)
    (tmp_path / "answer.c").write_text(ANSWER)
    return tmp_path


def guards_of(program):
    return json.loads(run(OCCLUM_VERIFY, "--json", program).check().stdout)["guards"]


@pytest.mark.parametrize("guards", ["window", "mpx"])
def test_all_of_the_library_verifies(project, guards):
    whole = ["-Wl,--whole-archive", "-lc++", "-lgcc_eh", "-Wl,--no-whole-archive"]
    run(OCCLUM_GXX, f"--guards={guards}", "main.cpp", "-xc", "answer.c", *whole, cwd=project).check()
    assert guards_of(project / "a.out") == guards


def test_gccs_names_for_the_library_work(project, make_instance):
    run(OCCLUM_GCC, "main.cpp", "answer.c", "-lstdc++", "-static-libstdc++", "-o", "main", cwd=project).check()
    assert make_instance(project / "main").run("/bin/main").returncode == 42


@pytest.mark.parametrize("guards", ["window", pytest.param("mpx", marks=pytest.mark.slow)])
def test_the_cmake_toolchain_file(project, guards):
    (project / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.21)
        project(example C CXX)
        find_library(HOST_LIBRARY Zydis)
        if(HOST_LIBRARY)
          message(FATAL_ERROR "found the host's ${HOST_LIBRARY}")
        endif()
        add_library(answer answer.c)
        add_executable(program main.cpp)
        target_link_libraries(program answer)
        """
    )
    toolchain = TOOLCHAIN / "share/toolchain.cmake"
    run("cmake", "-B", "out", "--toolchain", toolchain, f"-DOCCLUM_GUARDS={guards}", cwd=project, timeout=300).check()
    run("cmake", "--build", "out", cwd=project).check()
    assert guards_of(project / "out/program") == guards


@pytest.mark.parametrize("guards", ["window", pytest.param("mpx", marks=pytest.mark.slow)])
def test_the_meson_cross_file(project, guards):
    (project / "meson.build").write_text(
        """project('example', 'c', 'cpp')
        executable('program', 'main.cpp', link_with: library('answer', 'answer.c'), dependencies: dependency('threads'))
        """
    )
    files = ["--cross-file", TOOLCHAIN / "share/meson-cross.ini"]
    if guards == "mpx":
        (project / "mpx.ini").write_text("[constants]\nguards = '--guards=mpx'\n")
        files += ["--cross-file", "mpx.ini"]
    path = {"PATH": f"{TOOLCHAIN / 'bin'}:{os.environ['PATH']}"}
    run("meson", "setup", "out", *files, cwd=project, env=path, timeout=300).check()
    run("meson", "compile", "-C", "out", cwd=project, env=path).check()
    assert guards_of(project / "out/program") == guards
