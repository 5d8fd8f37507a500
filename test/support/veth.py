"""Two network namespaces joined by a veth pair, for AF_XDP. They go when the block ends, or this process does."""

import contextlib
import ctypes
import os
import socket
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support.tools import run

INTERFACE = "veth"
_AF_XDP, _SYS_BPF, _CLONE_NEWNET = 44, 321, 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Side:
    """A namespace, which lives as long as that process."""

    pid: int
    # From the ranges for documentation.
    v4: str
    v6: str

    @property
    def prefix(self) -> list[str]:
        """What to put before a command."""
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def ip(self, command: str) -> str:
        return run(*self.prefix, "ip", *command.split()).check().stdout

    def socket(self, family: int, kind: int = socket.SOCK_DGRAM, protocol: int = 0) -> socket.socket:
        def enter_and_open() -> socket.socket:
            with Path(f"/proc/{self.pid}/ns/net").open("rb") as namespace:
                if _LIBC.setns(namespace.fileno(), _CLONE_NEWNET) != 0:
                    raise OSError(ctypes.get_errno(), "setns")
            return socket.socket(family, kind, protocol)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_open).result()


def why_there_is_no_xdp() -> str:
    """Empty if this process can have it. The product is not asked, so that its faults do not pass for the machine's."""
    attempt = run("unshare", "--net", "ip", "link", "add", "type", "veth")
    if attempt.returncode != 0:
        return f"cannot make a network namespace with a veth pair, which takes root: {attempt.stderr.strip()}"
    try:
        socket.socket(_AF_XDP, socket.SOCK_RAW).close()
    except OSError as error:
        return f"cannot open an AF_XDP socket: {error}"
    socket_map = (ctypes.c_uint32 * 4)(17, 4, 4, 1)
    if (fd := _LIBC.syscall(_SYS_BPF, 0, socket_map, ctypes.sizeof(socket_map))) < 0:
        return f"cannot make a BPF map: {os.strerror(ctypes.get_errno())}"
    os.close(fd)
    return ""


@contextlib.contextmanager
def _namespace(number: int) -> Iterator[Side]:
    # Or else IPv6 could not find neighbours for the first second.
    command = ["unshare", "--net", "sh", "-c", "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline()
        try:
            yield Side(holder.pid, f"198.51.100.{number}", f"2001:db8::{number}")
        finally:
            holder.kill()


@contextlib.contextmanager
def linked(queues: int = 1, mtu: int = 1500) -> Iterator[tuple[Side, Side]]:
    """The server's side, and its peer's."""
    with _namespace(1) as near, _namespace(2) as far:
        each = f"{INTERFACE} numrxqueues {queues} numtxqueues {queues} mtu {mtu}"
        near.ip(f"link add {each} type veth peer name {each} netns {far.pid}")
        for side in (near, far):
            side.ip("link set lo up")
            side.ip(f"address add dev {INTERFACE} {side.v4}/24")
            side.ip(f"address add dev {INTERFACE} {side.v6}/64 nodad")
            side.ip(f"link set {INTERFACE} up")
        yield near, far
