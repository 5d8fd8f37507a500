"""Shared memory at the instance's limits."""

from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def instance(cc, make_instance):
    return make_instance(cc(Path(__file__).parent / "hoarder.c"), resource_limits={"user_space_max_size": "128MB"})


@pytest.mark.parametrize(("case", "kills"), [("unmapped-pages", 1), ("ended-mappings", 0), ("robust-mutex", 1)])
def test_no_other_process_suffers(case, kills, instance):
    assert instance.run("/bin/hoarder", case).check().stderr.count("out of memory: killed") == kills
