"""An instance with MPX guards takes commands too, under QEMU if need be."""

import signal
from pathlib import Path

import pytest
from support import SMALL_POOL, compile_c
from support.service import started


@pytest.mark.slow
def test_more_commands_than_the_pool_has_domains(make_instance, tmp_path):
    program = compile_c(Path(__file__).with_name("limits.c"), tmp_path / "limits", guards="mpx")
    instance = make_instance(program, **SMALL_POOL)
    with started(instance) as service:
        for _ in range(12):
            assert service.exec("/bin/limits", "crash").returncode == -signal.SIGSEGV
        instance.occlum("stop").check()
        assert service.has_exited()
