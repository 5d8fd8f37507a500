import pytest
from isolation.building import build
from shields.puppets import RAW, new_instance


@pytest.fixture(scope="session")
def raw_programs(tmp_path_factory):
    return build("window", RAW.glob("*.c"), [], tmp_path_factory.mktemp("raw"))


@pytest.fixture(scope="session")
def puppets(raw_programs, tmp_path_factory):
    limits = {"user_space_max_size": "1GB"}
    return new_instance(tmp_path_factory.mktemp("puppets") / "app", raw_programs, resource_limits=limits).build()
