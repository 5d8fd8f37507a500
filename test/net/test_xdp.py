"""UDP over AF_XDP behaves as UDP on Linux does. Each conversation is also had with the native server."""

import contextlib
import random
import re
import socket
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import OCCLUM, run, veth
from support.host_process import falls_asleep
from support.veth import INTERFACE

SOURCE = Path(__file__).with_name("udp_echo.c")
PORT = 7000
XDP = ["--xdp", INTERFACE]
V4, V6 = socket.AF_INET, socket.AF_INET6
EACH_FAMILY = pytest.mark.parametrize("family", [V4, V6], ids=["v4", "v6"])


@pytest.fixture(scope="module", autouse=True)
def _has_xdp():
    if reason := veth.why_there_is_no_xdp():
        pytest.skip(reason)


@pytest.fixture(scope="module")
def echo(cc, make_instance):
    udp = cc(SOURCE.parent / "programs/udp.c", "-O2", "-DTHROUGH_HOST")
    return make_instance(cc(SOURCE, "-O2"), udp), cc(SOURCE, "-O2", native=True)


@pytest.fixture
def link(request):
    with veth.linked(**getattr(request, "param", {})) as sides:
        yield sides


@dataclass
class Server:
    process: subprocess.Popen
    is_native: bool
    stats: str = ""

    def finish(self, status=0):
        self.stats = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == status, self.stats

    def carried(self, received=0, sent=0):
        """Whether at least so many datagrams took the fast path, and none was dropped."""
        found = re.search(r"AF_XDP: (\d+) received, (\d+) sent, 0 dropped", self.stats)
        return self.is_native or (found and int(found[1]) >= received and int(found[2]) >= sent)


@pytest.fixture(params=["linux", "xdp", "xdp-exits", "xdp-thread"])
def serve(request, echo, link):
    """serve(address) starts the server on the near side."""
    instance, native = echo
    is_native = request.param == "linux"
    start = [native] if is_native else [OCCLUM, "run", "--stats", *XDP, "/bin/udp_echo"]
    with contextlib.ExitStack() as stack:

        def serve(address="::"):
            command = [
                "env",
                f"OCCLUM_IO={request.param[4:] * (not is_native)}",
                *link[0].prefix,
                *start,
                address,
                str(PORT),
            ]
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = stack.enter_context(subprocess.Popen(command, cwd=instance.directory, text=True, **pipes))
            stack.callback(process.kill)
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            return Server(process, is_native)

        yield serve


ONLY_XDP = pytest.mark.parametrize("serve", ["xdp"], indirect=True)


@pytest.fixture
def call(link):
    """call(family) gives a socket on the far side that is connected to the server."""
    near, far = link
    with contextlib.ExitStack() as stack:

        def call(family, address=None, warm=True):
            client = stack.enter_context(far.socket(family))
            client.settimeout(30)
            client.setsockopt(socket.SOL_SOCKET, 33, 32 << 20)  # SO_RCVBUFFORCE
            client.connect((address or (near.v4 if family == V4 else near.v6), PORT))
            for _ in range(20 * warm):
                assert ask(client, b"e") == b"e"
            return client

        yield call


def ask(client, request):
    client.send(request)
    return client.recv(1 << 16)


@EACH_FAMILY
@pytest.mark.parametrize("link", [{}, {"mtu": 1280}, {"mtu": 9000}], ids=["1500", "1280", "jumbo"], indirect=True)
def test_every_size_comes_back_in_a_frame_or_through_the_host(serve, call, family, request):
    # A veth pair runs no such program in its driver if a packet can be larger than a page.
    mode = "in generic mode" if "jumbo" in request.node.name else "in the driver"
    server, client, generator = serve(), call(family), random.Random(1)
    sizes = [*range(40), *range(1220, 1260), *range(1440, 1490), *range(1720, 1760), *range(1980, 2020), 9000, 65000]
    for size in sizes:
        datagram = (b"e" + generator.randbytes(size))[:size]
        assert ask(client, datagram) == datagram
    client.send(b"q")
    server.finish()
    assert server.carried(received=60, sent=40), server.stats
    assert server.is_native or mode in server.stats


def ask_with_fields(client, request):
    """The answer, and its hop limit and class."""
    level = socket.IPPROTO_IP if client.family == V4 else socket.IPPROTO_IPV6
    for option in (
        (12, socket.IP_RECVTOS) if client.family == V4 else (socket.IPV6_RECVHOPLIMIT, socket.IPV6_RECVTCLASS)
    ):
        client.setsockopt(level, option, 1)
    client.send(request)
    answer, messages, _, _ = client.recvmsg(2048, 256)
    return answer, *(body[0] for _, _, body in messages)


