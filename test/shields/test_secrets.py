"""`occlum provision --secret` gives files in memory to the programs and to a shield."""

import random
import re
import subprocess

import pytest
from shields.puppets import new_instance
from support import OCCLUM

NAMES = ["password", {"name": "token", "user": "www-data"}, "shared/site.key"]
CONTENTS = {"password": b"correct horse\r\n", "token": random.Random(1).randbytes(900_000), "shared/site.key": b"a key"}


@pytest.fixture(scope="module")
def instance(raw_programs, tmp_path_factory):
    programs = {name: raw_programs[name] for name in ["puppet", "calls", "secrets"]}
    directory = tmp_path_factory.mktemp("secrets") / "app"
    return new_instance(directory, programs, secrets=NAMES, command=["/bin/secrets"]).build("--sgx-mode=SIM")


@pytest.fixture
def waiting(instance):
    command = [OCCLUM, "run", "--await-key", "127.0.0.1:0"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=instance.directory, **pipes) as process:
        yield process
        process.kill()


@pytest.fixture
def provision(instance, waiting, tmp_path):
    address = re.search(r"provision (\S+)`", waiting.stderr.readline().decode())[1]
    mrenclave = instance.occlum("print", "mrenclave").check().stdout.strip()

    def send(contents, *options):
        for index, (name, data) in enumerate(contents.items()):
            (tmp_path / f"a file={index}").write_bytes(data)
            options += ("--secret", f"{name}={tmp_path}/a file={index}")
        return instance.occlum("provision", address, "--mrenclave", mrenclave, "--allow-simulated", *options)

    return send


def test_secrets_reach_their_readers_and_no_disk(instance, waiting, provision, tmp_path):
    assert "has the key and the secrets" in provision(dict(reversed(CONTENTS.items()))).check().stderr
    assert waiting.communicate(timeout=60) == (b"".join(CONTENTS.values()), b"")
    assert waiting.returncode == 0
    instance.occlum("fs", "export", "/run", tmp_path / "run").check()
    assert [path.name for path in (tmp_path / "run").rglob("*")] == ["secrets"]


def test_the_enclave_waits_for_exactly_its_secrets_and_its_key(instance, waiting, provision, refused, tmp_path):
    fewer = {name: CONTENTS[name] for name in ["password", "token"]}
    for wrong in {}, fewer, {**fewer, "site.key": b""}, {**CONTENTS, "extra": b""}:
        refused(provision(wrong), 1, "wants other secrets", "still waits")
    instance.occlum("gen-image-key", tmp_path / "other.key").check()
    refused(provision(CONTENTS, "--image-key", tmp_path / "other.key"), 1, "another key")
    refused(provision({**CONTENTS, "password": bytes(200_000)}), 1, "more than 1 MiB")
    refused(provision({}, "--secret", "password=/dev/zero"), 1, "more than 1 MiB")
    refused(provision(CONTENTS, "--secret", "password=/dev/null"), 1, "twice")
    refused(provision({}, "--secret", f"password={tmp_path}/none"), 1, "cannot read", "password")
    assert "as in password=" in provision({}, "--secret", "password").stderr
    assert waiting.poll() is None
    provision(CONTENTS).check()
    assert waiting.communicate(timeout=60)[0].endswith(b"a key")


def test_an_instance_with_secrets_does_not_start_without_them(instance, refused):
    refused(instance.run(), 125, "names secrets", "--await-key")
