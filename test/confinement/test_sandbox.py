"""The sandbox by itself, and how the layers are chosen and reported."""

import os
import re
import select
import shutil
import signal
import stat
from pathlib import Path

import pytest
from support import OCCLUM, Instance, compile_c, run
from support.confinement import HAS_KEYS, HAS_LANDLOCK
from support.tools import ENCLAVE, TEST_HOST
from support.users import home_directory, run_as_user

pytestmark = [pytest.mark.simulator_only, pytest.mark.skipif(not HAS_LANDLOCK, reason="this kernel has no Landlock")]

INTRUDER = Path(__file__).with_name("intruder.c")
SANDBOX = "Landlock, seccomp, checked calls"
ALL = f"{SANDBOX}, protection keys"
# An immediate that holds the bytes of wrpkru.
SPELLING = """
__attribute__((noinline)) int unlucky(void) { volatile int it = 0xEF010F; return it; }
int main(void) { return unlucky() & 1 ? 0 : 1; }
"""
ROTATING = """
int main(void) {
  int sum = 40;
  __asm__("xchg %%rbp, %%rdx; rol $15, %%eax; add %%ebp, %%edi; xchg %%rbp, %%rdx" : "+D"(sum) : "d"(2) : "rax");
  return sum;
}
"""


@pytest.fixture(scope="module")
def nothing(cc):
    return cc("int main(void) { return 0; }", name="nothing")


def layers(result):
    return re.search(r"^occlum: confinement: (.*)$", result.check().stderr, re.MULTILINE)[1]


def intrude(directory, level):
    """What has worked, from a service, whose courier takes the most errands."""
    for name in ("writable", "readable", "outside"):
        (directory / name).mkdir(parents=True)
        (directory / name / "file").write_text("private")
        (directory / name / "file").chmod(0o600)
    os.mkfifo(directory / "outside/fifo")
    run("gcc", "-shared", "-fPIC", INTRUDER, "-o", directory / "intruder.so").check()
    mounts = [
        {"target": "/writable", "type": "hostfs", "source": "../writable"},
        {"target": "/readable", "type": "hostfs", "source": "../readable", "options": {"read_only": True}},
    ]
    settings = {"mount": mounts, "resource_limits": {"num_of_cpus": 1}}
    instance = Instance.new(directory / "app", settings=settings).build()
    script = 'LD_PRELOAD=../intruder.so exec "$0" run --service /bin/absent 99<../outside/file'
    result = run("bash", "-c", script, OCCLUM, cwd=instance.directory, env={"OCCLUM_CONFINE": level, "SECRET": "it"})
    return set(result.check().stdout.splitlines())


def test_a_process_that_was_taken_over_gets_only_its_mounts(tmp_path):
    assert intrude(tmp_path, "sandbox") == {"use the mount", "courier: change in the mount"}
    for file in (tmp_path / "outside/file", tmp_path / "readable/file"):
        assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("private", 0o600)


def test_without_the_sandbox_it_gets_all_that_the_user_has(tmp_path):
    tried = {name for name in re.findall(r'try\("(.*?)"', INTRUDER.read_text()) if not name.startswith("courier")}
    # Inherited descriptors are always closed, and a machine may have no io_uring.
    assert intrude(tmp_path, "off") | {"io_uring"} == tried - {"inherited descriptor"}


def test_the_statistics_and_the_doctor_name_the_layers(make_instance, nothing):
    instance = make_instance(nothing)

    def with_level(level):
        return instance.run("/bin/nothing", options=["--stats"], env={"OCCLUM_CONFINE": level})

    doctor = instance.occlum("doctor", env={"OCCLUM_CONFINE": ""}).check().stdout
    assert re.search(r"^ok +Landlock .*\nok +seccomp .*\n(ok|note) +PKU ", doctor, re.MULTILINE)[1] == (
        "ok" if HAS_KEYS else "note"
    )
    if HAS_KEYS:
        assert layers(with_level("")) == layers(with_level("strict")) == ALL
    else:
        assert layers(with_level("")).startswith(f"{SANDBOX}; no protection keys, as this ")
        assert "OCCLUM_CONFINE=strict needs protection keys, but " in with_level("strict").stderr
    assert layers(with_level("sandbox")) == f"{SANDBOX}; no protection keys, as OCCLUM_CONFINE says so"
    assert layers(with_level("off")).startswith("checked calls; no Landlock, as OCCLUM_CONFINE says so; no seccomp")
    wrong = with_level("none")
    assert wrong.returncode == 125
    assert 'OCCLUM_CONFINE is "none"; set it to auto, strict, sandbox or off' in wrong.stderr


