"""What `occlum build` does with ordinary Linux binaries, and what a user is told about those that cannot run."""

import re
import shutil
import signal
from pathlib import Path

import pytest
from support import OCCLUM, OCCLUM_VERIFY, Instance, compile_c, run

HERE = Path(__file__).parent
COUNTER = """
    #include <stdio.h>
    static int calls, start = 5;
    static __thread int total;
    int count(double step) { char text[8]; return snprintf(text, 8, "%.0f", step) + start++ + calls++ + total++; }
"""


def gcc(source, output, *flags):
    if isinstance(source, str):
        text, source = source, output.parent.parent.parent / "source.c"
        source.write_text(text)
    return compile_c(source, output, ["-O2", "-std=gnu2x", *flags], guards="translated")


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    app = Instance.new(tmp_path_factory.mktemp("translated") / "app").add_from_system("/bin/true", "/bin/cat")
    gcc(HERE / "limits.c", app.image / "bin/limits")
    gcc(COUNTER, app.image / "lib/plain.so", "-shared", "-fPIC").chmod(0o644)
    gcc(COUNTER, app.image / "lib/aligned.so", "-shared", "-fPIC", "-Wl,-z,max-page-size=0x200000,-z,noseparate-code")
    return app.build()


@pytest.fixture
def app(pristine, tmp_path):
    return Instance(shutil.copytree(pristine.directory, tmp_path / "Zoë's app"))


def notes(app):
    return [line for line in app.occlum("build").check().stderr.splitlines() if line.startswith("occlum: note: ")]


def test_the_original_stays_as_it_is(pristine):
    assert pristine.run("/bin/cat", "/proc/self/exe").check().stdout_bytes == Path("/bin/cat").read_bytes()
    assert "/lib/x86_64-linux-gnu/libc.so.6" in pristine.run("/bin/cat", "/proc/self/maps").check().stdout


@pytest.mark.parametrize("library", ["lib/plain.so", "lib/aligned.so"])
def test_a_library_starts_afresh_when_it_is_loaded_again(pristine, library):
    expected = run(pristine.image / "bin/limits", pristine.image / library).check().stdout
    assert pristine.run("/bin/limits", f"/{library}").check().stdout == expected == "6969"


def test_a_librarys_own_function_can_be_replaced(app):
    library = "int part(void) { return 1; } int other(void) { return 20; } int whole(void) { return part() + other(); }"
    gcc(library, app.image / "lib/libwhole.so", "-shared", "-fPIC")
    main = "int whole(void); int part(void) { return 3; } int main(void) { return whole() + whole(); }"
    gcc(main, app.image / "bin/replaces", f"-L{app.image}/lib", "-lwhole")
    assert run(app.image / "bin/replaces", env={"LD_LIBRARY_PATH": str(app.image / "lib")}).returncode == 46
    assert app.build().run("/bin/replaces").returncode == 46


def test_the_dynamic_linker_can_be_the_program(pristine):
    assert pristine.run("/lib64/ld-linux-x86-64.so.2", "/bin/cat", stdin="text").check().stdout == "text"


def test_musl_programs_load_libraries(tmp_path):
    app = Instance.new(tmp_path / "app")
    (tmp_path / "counter.c").write_text(COUNTER)
    run("musl-gcc", "-shared", "-fPIC", tmp_path / "counter.c", "-o", app.image / "lib/counter.so").check()
    run("musl-gcc", "-std=gnu2x", HERE / "limits.c", "-o", app.image / "bin/limits").check()
    shutil.copy("/lib/ld-musl-x86_64.so.1", app.image / "lib")
    # musl never unloads a library.
    assert app.build().run("/bin/limits", "/lib/counter.so").check().stdout == "691215"


def test_a_missed_entry_is_named_and_can_be_added(app):
    result = app.run("/bin/limits", "hidden-entry")
    assert result.returncode == -signal.SIGILL
    [address] = re.findall(r"occlum: /bin/limits was entered at (0x\w+), .* translation.entries", result.stderr)
    app.configure({"translation": {"entries": [{"file": "/bin/limits", "addresses": [address]}]}})
    assert app.build().run("/bin/limits", "hidden-entry").check().stdout == "42\n"


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"file": "/bin/absent", "addresses": []}, "translation.entries names /bin/absent"),
        ({"file": "/bin/limits", "addresses": [4096]}, 'such as "0x1a2b"'),
        ({"file": "/bin/limits", "addresses": ["0x+1"]}, 'such as "0x1a2b"'),
    ],
)
def test_a_wrong_entry_is_refused(app, entry, complaint):
    app.configure({"translation": {"entries": [entry]}})
    result = app.occlum("build")
    assert result.returncode == 1 and complaint in result.stderr


