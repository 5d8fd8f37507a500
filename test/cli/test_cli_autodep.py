"""`copy_bom` copies the libraries of ordinary programs. The oracle is that they then run with the copy as the root."""

import json

import pytest
from support import OCCLUM, run
from support.trees import run_in, snapshot

MAIN = '#include <stdio.h>\nint outer(void);\nint main(void) { printf("%d\\n", outer()); }'
OUTER = "int inner(void);\nint outer(void) { return inner() + 1; }"
# It would leave this file behind if it were loaded.
INNER = """
    #include <fcntl.h>
    __attribute__((constructor)) void mark(void) { creat("loaded", 0600); }
    int inner(void) { return 41; }
"""


@pytest.fixture
def make(tmp_path):
    def build(*flags, compiler="gcc", outer_flags=()):
        for name in "bin", "lib":
            (tmp_path / "out" / name).mkdir(parents=True)
        for output, source, more in [
            ("lib/libinner.so", INNER, ["-shared", "-fPIC"]),
            ("lib/libouter.so", OUTER, ["-shared", "-fPIC", "-linner", *outer_flags]),
            ("bin/main", MAIN, ["-louter", "-Wl,-rpath-link,lib", *flags]),
        ]:
            run(compiler, "-xc", "-", "-o", output, "-Llib", *more, stdin=source, cwd=tmp_path / "out").check()

    return build


@pytest.fixture
def copy(tmp_path):
    def copy_bom(*entries, env=None):
        (tmp_path / "bom.yaml").write_text(json.dumps({"targets": [{"target": "/opt/app/bin", "copy": entries}]}))
        result = run(OCCLUM, "copy-bom", "-f", "bom.yaml", "--root", "image", cwd=tmp_path, env=env).check()
        assert not list(tmp_path.rglob("loaded"))
        return result.stderr

    return copy_bom


@pytest.mark.parametrize(
    ("compiler", "flags", "outer_flags"),
    [
        ("gcc", ["-Wl,-rpath,$ORIGIN/../lib"], ["-Wl,-rpath,${ORIGIN}"]),
        ("gcc", ["-no-pie", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib"], []),
        ("musl-gcc", ["-Wl,-rpath,$ORIGIN/../lib"], []),
    ],
)
def test_libraries_follow_their_run_paths(make, copy, tmp_path, compiler, flags, outer_flags):
    make(*flags, compiler=compiler, outer_flags=outer_flags)
    assert "note" not in copy({"files": ["out/bin/main"]})
    assert "up to date" in copy({"files": ["out/bin/main"]})
    assert (tmp_path / "image/opt/app/lib/libinner.so").exists()
    assert run_in(tmp_path / "image", "/opt/app/bin/main").check().stdout == "42\n"


def test_a_library_that_the_linker_would_miss_is_named_and_can_be_pointed_to(make, copy, tmp_path):
    make("-Wl,-rpath,$ORIGIN/../lib")
    assert "libinner.so: cannot open" in run(tmp_path / "out/bin/main").stderr
    assert "libouter.so needs libinner.so, which is not on this machine" in copy({"dirs": ["out/bin/"]})
    assert "note" not in copy({"dirs": ["out/bin/"]}, env={"LD_LIBRARY_PATH": str(tmp_path / "out/lib")})
    assert run_in(tmp_path / "image", "/opt/app/bin/main").check().stdout == "42\n"


def test_the_libraries_are_those_that_ldd_lists(copy, tmp_path):
    copy({"files": ["/usr/bin/curl"]})
    expected = {word[1:] for word in run("ldd", "/usr/bin/curl").stdout.split() if word.startswith("/")}
    copied = {name for name, what in snapshot(tmp_path / "image").items() if what.startswith("100")}
    assert copied == {"opt/app/bin/curl", *expected}


def test_it_can_be_turned_off_and_leaves_the_toolchains_libraries_to_the_build(copy, tmp_path, cc):
    guarded = cc("#include <dlfcn.h>\nint main(void) { return !dlopen(0, RTLD_NOW); }")
    entries = [
        {"files": [{"name": "/bin/ls", "autodep": False}, str(guarded)]},
        {"files": ["/bin/cp"], "autodep": False},
    ]
    assert "note" not in copy(*entries)
    assert [path.name for path in (tmp_path / "image").iterdir()] == ["opt"]
