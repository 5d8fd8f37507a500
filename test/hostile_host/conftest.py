"""Hostile hosts are part of a build of the `occlum` command that only tests have: see libos/untrusted/test-host."""

from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """They need the simulator, which lets them look into the enclave and interrupt it where they like."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.simulator_only)
