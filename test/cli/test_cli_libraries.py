"""`occlum build` with shared objects: what it signs, what it adds, and what it says of a library that cannot load."""

import os
import shutil

import pytest
from support import Instance, compile_c, run
from support.tools import TOOLCHAIN

INTERPRETER = "/lib/ld-musl-x86_64.so.1"
LIBRARIES = TOOLCHAIN / "sysroot/window/usr/lib"
MAIN = "int answer(void); int main(void) { return answer(); }"


@pytest.fixture(scope="module")
def library(cc):
    return cc("int answer(void) { return 42; }", "-shared", "-fPIC", "-Wl,-soname,libanswer.so", name="libanswer.so")


@pytest.fixture(scope="module")
def program(cc, library):
    return cc(MAIN, library, "-Wl,-rpath,$ORIGIN/../plugins", name="ask")


@pytest.fixture(scope="module")
def unguarded(tmp_path_factory):
    path = tmp_path_factory.mktemp("unguarded") / "libanswer.so"
    run("gcc", "-shared", "-x", "c", "-", "-o", path, stdin="int answer(void) { return 42; }").check()
    return path


@pytest.fixture
def app(app, program):
    shutil.copy(program, app.image / "bin")
    return app


def put(app, source, place, mode=0o644):
    path = app.image / place
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, path)
    path.chmod(mode)
    return path


def notes(app, **options):
    printed = app.occlum("build", **options).check().stderr
    return [line.removeprefix("occlum: note: ") for line in printed.splitlines() if line.startswith("occlum: note: ")]


def built(app, path):
    return app.occlum("fs", "export", path, "-").check().stdout_bytes


def is_signed_copy(contents, source):
    return contents.startswith(source.read_bytes()) and contents.endswith(b"OCCLSIG2")


@pytest.mark.parametrize("mode", [0o644, 0o755])
def test_a_library_is_signed_and_the_interpreter_added(app, library, mode):
    put(app, library, "lib/libanswer.so", mode)
    printed = app.occlum("build").check().stderr
    assert "Verified 2 programs and 2 shared objects" in printed and "note" not in printed
    assert f"Added from the toolchain: {INTERPRETER}\n" in printed
    assert is_signed_copy(built(app, "/lib/libanswer.so"), library)
    assert is_signed_copy(built(app, INTERPRETER), LIBRARIES / "libc.so")
    assert os.listdir(app.image / "lib") == ["libanswer.so"]
    assert app.run("/bin/ask").returncode == 42
    assert "The image is up to date" in app.occlum("build", env={"OCCLUM_VERIFY": "/bin/false"}).check().stderr


def test_static_programs_get_no_interpreter(app):
    (app.image / "bin/ask").unlink()
    assert "Added" not in app.occlum("build").check().stderr
    assert app.occlum("fs", "export", INTERPRETER, "-").returncode == 1


def test_libraries_of_the_toolchain_bring_their_own(app, library, tmp_path):
    (tmp_path / "main.cpp").write_text(
        'extern "C" int answer(); int main() try { throw answer(); } catch (int n) { return n; }'
    )
    compile_c(tmp_path / "main.cpp", app.image / "bin/ask", [library])
    put(app, library, "lib/libanswer.so")
    assert notes(app) == []
    for name in ("libc++.so.1", "libgcc_s.so.1"):
        assert is_signed_copy(built(app, f"/lib/{name}"), LIBRARIES / name)
    assert app.run("/bin/ask").returncode == 42


@pytest.mark.parametrize("way", ["default", "origin", "link", "environment", "path-file"])
def test_a_library_is_found_where_the_linker_finds_it(app, library, way):
    directory = {"default": "usr/local/lib", "origin": "plugins"}.get(way, "opt/lib")
    put(app, library, f"{directory}/libanswer.so")
    if way == "link":
        (app.image / "lib/libanswer.so").symlink_to("/opt/../opt/lib/libanswer.so")
    elif way == "environment":
        app.configure({"env": {"default": ["LD_LIBRARY_PATH=/nowhere:/opt/lib"]}})
    elif way == "path-file":
        (app.image / "etc/ld-musl-x86_64.path").write_text("/lib\n/opt/lib\n")
    assert notes(app) == []
    assert app.run("/bin/ask").returncode == 42


@pytest.mark.parametrize("layout", ["no-lib", "merged-usr", "dangling-link"])
def test_the_interpreter_goes_where_its_path_leads(app, library, layout):
    put(app, library, "plugins/libanswer.so")
    if layout == "dangling-link":
        (app.image / INTERPRETER[1:]).symlink_to("/opt/musl/libc.so")
    else:
        (app.image / "lib").rmdir()
    if layout == "merged-usr":
        (app.image / "lib").symlink_to("usr/lib")
    assert notes(app) == []
    assert app.run("/bin/ask").returncode == 42


