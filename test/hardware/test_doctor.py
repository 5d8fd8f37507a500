"""`occlum doctor` on this machine. Its unit tests have the made-up ones."""

import os
import re

import pytest
from support import OCCLUM, run

CHECKS = ["CPU", "driver", "permissions", "EDMM", "enclave size", "AVX", "FSGSBASE", "io_uring", "FUSE", "MPX"]


def statuses(result):
    return {
        name: status for status, name in re.findall(r"^(\w+) +(\w+(?: size| locks)?)  ", result.stdout, re.MULTILINE)
    }


def test_it_makes_every_check_and_starts_an_enclave():
    found = statuses(run(OCCLUM, "doctor", "--sgx-mode", "SIM").check())
    assert list(found) == [*CHECKS, "split locks", "trial", "Landlock", "seccomp", "PKU"]
    assert found["trial"] == "ok"


@pytest.mark.skipif(os.path.exists("/dev/sgx_enclave"), reason="this machine has SGX")
def test_it_fails_if_hardware_is_wanted_and_missing():
    result = run(OCCLUM, "doctor", env={"SGX_MODE": "HW"})
    assert result.returncode == 1
    assert "missing" in statuses(result).values()
    assert "fix: " in result.stdout
    assert "Enclaves cannot run on SGX hardware here" in result.stdout


def test_it_finds_a_limit_on_addresses_and_missing_programs():
    script = 'ulimit -v 8000000 && PATH=/nowhere exec "$0" doctor --sgx-mode SIM'
    result = run("sh", "-c", script, OCCLUM)
    assert result.returncode == 1
    assert (statuses(result)["trial"], statuses(result)["FUSE"]) == ("missing", "note")
    assert "fix: lift `ulimit -v`" in result.stdout
