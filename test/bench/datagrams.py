"""The rows of UDP over a veth pair, for which the LibOS uses AF_XDP. The program under test has half of the CPUs, on
either system, and its peer in the other namespace has the rest."""

import contextlib
import functools
import json
import math
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from support import OCCLUM, run, servers, veth

from bench.images import MIB, WORKLOADS, Image, installed
from bench.measure import host_preemptions
from bench.packages import LIBRARIES, on_linux, packaged
from bench.results import Measurement, Samples
from bench.rows import Row
from bench.servers import pinned
from bench.systems import TIMEOUT, System, Systems

PORT = 5201
SECONDS = 2
DOWNLOAD_MIB = 256


@dataclass(frozen=True)
class Sample:
    seconds: float
    operations: int
    exits: int


@dataclass(frozen=True)
class Stage:
    """One system's place at the near end of the link."""

    system: System
    near: veth.Side
    far: veth.Side
    cpus: tuple[int, ...]
    peer_cpus: tuple[int, ...]
    # The start of a command line, up to a program's path in the image.
    launch: tuple[str, ...]
    root: str
    scale: float

    def command_line(self, program: str, *arguments: str) -> list[str]:
        return [*self.near.prefix, *pinned(self.cpus), *self.launch, f"{self.root}/bin/{program}", *arguments]

    def peer(self, package: str, path: str, *arguments: str) -> list[str]:
        return [*self.far.prefix, *pinned(self.peer_cpus), *on_linux(package, path), *arguments]

    @property
    def seconds(self) -> int:
        return math.ceil(SECONDS * self.scale)


@dataclass(frozen=True, kw_only=True)
class LinkRow(Row):
    image: Image
    sample: Callable[[Stage], Sample]


def _exits(output: str) -> int:
    """Also checks that a run of the LibOS has used the fast path."""
    found = re.search(r"^occlum: exits: (\d+)$", output, re.MULTILINE)
    if found and not re.search(r"AF_XDP: [1-9]\d+ received", output):
        raise AssertionError(f"the datagrams did not come by AF_XDP:\n{output}")
    return int(found[1]) if found else 0


@contextlib.contextmanager
def _listening(side: veth.Side, command_line: Sequence[str], directory: Path) -> Iterator[servers.Server]:
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command_line, cwd=directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        server, deadline = servers.Server(process.pid, PORT), time.monotonic() + TIMEOUT
        try:
            while not run(*side.prefix, "ss", "-Hltun", f"sport = {PORT}").check().stdout:
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise AssertionError(f"the server did not start:\n{log.read()}")
                time.sleep(0.05)
            yield server
            process.terminate()
            process.wait(TIMEOUT)
        finally:
            process.kill()
            log.seek(0)
            server.output = log.read()


def _cpu_time(pid: int) -> float:
    """Of all its threads. This is the clock that `clock_getcpuclockid` gives."""
    return time.clock_gettime(~pid << 3 | 2)


def _iperf3(size: int, stage: Stage) -> Sample:
    options = f"-c {stage.near.v4} -p {PORT} --udp --bitrate 0 --length {size} --time {stage.seconds} --json"
    with _listening(stage.near, stage.command_line("iperf3", "-s", "-p", str(PORT)), stage.system.work) as server:
        before = _cpu_time(server.pid)
        printed = run(*stage.peer("iperf3", "usr/bin/iperf3", *options.split()), timeout=TIMEOUT).check().stdout
        seconds, without_server = _cpu_time(server.pid) - before, host_preemptions()
    received = json.loads(printed)["end"].get("sum_received", {}).get("bytes", 0) // size
    if not received:
        raise AssertionError(f"iperf3 received nothing:\n{printed}")
    return Sample(seconds, received, _exits(server.output) + host_preemptions() - without_server)


