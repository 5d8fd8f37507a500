"""Programs that an earlier toolchain built must still pass the verifier and run."""

from pathlib import Path

import pytest
from support import SMALL_POOL

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize(
    ("name", "settings"), [("abi-v1-window", {}), ("abi-v1-mpx", SMALL_POOL)], ids=["window", "mpx"]
)
def test_a_sample_runs(name, settings, make_instance):
    result = make_instance(SAMPLES / name, **settings).run(f"/bin/{name}", "hello")
    assert (result.returncode, result.stdout) == (42, "hello"), result.stderr
