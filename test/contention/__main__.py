"""Runs each workload on two virtual CPUs of a counting image, and prints what would limit it on 64."""

import argparse
import shutil
import socketserver
import tempfile
import threading
from pathlib import Path

from support import OCCLUM, Instance, Result, compile_c, run
from support.tools import ENCLAVE, OCCLUM_VERIFY, ROOT

from contention.model import CPUS, Lock, limit, parse_locks, speed_up

# How many batches of 100 operations each copy makes.
BATCHES = {
    "pipe": 4000,
    "poll": 2000,
    "tcp": 3000,
    "host-tcp": 30,
    "wake": 1000,
    "spawn": 200,
    "open": 5000,
    "read": 30000,
    "write": 4000,
    "threads-pipe": 4000,
    "threads-wake": 1000,
}
# A lock that is taken less often than this in an operation belongs to starting, to ticks or to timing the batches.
RARE = 0.05


class Echo(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        while data := self.request.recv(64):
            self.request.sendall(data)


class Subject:
    """An instance with the workloads, under a copy of the command that finds `enclave` beside itself."""

    def __init__(self, directory: Path, enclave: Path, programs: list[Path]) -> None:
        self._command = directory / "bin/occlum"
        self._command.parent.mkdir(parents=True)
        shutil.copy(OCCLUM, self._command)
        self._command.with_name("occlum-verify").symlink_to(OCCLUM_VERIFY)
        (directory / "lib/occlum").mkdir(parents=True)
        shutil.copy(enclave, directory / "lib/occlum/enclave")
        self._directory = Instance.new(directory / "instance", programs).directory
        run(self._command, "build", cwd=self._directory).check()

    def run(self, copies: int, case: str, port: int) -> Result:
        arguments = map(str, [copies, BATCHES[case], case, port])
        return run(self._command, "run", "/bin/workloads", *arguments, cwd=self._directory, timeout=300).check()


def describe(lock: Lock) -> str:
    return f"`{lock.site}` {lock.takes:.3g} of {lock.held / lock.takes:.0f} ns"


def main() -> None:
    parser = argparse.ArgumentParser(prog="contention", description=__doc__)
    parser.add_argument("image", type=Path, help="an enclave image that was built with the feature `contention`")
    parser.add_argument("cases", nargs="*", metavar="case", help=f"some of: {', '.join(BATCHES)}")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(BATCHES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")

    with tempfile.TemporaryDirectory() as name, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        directory, port = Path(name), server.server_address[1]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sources = [Path(__file__).with_name("workloads.c"), ROOT / "test/bench/workloads/empty.c"]
        programs = [compile_c(source, directory / source.stem) for source in sources]
        plain = Subject(directory / "plain", ENCLAVE, programs)
        counting = Subject(directory / "counting", options.image, programs)

        print(f"| Case | On one CPU | Limit, a second | Speed-up on {CPUS} | Shared: takes in an operation |")
        print("|---|--:|--:|--:|---|")
        for case in options.cases or BATCHES:
            alone = int(plain.run(1, case, port).stdout.split()[1])
            counted = counting.run(2, case, port)
            locks = parse_locks(counted.stderr, int(counted.stdout.split()[0]))
            if not locks:
                parser.error(f"{options.image} counts nothing; build it as `make contention` does")
            locks = [lock for lock in locks if lock.takes >= RARE]
            most = f"{limit(locks) / 1e6:.2f} M" if locks else "none"
            shared = "; ".join(map(describe, locks))
            print(f"| {case} | {alone:,} ns | {most} | {speed_up(locks, alone):.1f} | {shared} |", flush=True)


if __name__ == "__main__":
    main()
