"""The rows of lighttpd and Redis. The server has half of the CPUs, on either system, and its client has the others."""

import functools
import math
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from support import servers

from bench.images import Image, ThirdParty
from bench.measure import host_preemptions
from bench.results import Measurement, Samples
from bench.rows import Row
from bench.slices import Command, time_together
from bench.systems import TIMEOUT, Systems

CONNECTIONS = 100
PAGE_SIZE = 1024
REDIS_REQUESTS = 75_000
LOGGED_REQUESTS = 30_000
# By the clock on the wall, so each system gets half of them.
WRK_SECONDS = 4


@dataclass(frozen=True)
class Client:
    arguments: Sequence[str]
    # Takes what it printed, and gives the number of requests that were answered.
    count: Callable[[str], int]


@dataclass(frozen=True, kw_only=True)
class ServerRow(Row):
    image: Image
    # Takes the directory of the documents, and the number of the server's CPUs.
    recipe: Callable[[str, int], servers.Recipe]
    # Takes the port, the number of the client's CPUs, and a factor for the length of the load.
    client: Callable[[int, int, float], Client]


def _pinned(cpus: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


def _wrk(port: int, threads: int, scale: float) -> Client:
    def count(printed: str) -> int:
        found = re.search(r"(\d+) requests in ", printed)
        if not found or re.search("Socket errors|Non-2xx", printed):
            raise AssertionError(f"not every request was answered:\n{printed}")
        return int(found[1])

    options = [f"-t{threads}", f"-c{CONNECTIONS}", f"-d{math.ceil(WRK_SECONDS * scale)}s"]
    return Client(["wrk", *options, f"http://{servers.LOOPBACK}:{port}/index.html"], count)


def _redis_benchmark(
    commands: Sequence[str], connections: int, requests: int, port: int, _threads: int, scale: float
) -> Client:
    requests = max(10 * CONNECTIONS, round(requests * scale))

    def count(printed: str) -> int:
        if re.findall(r'^"([GS]ET)","[\d.]+"', printed, re.MULTILINE) != list(commands):
            raise AssertionError(f"redis-benchmark did not run each command:\n{printed}")
        return len(commands) * requests

    options = ["-p", str(port), "-c", str(connections), "-n", str(requests), "-r", "10000", "-t", ",".join(commands)]
    return Client(["redis-benchmark", *options, "--csv"], count)


def _logging_redis(_documents: str, _cpus: int) -> servers.Recipe:
    """Each start has a new log, so that none is replayed. Syncs would time the disk instead of the writes."""
    return servers.redis("--appendonly", "yes", "--appendfsync", "no", "--appenddirname", f"log-{uuid.uuid4()}")


def _page(root: Path, _native: bool) -> None:
    (root / "data/index.html").write_text("x" * PAGE_SIZE)


_REDIS = Image("redis", (ThirdParty("redis-server"),))

SERVER_ROWS = (
    ServerRow(
        name="lighttpd",
        title="lighttpd, 1 KiB page",
        section="servers",
        target=0.9,
        image=Image("lighttpd", (ThirdParty("lighttpd"), _page)),
        recipe=servers.lighttpd,
        client=_wrk,
    ),
    ServerRow(
        name="redis",
        title="Redis, SET and GET",
        section="servers",
        target=0.9,
        image=_REDIS,
        recipe=lambda *_: servers.redis(),
        client=functools.partial(_redis_benchmark, ("SET", "GET"), CONNECTIONS, REDIS_REQUESTS),
    ),
    ServerRow(
        name="redis-log",
        title="Redis, logging each SET",
        section="servers",
        target=0.9,
        image=_REDIS,
        recipe=_logging_redis,
        # Redis writes its log once for all the requests that it has at hand, so they must come one at a time.
        client=functools.partial(_redis_benchmark, ("SET",), 1, LOGGED_REQUESTS),
    ),
)


class ServerBench:
    def __init__(self, row: ServerRow, systems: Systems, cpus: tuple[int, ...], scale: float) -> None:
        self._row = row
        self._systems = systems
        self._server_cpus = cpus[: max(1, len(cpus) // 2)]
        self._client_cpus = cpus[len(cpus) // 2 :]
        self._scale = scale

    def measure(self) -> Measurement:
        on_linux, in_libos = Samples(self._server_cpus, []), Samples(self._server_cpus, [])
        requests = exits = 0
        with self._serving(native=False) as unloaded:
            without_server = host_preemptions()
        unloaded_exits = unloaded.exits() + host_preemptions() - without_server

        for _ in range(self._row.rounds):
            with self._serving(native=True) as reference:
                with self._serving(native=False) as server:
                    loads = self._load([reference.port, server.port])
                    without_server = host_preemptions()
                exits += server.exits() + host_preemptions() - without_server - unloaded_exits
            for samples, (count, seconds) in zip((on_linux, in_libos), loads, strict=True):
                samples.seconds.append(seconds / count)
            requests += loads[1][0]
        self._systems.remove_files()
        return Measurement(self._row, on_linux, in_libos, max(0, exits) / requests)

    def _serving(self, *, native: bool) -> AbstractContextManager[servers.Server]:
        recipe = self._row.recipe(f"{self._systems.linux.root if native else ''}/data", len(self._server_cpus))
        command_line = [*_pinned(self._server_cpus), *recipe.command_line(native=native)]
        return servers.serving(recipe, command_line, (self._systems.linux if native else self._systems.libos).work)

    def _load(self, ports: Sequence[int]) -> list[tuple[int, float]]:
        """The requests and the seconds of a client for each port. They take turns, and so their servers do."""
        clients = [self._row.client(port, len(self._client_cpus), self._scale) for port in ports]
        commands = [Command([*_pinned(self._client_cpus), *client.arguments], Path.cwd()) for client in clients]
        results = zip(clients, time_together(commands, TIMEOUT), strict=True)
        return [(client.count(timed.output.decode()), timed.seconds) for client, timed in results]
