"""The rows of servers. A server has half of the CPUs, on either system, and its client has the others."""

import contextlib
import functools
import math
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from support import ROOT, run, servers, third_party

from bench.images import BUSYBOX, Image, ThirdParty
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
PGBENCH_SECONDS = 10
PASSWORD = "benchmark"
# A kind of key, as `openssl req -newkey` takes it.
P256 = "ec -pkeyopt ec_paramgen_curve:P-256"


@dataclass(frozen=True)
class Client:
    arguments: Sequence[str]
    # Takes what it printed, and gives the number of requests that were answered.
    count: Callable[[str], int]


@dataclass(frozen=True, kw_only=True)
class ServerRow(Row):
    image: Image
    # Takes the image's root, which is empty in the LibOS, and the number of the server's CPUs.
    recipe: Callable[[str, int], servers.Recipe]
    # Takes the port, the number of the client's CPUs, and a factor for the length of the load.
    client: Callable[[int, int, float], Client]
    # Takes the port of a server that has just started. It is not timed.
    warm_up: Callable[[int], None] = lambda _port: None
    # The LibOS runs as it does in a container that refuses io_uring.
    without_io_uring: bool = False
    # The server uses its CPUs between requests too, so the other system's may not be up at the same time.
    runs_alone: bool = False
    # What the reference runs, if that is another recipe.
    reference_recipe: Callable[[str, int], servers.Recipe] | None = None


