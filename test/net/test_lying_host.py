"""A call that gets an impossible answer about a socket fails with EIO. The lies of the rings are tested elsewhere."""

import errno
from pathlib import Path

import pytest
from support import run

LIES = [
    *("socket-standard", "socket-again", "listen-error", "listen-result", "accept-again", "recvmsg-rights"),
    *("getsockopt-value", "getsockopt-long"),
    *(f"{call}-{lie}" for call in ("getpeername", "accept", "recvmsg") for lie in ("family", "short", "long")),
]


@pytest.fixture(scope="module")
def first_failure(instance, tmp_path_factory):
    library = tmp_path_factory.mktemp("lies") / "lying_host.so"
    run("gcc", "-shared", "-fPIC", Path(__file__).parent / "lying_host.c", "-o", library).check()
    # Only without io_uring do accepts and receives pass through the C library.
    environment = {"LD_PRELOAD": str(library), "OCCLUM_IO": "exits"}
    return lambda lie: instance.run("/bin/peer", "first-failure", env={**environment, "LIE": lie}).check().stdout


def test_nothing_fails_with_an_honest_host(first_failure):
    assert first_failure("none") == ""


@pytest.mark.parametrize("lie", LIES)
def test_a_lie_fails_the_call(first_failure, lie):
    assert first_failure(lie) == f"{lie.split('-')[0]} {errno.EIO}\n"