@pytest.mark.skipif(not HAS_KEYS, reason="this machine has no protection keys")
def test_hardware_gets_keys_only_when_asked(tmp_path, nothing):
    instance = Instance.new(tmp_path / "app", [nothing]).build("--sgx-mode", "HW")

    def with_level(level):
        return layers(
            run(TEST_HOST, "run", "--stats", "/bin/nothing", cwd=instance.directory, env={"OCCLUM_CONFINE": level})
        )

    assert with_level("auto") == f"{SANDBOX}; no protection keys, as they are untested on SGX hardware"
    assert with_level("strict") == ALL


@pytest.mark.skipif(not HAS_KEYS, reason="this machine has no protection keys")
def test_code_that_spells_wrpkru_costs_its_owner_the_keys_and_stops_a_stranger(tmp_path, cc, monkeypatch):
    monkeypatch.delenv("OCCLUM_CONFINE", raising=False)
    instance = Instance.new(tmp_path / "app", [cc(SPELLING, name="spelling")])
    assert "the code of image/bin/spelling spells wrpkru in unlucky" in instance.occlum("build").check().stderr
    own = instance.run("/bin/spelling", options=["--stats"])
    assert layers(own) == f"{SANDBOX}; no protection keys, as a program's code spells wrpkru"
    strangers = instance.run("/bin/spelling", options=["--untrusted"])
    assert (strangers.returncode, "the code that it has loaded holds wrpkru" in strangers.stderr) == (125, True)


def test_a_translation_does_not_spell_wrpkru_where_sm3_does(tmp_path):
    source = tmp_path / "round.c"
    source.write_text(ROTATING)
    program = compile_c(source, tmp_path / "round", guards="translated")
    assert b"\x0f\x01\xef" in program.read_bytes()
    instance = Instance.new(tmp_path / "app", [program]).add_libraries_of(program)
    assert "wrpkru" not in instance.occlum("build", timeout=600).check().stderr
    assert instance.run("/bin/round").returncode == run(program).returncode == 42


def test_an_ordinary_user_gets_every_layer(make_instance, nothing):
    instance = make_instance(nothing)
    instance.occlum("package", "--public", "app.tar.gz").check()
    with home_directory() as home:
        for source, target in [(OCCLUM, "bin/occlum"), (ENCLAVE, "lib/occlum/enclave")]:
            (home / target).parent.mkdir(parents=True)
            shutil.copy(source, home / target)
        shutil.copy(instance.directory / "app.tar.gz", home)
        (home / "app.tar.gz").chmod(0o644)
        run_as_user("tar", "xf", "app.tar.gz", cwd=home).check()
        result = run_as_user(
            home / "bin/occlum", "-C", "app", "run", "--untrusted", "--stats", "/bin/nothing", cwd=home
        )
        assert layers(result).startswith(ALL if HAS_KEYS else SANDBOX)


def test_the_courier_holds_nothing_and_ends_with_a_killed_host(make_instance):
    instance = make_instance()
    host = int(re.search(r"in process (\d+)", instance.occlum("start").check().stderr)[1])
    try:
        (courier,) = map(int, Path(f"/proc/{host}/task/{host}/children").read_text().split())
        ended = os.pidfd_open(courier)
        assert [os.readlink(fd)[:7] for fd in Path(f"/proc/{courier}/fd").iterdir()] == ["socket:"]
    finally:
        os.kill(host, signal.SIGKILL)
    assert select.select([ended], [], [], 30)[0]
    os.close(ended)