@EACH_FAMILY
def test_options_and_control_messages_reach_the_headers_and_come_from_them(link, serve, call, family):
    near = link[0]
    second = "198.51.100.77" if family == V4 else "2001:db8::77"
    near.ip(f"address add dev {INTERFACE} {second} {'nodad preferred_lft 0' * (family == V6)}")
    index = struct.pack("i", int(near.ip(f"link show {INTERFACE}").split(":")[0])).hex()
    server, client = serve(), call(family)
    other = call(family, second, warm=False)
    for option, value in zip(
        (socket.IP_TTL, socket.IP_TOS) if family == V4 else (socket.IPV6_UNICAST_HOPS, socket.IPV6_TCLASS),
        (9, 0xB9),
        strict=True,
    ):
        other.setsockopt(socket.IPPROTO_IP if family == V4 else socket.IPPROTO_IPV6, option, value)
    for _ in range(20):
        assert ask_with_fields(other, b"m") == (b"m", 9, 0xB9)
    assert ask_with_fields(client, b"e") == (b"e", 64, 0)
    assert ask_with_fields(client, b"o") == (b"o", 11, 0x28)

    own = socket.inet_pton(family, near.v4 if family == V4 else near.v6).hex()
    expected = {
        V4: f"1/29= 41/50={'ffff':0>24}{own}{index} 0/8={index}{own}{own} 0/2=40000000 0/1=00 ",
        V6: f"1/29= 41/50={own}{index} 41/52=40000000 41/67=00000000 ",
    }
    assert ask(client, b"d").decode() == expected[family]
    client.send(b"q")
    server.finish()
    assert server.carried(received=44, sent=25), server.stats


@EACH_FAMILY
def test_datagrams_keep_their_order_across_the_two_paths(serve, call, family):
    server, client = serve(), call(family)
    for _ in range(3):
        client.send(b"b")
        assert [struct.unpack_from("i", client.recv(4096))[0] for _ in range(150)] == list(range(150))
    client.send(b"q")
    server.finish()
    assert server.carried(sent=20), server.stats


def test_what_is_sent_just_before_the_end_arrives_even_if_it_is_more_than_the_frames(serve, call):
    server, client = serve(), call(V4)
    client.send(b"f")
    server.finish()
    assert [client.recv(10) for _ in range(5000)] == [b"f"] * 5000
    assert server.carried(sent=2000), server.stats


def test_a_connected_socket_hears_only_its_peer_and_that_peer_s_refusal(serve, call):
    server, client, stranger = serve(), call(V4), call(V4)
    assert ask(client, b"c") == b"c"
    stranger.send(b"q")
    assert ask(client, b"e") == b"e"
    # From now on the client's kernel has no socket for the server's datagrams.
    server_address = client.getpeername()
    client.connect((server_address[0], PORT + 1))
    client.sendto(b"e", server_address)
    server.finish(3)
    assert "Connection refused" in server.stats


@pytest.mark.parametrize("address", ["0.0.0.0", "198.51.100.1"])
def test_the_host_keeps_what_the_socket_is_not_bound_to(link, serve, call, address):
    link[0].ip(f"address add dev {INTERFACE} 198.51.100.77")
    server, client = serve(address), call(V4)
    with pytest.raises(ConnectionRefusedError):
        call(V6)
    if address != "0.0.0.0":
        with link[0].socket(V4) as neighbour:
            neighbour.settimeout(30)
            neighbour.bind(("198.51.100.77", PORT))
            call(V4, "198.51.100.77", warm=False).send(b"for the host")
            assert neighbour.recv(100) == b"for the host"
    client.send(b"q")
    server.finish()
    assert server.carried(received=20, sent=10), server.stats


@pytest.mark.parametrize("letter", [b"x", b"l"], ids=["closed", "bound to another device"])
def test_a_port_goes_back_to_the_host(serve, call, letter):
    server, client = serve(), call(V4)
    client.send(letter)
    assert server.process.stdout.readline() == "done\n"
    # The host closes its socket with the next batch of operations.
    assert falls_asleep(server.process.pid)
    with pytest.raises(ConnectionRefusedError):
        ask(client, b"e")


