"""Many connections, and clients that vanish, leave nothing behind in the enclave or in its host."""

import contextlib
import dataclasses
import random
import re
import resource
import socket
import struct
import time
from collections import deque
from pathlib import Path

import pytest
from support import Instance, servers, third_party
from support.host_process import anonymous_memory

pytestmark = pytest.mark.slow

CONNECTIONS = 10_000
WAVES = 5
ROUNDS_PER_WAVE = 2
LARGE = 600_000
MINUTES = 10
CLIENTS_PER_SECOND = 50
# A leak of 27 bytes for each connection after the first wave exceeds this, as do 150 for each vanishing client.
SLACK_KIB = 2048
# What stays after the first load: the host's receive buffers, the heap's first pages, and tables that have grown.
RETAINED_KIB = 12 << 10
# Two of the LibOS's first sweeps, in seconds.
SWEEP_TIME = 12


class Subject:
    """A running server, and how to talk to it."""

    small = b""
    large = b""
    reply_end = b""

    def __init__(self, server):
        self.server = server

    def connect(self):
        return socket.create_connection((servers.LOOPBACK, self.server.port), timeout=120)

    def read_reply(self, connection):
        reply = b""
        while not reply.endswith(self.reply_end):
            reply += (piece := connection.recv(1 << 16))
            assert piece, reply

    def ask(self, request):
        """The request must make the server close the connection."""
        with self.connect() as connection:
            connection.sendall(request)
            return b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode()

    def host_descriptors(self):
        return len(list(Path(f"/proc/{self.server.pid}/fd").iterdir()))

    def memory(self):
        return anonymous_memory(self.server.pid)

    def settled_memory(self, limit):
        """Waits until the memory of the load has gone back.

        lighttpd frees its own only every 64 s, on Linux too, and the LibOS sweeps less often as the waves repeat.
        """
        deadline = time.monotonic() + 150
        while (memory := self.memory()) > limit:
            assert time.monotonic() < deadline, f"{memory} KiB, where the limit is {limit}"
            time.sleep(1)
        time.sleep(SWEEP_TIME)
        return self.memory()

    def descriptors(self):
        """Each pause lets the server close the connection that came before."""
        time.sleep(0.5)
        inside = self.sockets_inside()
        time.sleep(0.5)
        return inside, self.host_descriptors()

    def wait_for_descriptors(self, expected):
        deadline = time.monotonic() + 90
        while (found := self.descriptors()) != expected:
            assert time.monotonic() < deadline, f"{found} descriptors in the enclave and the host, not {expected}"


class Lighttpd(Subject):
    small = b"GET /index.html HTTP/1.1\r\nHost: test\r\n\r\n"
    large = b"GET /large HTTP/1.1\r\nHost: test\r\n\r\n"
    reply_end = b"the page"
    workers = 2

    @classmethod
    def prepare(cls, directory):
        instance = Instance.new(directory, [third_party("lighttpd")])
        (documents := instance.image / "usr/www").mkdir(parents=True)
        (documents / "index.html").write_text("the page")
        (documents / "large").write_bytes(bytes(LARGE))
        instance.build()
        recipe = servers.lighttpd("/usr/www", workers=cls.workers)
        # It also shows its own descriptors.
        settings = 'server.modules = ("mod_alias", "mod_dirlisting")\nalias.url = ("/proc/" => "/proc/")\n'
        settings += 'dir-listing.activate = "enable"\nserver.max-keep-alive-idle = 300\n'
        return dataclasses.replace(recipe, stdin=recipe.stdin + settings)

    def sockets_inside(self):
        """A worker can list only its own descriptors, so this asks until each has answered."""
        question = "GET /proc/self/task/ HTTP/1.1\r\nHost: test\r\n\r\nGET /proc/self/fd/ HTTP/1.0\r\n\r\n"
        counts, deadline = {}, time.monotonic() + 60
        while len(counts) < self.workers:
            assert time.monotonic() < deadline, f"only these workers answer: {counts}"
            reply = self.ask(question.encode())
            (worker,) = re.findall(r'href="(\d+)/"', reply.split("</html>")[0])
            # A later answer can count the connection of the one before, which lighttpd keeps until it sees it closed.
            counts.setdefault(worker, len(re.findall(r'href="\d+"', reply)))
        assert all(counts.values()), counts
        return counts


