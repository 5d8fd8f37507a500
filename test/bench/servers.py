"""The rows of lighttpd and Redis. The server has half of the CPUs, on either system, and its client has the others."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from support import run, servers

from bench.images import Image, program
from bench.measure import host_preemptions
from bench.results import Measurement, Samples
from bench.rows import NOISY_ROUNDS, Row
from bench.systems import Systems

CONNECTIONS = 100
PAGE_SIZE = 1024
REDIS_REQUESTS = 75_000
WRK_SECONDS = 2


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class ServerRow(Row):
    image: Image
    # Takes the directory of the documents, and the number of the server's CPUs.
    recipe: Callable[[str, int], servers.Recipe]
    # Takes the port, the client's CPUs, and a factor for the length of the load.
    load: Callable[[int, Sequence[int], float], Load]


def _pinned(cpus: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


def _wrk(port: int, cpus: Sequence[int], scale: float) -> Load:
    options = [f"-t{len(cpus)}", f"-c{CONNECTIONS}", f"-d{math.ceil(WRK_SECONDS * scale)}s"]
    printed = run(*_pinned(cpus), "wrk", *options, f"http://{servers.LOOPBACK}:{port}/index.html").check().stdout
    found = re.search(r"(\d+) requests in .*Requests/sec: +([\d.]+)", printed, re.DOTALL)
    if not found or re.search("Socket errors|Non-2xx", printed):
        raise AssertionError(f"not every request was answered:\n{printed}")
    return Load(int(found[1]), int(found[1]) / float(found[2]))


def _redis_benchmark(port: int, cpus: Sequence[int], scale: float) -> Load:
    requests = max(10 * CONNECTIONS, round(REDIS_REQUESTS * scale))
    options = ["-p", str(port), "-c", str(CONNECTIONS), "-n", str(requests), "-r", "10000", "-t", "set,get"]
    printed = run(*_pinned(cpus), "redis-benchmark", *options, "--csv", timeout=600).check().stdout
    rates = [float(rate) for rate in re.findall(r'^"[GS]ET","([\d.]+)"', printed, re.MULTILINE)]
    if len(rates) != 2:
        raise AssertionError(f"redis-benchmark did not run both commands:\n{printed}")
    return Load(2 * requests, sum(requests / rate for rate in rates))


def _page(root: Path, _native: bool) -> None:
    (root / "data/index.html").write_text("x" * PAGE_SIZE)


SERVER_ROWS = (
    ServerRow(
        name="lighttpd",
        title="lighttpd, 1 KiB page",
        section="servers",
        target=0.9,
        image=Image("lighttpd", (program("lighttpd"), _page)),
        recipe=servers.lighttpd,
        load=_wrk,
        rounds=NOISY_ROUNDS,
    ),
    ServerRow(
        name="redis",
        title="Redis, SET and GET",
        section="servers",
        target=0.9,
        image=Image("redis", (program("redis-server"),)),
        recipe=lambda *_: servers.redis(),
        load=_redis_benchmark,
        rounds=NOISY_ROUNDS,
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
        _, unloaded_exits = self._serve(native=False, loads=0)
        for number in range(self._row.rounds):
            for native in (number % 2 == 0, number % 2 != 0):
                (load,), loaded_exits = self._serve(native=native, loads=1)
                (on_linux if native else in_libos).seconds.append(load.seconds / load.requests)
                if not native:
                    requests += load.requests
                    exits += loaded_exits - unloaded_exits
        self._systems.remove_files()
        return Measurement(self._row, on_linux, in_libos, max(0, exits) / requests)

    def _serve(self, *, native: bool, loads: int) -> tuple[list[Load], int]:
        """Also returns the exits of the whole run."""
        recipe = self._row.recipe(f"{self._systems.linux.root if native else ''}/data", len(self._server_cpus))
        command_line = [*_pinned(self._server_cpus), *recipe.command_line(native=native)]
        system = self._systems.linux if native else self._systems.libos
        with servers.serving(recipe, command_line, system.work) as server:
            results = [self._row.load(recipe.port, self._client_cpus, self._scale) for _ in range(loads)]
            without_server = host_preemptions()
        return results, 0 if native else server.exits() + host_preemptions() - without_server