@EACH_FAMILY
def test_a_peer_behind_a_router_and_an_address_that_comes_later_are_served(link, serve, call, family):
    near, far = link
    remote, later, gateway = (
        ("203.0.113.5", "198.51.100.9", far.v4) if family == V4 else ("3fff::5", "2001:db8::9", far.v6)
    )
    far.ip(f"address add dev lo {remote}")
    near.ip(f"route add {remote} via {gateway} mtu 1300")
    server = serve()
    near.ip(f"address add dev {INTERFACE} {later} {'nodad preferred_lft 0' * (family == V6)}")
    assert ask(call(family, later, warm=False), b"m") == b"m"
    with far.socket(family) as client, far.socket(socket.AF_PACKET, protocol=socket.htons(3)) as wire:
        client.settimeout(30)
        client.bind((remote, 0))
        client.connect((near.v4 if family == V4 else near.v6, PORT))
        for request in [b"e"] * 20 + [b"e" * 1400]:
            assert ask(client, request) == request
        client.send(b"q")
        server.finish()
        wire.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                packet, (_, _, direction, *_) = wire.recvfrom(2048)
                assert direction == socket.PACKET_OUTGOING or len(packet) <= 1300
    assert server.carried(received=20, sent=10), server.stats


@pytest.mark.parametrize("link", [{"queues": 4}], indirect=True)
def test_four_queues_serve_many_flows(serve, call):
    server = serve()
    clients = [call(family) for family in (V4, V6) for _ in range(16)]
    for number in range(50):
        for client in clients:
            client.send(b"e%d" % number)
        assert {client.recv(100) for client in clients} == {b"e%d" % number}
    clients[0].send(b"q")
    server.finish()
    assert server.carried(received=2240, sent=1500), server.stats
    assert server.is_native or f"AF_XDP on {INTERFACE}:4, in the driver" in server.stats


@ONLY_XDP
def test_an_idle_instance_uses_no_cpu_and_a_killed_one_leaves_nothing_attached(link, serve, call):
    server, client = serve(), call(V4)
    client.send(b"s")
    assert "xdp" in link[0].ip(f"link show {INTERFACE}")
    assert falls_asleep(server.process.pid)
    server.process.kill()
    server.process.wait()
    assert "xdp" not in link[0].ip(f"link show {INTERFACE}")
    with pytest.raises(ConnectionRefusedError):
        ask(client, b"e")
    serve()
    call(V6)


def test_the_suite_s_udp_program_passes_on_an_interface_with_xdp(echo, link):
    result = run(*link[0].prefix, OCCLUM, "run", "--stats", *XDP, "/bin/udp", cwd=echo[0].directory).check()
    assert "AF_XDP: " in result.stderr


WITHOUT = {"raw": "-net_raw", "bpf": "-bpf,-sys_admin", "lock": "-ipc_lock"}


@pytest.mark.parametrize(
    ("wish", "change", "complaint"),
    [
        ("eth9", "", 'there is no interface "eth9"'),
        ("lo", "", "lo is not an Ethernet interface"),
        (f"{INTERFACE}:2", "", f"ask for {INTERFACE}:1"),
        (INTERFACE, f"link set {INTERFACE} down", f"ip link set {INTERFACE} up"),
        (INTERFACE, f"address flush {INTERFACE}", "has no address"),
        (INTERFACE, "raw", "cannot open an AF_XDP socket"),
        (INTERFACE, "bpf", "CAP_BPF"),
        (INTERFACE, "lock", "raise `ulimit -l` by 6144"),
    ],
)
def test_the_doctor_and_a_run_say_what_is_missing(echo, link, wish, change, complaint):
    prefix = link[0].prefix
    if change in WITHOUT:
        prefix += ["prlimit", "--memlock=1000000", "setpriv", f"--bounding-set={WITHOUT[change]}"]
    elif change:
        link[0].ip(change)
    doctor = run(*prefix, OCCLUM, "doctor", "--xdp", wish)
    assert doctor.returncode == 1 and complaint in doctor.stdout and "--xdp` cannot work" in doctor.stdout
    result = run(*prefix, OCCLUM, "run", "--xdp", wish, "/bin/udp", cwd=echo[0].directory)
    assert result.returncode == 125 and complaint in result.stderr, result.stderr


@ONLY_XDP
def test_the_doctor_attaches_nothing_and_sees_what_is_attached(link, serve):
    doctor = [*link[0].prefix, OCCLUM, "doctor", *XDP]
    assert "will serve 198.51.100.1, 2001:db8::1" in run(*doctor).check().stdout
    serve()
    assert "has an XDP program already" in run(*doctor).stdout


@pytest.mark.parametrize("wish", ["", ":1", "eth0:", "eth0:0", "eth0:17", "a-name-that-is-too-long"])
def test_a_malformed_interface_is_refused(wish):
    result = run(OCCLUM, "doctor", "--xdp", wish)
    assert result.returncode == 2 and "expected" in result.stderr
