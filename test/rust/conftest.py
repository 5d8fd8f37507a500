import os

import pytest
from support import ROOT, run
from support.tools import TOOLCHAIN


@pytest.fixture(scope="session")
def cargo():
    """cargo(*arguments, cwd=None, **environment) runs occlum-cargo. The standard library is kept between runs."""

    def run_cargo(*arguments, cwd=None, **environment):
        defaults = {
            "OCCLUM_CACHE": os.environ.get("OCCLUM_CACHE", str(ROOT / ".cache")),
            "CARGO_TARGET_DIR": "target",
            "CARGO_TERM_COLOR": "never",
        }
        return run(TOOLCHAIN / "bin/occlum-cargo", *arguments, cwd=cwd, env=defaults | environment, timeout=1800)

    return run_cargo
