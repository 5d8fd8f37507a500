"""TCP and UDP behave as on Linux: inside the enclave, and through the host's sockets with io_uring and without."""

from pathlib import Path

import pytest
from support import OCCLUM, run
from support.network import in_namespace
from support.self_checking import self_checking_tests

PROGRAMS = Path(__file__).parent / "programs"
PRODUCTION = {"metadata": {"debuggable": False}, "entry_points": ["/bin"]}
THROUGH_HOST = ["hostile_arguments", "routes", "tcp_connections", "tcp_transfers", "udp"]

test_program = self_checking_tests(PROGRAMS)


@pytest.fixture(scope="module")
def through_host(cc, make_instance):
    return make_instance(*(cc(PROGRAMS / f"{name}.c", "-O2", "-DTHROUGH_HOST") for name in THROUGH_HOST))


@pytest.mark.parametrize("name", THROUGH_HOST)
def test_program_through_the_host(through_host, io_path, name):
    run(*in_namespace(), OCCLUM, "run", f"/bin/{name}", cwd=through_host.directory).check()


def test_programs_in_production_need_no_socket_of_the_host(cc, make_instance):
    instance = make_instance(cc(PROGRAMS / "tcp_transfers.c", "-O2"), cc(PROGRAMS / "udp.c", "-O2"), **PRODUCTION)
    assert "Socket" not in instance.run("/bin/tcp_transfers", options=["--stats"]).check().stderr
    assert "Socket" not in instance.run("/bin/udp", options=["--stats"]).check().stderr
