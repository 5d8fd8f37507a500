"""Crates that occlum-cargo builds, in the LibOS. The same workspace from plain Cargo, on Linux, checks the checks."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from support import ROOT, Instance, run

pytestmark = pytest.mark.slow

TARGET = "x86_64-unknown-linux-musl"
CACHE = Path(os.environ.get("OCCLUM_CACHE", ROOT / ".cache"))
CHECKS = [
    "assembly",
    "arithmetic",
    "cpu-features",
    "large-frame",
    "foreign-code",
    "threads",
    "files",
    "processes",
    "proc-macro",
]
# These need unwinding or symbols, which the profile `small` turns off.
UNWINDING_CHECKS = ["unwinding", "backtrace"]
RUSTFLAGS = ["--cfg", "from_rustflags", "-C", "target-cpu=icelake-server"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    source = Path(__file__).with_name("workspace")
    return shutil.copytree(source, tmp_path_factory.mktemp("rust") / "my crätes", ignore=lambda *_: ["target"])


@pytest.fixture(scope="module")
def instance(cargo, workspace, tmp_path_factory):
    """Has the workspace's program as /bin/debug, /bin/release and /bin/small."""
    instance = Instance.new(tmp_path_factory.mktemp("instance") / "app")
    # Flags in this place are the first that an environment variable of ours would hide.
    options = {
        "debug": [],
        "release": ["--release"],
        "small": ["--profile=small", f"--config=build.rustflags={RUSTFLAGS}"],
    }
    for profile, chosen in options.items():
        cargo("build", "--locked", *chosen, cwd=workspace).check()
        shutil.copy(workspace / "target" / TARGET / profile / "checks", instance.image / "bin" / profile)
    return instance.build()


@pytest.fixture(scope="module")
def on_linux(workspace):
    run("cargo", "build", "--locked", "--target-dir=plain", cwd=workspace, timeout=600).check()
    return workspace / "plain/debug/checks"


@pytest.fixture
def crate(cargo, tmp_path):
    """crate(main, **more_files) writes a package called `one`."""

    def write(main, **files):
        cargo("init", "--vcs=none", "--name=one", cwd=tmp_path).check()
        for name, text in {"main": main, **files}.items():
            (tmp_path / f"src/{name}.rs").write_text(text)
        return tmp_path

    return write


@pytest.mark.parametrize("check", CHECKS + UNWINDING_CHECKS)
def test_checks(instance, on_linux, check):
    assert run(on_linux, check).check().stdout == f"{check}: ok\n"
    for profile in ["debug", "release", *(["small"] if check in CHECKS else [])]:
        assert instance.run(f"/bin/{profile}", check).check().stdout == f"{check}: ok\n"


def test_a_panic_ends_the_program_as_its_profile_says(instance):
    for profile, status in [("release", 101), ("small", -signal.SIGABRT)]:
        result = instance.run(f"/bin/{profile}", "panic")
        assert result.returncode == status
        assert "nobody catches this" in result.stderr


def test_a_stack_overflow_is_reported(instance, on_linux):
    for result in (run(on_linux, "overflow"), instance.run("/bin/release", "overflow")):
        assert re.search(r"thread 'deep'.* has overflowed its stack", result.stderr)


def test_the_users_flags_and_profiles_count(instance):
    def configuration(profile):
        return instance.run(f"/bin/{profile}", "configuration").check().stdout.splitlines()[0]

    assert configuration("debug") == "flags=false avx2=false avx512=false assertions=true unwind=true"
    assert configuration("small") == "flags=true avx2=true avx512=false assertions=false unwind=false"


def test_tests_and_documentation_tests_run(cargo, workspace):
    printed = cargo("test", "--locked", "--package=native", cwd=workspace).check().stdout
    assert re.findall(r"test result: ok\. (\d+) passed", printed) == ["2", "1"]


def test_a_c_program_links_a_static_library(cargo, workspace, cc, make_instance):
    cargo("build", "--locked", "--package=exports", cwd=workspace).check()
    source = """
        #include <stdio.h>
        int divide(int, int);
        int main(void) { int first = divide(84, 2); printf("%d %d", first, divide(1, 0)); }
    """
    program = cc(source, workspace / "target" / TARGET / "debug/libexports.a")
    assert make_instance(program).run("/bin/program").check().stdout == "42 -2"


def test_a_c_program_loads_a_shared_library(cargo, workspace, cc, tmp_path):
    build = ("rustc", "--locked", "--package=exports", "--crate-type=cdylib")
    cargo(*build, cwd=workspace, RUSTFLAGS="-C target-feature=-crt-static").check()
    source = """
        #include <dlfcn.h>
        #include <stdio.h>
        int main(void) {
          void *library = dlopen("libexports.so", RTLD_NOW);
          if (!library) return puts(dlerror());
          int (*divide)(int, int) = dlsym(library, "divide");
          int first = divide(84, 2);
          printf("%d %d", first, divide(1, 0));
        }
    """
    instance = Instance.new(tmp_path / "app", [cc(source)])
    (instance.image / "lib").mkdir(exist_ok=True)
    shutil.copy(workspace / "target" / TARGET / "debug/libexports.so", instance.image / "lib")
    assert instance.build().run("/bin/program").check().stdout == "42 -2"


