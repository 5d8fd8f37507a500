"""A process that hoards sockets or their buffers gets an error, and nobody else is the worse for it."""

import errno
from pathlib import Path

import pytest
from support import OCCLUM, run

NO_MEMORY = {errno.ENOMEM, errno.ENOBUFS}


@pytest.fixture(scope="module")
def instance(cc, make_instance):
    return make_instance(
        cc(Path(__file__).with_name("hoard.c"), "-std=gnu23"),
        resource_limits={"user_space_max_size": "32MB"},
        network={"loopback": {"accept_host": [], "reach_host": []}},
    )


@pytest.mark.parametrize(
    ("what", "errors"),
    [
        *((what, NO_MEMORY) for what in ("unix", "tcp", "orphans", "udp")),
        ("in-flight", {errno.ETOOMANYREFS}),
        ("host-descriptors", {errno.ENFILE}),
        ("listeners", {errno.ENFILE}),
    ],
)
def test_the_hoarder_alone_is_refused(instance, what, errors):
    result = run("prlimit", "--nofile=512", OCCLUM, "run", "/bin/hoard", what, cwd=instance.directory)
    assert int(result.check().stdout) in errors
