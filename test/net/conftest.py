from pathlib import Path

import pytest

PEER = Path(__file__).parent / "peer.c"


@pytest.fixture(scope="session")
def native_peer(cc):
    return cc(PEER, "-std=gnu23", native=True)


@pytest.fixture(scope="session")
def instance(cc, make_instance):
    return make_instance(cc(PEER, "-std=gnu23"))
