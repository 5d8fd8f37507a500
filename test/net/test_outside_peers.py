"""Conversations with a peer outside the enclave, where sends are only queued and nothing waits for delivery."""

import array
import contextlib
import errno
import os
import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import OCCLUM, run
from support.servers import LOOPBACK


@pytest.fixture(params=["linux", "libos", "exits"])
def start(request):
    """start(action, *arguments) runs peer.c in the background, and returns the future of its result."""
    if request.param == "linux":
        prefix, options = [request.getfixturevalue("native_peer")], {}
    else:
        prefix = [OCCLUM, "run", "--stats", "/bin/peer"]
        environment = {"OCCLUM_IO": "exits"} if request.param == "exits" else {}
        options = {"cwd": request.getfixturevalue("instance").directory, "env": environment}
    with ThreadPoolExecutor() as pool:
        yield lambda *arguments: pool.submit(run, *prefix, *map(str, arguments), **options)


@pytest.fixture
def call(start):
    """call(action, *arguments) gives the connection that peer.c makes, and the future of its result."""
    with socket.create_server((LOOPBACK, 0)) as listener, contextlib.ExitStack() as connections:
        listener.settimeout(60)

        def accept(action, *arguments):
            result = start(action, listener.getsockname()[1], *arguments)
            connection = connections.enter_context(listener.accept()[0])
            connection.settimeout(60)
            return connection, result

        yield accept


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


@pytest.mark.parametrize("words", [3, 3_000_000])
def test_what_was_written_arrives_after_the_exit(call, words):
    connection, result = call("send-and-exit", words)
    time.sleep(0.2)
    assert read_all(connection) == array.array("I", range(words)).tobytes()
    result.result().check()


def test_an_echo_survives_back_pressure(call):
    connection, result = call("echo")
    data = random.Random(1).randbytes(12 << 20)
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR)))
        time.sleep(0.2)
        assert read_all(connection) == data
    result.result().check()


def test_a_reply_comes_before_the_reset_for_an_unread_request(call):
    connection, result = call("reject")
    connection.sendall(b"a long request")
    result.result().check()
    assert connection.recv(100) == b"rejected"
    with pytest.raises(ConnectionResetError):
        connection.recv(100)


def test_a_blocked_writer_hears_that_its_peer_has_vanished(call):
    connection, result = call("flood")
    connection.recv(1)
    time.sleep(0.1)
    connection.close()
    # A write that has already sent some bytes uses up the reset in Linux.
    assert result.result().returncode in (errno.ECONNRESET, errno.EPIPE)


def test_polling_makes_no_exits_and_still_moves_bytes(call):
    connection, result = call("spin")
    assert connection.recv(100) == b"ping"
    connection.sendall(b"x")
    printed = result.result().check().stderr
    assert all(int(count) < 10_000 for count in re.findall(r"exits: (\d+)", printed))


def test_datagrams_keep_their_contents_in_bursts(start):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((LOOPBACK, 0))
        server.settimeout(60)
        result = start("echo-datagrams", server.getsockname()[1], "block")
        server.connect(server.recvfrom(100)[1])
        generator = random.Random(1)
        for _ in range(20):
            burst = [generator.randbytes(generator.randint(1, 1400)) for _ in range(40)]
            for datagram in burst:
                server.send(datagram)
            assert sorted(server.recv(2000) for _ in burst) == sorted(burst)
        server.send(b"")
        result.result().check()


@pytest.mark.parametrize("way", ["block", "poll", "select", "level", "edge"])
@pytest.mark.parametrize("kind", ["stream", "datagrams"])
def test_a_long_exchange_neither_stalls_nor_fails(start, call, kind, way):
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        if kind == "stream":
            peer, result = call("echo-stream", way)
            assert peer.recv(100) == b"ready"
        else:
            peer.bind((LOOPBACK, 0))
            peer.settimeout(60)
            result = start("echo-datagrams", peer.getsockname()[1], way)
            peer.connect(peer.recvfrom(100)[1])
        for message in (b"%d" % number for number in range(1500)):
            peer.send(message)
            assert peer.recv(100) == message
        peer.shutdown(socket.SHUT_WR) if kind == "stream" else peer.send(b"")
        result.result().check()


def answer(query):
    """A name server's reply. It knows one name."""
    question = query[12:]
    known = question[:-4] == b"\x07service\x04test\x00"
    (kind,) = struct.unpack("!H", question[-4:-2])
    address = socket.inet_aton("127.1.2.3") if kind == 1 else socket.inet_pton(socket.AF_INET6, "::1")
    record = struct.pack("!HHHIH", 0xC00C, kind, 1, 60, len(address)) + address
    header = query[:2] + struct.pack("!5H", 0x8180 if known else 0x8183, 1, known, 0, 0)
    return header + question + record * known


@pytest.fixture
def name_server():
    """musl asks only port 53, so this takes a loopback address of its own."""
    address = f"127.53.{os.getpid() >> 8 & 255}.{os.getpid() % 254 + 1}"
    with socket.socket(type=socket.SOCK_DGRAM) as server, ThreadPoolExecutor() as pool:
        try:
            server.bind((address, 53))
        except OSError as error:
            pytest.skip(f"port 53 is not to be had: {error}")

        def serve():
            while (request := server.recvfrom(512))[0]:
                server.sendto(answer(request[0]), request[1])

        pool.submit(serve)
        yield address
        server.sendto(b"", (address, 53))


def addresses_in(result):
    return {name: set(found) for name, *found in map(str.split, result.check().stdout.splitlines())}


def test_a_new_instance_knows_localhost(instance):
    assert addresses_in(instance.run("/bin/peer", "resolve", "localhost")) == {"localhost": {"127.0.0.1", "::1"}}


def test_names_are_resolved_by_the_name_server_of_the_host(instance, name_server, tmp_path):
    (tmp_path / "resolv.conf").write_text(f"nameserver {name_server}\nsearch test\n")
    result = instance.run("/bin/peer", "resolve", "service", env={"OCCLUM_RESOLV_CONF": str(tmp_path / "resolv.conf")})
    assert addresses_in(result) == {"service": {"127.1.2.3", "::1"}}


def test_names_are_resolved_by_the_name_server_of_the_image(instance, name_server, io_path):
    (instance.image / "etc/resolv.conf").write_text(f"nameserver {name_server}\nsearch test\n")
    result = instance.build().run("/bin/peer", "resolve", "service", "other.test")
    assert addresses_in(result) == {"service": {"127.1.2.3", "::1"}, "other.test": {"unknown"}}