@pytest.mark.parametrize(
    ("what", "message"),
    [
        ("generate", "occlum: /bin/limits was refused executable memory: .*JIT"),
        ("reserve", "occlum: /bin/limits was refused 8192 MiB of addresses: a process has 4 GiB"),
    ],
)
def test_a_refusal_names_the_object_and_the_cause(pristine, what, message):
    assert re.match(message, pristine.run("/bin/limits", what).check().stderr)


def test_a_missing_dynamic_linker_is_named(app):
    shutil.rmtree(app.image / "lib64")
    result = app.build().run("/bin/true")
    assert result.returncode == 127
    assert "/bin/true needs /lib64/ld-linux-x86-64.so.2, which is not in the image" in result.stderr


def test_a_missing_library_is_named_by_the_build(app):
    gcc("int main(void) {}", app.image / "bin/needy", "-Wl,--no-as-needed", "-lresolv")
    [note] = notes(app)
    assert "image/bin/needy needs libresolv.so.2, which is nowhere in image/" in note and "add-package" in note


def test_a_file_that_cannot_be_translated_stays_as_data(app):
    gcc("char large[1 << 30]; int main(void) { return large[5]; }", app.image / "bin/large")
    gcc("int x; long f(void) { return (long)&x; }", app.image / "lib/old.so", "-shared", "-fno-pic", "-mcmodel=large")
    large, old = notes(app)
    assert "image/bin/large cannot be translated" in large and "4 GiB" in large
    assert "image/lib/old.so cannot be translated" in old and "-fPIC" in old
    assert app.run("/bin/large").returncode == 126
    assert "occlum: /lib/old.so has no translation" in app.run("/bin/limits", "/lib/old.so").stderr


def test_a_translation_runs_only_if_the_verifier_accepts_it(app, tmp_path):
    """The translator is not trusted. This one leaves the code as it was."""
    tools = tmp_path / "tools"
    (tools / "bin").mkdir(parents=True)
    shutil.copytree(OCCLUM.parent.parent / "lib/occlum", tools / "lib/occlum")
    shutil.copy(OCCLUM, tools / "bin")
    (tools / "bin/occlum-translate").write_text("#!/bin/sh\n")
    (tools / "bin/occlum-translate").chmod(0o755)
    env = {"OCCLUM_VERIFY": str(OCCLUM_VERIFY), "XDG_CACHE_HOME": str(tmp_path)}
    printed = run(tools / "bin/occlum", "build", cwd=app.directory, env=env).check().stderr
    assert "image/bin/true cannot be translated, and is taken as data: its translation is rejected" in printed
    assert app.run("/bin/true").returncode == 126


def test_misuse_from_inside_gets_nothing(app, cc):
    shutil.copy(cc(HERE / "hostile.c"), app.image / "bin")
    (app.image / "opt").mkdir(exist_ok=True)
    shutil.copy("/bin/true", app.image / "opt")
    gcc("int main(void) {}", app.image / "bin/private").chmod(0o700)
    gcc("int main(void) {}", app.image / "bin/fixed", "-no-pie")
    app.build().run("/bin/hostile").check()


class TestUserCache:
    @pytest.fixture
    def build(self, tmp_path):
        """build(name, **settings) builds a new instance that has one small library, and returns it."""
        library = tmp_path / "small.so"
        run("gcc", "-shared", "-xc", "-", "-o", library, stdin="int f(void) { return 1; }").check()

        def build_new(name, **settings):
            app = Instance.new(tmp_path / name, [library], settings)
            env = ("env", "-u", "OCCLUM_VERIFY_CACHE", f"XDG_CACHE_HOME={tmp_path}")
            assert "(1 translated, " in run(*env, OCCLUM, "build", cwd=app.directory).check().stderr
            return app

        return build_new

    @staticmethod
    def files(tmp_path):
        return {path: path.stat().st_ino for path in (tmp_path / "occlum").rglob("*") if path.is_file()}

    def test_the_next_instance_reuses_the_translation_and_its_verdict(self, build, tmp_path):
        build("first")
        kept = self.files(tmp_path)
        assert sorted(path.parent.name for path in kept) == ["translations", "verdicts"]
        build("second")
        assert self.files(tmp_path) == kept

    def test_a_damaged_translation_is_made_again(self, build, tmp_path):
        build("first")
        [translation] = [path for path in self.files(tmp_path) if path.parent.name == "translations"]
        whole = translation.read_bytes()
        translation.write_bytes(whole[:-100])
        build("second")
        assert translation.read_bytes() == whole

    def test_production_does_not_use_it(self, build, tmp_path):
        build("app", metadata={"debuggable": False}, entry_points=["/bin/small.so"])
        assert not (tmp_path / "occlum").exists()

    def test_one_that_others_can_enter_is_not_used(self, build, tmp_path):
        (tmp_path / "occlum/translations").mkdir(parents=True)
        (tmp_path / "occlum/translations").chmod(0o777)
        build("app")
        assert not self.files(tmp_path)
