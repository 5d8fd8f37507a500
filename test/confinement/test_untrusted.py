"""`occlum run --untrusted`: someone else's instance gets only what the flags grant."""

import socket
from pathlib import Path

import pytest
from support import Instance, third_party
from support.confinement import HAS_LANDLOCK

pytestmark = [pytest.mark.simulator_only, pytest.mark.skipif(not HAS_LANDLOCK, reason="this kernel has no Landlock")]

REFUSED = "Permission denied\n"


@pytest.fixture(scope="module")
def greedy(make_instance, cc):
    return make_instance(
        third_party("busybox"),
        cc(Path(__file__).with_name("reach.c")),
        env={"default": [], "untrusted": ["SECRET", "GIVEN"]},
    )


@pytest.fixture
def mounting(tmp_path):
    for name in ("in", "out"):
        (tmp_path / "my data" / name).mkdir(parents=True)
    (tmp_path / "my data/in/file").write_text("read")
    mounts = [
        {"target": "/in", "type": "hostfs", "source": "../my data/in", "options": {"read_only": True}},
        {"target": "/out", "type": "hostfs", "source": "results"},
    ]
    instance = Instance.new(tmp_path / "app", [third_party("busybox")], {"mount": mounts})
    (instance.directory / "results").symlink_to("../my data/out")
    return instance.build()


def untrusted(instance, *command, flags=(), **options):
    return instance.run(*command, options=["--untrusted", *flags], **options)


def test_each_mount_needs_a_grant_for_where_it_really_leads(mounting, tmp_path):
    data = (tmp_path / "my data").resolve()

    def copy(*grants):
        flags = [word for grant in grants for word in ("--allow-mount", grant)]
        return untrusted(mounting, "/bin/busybox", "cp", "/in/file", "/out", flags=flags)

    for grants, advice in [
        ((), f"asks to read '{data}/in'; to grant that, pass --allow-mount '{data}/in':ro"),
        ((f"{data}:ro",), f"asks to change '{data}/out'"),
        ((f"{data}/in", "."), f"asks to change '{data}/out'"),
        (("absent",), "--allow-mount is wrong: cannot find absent"),
    ]:
        refused = copy(*grants)
        assert (refused.returncode, advice in refused.stderr) == (125, True), refused
    assert not (data / "out/file").exists()
    copy(f"{data}/in:ro", f"{data}/out").check()
    assert (data / "out/file").read_text() == "read"

    printed = mounting.occlum("print", "grants").check().stdout
    assert f"It reads '{data}/in', at /in:\n  --allow-mount '{data}/in':ro\n" in printed
    assert f"It reads and changes '{data}/out', at /out:\n  --allow-mount '{data}/out'\n" in printed
    assert mounting.occlum("print", "grants", "--config", "build/config").check().stdout == printed


@pytest.mark.parametrize("link", ["run/volume", "run/volume.log", "run/service.log", "build/checked"])
def test_a_link_cannot_lead_the_host_to_the_operators_file(make_instance, tmp_path, link):
    instance, victim = make_instance(), tmp_path / "victim"
    victim.touch()
    (instance.directory / "run").mkdir(exist_ok=True)
    (instance.directory / link).unlink(missing_ok=True)
    (instance.directory / link).symlink_to(victim)
    for command in (["run", "--untrusted", "/bin/any"], ["start", "--untrusted"]):
        assert f"{link} is a symbolic link, which --untrusted does not follow" in instance.occlum(*command).stderr
    assert victim.read_bytes() == b""


def test_it_gets_only_the_variables_that_are_passed_by_flag(greedy):
    secret, show = {"SECRET": "it"}, ["/bin/busybox", "env"]
    assert "SECRET=it" in greedy.run(*show, env=secret).check().stdout
    assert untrusted(greedy, *show, flags=["-e", "GIVEN=1"], env=secret).check().stdout == "GIVEN=1\n"
    greedy.occlum("start", "--untrusted", env=secret).check()
    try:
        assert greedy.occlum("exec", *show, env=secret).check().stdout == ""
    finally:
        greedy.occlum("stop").check()


def test_it_learns_of_name_servers_only_if_it_may_connect(greedy, tmp_path):
    (tmp_path / "resolv.conf").write_text("nameserver 192.0.2.53\n")
    show, env = ["/bin/busybox", "cat", "/etc/resolv.conf"], {"OCCLUM_RESOLV_CONF": str(tmp_path / "resolv.conf")}
    assert "192.0.2.53" not in untrusted(greedy, *show, env=env).check().stdout
    assert "192.0.2.53" in untrusted(greedy, *show, flags=["--allow-connect", "127.0.0.1:9"], env=env).check().stdout


@pytest.mark.usefixtures("io_path")
@pytest.mark.parametrize(("how", "kind"), [("connect", socket.SOCK_STREAM), ("send", socket.SOCK_DGRAM)])
def test_it_reaches_only_granted_peers(greedy, how, kind):
    with socket.socket(type=kind) as peer:
        peer.bind(("127.0.0.1", 0))
        peer.setblocking(False)
        port = peer.getsockname()[1]
        take = (lambda: peer.accept()[0].close()) if how == "connect" else lambda: peer.recv(1)
        if how == "connect":
            peer.listen()

        def reach(*flags):
            return untrusted(greedy, "/bin/reach", how, "127.0.0.1", str(port), flags=flags).check()

        assert "pass --allow-listen or --allow-connect" in reach().stderr
        for grant in (f"127.0.0.1:{port + 1}", f"127.0.0.2:{port}"):
            assert f"pass --allow-connect 127.0.0.1:{port}" in reach("--allow-connect", grant).stderr
        with pytest.raises(BlockingIOError):
            take()
        assert reach("--allow-connect", f"127.0.0.0/8:1,{port}").stdout == "done\n"
        take()


def test_it_listens_only_at_granted_ports(greedy):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def listen(at, *flags):
        return untrusted(greedy, "/bin/reach", "listen", "127.0.0.1", str(at), flags=flags).check()

    assert listen(port, "--allow-listen", str(port)).stdout == "done\n"
    for flags in (["--allow-listen", str(port + 1)], ["--allow-connect", "127.0.0.1"]):
        refused = listen(port, *flags)
        assert (refused.stdout, f"pass --allow-listen {port}" in refused.stderr) == (REFUSED, True)
        assert listen(0, *flags).stdout == REFUSED


def test_the_sandbox_cannot_be_turned_off_or_gone_around(greedy):
    unconfined = untrusted(greedy, "/bin/busybox", "true", flags=["--stats"], env={"OCCLUM_CONFINE": "off"})
    assert "confinement: Landlock, seccomp, checked calls" in unconfined.check().stderr
    for words, advice in [
        (["run", "--untrusted", "--crash-report", "/bin/busybox"], "a debugger would work for the instance"),
        (["gdb", "--untrusted", "/bin/busybox"], "a debugger would work for the instance"),
        (["run", "--untrusted", "--xdp", "lo", "/bin/busybox"], "cannot be used with"),
        (["run", "--allow-listen", "80", "/bin/busybox"], "--untrusted"),
        (["run", "--untrusted", "--allow-connect", "example.org", "/bin/busybox"], "not a name"),
    ]:
        refused = greedy.occlum(*words)
        assert (refused.returncode != 0, advice in refused.stderr) == (True, True), refused