def _memcached(stage: Stage) -> Sample:
    command_line = stage.command_line("memcached", *f"-u root -t {len(stage.cpus)} -p {PORT} -U {PORT}".split())
    options = f"-s {stage.near.v4}:{PORT} --udp -T {len(stage.peer_cpus)} -c 32 -t {stage.seconds}s"
    client = stage.peer("libmemcached-tools", "usr/bin/memcaslap", *options.split())
    with tempfile.TemporaryDirectory() as name, _listening(stage.near, command_line, stage.system.work) as server:
        library = f"{name}/own_ports.so"
        run("gcc", "-shared", "-fPIC", WORKLOADS / "own_ports.c", "-o", library).check()
        printed = run(*client, env={"LD_PRELOAD": library}, timeout=TIMEOUT).check().stdout
        without_server = host_preemptions()
    found = re.search(r"packet_drop: 0\nudp_timeout: 0\n.*Run time: ([\d.]+)s Ops: ([1-9]\d*)", printed, re.DOTALL)
    if not found:
        raise AssertionError(f"not every request was answered:\n{printed}")
    return Sample(float(found[1]), int(found[2]), _exits(server.output) + host_preemptions() - without_server)


def _quic(stage: Stage) -> Sample:
    mib = math.ceil(DOWNLOAD_MIB * stage.scale)
    with tempfile.TemporaryDirectory() as name:
        site, address = Path(name), stage.far.v4
        with (site / "large").open("wb") as file:
            file.truncate(mib * MIB)
        certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=peer -keyout key -out crt"
        run("openssl", *certificate.split(), cwd=site).check()
        server = stage.peer("ngtcp2-server", "usr/sbin/gtlsserver", "-q", address, str(PORT), "key", "crt")
        options = f"-q --exit-on-all-streams-close --download=. {address} {PORT} https://{address}/large"
        with _listening(stage.far, server, site):
            start, before = time.perf_counter(), host_preemptions()
            ended = run(
                *stage.command_line("gtlsclient", *options.split()), cwd=stage.system.work, timeout=TIMEOUT
            ).check()
            seconds, preemptions = time.perf_counter() - start, host_preemptions() - before
    if int(stage.system.run(stage.system.command_line(["bin/stat", "-c%s", "large"])).stdout) != mib * MIB:
        raise AssertionError(f"the download is not whole:\n{ended.stderr}")
    return Sample(seconds, mib, _exits(ended.stderr) + preemptions)


_IPERF3 = Image("iperf3", (packaged("iperf3", "usr/bin/iperf3"),))

LINK_ROWS = (
    *(
        LinkRow(
            name=f"iperf3-{size}",
            title=f"iperf3's UDP receiver, CPU time, {size:,} bytes",
            section="xdp",
            target=1.15,
            rounds=3,
            image=_IPERF3,
            sample=functools.partial(_iperf3, size),
        )
        for size in (64, 512, 1460)
    ),
    LinkRow(
        name="memcached",
        title="memcached over UDP",
        section="xdp",
        target=1.1,
        image=Image("memcached", (packaged("memcached", "usr/bin/memcached"),)),
        sample=_memcached,
    ),
    LinkRow(
        name="quic",
        title="download over QUIC",
        section="xdp",
        target=0.87,
        moves_mib=True,
        rounds=3,
        image=Image("quic", (packaged("ngtcp2-client", "usr/bin/gtlsclient"), installed("/usr/bin/stat"))),
        sample=_quic,
    ),
)


def measure_link(row: LinkRow, systems: Systems, cpus: tuple[int, ...], scale: float) -> Measurement:
    """Each sample has a new link. The systems swap places each round."""
    own, peers, root = cpus[: max(1, len(cpus) // 2)], cpus[len(cpus) // 2 :], systems.linux.root
    sides = (
        (systems.linux, ("env", f"LD_LIBRARY_PATH={root / LIBRARIES}"), str(root)),
        (systems.libos, (str(OCCLUM), "run", "--stats", "--xdp", veth.INTERFACE), ""),
    )
    samples: dict[System, list[Sample]] = {system: [] for system, _, _ in sides}
    for number in range(row.rounds):
        for system, launch, image_root in reversed(sides) if number % 2 else sides:
            system.remove_files()
            with veth.linked() as (near, far):
                samples[system].append(row.sample(Stage(system, near, far, own, peers, launch, image_root, scale)))
    on_linux, in_libos = (Samples(own, [it.seconds / it.operations for it in taken]) for taken in samples.values())
    exits = sum(it.exits for it in samples[systems.libos]) / sum(it.operations for it in samples[systems.libos])
    return Measurement(row, on_linux, in_libos, exits)