class Redis(Subject):
    small = b"PING\r\n"
    large = b"GET large\r\n"
    reply_end = b"+PONG\r\n"

    @staticmethod
    def prepare(directory):
        Instance.new(directory, [third_party("redis-server")]).build()
        # On a busy machine its log of slow commands grows, on Linux too, and each entry pins a group of malloc's.
        return servers.redis("--maxclients", str(2 * CONNECTIONS), "--slowlog-log-slower-than", "-1")

    def __init__(self, server):
        super().__init__(server)
        assert self.ask(f"SETRANGE large {LARGE} x\r\nQUIT\r\n".encode()).startswith(f":{LARGE + 1}")

    def sockets_inside(self):
        return int(re.search(r"connected_clients:(\d+)", self.ask(b"INFO clients\r\nQUIT\r\n"))[1])


@contextlib.contextmanager
def running(kind, directory):
    recipe = kind.prepare(directory)
    with servers.serving(recipe, recipe.command_line(native=False), directory) as server:
        yield kind(server)


@pytest.mark.parametrize("kind", [Lighttpd, Redis])
def test_ten_thousand_connections(tmp_path, kind, io_path):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < CONNECTIONS + 1000:
        pytest.skip(f"a process may open only {most} descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with running(kind, tmp_path / "instance") as subject:
        idle, at_start = subject.descriptors(), subject.memory()
        peaks, settled, limit = [], [], at_start + RETAINED_KIB
        for _ in range(WAVES):
            peaks.append(max(crowd_in(subject, idle) for _ in range(ROUNDS_PER_WAVE)))
            settled.append(subject.settled_memory(limit))
            limit = min(limit, settled[0] + SLACK_KIB)
        print(f"{kind.__name__}: KiB at the start: {at_start}, in each wave: {peaks}, after it: {settled}")
        assert max(settled) <= settled[0] + SLACK_KIB


def crowd_in(subject, idle):
    """Opens all the connections, uses them, and closes them. Returns the memory while they were open."""
    with contextlib.ExitStack() as stack:
        connections = []
        for _ in range(CONNECTIONS // 100):
            connections += (batch := [stack.enter_context(subject.connect()) for _ in range(100)])
            exchange(subject, batch)
        exchange(subject, connections)
        assert subject.host_descriptors() == idle[1] + CONNECTIONS
        memory = subject.memory()
    subject.wait_for_descriptors(idle)
    return memory


def exchange(subject, connections):
    for connection in connections:
        connection.sendall(subject.small)
    for connection in connections:
        subject.read_reply(connection)


def visit(subject, generator):
    """A client that gets some way through a request. Closing its connection may send a reset."""
    connection = subject.connect()
    match generator.randrange(8):
        case 0:
            pass
        case 1 | 2 | 3:
            connection.sendall(subject.small[: generator.randrange(1, len(subject.small) - 1)])
        case 4:
            connection.sendall(subject.large)
        case 5:
            connection.sendall(subject.large)
            assert connection.recv(100)
        case 6:
            connection.sendall(subject.small * 3)
            connection.shutdown(socket.SHUT_WR)
        case 7:
            exchange(subject, [connection])
    if generator.random() < 0.5:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return connection


def test_ten_minutes_of_vanishing_clients(tmp_path):
    generator = random.Random(1)
    with running(Lighttpd, tmp_path / "lighttpd") as lighttpd, running(Redis, tmp_path / "redis") as redis:
        idle = {subject: subject.descriptors() for subject in (lighttpd, redis)}
        memory = {subject: [] for subject in idle}
        for _ in range(MINUTES):
            silent = deque()
            end = time.monotonic() + 60
            while time.monotonic() < end:
                for subject in idle:
                    connection = visit(subject, generator)
                    # One in four falls silent for a while first.
                    if generator.random() < 0.25:
                        silent.append(connection)
                    else:
                        connection.close()
                while len(silent) > 50:
                    silent.popleft().close()
                time.sleep(1 / CLIENTS_PER_SECOND)
            for connection in silent:
                connection.close()
            for subject, descriptors in idle.items():
                subject.wait_for_descriptors(descriptors)
                memory[subject].append(subject.memory())
        for subject, samples in memory.items():
            print(f"{type(subject).__name__}: KiB after each minute: {samples}")
        for samples in memory.values():
            assert min(samples[-2:]) <= max(samples[:3]) + SLACK_KIB
