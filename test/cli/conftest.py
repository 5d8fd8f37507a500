import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from mock_aesm import MockAesm
from quoting_enclave import QuotingEnclave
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


@pytest.fixture(scope="session")
def refused():
    """refused(result, status, *phrases) checks that a mistake got that status, and one line that has the phrases."""

    def check(result, status, *phrases):
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        [line] = result.stderr.splitlines()
        assert line.startswith("occlum: ")
        for phrase in phrases:
            assert phrase in line

    return check


@pytest.fixture(scope="session")
def quoting_enclave(tmp_path_factory):
    return QuotingEnclave(tmp_path_factory.mktemp("quoting"))


@pytest.fixture
def aesm(quoting_enclave):
    """A running mock of AESM. Its socket lies outside tmp_path, which can be too long for one."""
    with tempfile.TemporaryDirectory() as directory, MockAesm(Path(directory, "aesm"), quoting_enclave.quote) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
