"""Code that is shared, and loaded page by page: objects/ and straddling/ say what each program tries."""

import shutil
import subprocess

import pytest
from isolation.building import HERE, build
from occlum_verifier.signature import load_key
from support import OCCLUM, Instance, compile_c
from verifier.binaries import sign

MODES = {
    "lib/public.so": 0o644,
    "opt/changed-mode.so": 0o644,
    "lib/owner-only.so": 0o600,
    "lib/not-group.so": 0o604,
    "closed/open.so": 0o644,
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    flags = ["-O2", "-fPIC", "-shared", "-nostdlib", "-Wl,-e,where"]
    return compile_c(HERE / "objects/library.c", tmp_path_factory.mktemp("library") / "library.so", flags)


@pytest.fixture(scope="module")
def instance(library, tmp_path_factory):
    directory = tmp_path_factory.mktemp("objects")
    programs = build("window", [HERE / "objects/objects.c"], [], directory)
    settings = {"mount": [{"target": "/host", "type": "hostfs", "source": "shared"}]}
    instance = Instance.new(directory / "app", programs.values(), settings)
    (instance.directory / "shared").mkdir()
    (instance.image / "opt").mkdir()
    (instance.image / "closed").mkdir(mode=0o700)
    for path, mode in MODES.items():
        shutil.copy(library, instance.image / path)
        (instance.image / path).chmod(mode)
    return instance.build()


@pytest.mark.parametrize("check", ["privacy", "moving", "refusals"])
def test_a_sip_gets_only_its_own_objects(check, instance):
    instance.run("/bin/objects", check).check()


def test_an_object_that_the_host_changes_after_loading_never_runs(instance, library):
    signed = sign(library.read_bytes(), load_key(str(instance.directory / "keys/verifier.pem")))
    path = instance.directory / "shared/library.so"
    path.write_bytes(signed)
    command = [OCCLUM, "run", "/bin/objects", "changing"]
    with subprocess.Popen(command, cwd=instance.directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        return_42 = b"\xb8\x2a\0\0\0"
        assert signed.count(return_42) == 1
        with path.open("r+b") as file:
            file.write(signed.replace(return_42, b"\xb8\x2b\0\0\0"))
        process.communicate(b"\n", timeout=60)
    assert process.returncode == 0


def test_no_thread_goes_on_inside_a_guard_whose_page_is_missing(make_instance, tmp_path):
    programs = build("window", [HERE / "straddling/guards.c"], ["../straddling/guards"], tmp_path)
    instance = make_instance(*programs.values(), resource_limits={"num_of_cpus": 1})
    instance.run("/bin/guards", "fault").check()
    assert "s" in instance.run("/bin/guards", "timer").check().stdout
