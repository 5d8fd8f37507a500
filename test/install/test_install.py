"""`make install`, `make dist` and the verifier's Python package, each used by someone who has nothing else."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import OCCLUM, ROOT, run
from support.instance import shared_signing_key
from support.users import home_directory, run_as_user

HELLO_C = '#include <stdio.h>\nint main(int argc, char **argv) { printf("C, %s\\n", argv[1]); }\n'
HELLO_CPP = """#include <cstdio>
#include <exception>
int main() { try { throw std::exception(); } catch (const std::exception &e) { std::puts(e.what()); } }
"""
BILL = """includes: [base.yaml]
targets: [{target: /bin, copy: [{from: .., files: [hello, throws, shared, libshared.so]}]}]
"""


def make(*arguments, checkout=ROOT):
    """Runs make on a checkout that is built already."""
    return run("make", "-o", "all", *arguments, cwd=checkout, env={"MAKEFLAGS": ""}, timeout=600)


def files_under(directory):
    return [path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir()]


@pytest.fixture
def home():
    with home_directory() as directory:
        yield directory


@pytest.fixture(scope="module")
def prefix():
    """An installation that was staged under DESTDIR, and then moved to another name."""
    with home_directory() as directory:
        make("install", f"DESTDIR={directory}/stage", "PREFIX=/opt/first name").check()
        yield (directory / "stage/opt/first name").rename(directory / "moved à côté")


def user_of(prefix, home):
    def user(*command, cwd=home):
        return run_as_user(*command, cwd=cwd, path=f"{prefix}/bin:/usr/bin:/bin").check().stdout

    return user


def compile_and_run(prefix, home):
    user, app = user_of(prefix, home), home / "mon app"
    for name, text in {"hello.c": HELLO_C, "throws.cpp": HELLO_CPP, "bom.yaml": BILL}.items():
        (home / name).write_text(text)
    user("occlum-gcc", "-O2", "hello.c", "-o", "hello")
    user("occlum-g++", "throws.cpp", "-o", "throws")
    user("occlum-g++", "-shared", "throws.cpp", "-o", "libshared.so")
    user("occlum-gcc", "-L.", "-lshared", "-Wl,-rpath,$ORIGIN", "-o", "shared")
    user("occlum", "new", app)
    user("copy_bom", "-f", "../bom.yaml", "--root", "image", cwd=app)
    shutil.copyfile(shared_signing_key(), home / "sign.pem")
    user("occlum", "build", "--sign-key", "../sign.pem", cwd=app)
    assert user("occlum", "run", "/bin/hello", "déjà", cwd=app) == "C, déjà\n"
    assert user("occlum", "run", "/bin/throws", cwd=app) == "std::exception\n"
    assert user("occlum", "run", "/bin/shared", cwd=app) == user("./shared") == "std::exception\n"


def test_a_moved_installation_compiles_and_runs_programs(prefix, home):
    compile_and_run(prefix, home)
    user = user_of(prefix, home)
    user("occlum-gcc", "--guards=mpx", "hello.c", "-o", "mpx")
    assert '"guards": "mpx"' in user("occlum-verify", "--json", "mpx")
    assert "verify" in user("occlum", "quote", "--help")


@pytest.mark.slow
def test_a_moved_installation_has_the_keys_shield(prefix, home):
    user, app = user_of(prefix, home), home / "app"
    user("occlum", "new", app)
    user("openssl", "genpkey", "-algorithm", "ed25519", "-out", "site.key")
    user("occlum", "key", "import", "../site.key", cwd=app)
    shutil.copyfile(shared_signing_key(), home / "sign.pem")
    user("occlum", "build", "--sign-key", "../sign.pem", cwd=app)
    public = user("openssl", "pkey", "-pubout", "-in", "site.key")
    assert user("occlum", "run", "/usr/bin/occlum-key", "public", "site", cwd=app) == public


def test_the_native_compilers_make_programs_for_linux(prefix, home):
    user = user_of(prefix, home)
    (home / "hello.c").write_text(HELLO_C)
    (home / "throws.cpp").write_text(HELLO_CPP)
    user("occlum-native-gcc", "hello.c", "-o", "hello")
    user("occlum-native-g++", "throws.cpp", "-o", "throws")
    assert (user("./hello", "Linux"), user("./throws")) == ("C, Linux\n", "std::exception\n")
    user("occlum-native-g++", "throws.cpp", "-Wl,-u,dlopen", "-o", "dynamic")
    assert user("./dynamic") == "std::exception\n"


def test_nothing_installed_leads_outside_the_prefix(prefix):
    # A short path such as /occlum is also the end of others.
    names = [re.escape(os.fsencode(name)) for name in (ROOT, prefix.parent)]
    outside = re.compile(b"|".join(rb"%s(?<![\w.]%s)[/\0]" % (name, name) for name in names))
    for path in files_under(prefix):
        assert path.resolve(strict=True).is_relative_to(prefix)
        assert not outside.search(path.read_bytes()), path


def test_it_has_completions_and_the_manual(prefix):
    share = prefix / "share"
    scripts = [
        "bash-completion/completions/occlum",
        "zsh/site-functions/_occlum",
        "fish/vendor_completions.d/occlum.fish",
    ]
    for shell, script in zip(["bash", "zsh", "fish"], scripts, strict=True):
        assert (share / script).read_text() == run(OCCLUM, "completions", shell).check().stdout
    for name in "docs/reference/cli.md", "LICENSE-MIT", "LICENSE-APACHE":
        assert (share / "doc/occlum" / name).read_text() == (ROOT / name).read_text()


def test_it_has_the_notices_of_what_it_contains(prefix):
    runtime, toolchain = ((prefix / "share/doc/occlum" / name).read_text() for name in ("NOTICES", "NOTICES-toolchain"))
    components = dict(re.findall(r"^(\S+) .* \[([\d, ]*)\]$", runtime.partition("\n=====")[0], re.MULTILINE))
    # A crate of the enclave image, and one of each command. A macro is in none of them.
    assert {"Occlum", "musl,", "LLVM's", "OpenSSL", "Rust's", "talc", "clap", "dcap-qvl", "iced-x86"} <= set(components)
    assert "serde_derive" not in components
    for name, numbers in components.items():
        assert all(f"= [{number}] =" in runtime for number in numbers.split(", ")), name
    # The last two are for a crate that has no licence file.
    for text in "Rich Felker", "LLVM Exceptions", "Mozilla Public License Version 2.0", "Fortanix, Inc.":
        assert text in runtime
    for text in "LLVM Exceptions", "GCC RUNTIME LIBRARY EXCEPTION", "Linus Torvalds":
        assert text in toolchain


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["cmake", "meson"])
def test_build_systems_use_the_installation(prefix, home, tool):
    user = user_of(prefix, home)
    (home / "throws.cpp").write_text(HELLO_CPP)
    if tool == "cmake":
        project = "cmake_minimum_required(VERSION 3.21)\nproject(p CXX)\nadd_executable(throws throws.cpp)\n"
        (home / "CMakeLists.txt").write_text(project)
        user("cmake", "-B", "out", "--toolchain", prefix / "share/occlum/toolchain.cmake")
        user("cmake", "--build", "out")
    else:
        (home / "meson.build").write_text("project('p', 'cpp')\nexecutable('throws', 'throws.cpp')\n")
        user("meson", "setup", "out", "--cross-file", prefix / "share/occlum/meson-cross.ini")
        user("meson", "compile", "-C", "out")
    assert "accepted" in user("occlum-verify", "out/throws")


@pytest.mark.slow
def test_installing_again_and_removing_touch_only_occlums_files(tmp_path):
    other = tmp_path / "bin/other"
    other.parent.mkdir()
    other.write_text("not ours")
    make("install", f"PREFIX={tmp_path}").check()
    (tmp_path / "lib/occlum/of an older version").touch()
    make("install", f"PREFIX={tmp_path}").check()
    assert not (tmp_path / "lib/occlum/of an older version").exists()
    make("uninstall", f"PREFIX={tmp_path}").check()
    assert files_under(tmp_path) == [other]
    assert "not installed" in make("uninstall", f"PREFIX={tmp_path}").stderr


def test_a_prefix_that_cannot_be_used_is_explained():
    assert "PREFIX=~/.local" in make("install", "PREFIX=/proc/nowhere").stderr
    assert "choose another PREFIX" in make("install", "PREFIX=build").stderr


@pytest.mark.slow
def test_the_debian_package(home):
    package = Path(re.search("^Wrote (.*)", make("dist").check().stdout, re.MULTILINE)[1])
    depends = run("dpkg-deb", "--field", package, "Depends").check().stdout
    needed = {"clang-22", "lld-22", "libc6", "libstdc++6", "libzstd1", "libzydis4.0", "python3", "python3-cryptography"}
    assert needed <= {dependency.split()[0] for dependency in depends.split(",")}
    run("apt-get", "install", "--simulate", "--no-install-recommends", package).check()
    run("dpkg-deb", "--extract", package, home / "root").check()
    documents = home / "root/usr/share/doc/occlum"
    assert "License: Expat\n Permission is hereby granted" in (documents / "copyright").read_text()
    assert (documents / "NOTICES").is_file() and (documents / "NOTICES-toolchain").is_file()
    compile_and_run(home / "root/usr", home)


@pytest.mark.slow
def test_a_clone_of_a_git_url_installs_and_is_then_not_needed(home, tmp_path):
    """Builds the last commit from nothing, unless OCCLUM_BUILT_CLONE names a clone that is built already."""
    install = ["install", f"PREFIX={home}/.local"]
    if built := os.environ.get("OCCLUM_BUILT_CLONE"):
        make(*install, checkout=Path(built)).check()
    else:
        clone = tmp_path / "clone"
        run("git", "clone", ROOT.as_uri(), clone).check()
        run("make", f"-j{os.cpu_count()}", *install, cwd=clone, env={"MAKEFLAGS": ""}, timeout=7200).check()
        shutil.rmtree(clone)
    compile_and_run(home / ".local", home)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["directory", "git"])
def test_pip_installs_the_verifier_alone(cc, tmp_path, source):
    copy, venv = shutil.copytree(ROOT / "verifier", tmp_path / "verifier"), tmp_path / "un venv à part"
    run("/usr/bin/python3", "-m", "venv", venv, timeout=300).check()
    requirement = copy if source == "directory" else f"git+{ROOT.as_uri()}#subdirectory=verifier"
    run(venv / "bin/pip", "install", requirement, timeout=600).check()
    shutil.rmtree(copy)
    run("openssl", "genpkey", "-algorithm", "ed25519", "-out", tmp_path / "key.pem").check()
    verify = venv / "bin/occlum-verify"
    assert "accepted and signed" in run(verify, "--sign", tmp_path / "key.pem", cc(HELLO_C)).check().stdout
    assert run(verify, "/bin/true").returncode == 1


@pytest.mark.parametrize(
    ("broken", "package"), [("libZydis.so.4.0", "libzydis4.0"), ("cryptography", "python3-cryptography")]
)
def test_the_verifier_names_what_it_lacks(prefix, cc, tmp_path, broken, package):
    verifier, key = prefix / "bin/occlum-verify", tmp_path / "key.pem"
    run("openssl", "genpkey", "-algorithm", "ed25519", "-out", key).check()
    if broken == "cryptography":
        command = ["/usr/bin/python3", "-S", verifier]
    else:
        (tmp_path / broken).touch()
        command = ["env", f"LD_LIBRARY_PATH={tmp_path}", verifier]
    result = run(*command, "--sign", key, cc(HELLO_C))
    [line] = result.stderr.splitlines()
    assert result.returncode == 2 and f"install {package}" in line
