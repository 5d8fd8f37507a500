"""A network namespace in which a program can reach itself through the host, at addresses that are not loopback ones."""

import functools

import pytest

from support.tools import run

# From the ranges for documentation. test/net/programs/net.h has them too.
OWN_ADDRESSES = ("198.51.100.1/32", "2001:db8::1/128 nodad")


@functools.cache
def in_namespace() -> tuple[str, ...]:
    """What to put before a command. Skips the test where there are no namespaces to be had."""
    steps = ["ip link set lo up", *(f"ip address add dev lo {address}" for address in OWN_ADDRESSES), 'exec "$@"']
    prefix = ("unshare", "--map-root-user", "--net", "sh", "-c", " && ".join(steps), "sh")
    if (attempt := run(*prefix, "true")).returncode != 0:
        pytest.skip(f"cannot make a network namespace: {attempt.stderr}")
    return prefix
