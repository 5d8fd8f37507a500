"""An owner hands the key to a starting enclave, also past a host that swaps the key, the quote or the reply."""

import os
import re
import shutil
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from support import OCCLUM, ROOT, Instance, run
from support.tools import TEST_HOST

KEY = ROOT / "libos/untrusted/cli/samples/image-key-v1"
GREETING = b"occlum-key-request v3\n"
TAG = b"occlum asks for the owner's key1"
REPORT_DATA, PUBLIC_KEY = 368, 400
# Its length, the encapsulated key, a grant of one block, and the tag.
REPLY_SIZE = 4 + 32 + 4096 + 16


@pytest.fixture(scope="module")
def owned(probe, tmp_path_factory):
    settings = {"metadata": {}, "command": ["/bin/probe", "get", "/etc/secret"]}
    app = Instance.new(tmp_path_factory.mktemp("owned") / "app", [probe], settings)
    (app.image / "etc/secret").write_text("the secret")
    return app.build("--image-key", KEY, "--sgx-mode=HW")


class Waiting:
    """A run that prints the image's secret once it has the key."""

    def __init__(self, app, env):
        self.mrenclave = app.occlum("print", "mrenclave").check().stdout.strip()
        self.process = subprocess.Popen(
            [TEST_HOST, "run", "--await-key", "127.0.0.1:0"],
            cwd=app.directory,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        announced = self.process.stderr.readline()
        self.port = int(re.fullmatch(r".*`occlum provision 127.0.0.1:(\d+)`\n", announced)[1])

    def connect(self):
        """Gives a connection, and the quote that came over it."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        with connection:
            stream = connection.makefile("rwb")
        assert stream.read(len(GREETING)) == GREETING
        return stream, stream.read(*struct.unpack("<I", stream.read(4)))

    def quote(self):
        stream, quote = self.connect()
        stream.close()
        return quote

    def result(self):
        stdout, stderr = self.process.communicate(timeout=60)
        return self.process.returncode, stdout + stderr


@pytest.fixture
def wait(owned, aesm, tmp_path):
    """wait(*options, **settings) starts a copy of the instance, which is built again if there are any."""
    runs = []

    def start(*options, **settings):
        app = Instance(shutil.copytree(owned.directory, tmp_path / f"app{len(runs)}"))
        if options or settings:
            app.configure(settings)
            app.build("--image-key", KEY, *(options or ["--sgx-mode=HW"]))
        runs.append(Waiting(app, aesm.env))
        return runs[-1]

    yield start
    for waiting in runs:
        waiting.process.kill()
        waiting.process.communicate()


@pytest.fixture
def provision(quoting_enclave):
    def send(waiting, *options, port=None, key=KEY, trust=quoting_enclave.trust):
        address = f"127.0.0.1:{port or waiting.port}"
        return run(OCCLUM, "provision", address, "--image-key", key, "--mrenclave", waiting.mrenclave, *trust, *options)

    return send


@pytest.fixture
def intercept(provision):
    """intercept(waiting, quote, answer) plays the host. Gives the owner's result, and all that the owner sent."""

    def play_host(waiting, quote, answer=lambda _: bytes(32)):
        with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
            server.settimeout(60)
            owner = pool.submit(provision, waiting, port=server.getsockname()[1])
            with server.accept()[0] as connection:
                connection.sendall(GREETING + struct.pack("<I", len(quote)) + quote)
                if reply := connection.recv(REPLY_SIZE, socket.MSG_WAITALL):
                    connection.sendall(answer(reply))
            return owner.result(), reply

    return play_host


def test_the_key_goes_to_the_measured_enclave_and_to_no_other(wait, provision, tmp_path, quoting_enclave, refused):
    waiting = wait()
    quote = run(OCCLUM, "quote", "fetch", f"127.0.0.1:{waiting.port}").check().stdout_bytes
    run(OCCLUM, "quote", "verify", "-", *quoting_enclave.trust, "--mrenclave", waiting.mrenclave, stdin=quote).check()
    refused(provision(waiting, trust=["--collateral", quoting_enclave.collateral]), 1, "not sent", "does not verify")
    refused(provision(waiting, trust=["--allow-simulated"]), 1, "not sent", "--collateral")
    run(OCCLUM, "gen-image-key", tmp_path / "other.key").check()
    refused(provision(waiting, key=tmp_path / "other.key"), 1, "built with another key", "still waits")

    assert provision(waiting).check().stderr == "The enclave has the key\n"
    assert waiting.result() == (0, "the secret")


def test_a_debug_or_simulated_enclave_gets_the_key_only_on_the_owners_word(wait, provision, refused):
    debug, simulated = wait(metadata={"debuggable": True}), wait("--sgx-mode=SIM", metadata={"debuggable": False})
    refused(provision(debug), 1, "not sent", "--allow-debug")
    refused(provision(simulated, "--allow-debug"), 1, "not sent", "simulated")
    provision(debug, "--allow-debug").check()
    assert "so has its host" in provision(simulated, trust=["--allow-simulated"]).check().stderr
    assert debug.result() == simulated.result() == (0, "the secret")


def test_a_host_that_swaps_the_key_or_the_quote_is_sent_nothing(wait, intercept, quoting_enclave, refused):
    waiting, other = wait(), wait(entry_points=["/bin"])
    quote = waiting.quote()
    hosts_key = X25519PrivateKey.generate().public_key().public_bytes_raw()
    swaps = {
        "does not verify": quote[:PUBLIC_KEY] + hosts_key + quote[PUBLIC_KEY + 32 :],
        "its mrenclave is": other.quote(),
        # What a SIP in the right enclave can get: a true quote over any data without the tag.
        "not the LibOS's request": quoting_enclave.quote(quote[48:REPORT_DATA] + TAG[:-1] + b"2" + hosts_key),
        "not an SGX quote": quote[:500],
    }
    for complaint, swapped in swaps.items():
        result, sent = intercept(waiting, swapped)
        refused(result, 1, complaint)
        assert sent == b""


def test_a_host_can_neither_read_nor_swap_nor_replay_the_reply(wait, intercept, provision, refused):
    waiting, next_run = wait(), wait()
    result, reply = intercept(waiting, waiting.quote())
    refused(result, 1, "no receipt")
    assert len(reply) == REPLY_SIZE
    assert bytes.fromhex(KEY.read_text().split()[2])[:8] not in reply

    def deliver(to, message):
        stream, _ = to.connect()
        with stream:
            stream.write(message)
            stream.flush()
            return stream.read()

    assert deliver(next_run, reply) == b""
    for offset in 4, 36, 68, 2000, REPLY_SIZE - 1:
        assert deliver(waiting, reply[:offset] + bytes([reply[offset] ^ 1]) + reply[offset + 1 :]) == b""
    for nonsense in reply[:4] + bytes(REPLY_SIZE - 4), bytes(4), struct.pack("<I", 1) + b"x", b"\xff" * 4:
        assert deliver(waiting, nonsense) == b""
    assert waiting.process.poll() is next_run.process.poll() is None

    assert len(deliver(waiting, reply)) == 32
    provision(next_run).check()
    assert waiting.result() == next_run.result() == (0, "the secret")


def test_the_owner_can_pin_the_volume(wait, provision):
    right, wrong = wait(), wait()
    provision(right, "--volume-root", "00" * 32).check()
    provision(wrong, "--volume-root", "11" * 32).check()
    assert right.result() == (0, "the secret")
    status, printed = wrong.result()
    assert status == 125
    assert "rolled back" in printed


def test_an_instance_provisions_with_its_own_key(app, aesm):
    app.configure({"command": ["/bin/probe", "exit", "7"]})
    waiting = Waiting(app.build("--sgx-mode=SIM"), aesm.env)
    address = f"127.0.0.1:{waiting.port}"
    app.occlum("provision", address, "--mrenclave", waiting.mrenclave, "--allow-simulated").check()
    assert waiting.result() == (7, "")


@pytest.mark.slow
def test_a_caller_that_stalls_is_dropped(wait, provision):
    waiting = wait()
    silent, _ = waiting.connect()
    with silent:
        provision(waiting).check()
    assert waiting.result() == (0, "the secret")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_wait(wait, number):
    waiting = wait()
    waiting.process.send_signal(number)
    assert waiting.result() == (-number, "")


def test_mistakes_in_the_address_are_explained(owned, aesm, refused):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        refused(owned.run("/bin/probe", options=["--await-key", address], env=aesm.env), 125, "cannot listen")
        refused(run(OCCLUM, "quote", "fetch", address), 1, "cannot connect", "--await-key")