@pytest.mark.parametrize("make", [lambda path: path.touch(), lambda path: path.symlink_to("lib")], ids=["file", "loop"])
def test_an_obstacle_to_the_interpreter_is_named(app, refused, make):
    (app.image / "lib").rmdir()
    make(app.image / "lib")
    refused(app.occlum("build"), 1, f"cannot add {INTERPRETER}", "remove")


def test_the_images_own_interpreter_is_kept(app, library, refused):
    put(app, library, "lib/libanswer.so")
    no_toolchain = {"OCCLUM_TOOLCHAIN": "/nowhere"}
    refused(app.occlum("build", env=no_toolchain), 1, INTERPRETER, "no toolchain", "libc.so")
    put(app, LIBRARIES / "libc.so", INTERPRETER[1:], 0o755)
    assert "Added" not in app.occlum("build", env=no_toolchain).check().stderr
    assert app.run("/bin/ask").returncode == 42


def test_a_new_library_in_the_toolchain_gets_into_the_next_build(app, library, tmp_path):
    libraries = tmp_path / "toolchain/sysroot/window/usr/lib"
    libraries.mkdir(parents=True)
    shutil.copy(LIBRARIES / "libc.so", libraries)
    env = {"OCCLUM_TOOLCHAIN": str(tmp_path / "toolchain")}
    for ending in (b"", b"new"):
        (libraries / "libanswer.so").write_bytes(library.read_bytes() + ending)
        assert notes(app, env=env) == []
        assert is_signed_copy(built(app, "/lib/libanswer.so"), libraries / "libanswer.so")


def test_a_missing_or_misplaced_library_is_named(app, library):
    shutil.copy(app.image / "bin/ask", app.image / "bin/twin")
    (note,) = notes(app)
    assert note.startswith("image/bin/ask and 1 other file need libanswer.so, which is nowhere in image/")
    put(app, library, "opt/libanswer.so")
    (note,) = notes(app)
    assert "image/opt/libanswer.so is not on the search path" in note
    result = app.run("/bin/ask")
    assert result.returncode == 127 and "libanswer.so" in result.stderr


@pytest.mark.parametrize("mode", [0o755, 0o644])
def test_a_guarded_program_cannot_load_an_ordinary_library(app, unguarded, mode):
    put(app, unguarded, "lib/libanswer.so", mode)
    [particular] = notes(app)
    assert particular.startswith("image/bin/ask needs libanswer.so, but image/lib/libanswer.so is not a shared object")
    assert built(app, "/lib/libanswer.so") == unguarded.read_bytes()
    assert app.run("/bin/ask").returncode == 127


def test_a_library_that_breaks_a_rule_is_never_signed(app, library):
    path = put(app, library, "lib/libanswer.so")
    answer = b"\xb8\x2a\0\0\0"  # movl $42,%eax
    assert library.read_bytes().count(answer) == 1
    path.write_bytes(library.read_bytes().replace(answer, b"\x0f\x05\x90\x90\x90"))
    (note,) = notes(app)
    assert note.startswith("image/lib/libanswer.so is taken as data") and "`syscall`" in note
    assert built(app, "/lib/libanswer.so") == path.read_bytes()
    assert app.run("/bin/ask").returncode == 127
    path.chmod(0o755)
    assert app.occlum("build").returncode == 1


def test_damaged_libraries_never_stop_a_build(app, library):
    contents = library.read_bytes()
    for size in (4, 63, 64, 200, 1000, len(contents) // 2):
        (app.image / f"lib/cut-{size}.so").write_bytes(contents[:size])
    for offset in range(16, 1024, 8):
        (app.image / f"lib/garbled-{offset}.so").write_bytes(contents[:offset] + b"\xff" * 8 + contents[offset + 8 :])
    assert any("is taken as data" in note for note in notes(app))
    assert app.run("/bin/probe", "exit", "3").returncode == 3


def test_a_program_that_nobody_may_execute_is_not_signed(app, program):
    (app.image / "bin/ask").chmod(0o644)
    assert notes(app) == []
    assert built(app, "/bin/ask") == program.read_bytes()


def test_a_library_does_not_go_with_mpx_guards(library, tmp_path):
    (tmp_path / "main.c").write_text("int main(void) {}")
    app = Instance.new(tmp_path / "app", [compile_c(tmp_path / "main.c", tmp_path / "bounded", guards="mpx")])
    put(app, library, "lib/libanswer.so")
    result = app.occlum("build")
    assert result.returncode == 1
    assert "1 shared object with window guards, such as image/lib/libanswer.so" in result.stderr


def test_a_public_package_has_the_added_libraries(app, library, tmp_path):
    put(app, library, "lib/libanswer.so")
    app.build().occlum("package", "--public", tmp_path / "public").check()
    run("tar", "xf", "public.tar.gz", cwd=tmp_path).check()
    assert run(tmp_path / "public/bin/occlum", "run", "/bin/ask", cwd=tmp_path / "public").returncode == 42
