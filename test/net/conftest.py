from pathlib import Path

import pytest
from support import run

PEER = Path(__file__).parent / "peer.c"


@pytest.fixture(scope="session")
def native_peer(cc):
    return cc(PEER, "-std=gnu23", native=True)


@pytest.fixture(scope="session")
def instance(cc, make_instance):
    return make_instance(cc(PEER, "-std=gnu23"))


@pytest.fixture(scope="session")
def lying_host(tmp_path_factory):
    """lying_host(lie) gives the environment for an `occlum run` that tells it."""
    library = tmp_path_factory.mktemp("lies") / "lying_host.so"
    run("gcc", "-shared", "-fPIC", Path(__file__).parent / "lying_host.c", "-o", library).check()
    # Only without io_uring do accepts and receives pass through the C library.
    return lambda lie: {"LD_PRELOAD": str(library), "OCCLUM_IO": "exits", "LIE": lie}
