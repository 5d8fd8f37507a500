"""Each demo runs as a user would run it. The scripts check their own claims; these tests check that they got there."""

import os
import re

import pytest
from support import ROOT, run
from support.trees import run_in


@pytest.fixture
def demo(tmp_path):
    def run_demo(name, *arguments, stdin=""):
        environment = {"OCCLUM_DEMOS": str(tmp_path / "my démos")}
        return run(ROOT / "demos" / name / "run", *arguments, env=environment, stdin=stdin, timeout=1800).check().stdout

    return run_demo


@pytest.mark.parametrize("guards", ["window", "mpx"])
def test_pipeline(guards, demo):
    printed = demo("pipeline", guards)
    assert "The two are identical" in printed
    assert "CONFIDENTIAL PAYROLL\temployee 00001" in printed
    assert "No plaintext is in the volume" in printed


@pytest.mark.parametrize("guards", ["window", "mpx"])
def test_isolation(guards, demo):
    printed = demo("isolation", guards)
    # With window guards a spy lives if it has memory of its own at that offset.
    assert guards == "window" or printed.count("the spy died: Segmentation fault") == 4
    assert "refused: Bad address" in printed
    assert "The secret is unread and unchanged." in printed
    assert "the verifier rejected 1 program" in printed


def test_shell(demo):
    script = "seq 5 | tac | bash -c 'mapfile -t lines; echo ${lines[*]}' > kept; cat kept"
    assert demo("shell", stdin=script).endswith("5 4 3 2 1\n")
    assert demo("shell", "/bin/cat", "kept").endswith("5 4 3 2 1\n")


@pytest.mark.slow
def test_lighttpd(demo):
    printed = demo("lighttpd", "1")
    assert "<h1>Served from inside the enclave</h1>" in printed
    assert "Every request was answered." in printed


@pytest.mark.slow
def test_redis(demo):
    printed = demo("redis", "5000")
    assert "Background saving terminated with success" in printed
    assert "keys are as they were at the fork." in printed


@pytest.mark.slow
def test_nginx(demo):
    printed = demo("nginx")
    assert "<h1>Served over TLS from inside the enclave</h1>" in printed
    assert "Exactly 100 were let through." in printed
    assert "The count of limit_req has outlived the reload." in printed


@pytest.mark.slow
def test_heartbleed(demo):
    plain, shielded = demo("heartbleed").split("== Link the same server with the key shield")
    assert "The client has the server's private key." in plain
    assert "p, little-endian" in plain
    assert "No factor is among them." in shielded
    assert "1,000 full handshakes" in shielded
    assert "the public modulus, and no 16 bytes of any secret." in shielded


@pytest.mark.large
def test_webapp(demo):
    printed = demo("webapp", "1")
    assert "nginx gets only the key's name." in printed
    assert [int(size) // 1024 for size in re.findall(r"(\d+) bytes: ", printed)] == [2, 64, 2048]
    assert "Every request was answered." in printed
    assert "The page is as it was." in printed


@pytest.mark.large
def test_postgresql(demo):
    printed = demo("postgresql", "2")
    assert "Workers Launched: 2" in printed
    assert "was terminated by signal 9" in printed
    assert printed.count("The books balance") == 3
    assert "Every commit has survived." in printed


@pytest.mark.large
def test_fish(demo):
    printed = demo("fish", "20")
    assert "round 20: 61 " in printed
    assert "The two outputs are identical." in printed


@pytest.mark.large
def test_rust(demo):
    printed = demo("rust", "1")
    assert printed.count("ripgrep and grep find the same") == 3
    assert "Hello from tokio, on 4 threads" in printed
    assert "stopped, with every request answered" in printed


@pytest.mark.large
def test_gcc(demo):
    printed = demo("gcc")
    assert printed.count("The two programs are identical") == 3
    assert "compiled by GCC in an enclave" in printed
    assert ", and back" in printed
    assert "Lua 5.4 says that 2^40 is 1099511627776" in printed


@pytest.mark.parametrize("kills", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_sqlite(demo, kills):
    printed = demo("sqlite", str(kills))
    assert "all 200 acknowledged commits are among the 200 present" in printed
    assert printed.count("integrity ok") == 1 + kills


@pytest.mark.large
def test_python(demo):
    printed = demo("python")
    assert "two threads talked over TLSv1.3" in printed
    assert "this is visit 1 in a database" in printed
    assert "The C extension ran in the enclave." in printed


@pytest.mark.large
def test_debian(demo, tmp_path):
    assert "The saved model reads 97% of 450 new images correctly." in demo("debian")
    instance = tmp_path / "my démos/debian"
    in_libos = {log.stem: log.read_bytes().decode() for log in instance.glob("*.log")}
    assert len(in_libos) == 11
    if os.geteuid() != 0:
        pytest.skip("only root can run the servers on Linux as their own users")
    (instance / "image").chmod(0o755)
    (instance / "image/tmp").chmod(0o1777)
    on_linux = {part: run_in(instance / "image", "/usr/share/demo/tour", part).check().stdout for part in in_libos}
    assert in_libos == on_linux