def pinned(cpus: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


def wrk(
    scheme: str,
    port: int,
    threads: int,
    scale: float,
    *,
    path: str = "/index.html",
    connections: int = CONNECTIONS,
    options: Sequence[str] = (),
) -> Client:
    def count(printed: str) -> int:
        found = re.search(r"\b([1-9]\d*) requests in ", printed)
        if not found or re.search("Socket errors|Non-2xx", printed):
            raise AssertionError(f"not every request was answered:\n{printed}")
        return int(found[1])

    # On a busy machine, a shorter load can end before the handshakes do.
    seconds = math.ceil(WRK_SECONDS * (max(scale, 1) if scheme == "https" else scale))
    load = [f"-t{min(threads, connections)}", f"-c{connections}", f"-d{seconds}s"]
    return Client(["wrk", *load, *options, f"{scheme}://{servers.LOOPBACK}:{port}{path}"], count)


def _redis_benchmark(
    commands: Sequence[str], connections: int, requests: int, port: int, _threads: int, scale: float
) -> Client:
    requests = max(10 * CONNECTIONS, round(requests * scale))

    def count(printed: str) -> int:
        if re.findall(r'^"([A-Z_]+)","[\d.]+"', printed, re.MULTILINE) != list(commands):
            raise AssertionError(f"redis-benchmark did not run each command:\n{printed}")
        return len(commands) * requests

    options = ["-p", str(port), "-c", str(connections), "-n", str(requests), "-r", "10000", "-t", ",".join(commands)]
    return Client(["redis-benchmark", *options, "--csv"], count)


def _pgbench_command(port: int, *options: str) -> list[str]:
    program = third_party("postgresql", native=True) / "usr/local/pgsql/bin/pgbench"
    return [str(program), *options, f"host={servers.LOOPBACK} port={port} user=postgres password={PASSWORD}"]


def _pgbench(script: str, port: int, threads: int, scale: float) -> Client:
    def count(printed: str) -> int:
        found = re.search(r"actually processed: (\d+)\nnumber of failed transactions: 0 ", printed)
        if not found:
            raise AssertionError(f"not every transaction went through:\n{printed}")
        return int(found[1])

    options = ["-n", "-b", script, "-c8", f"-j{min(threads, 8)}", f"-T{math.ceil(PGBENCH_SECONDS * scale)}"]
    return Client(_pgbench_command(port, *options), count)


def _fill_database(script: str, port: int) -> None:
    """A million accounts, which fit into the buffers."""
    deadline = time.monotonic() + TIMEOUT
    while "is starting up" in (filled := run(*_pgbench_command(port, "-i", "-s10"), timeout=TIMEOUT)).stderr:
        assert time.monotonic() < deadline, filled.stderr
    filled.check()
    run(*_pgbench_command(port, "-n", "-b", script, "-c8", "-t200"), timeout=TIMEOUT).check()


def _postgresql_files(root: Path, _native: bool) -> None:
    shutil.copy(ROOT / "demos/postgresql/start-postgres", root / "bin")
    (root / "data/password").write_text(PASSWORD)


def _postgresql_row(name: str, title: str, script: str) -> ServerRow:
    return ServerRow(
        name=name,
        title=f"PostgreSQL, {title}",
        section="servers",
        target=0.7,
        rounds=3,
        image=Image("postgresql", (ThirdParty("postgresql"), *BUSYBOX, _postgresql_files)),
        recipe=lambda root, _cpus: servers.postgresql(root, "-c", "shared_buffers=256MB"),
        client=functools.partial(_pgbench, script),
        warm_up=functools.partial(_fill_database, script),
    )


def make_certificate(key: Path, certificate: Path, kind: str = P256) -> None:
    options = f"req -x509 -newkey {kind} -noenc -subj /CN=localhost"
    run("openssl", *options.split(), "-keyout", key, "-out", certificate).check()


def _certificate(root: Path, _native: bool) -> None:
    (root / "data/tls").mkdir()
    make_certificate(root / "data/tls/localhost.key", root / "data/tls/localhost.crt")


def _page(root: Path, _native: bool) -> None:
    (root / "data/index.html").write_text("x" * PAGE_SIZE)


_REDIS = Image("redis", (ThirdParty("redis-server"),))
_LIGHTTPD = ServerRow(
    name="lighttpd",
    title="lighttpd, 1 KiB page",
    section="servers",
    target=0.9,
    image=Image("lighttpd", (ThirdParty("lighttpd"), _page)),
    recipe=lambda root, cpus: servers.lighttpd(f"{root}/data", cpus),
    client=functools.partial(wrk, "http"),
)
_NGINX = ServerRow(
    name="nginx",
    title="nginx, TLS, 1 KiB page",
    section="servers",
    target=0.9,
    image=Image("nginx", (ThirdParty("nginx"), *BUSYBOX, _page, _certificate)),
    recipe=lambda root, _cpus: servers.nginx(root),
    client=functools.partial(wrk, "https"),
)


def _redis_row(connections: int, requests: int, target: float) -> ServerRow:
    return ServerRow(
        name=f"redis-{connections}",
        title=f"Redis, {connections} connection{'s' * (connections > 1)}",
        section="servers",
        target=target,
        image=_REDIS,
        recipe=lambda *_: servers.redis(),
        client=functools.partial(_redis_benchmark, ("PING_MBULK", "SET", "GET"), connections, requests),
    )


def _redis_among_busy_processes(root: str, _cpus: int) -> servers.Recipe:
    redis = servers.redis()
    script = 'for _ in 1 2 3; do "$0/bin/sh" -c "while :; do :; done" & done; exec "$0/bin/redis-server" "$@"'
    return replace(redis, command=[f"{root}/bin/sh", "-c", script, root, *redis.command[1:]])


def _without_io_uring(row: ServerRow) -> ServerRow:
    return replace(row, name=f"{row.name}-exits", title=f"{row.title}, no io_uring", target=0.85, without_io_uring=True)


SERVER_ROWS = (
    _LIGHTTPD,
    _without_io_uring(_LIGHTTPD),
    _NGINX,
    ServerRow(
        name="redis",
        title="Redis, SET and GET",
        section="servers",
        target=0.9,
        image=_REDIS,
        recipe=lambda *_: servers.redis(),
        client=functools.partial(_redis_benchmark, ("SET", "GET"), CONNECTIONS, REDIS_REQUESTS),
    ),
    _redis_row(1, 15_000, 0.85),
    _redis_row(8, 40_000, 1),
    _redis_row(50, 40_000, 1),
    _without_io_uring(_redis_row(50, 40_000, 1)),
    replace(
        _redis_row(1, 3000, 1),
        name="redis-busy",
        title="Redis, 1 connection, beside three processes that compute",
        target=None,
        image=Image("redis-busy", (ThirdParty("redis-server"), *BUSYBOX)),
        recipe=_redis_among_busy_processes,
        runs_alone=True,
    ),
    ServerRow(
        name="redis-log",
        title="Redis, logging each SET",
        section="servers",
        target=0.9,
        image=_REDIS,
        # Syncs would time the disk instead of the writes.
        recipe=lambda *_: servers.redis("--appendonly", "yes", "--appendfsync", "no"),
        # Redis writes its log once for all the requests that it has at hand, so they must come one at a time.
        client=functools.partial(_redis_benchmark, ("SET",), 1, LOGGED_REQUESTS),
    ),
    _postgresql_row("pgbench-read", "read-only", "select-only"),
    _postgresql_row("pgbench-write", "read-write", "tpcb-like"),
    replace(_NGINX, name="confined-nginx", section="confinement", target=1 / 1.04),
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
        with self._serving(is_reference=False) as unloaded:
            without_server = host_preemptions()
        unloaded_exits = unloaded.exits() + host_preemptions() - without_server

        for _ in range(self._row.rounds):
            loads = []
            with contextlib.ExitStack() as reference:
                ports = [reference.enter_context(self._serving(is_reference=True)).port]
                if self._row.runs_alone:
                    loads = self._load([ports.pop()])
                    reference.close()
                with self._serving(is_reference=False) as server:
                    loads += self._load([*ports, server.port])
                    without_server = host_preemptions()
                exits += server.exits() + host_preemptions() - without_server - unloaded_exits
            for samples, (count, seconds) in zip((on_linux, in_libos), loads, strict=True):
                samples.seconds.append(seconds / count)
            requests += loads[1][0]
        self._systems.remove_files()
        return Measurement(self._row, on_linux, in_libos, max(0, exits) / requests)

    @contextlib.contextmanager
    def _serving(self, *, is_reference: bool) -> Iterator[servers.Server]:
        """Each start finds no files."""
        system = self._systems.reference(self._row) if is_reference else self._systems.libos
        native = system is self._systems.linux
        system.remove_files()
        make_recipe = (is_reference and self._row.reference_recipe) or self._row.recipe
        recipe = make_recipe(str(self._systems.linux.root) if native else "", len(self._server_cpus))
        variables = ["env", *(f"{name}={value}" for name, value in system.environment.items() if not native)]
        variables += ["OCCLUM_IO=exits"] * self._row.without_io_uring
        command_line = [*variables, *pinned(self._server_cpus), *recipe.command_line(native=native)]
        with servers.serving(recipe, command_line, system.work) as server:
            self._row.warm_up(server.port)
            yield server

    def _load(self, ports: Sequence[int]) -> list[tuple[int, float]]:
        """The requests and the seconds of a client for each port. They take turns, and so their servers do."""
        clients = [self._row.client(port, len(self._client_cpus), self._scale) for port in ports]
        commands = [Command([*pinned(self._client_cpus), *client.arguments], Path.cwd()) for client in clients]
        results = zip(clients, time_together(commands, TIMEOUT), strict=True)
        return [(client.count(timed.output.decode()), timed.seconds) for client, timed in results]
