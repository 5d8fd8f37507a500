"""The rows of the key shield: nginx with its key there, against the same guarded nginx with the key inside."""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from support import Instance, run, servers

from bench.images import BUSYBOX, MIB, WORKLOADS, Image, ThirdParty
from bench.servers import P256, Client, ServerRow, make_certificate, wrk

KINDS = {"rsa": "rsa:2048", "ecdsa": P256}
# The name and the size of each file, and how often a sample fetches it.
FILES = (
    ("1", "1 byte", 1, 1000),
    ("64k", "64 KiB", 64 << 10, 1000),
    ("4m", "4 MiB", 4 * MIB, 200),
    ("256m", "256 MiB", 256 * MIB, 4),
)
# Enough to keep the server busy, and too few for it to have much left to do when its client's slice ends.
CONNECTIONS = 4
# A client that the machine has set to offer another curve first would need a second round trip.
WITH_OPENSSL_DEFAULTS = ("env", "OPENSSL_CONF=/dev/null")


def _keys(root: Path, _native: bool) -> None:
    """Each is in the shield, and also in data/ for the reference. The import refuses a key that is there already."""
    for name, kind in KINDS.items():
        key = root.parent / f"{name}.key"
        make_certificate(key, root / f"data/{name}.crt", kind)
        Instance(root.parent).occlum("key", "import", key, "--name", name).check()
        key.rename(root / "data" / key.name)


def _files(root: Path, _native: bool) -> None:
    (root / "data/files").mkdir()
    block = random.Random(1).randbytes(MIB)
    for name, _, size, _ in FILES:
        (root / "data/files" / name).write_bytes(block[:size] * math.ceil(size / MIB))


def _nginx(kind: str, shielded: bool, _root: str, _cpus: int) -> servers.Recipe:
    """The reference does not even load the provider."""
    port, settings = servers.free_port(), (WORKLOADS / "shields/nginx.conf").read_text()
    key = f"/etc/occlum-keys/{kind}.pem" if shielded else f"/data/{kind}.key"
    for word, value in (("@PORT@", str(port)), ("@CERTIFICATE@", f"/data/{kind}.crt"), ("@KEY@", key)):
        settings = settings.replace(word, value)
    script = 'cat >nginx.conf && exec /usr/sbin/nginx -p "$PWD" -e stderr -c nginx.conf'
    return servers.Recipe(port, ["/bin/sh", "-c", script if shielded else f"unset OPENSSL_CONF; {script}"], settings)


def _curl(name: str, size: int, requests: int, port: int, _threads: int, scale: float) -> Client:
    """One request after another. Their number is fixed, since a fixed time would end in the middle of a large file."""
    requests = math.ceil(requests * scale)

    def count(printed: str) -> int:
        if printed.splitlines() != [f"200 {size} 1"] * requests:
            raise AssertionError(f"not every request got the whole file on a new connection:\n{printed}")
        return requests

    options = ["--silent", "--show-error", "--insecure", "--noproxy", "*", "--output", "/dev/null"]
    options += ["--write-out", "%{http_code} %{size_download} %{num_connects}\n"]
    files = f"https://{servers.LOOPBACK}:{port}/{name}?[1-{requests}]"
    return Client([*WITH_OPENSSL_DEFAULTS, "curl", *options, files], count)


def _handshakes(port: int, threads: int, scale: float) -> Client:
    client = wrk("https", port, threads, scale, path="/1", connections=CONNECTIONS)
    return replace(client, arguments=[*WITH_OPENSSL_DEFAULTS, *client.arguments])


def _fetch_once(name: str, size: int, port: int) -> None:
    client = _curl(name, size, 1, port, 1, 1)
    client.count(run(*client.arguments).check().stdout)


_IMAGE = Image("shield-nginx", (ThirdParty("nginx"), *BUSYBOX, _files, _keys), runs_on_linux=False)


def _row(name: str, title: str, kind: str, client: Callable[[int, int, float], Client]) -> ServerRow:
    return ServerRow(
        name=f"shield-nginx-{name}",
        title=f"nginx, {title}",
        section="shields",
        target=1 / 1.03,
        rounds=7,
        image=_IMAGE,
        recipe=functools.partial(_nginx, kind, True),
        reference_recipe=functools.partial(_nginx, kind, False),
        client=client,
        warm_up=functools.partial(_fetch_once, "1", 1),
    )


KEY_ROWS = (
    _row("rsa", "handshakes, RSA-2048", "rsa", _handshakes),
    _row("ecdsa", "handshakes, ECDSA P-256", "ecdsa", _handshakes),
    *(
        replace(
            _row(name, f"a handshake and a file of {title}", "rsa", functools.partial(_curl, name, size, requests)),
            warm_up=functools.partial(_fetch_once, name, size),
        )
        for name, title, size, requests in FILES
    ),
)