@pytest.mark.parametrize("level", ["0", "2"])
def test_an_edit_compiles_only_the_modules_that_it_changes(cargo, crate, level):
    directory = crate(
        'mod inlined; mod other; fn main() { println!("{} {}", inlined::number(), other::text()); }',
        inlined="pub fn number() -> u32 { 1 }",
        other="#[inline(never)] pub fn text() -> String { std::env::args().skip(1).collect() }",
    )

    def build_and_run():
        result = cargo("run", "--", "--target", cwd=directory, CARGO_PROFILE_DEV_OPT_LEVEL=level).check()
        objects = directory.glob(f"target/{TARGET}/debug/incremental/guards-one-*/*.o")
        return result, {(path.name, path.stat().st_mtime_ns) for path in objects}

    first, before = build_and_run()
    assert first.stdout == "1 --target\n"
    assert "Compiling" not in build_and_run()[0].stderr
    (directory / "src/inlined.rs").write_text("pub fn number() -> u32 { 2 }")
    second, after = build_and_run()
    assert second.stdout == "2 --target\n"
    assert len(after) == len(before) > 2 * len(after - before) > 0


@pytest.mark.parametrize(
    ("attribute", "environment"),
    [("#![no_builtins]", {"CARGO_PROFILE_DEV_LTO": "fat"}), ("", {"RUSTFLAGS": "-C linker-plugin-lto"})],
    ids=["no_builtins in an LTO", "bitcode with no LTO"],
)
def test_a_library_that_no_lto_takes_in_gets_guards(cargo, crate, attribute, environment):
    # With no_builtins a crate cannot call the standard library in an LTO, so its arithmetic must have no checks.
    directory = crate(
        'fn main() { println!("{}", one::flip(21)); }',
        lib=f"{attribute} #[inline(never)] pub fn flip(number: u32) -> u32 {{ number ^ 63 }}",
    )
    assert cargo("run", cwd=directory, **environment).check().stdout == "42\n"


def test_install_puts_a_program_in_an_image(cargo, crate, tmp_path_factory):
    directory = crate('fn main() { println!("installed"); }')
    instance = Instance.new(tmp_path_factory.mktemp("instance") / "app")
    cargo("install", "--root", "image", "--no-track", "--path", directory, cwd=instance.directory).check()
    assert instance.build().run("/bin/one").check().stdout == "installed\n"


def test_clippy_sees_the_target(cargo, crate):
    directory = crate('#[cfg(target_env = "musl")] fn main() { println!("{}", std::env::args().count() * 1); }')
    assert "identity_op" in cargo("clippy", cwd=directory).check().stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-C target-feature=+avx512f", "turns on avx512f, but the verifier"),
        ("-Cinstrument-coverage", "-C instrument-coverage is not supported"),
    ],
)
def test_flags_that_cannot_work_are_explained(cargo, crate, flags, message):
    result = cargo("build", cwd=crate("fn main() {}"), RUSTFLAGS=flags)
    assert result.returncode != 0
    assert message in result.stderr


def test_an_instruction_with_no_guarded_form_is_explained(cargo, crate):
    result = cargo("build", cwd=crate('fn main() {\n    unsafe { std::arch::asm!("int 0x80") }\n}'))
    assert result.returncode != 0
    assert "src/main.rs:2: error: an enclave cannot enter the kernel this way" in result.stderr


def test_an_installed_musl_target_is_used(cargo, crate, tmp_path_factory):
    """A sysroot with the library that occlum-cargo has built from source stands in for rustup's."""
    directory = crate('fn main() { println!("{}", u128::MAX / std::env::args().count() as u128 % 10); }')
    cargo("check", cwd=directory).check()
    built = sorted(CACHE.glob("rust/plain/[!.]*"), key=lambda path: path.stat().st_mtime)
    if not built:
        pytest.skip("this Rust has the musl target, so every other test uses it")
    work = tmp_path_factory.mktemp("rustup")
    real = Path(run("rustc", "--print=sysroot").check().stdout.strip(), "bin/rustc")
    rustc = work / "rustc"
    rustc.write_text(f'#!/bin/sh\n[ "$*" != --print=sysroot ] || exec echo "{built[-1]}"\nexec "{real}" "$@"\n')
    rustc.chmod(0o755)
    result = cargo("run", "--offline", cwd=directory, RUSTC=str(rustc), OCCLUM_CACHE=str(work)).check()
    assert result.stdout == "5\n"
    assert "adding guards to the standard library" in result.stderr
    assert not (work / "rust/plain").exists()
