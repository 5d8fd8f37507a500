"""278 of Debian 12's own programs, each on real input, on Linux and in the LibOS. See docs/reference/translated.md."""

import hashlib
import io
import os
import shutil
import tarfile
import tempfile
import tomllib
from pathlib import Path

import pytest
from comparison.systems import ENVIRONMENT, SOURCES, UNSHARE, Linux
from support import OCCLUM, ROOT, Instance, compile_c, debian, run

pytestmark = pytest.mark.large

SURVEY = Path(__file__).parent / "survey"
SAMPLE_SIZE = 278
# Debian's essential packages, and common tools. The sample is drawn from their programs.
PACKAGES = [
    *("base-files", "bash", "bsdutils", "coreutils", "dash", "debianutils", "diffutils", "dpkg", "findutils", "grep"),
    *("gzip", "hostname", "libc-bin", "login", "ncurses-bin", "perl-base", "sed", "sysvinit-utils", "tar"),
    *("util-linux", "bc", "binutils-x86-64-linux-gnu", "bison", "bsdextrautils", "bzip2", "cpio", "cpp-12", "curl"),
    *("dc", "ed", "file", "flex", "g++-12", "gawk", "gcc-12", "gettext", "gettext-base", "git", "groff-base", "jq"),
    *("less", "lz4", "m4", "make", "mawk", "openssl", "patch", "procps", "python3.11-minimal", "ripgrep", "sqlite3"),
    *("unzip", "xz-utils", "zip", "zstd"),
]
DATA_PACKAGES = ["ncurses-base", "locales", "libpython3.11-stdlib"]
# What the packages' scripts would have made.
ETC = {
    "passwd": "root:x:0:0::/root:/bin/sh\ntester:x:1000:1000::/tmp:/bin/sh\nreporter:x:1001:1000::/tmp:/usr/bin/id\n",
    "group": "root:x:0:\ntester:x:1000:\n",
    "hosts": "127.0.0.1 localhost\n127.0.1.1 occlum\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    **{
        f"pam.d/{name}": "".join(f"{step} required pam_permit.so\n" for step in ("auth", "account", "session"))
        for name in ("other", "su", "login")
    },
}

_lines = [line.split(" ", 1) for line in (SURVEY / "commands.txt").read_text().splitlines() if not line.startswith("#")]
COMMANDS = {name.removeprefix("!"): command for name, command in _lines}
ONLY_REFUSE = {name[1:] for name, _ in _lines if name.startswith("!")}
DIFFERENCES = tomllib.loads((SURVEY / "differences.toml").read_text())


def isolated(*command, **options):
    """Runs a command with a loopback of its own, and no other network."""
    return run(*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command, timeout=900, **options)


class Systems:
    def __init__(self, directory):
        self.instance = Instance.new(directory / "app")
        image, self.mount_point = self.instance.image, directory / "root"
        self.mount_point.mkdir()
        debian.unpack([*PACKAGES, *DATA_PACKAGES], image)
        for name, text in ETC.items():
            (image / "etc" / name).write_text(text)
        (image / "usr/bin/awk").symlink_to("mawk")
        compile_c(SOURCES / "session.c", image / "bin/session", guards="translated")
        shutil.copy(SURVEY / "run-one", image / "bin")
        shutil.copy(SURVEY / "prepare", image / "bin")
        (image / "survey/inputs").mkdir(parents=True)
        packed = self._on_linux("bash", "-c", "cd inputs && prepare >&2 && tar -c .").check().stdout_bytes
        run("tar", "-x", "-C", image / "survey/inputs", stdin=packed).check()
        self.instance.occlum("build", timeout=3600).check()

    def _on_linux(self, *command):
        enter = (SOURCES / "enter-root", self.instance.image, self.mount_point, "/survey")
        return isolated(*enter, "/usr/bin/env", "-i", "-C", "/survey", *ENVIRONMENT, *command)

    def on_linux(self, command):
        return self._on_linux("/bin/session", "0", "/survey", "run-one", command)

    def in_libos(self, command):
        built = self.instance.directory
        with tempfile.TemporaryDirectory(dir=built.parent) as copy:
            for name in ("build", "keys"):
                Path(copy, name).mkdir()
            for name in ("Occlum.json", "build/image", "build/config", "build/signature", "keys/image.key"):
                os.link(built / name, Path(copy, name))
            start = ("/usr/bin/env", "-i", *ENVIRONMENT, "/bin/session", "0", "/survey", "run-one", command)
            return isolated(OCCLUM, "run", *start, cwd=Path(copy))


@pytest.fixture(scope="module")
def systems(tmp_path_factory):
    if obstacle := Linux.obstacle():
        pytest.skip(f"cannot run the programs on Linux in namespaces of their own: {obstacle}")
    return Systems(tmp_path_factory.mktemp("survey"))


def programs_in(package):
    contents = run("dpkg-deb", "--fsys-tarfile", package).check().stdout_bytes
    with tarfile.open(fileobj=io.BytesIO(contents)) as archive:
        for member in archive:
            directory, _, name = member.name.rpartition("/")
            is_command = member.isfile() and directory in ("./bin", "./usr/bin")
            if is_command and archive.extractfile(member).read(4) == b"\x7fELF":
                yield name


def test_the_sample_follows_the_rule():
    """Of the packages' ELF files in /bin and /usr/bin, those whose names have the lowest SHA-256."""
    files = debian.download(PACKAGES)
    names = [name for package in PACKAGES for name in programs_in(files[package])]
    names.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    assert sorted(names[:SAMPLE_SIZE]) == sorted(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_program_gives_the_output_that_it_gives_on_linux(name, systems):
    on_linux, in_libos = systems.on_linux(COMMANDS[name]), systems.in_libos(COMMANDS[name])
    assert on_linux.stdout and (on_linux.returncode != 0) == (name in ONLY_REFUSE), on_linux
    expected, found = ((result.returncode, result.stdout, result.stderr) for result in (on_linux, in_libos))
    if name in DIFFERENCES:
        assert found != expected, "it is listed as a difference, but is the same on both systems"
    else:
        assert found == expected


def test_the_manual_has_every_exception():
    manual = (ROOT / "docs/reference/translated.md").read_text()
    assert [name for name in (*ONLY_REFUSE, *DIFFERENCES) if f"`{name}`" not in manual] == []
    assert f"{SAMPLE_SIZE - len({*ONLY_REFUSE, *DIFFERENCES})} of the {SAMPLE_SIZE}" in manual
