import contextlib
import socket
import ssl
import threading
from pathlib import Path

import forgery
import pytest
from support import OCCLUM, compile_c, run
from support.servers import LOOPBACK
from support.tools import ATTESTED


@pytest.fixture(scope="session")
def policy(quoting_enclave):
    """The options that accept the enclave of `forgery`, on the machine of `quoting_enclave`."""
    return *quoting_enclave.trust, "--mrenclave", forgery.MRENCLAVE.hex()


@pytest.fixture(scope="session")
def for_linux(tmp_path_factory):
    """for_linux(name) builds NAME.c with the library, and the system's compiler and OpenSSL."""
    flags = "-Wall", "-Wextra", "-Werror", f"-I{ATTESTED}/include", f"-L{ATTESTED}/lib", f"-Wl,-rpath,{ATTESTED}/lib"
    flags += "-locclum-attested", "-lssl", "-lcrypto"
    here, built = Path(__file__).parent, tmp_path_factory.mktemp("linux")
    return lambda name: compile_c(here / f"{name}.c", built / name, flags, guards="translated")


@pytest.fixture(scope="session")
def client(for_linux):
    return for_linux("client")


@pytest.fixture(scope="session")
def verify():
    return lambda *arguments, stdin=b"": run(OCCLUM, "quote", "verify", *arguments, stdin=stdin)


@pytest.fixture
def listen():
    """listen(answer) gives the address of a server that calls `answer` with its first connection."""
    threads = []

    def start(answer):
        listener = socket.create_server((LOOPBACK, 0))
        listener.settimeout(30)

        def accept():
            with listener, listener.accept()[0] as connection, contextlib.suppress(OSError):
                answer(connection)

        threads.append(threading.Thread(target=accept))
        address = f"{LOOPBACK}:{listener.getsockname()[1]}"
        threads[-1].start()
        return address

    yield start
    for thread in threads:
        thread.join()


@pytest.fixture
def serve(listen, tmp_path):
    """serve(certificate, key) gives the address of a TLS server for one client."""

    def start(certificate, key, version=ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = context.maximum_version = version
        context.load_cert_chain(forgery.save(tmp_path / "server.pem", certificate, key))

        def answer(connection):
            with context.wrap_socket(connection, server_side=True) as secure:
                secure.recv(1)

        return listen(answer)

    return start
