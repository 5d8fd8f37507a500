"""A call that gets an impossible answer about a socket fails with EIO. The lies of the rings are tested elsewhere."""

import errno
from pathlib import Path

import pytest
from support import OCCLUM, run
from support.network import in_namespace

LIES = [
    *("socket-standard", "socket-again", "listen-error", "listen-result", "accept-again", "recvmsg-rights"),
    *("getsockopt-value", "getsockopt-long"),
    *(f"{call}-{lie}" for call in ("getsockname", "accept", "recvmsg") for lie in ("family", "short", "long")),
]


@pytest.fixture(scope="module")
def first_failure(cc, make_instance, lying_host):
    instance = make_instance(cc(Path(__file__).parent / "peer.c", "-std=gnu23", "-DTHROUGH_HOST"))

    def tell(lie):
        # The tools that make the namespace must not be lied to.
        variables = [f"{name}={value}" for name, value in lying_host(lie).items()]
        command = [*in_namespace(), "env", *variables, OCCLUM, "run", "/bin/peer", "first-failure"]
        return run(*command, cwd=instance.directory).check().stdout

    return tell


def test_nothing_fails_with_an_honest_host(first_failure):
    assert first_failure("none") == ""


@pytest.mark.parametrize("lie", LIES)
def test_a_lie_fails_the_call(first_failure, lie):
    call = lie.split("-")[0].replace("socket", "bind")
    assert first_failure(lie) == f"{call} {errno.EIO}\n"
