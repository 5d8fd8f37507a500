"""An instance whose one program, operate.c, carries out file operations."""

import contextlib
import errno
import re
import subprocess
from pathlib import Path

import pytest
from support.tools import OCCLUM


class Operator:
    def __init__(self, instance):
        self.instance = instance

    def __call__(self, *operations, env=None):
        """Gives each operation's result in one run: what it printed, or the name of its error."""
        return self.results(self.instance.run("/bin/operate", *operations, env=env).check().stdout)

    @staticmethod
    def results(output):
        return re.sub(r"errno (\d+)", lambda found: errno.errorcode[int(found[1])], output).splitlines()

    @contextlib.contextmanager
    def paused_after(self, *operations, then=(), **options):
        """Gives the running `occlum` once it has done `operations`. A line on its input makes it go on."""
        command = [OCCLUM, "run", "/bin/operate", *operations, "wait paused", *then]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.instance.directory, **pipes, **options) as process:
            try:
                lines = [process.stdout.readline() for _ in range(len(operations) + 1)]
                assert lines[-1] == "paused\n"
                assert "errno" not in "".join(lines)
                yield process
            finally:
                process.kill()


@pytest.fixture(scope="session")
def make_operator(cc, make_instance):
    program = cc(Path(__file__).parent / "operate.c")
    return lambda **settings: Operator(make_instance(program, **settings))


@pytest.fixture(scope="session")
def shared_operator(make_operator):
    return make_operator()


@pytest.fixture
def operate(shared_operator):
    """It starts with an empty volume."""
    shared_operator.instance.discard_volume()
    return shared_operator
