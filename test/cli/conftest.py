import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import OCCLUM, Instance


@pytest.fixture(scope="session")
def probe(cc):
    return cc(Path(__file__).parent / "probe.c")


@pytest.fixture(scope="session")
def bad_program(probe, tmp_path_factory):
    """One that the verifier rejects, since it has a `syscall` at each label."""
    label = bytes.fromhex("0F 1F 84 1B 4F 43 43 4C")
    path = tmp_path_factory.mktemp("bad") / "bad"
    path.write_bytes(
        re.sub(re.escape(label) + b"..", lambda _: label + b"\x0f\x05", probe.read_bytes(), flags=re.DOTALL)
    )
    path.chmod(0o755)
    return path


@pytest.fixture(scope="session")
def pristine(make_instance, probe):
    return make_instance(probe)


@pytest.fixture
def app(pristine, tmp_path):
    """A built instance that has /bin/probe. Its path has a space, a quote and an accent."""
    return Instance(shutil.copytree(pristine.directory, tmp_path / "Zoë's app"))


@pytest.fixture
def start(app):
    """start(*command) runs a probe in the background, and returns once it has said that it is ready."""
    processes = []

    def start_probe(*command):
        process = subprocess.Popen([OCCLUM, "run", *command], cwd=app.directory, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        assert process.stdout.readline() == "ready\n"
        return process

    yield start_probe
    for process in processes:
        process.kill()
        process.communicate()
