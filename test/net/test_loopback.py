"""Where the host's loopback meets the enclave's: under the defaults of debug and production, and at listed ports."""

import contextlib
import errno
import json
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import OCCLUM

PRODUCTION = {"metadata": {"debuggable": False}, "entry_points": ["/bin"]}
KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
REFUSED = f"no answer: {errno.ECONNREFUSED}"
V4, V6 = "127.0.0.1", "::1"

pytestmark = pytest.mark.parametrize("kind", KINDS)


def host_socket(kind, address):
    new = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, KINDS[kind])
    new.settimeout(60)
    return new


@pytest.fixture(scope="module")
def port():
    """A free one below the range from which the host picks, so that it stays free."""
    for candidate in range(20000 + os.getpid() % 10000, 32768):
        with contextlib.suppress(OSError), host_socket("tcp", V6) as tcp, host_socket("udp", V6) as udp:
            tcp.bind(("::", candidate))
            udp.bind(("::", candidate))
            return candidate
    pytest.fail("no port is free")


@pytest.fixture(scope="module")
def instances(cc, make_instance, port):
    program = cc(Path(__file__).with_name("local.c"), "-std=gnu23")

    def listing(accept_host, reach_host):
        return {"network": {"loopback": {"accept_host": accept_host, "reach_host": reach_host}}}

    return {
        "debug": make_instance(program),
        "production": make_instance(program, **PRODUCTION),
        "accepting": make_instance(program, **PRODUCTION, **listing([port], [])),
        "reaching": make_instance(program, **PRODUCTION, **listing([], [port])),
        "strict debug": make_instance(program, **listing([], [])),
    }


@contextlib.contextmanager
def sip_server(instance, kind, address, port, *options, env=None):
    """Gives the process, and the port that the SIP is told it has."""
    command = [OCCLUM, "run", *options, "/bin/local", "serve", kind, address, str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=instance.directory, env={**os.environ, **(env or {})}, **pipes) as process:
        try:
            yield process, int(process.stdout.readline())
        finally:
            process.kill()


def call_from_host(kind, address, port):
    with host_socket(kind, address) as client:
        try:
            client.connect((address, port))
            client.send(b"hello")
            return client.recv(100).decode()
        except ConnectionRefusedError:
            return REFUSED


def call_with_host_server(instance, action, kind, address, port, **options):
    """Runs a SIP that calls the port while a server of the host's has it. Also gives what that server has heard."""
    local = V6 if address in (V6, "::") else V4

    def serve():
        connection = server.accept()[0] if kind == "tcp" else server.dup()
        with connection:
            heard, sender = connection.recvfrom(100)
            connection.sendto(b"the host", sender) if sender else connection.send(b"the host")
            return heard

    with host_socket(kind, local) as server, ThreadPoolExecutor() as pool:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == "tcp")
        server.bind((local, port))
        if kind == "tcp":
            server.listen()
        heard = pool.submit(serve)
        result = instance.run("/bin/local", action, kind, address, str(port), **options).check()
        if "the host" not in result.stdout:
            call_from_host(kind, local, port)
        return result, heard.result()


@pytest.mark.parametrize(
    ("settings", "bound", "client", "shown"),
    [
        ("debug", "0.0.0.0", V4, V4),
        ("debug", V4, V4, V4),
        ("production", "0.0.0.0", V4, "192.0.0.8"),
        ("production", "::", V4, "::ffff:192.0.0.8"),
        ("production", "::", V6, "100::1"),
        ("production", V4, V4, REFUSED),
        ("production", "::ffff:127.0.0.1", V4, REFUSED),
        ("production", V6, V6, REFUSED),
        ("accepting", "0.0.0.0", V4, V4),
        ("accepting", V6, V6, V6),
        ("reaching", V4, V4, REFUSED),
    ],
)
def test_how_a_client_of_the_host_shows(instances, port, kind, settings, bound, client, shown):
    wanted = port if settings in ("accepting", "reaching") else 0
    with sip_server(instances[settings], kind, bound, wanted) as (_, given):
        assert call_from_host(kind, client, given) == shown


@pytest.mark.parametrize("address", [V4, V6, "0.0.0.0", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("settings", ["debug", "production", "accepting", "reaching"])
def test_whether_a_sip_reaches_a_server_of_the_host(instances, port, kind, settings, address):
    result, heard = call_with_host_server(instances[settings], "call", kind, address, port)
    expected = ("the host\n", b"secret") if settings in ("debug", "reaching") else (f"{REFUSED}\n", b"hello")
    assert (result.stdout, heard) == expected


@pytest.mark.parametrize("settings", ["production", "reaching"])
def test_a_sip_comes_before_the_host_at_the_same_port(instances, port, kind, settings):
    result, heard = call_with_host_server(instances[settings], "both", kind, V4, port)
    assert (result.stdout, heard) == (f"{port}\n{V4}\n", b"hello")


def test_a_host_that_fails_a_bind_cannot_stand_in(instances, port, kind):
    result, heard = call_with_host_server(instances["production"], "both", kind, "0.0.0.0", port)
    assert (result.stdout, heard) == (f"no server: {errno.EADDRINUSE}\n{REFUSED}\n", b"hello")


def test_a_host_cannot_choose_or_move_a_port(instances, port, kind, lying_host):
    instance = instances["production"]
    with sip_server(instance, kind, "0.0.0.0", 0, env=lying_host(f"getsockname-port={port}")) as (_, given):
        assert given >= 32768
    result = instance.run("/bin/local", "both", kind, "0.0.0.0", str(port), env=lying_host("getsockname-port=5432"))
    assert result.stdout == f"{port}\n{V4}\n"
    result = instance.run("/bin/local", "both", kind, "0.0.0.0", "0", env=lying_host("bind-taken"))
    assert result.stdout.startswith(f"no server: {errno.EADDRINUSE}\n")


def test_a_host_that_claims_another_local_address_passes_for_no_sip(instances, kind, lying_host):
    lie = lying_host("accept-unspecified" if kind == "tcp" else "recvmsg-unspecified")
    with sip_server(instances["production"], kind, "0.0.0.0", 0, env=lie) as (_, given):
        assert call_from_host(kind, V4, given) == "192.0.0.8"


def test_a_port_that_sips_may_reach_does_not_make_its_clients_local(instances, port, kind):
    with sip_server(instances["reaching"], kind, "0.0.0.0", 0) as (_, given), host_socket(kind, V4) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
        client.bind((V4, port))
        client.connect((V4, given))
        client.send(b"hello")
        assert client.recv(100) == b"192.0.0.8"


def used_ports(stats):
    return json.loads("{" + re.search(r"host loopback used: (.*)", stats)[1] + "}")["network"]["loopback"]


def test_stats_list_the_ports_to_grant(instances, port, kind):
    result, _ = call_with_host_server(instances["debug"], "call", kind, V4, port, options=["--stats"])
    assert used_ports(result.stderr) == {"accept_host": [], "reach_host": [port]}
    with sip_server(instances["debug"], kind, V4, 0, "--stats") as (process, given):
        call_from_host(kind, V4, given)
        process.terminate()
        assert used_ports(process.stderr.read()) == {"accept_host": [given], "reach_host": []}


@pytest.mark.parametrize(("action", "setting"), [("call", "reach_host"), ("both", "accept_host")])
def test_the_trace_names_the_setting(instances, port, kind, action, setting):
    result = instances["strict debug"].run("/bin/local", action, kind, V4, str(port), options=["--trace"])
    assert f"network.loopback.{setting}" in result.stderr
