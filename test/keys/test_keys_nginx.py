"""Unmodified nginx, built from its source and as Debian ships it, with its keys in the shield."""

import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from handshakes import KEYS, VERSIONS, add_keys, counters, fetch, spawn
from support import Instance, third_party
from support.servers import LOOPBACK, free_port
from support.service import started, wait_until

pytestmark = pytest.mark.slow

NGINX = "/usr/sbin/nginx", "-p", "/tmp", "-e", "stderr", "-c", "/etc/nginx.conf"


def server_block(name, port):
    keys = f"ssl_certificate /etc/{name}.crt; ssl_certificate_key /etc/occlum-keys/{name}.pem;"
    return f"server {{ listen {LOOPBACK}:{port} ssl reuseport; {keys} }}\n"


def with_nginx(directory, origin):
    instance = Instance.new(directory, [third_party("busybox")])
    if origin == "source":
        shutil.copytree(third_party("nginx"), instance.image, symlinks=True, dirs_exist_ok=True)
    else:
        instance.occlum("add-package", "nginx", timeout=900).check()
    shutil.copy(Path(__file__).with_name("nginx.conf"), instance.image / "etc")
    return instance


@pytest.mark.parametrize("origin", ["source", "debian"])
def test_workers_that_are_not_root_serve_with_every_key_across_a_reload(tmp_path, origin):
    instance, ports = with_nginx(tmp_path / "app", origin), {name: free_port() for name in KEYS}
    certificates = add_keys(instance)
    (instance.image / "etc/servers.conf").write_text("".join(server_block(*item) for item in ports.items()))

    def worker_for(name, version):
        answer = fetch(ports[name], certificates[name], version)
        assert f"X-Protocol: {version.name.replace('_', '.')}\n" in answer
        return int(re.search(r"X-Worker: (\d+)", answer)[1])

    def workers():
        """Makes 20 handshakes with each key, several at a time."""
        with ThreadPoolExecutor(6) as pool:
            return set(pool.map(lambda case: worker_for(*case), [(n, v) for n in KEYS for v in VERSIONS] * 10))

    with started(instance.build()) as enclave:

        def children():
            listed = enclave.exec("/bin/busybox", "ps", "-o", "pid,user,comm").check().stdout
            return {int(pid) for pid in re.findall(r"(\d+) nobody +nginx", listed)}

        master = spawn(enclave, *NGINX)
        wait_until(lambda: len(children()) == 3)
        old = children()
        assert workers() == old
        master.send_signal(signal.SIGHUP)
        wait_until(lambda: len(now := children()) == 3 and not now & old)
        assert workers() == children()
        assert counters(enclave.exec) == dict.fromkeys(KEYS, (40, 0))
        master.terminate()
        assert master.wait(30) == 0


def test_nginx_reports_why_it_has_no_key(tmp_path):
    instance = with_nginx(tmp_path / "app", "source")
    add_keys(instance, ["p256"])
    (instance.image / "etc/servers.conf").write_text(server_block("p256", free_port()))
    instance.build().run(*NGINX, "-t").check()
    assert "may not use the keys shield" in instance.run(*NGINX, "-t", options=["--user", "nobody"]).stderr
    os.remove(instance.image / "shields/keys/etc/p256.key")
    assert "there is no key p256; use `occlum key import`" in instance.build().run(*NGINX, "-t").stderr
