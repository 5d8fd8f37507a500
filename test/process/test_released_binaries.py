"""A program that an earlier toolchain built is refused, with the advice to build it again."""

from pathlib import Path

import pytest
from support import SMALL_POOL, Instance

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize(
    ("name", "settings"), [("abi-v1-window", {}), ("abi-v1-mpx", SMALL_POOL)], ids=["window", "mpx"]
)
def test_a_sample_is_refused(name, settings, tmp_path):
    result = Instance.new(tmp_path / "app", [SAMPLES / name], settings).occlum("build")
    assert result.returncode != 0
    assert all(words in result.stderr for words in (name, "ABI version 1", "rebuild it")), result.stderr
