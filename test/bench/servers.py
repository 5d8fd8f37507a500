"""The rows of lighttpd and Redis. The server has half of the CPUs, on either system, and its client has the others."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from support import Instance, run, servers, third_party

from bench.measure import Measurement, Samples
from bench.rows import Row

CONNECTIONS = 100
PAGE_SIZE = 1024
REDIS_REQUESTS = 150_000
WRK_SECONDS = 2


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class ServerRow(Row):
    # Takes the directory of the documents, and the number of the server's CPUs.
    recipe: Callable[[str, int], servers.Recipe]
    # Takes the port, and the client's CPUs.
    load: Callable[[int, Sequence[int]], Load]


def _pinned(cpus: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))]


def _wrk(port: int, cpus: Sequence[int]) -> Load:
    options = [f"-t{len(cpus)}", f"-c{CONNECTIONS}", f"-d{WRK_SECONDS}s"]
    printed = run(*_pinned(cpus), "wrk", *options, f"http://{servers.LOOPBACK}:{port}/index.html").check().stdout
    found = re.search(r"(\d+) requests in .*Requests/sec: +([\d.]+)", printed, re.DOTALL)
    if not found or re.search("Socket errors|Non-2xx", printed):
        raise AssertionError(f"not every request was answered:\n{printed}")
    return Load(int(found[1]), int(found[1]) / float(found[2]))


def _redis_benchmark(port: int, cpus: Sequence[int]) -> Load:
    options = ["-p", str(port), "-c", str(CONNECTIONS), "-n", str(REDIS_REQUESTS), "-r", "10000", "-t", "set,get"]
    printed = run(*_pinned(cpus), "redis-benchmark", *options, "--csv", timeout=600).check().stdout
    rates = [float(rate) for rate in re.findall(r'^"[GS]ET","([\d.]+)"', printed, re.MULTILINE)]
    if len(rates) != 2:
        raise AssertionError(f"redis-benchmark did not run both commands:\n{printed}")
    return Load(2 * REDIS_REQUESTS, sum(REDIS_REQUESTS / rate for rate in rates))


SERVER_ROWS = (
    ServerRow("lighttpd", "lighttpd, 1 KiB page", ("lighttpd",), 1, 0.9, recipe=servers.lighttpd, load=_wrk),
    ServerRow(
        "redis",
        "Redis, SET and GET",
        ("redis-server",),
        1,
        0.9,
        recipe=lambda *_: servers.redis(),
        load=_redis_benchmark,
    ),
)


class ServerBench:
    def __init__(self, row: ServerRow, directory: Path, cpus: tuple[int, ...]) -> None:
        self._row = row
        self._server_cpus = cpus[: max(1, len(cpus) // 2)]
        self._client_cpus = cpus[len(cpus) // 2 :]
        self._instance = Instance.new(directory, [third_party(row.command[0])])
        self._documents = self._instance.image / "usr/www"
        self._documents.mkdir(parents=True)
        (self._documents / "index.html").write_text("x" * PAGE_SIZE)
        self._instance.build()

    def measure(self, rounds: int) -> Measurement:
        on_linux, in_libos = Samples(self._server_cpus, []), Samples(self._server_cpus, [])
        requests = exits = 0
        _, unloaded = self._serve(native=False, loads=0)
        for number in range(rounds):
            for native in (number % 2 == 0, number % 2 != 0):
                (load,), server = self._serve(native=native, loads=1)
                (on_linux if native else in_libos).seconds.append(load.seconds / load.requests)
                if not native:
                    requests += load.requests
                    exits += server.exits() - unloaded.exits()
        shutil.rmtree(self._instance.directory)
        return Measurement(self._row, on_linux, in_libos, max(0, exits) / requests)

    def _serve(self, *, native: bool, loads: int) -> tuple[list[Load], servers.Server]:
        recipe = self._row.recipe(str(self._documents) if native else "/usr/www", len(self._server_cpus))
        command_line = [*_pinned(self._server_cpus), *recipe.command_line(native=native)]
        with servers.serving(recipe, command_line, self._instance.directory) as server:
            return [self._row.load(recipe.port, self._client_cpus) for _ in range(loads)], server
