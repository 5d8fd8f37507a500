import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from handshakes import KEYS, add_keys, encoded
from support import ROOT, Instance, third_party
from support.service import started

POLICY = """\ufeff# As an editor on Windows saves it.
[slow]
signatures_per_second = 1
[narrow]
handshakes = server-1.3, client-1.2
hosts = www.example.org 192.0.2.1
""".replace("\n", "\r\n")


@pytest.fixture(scope="session")
def signer(cc):
    interface = ROOT / "shields/keys"
    return cc(Path(__file__).with_name("sign.c"), f"--use-shield={interface}/keys.h", f"-I{interface}", "-std=gnu23")


@pytest.fixture(scope="session")
def enclave(tmp_path_factory, signer):
    """A running enclave with OpenSSL, a key of each type, two keys with limits, and two that cannot be used."""
    instance = Instance.new(tmp_path_factory.mktemp("keys") / "app", [signer, third_party("busybox")])
    shutil.copytree(third_party("openssl"), instance.image, symlinks=True, dirs_exist_ok=True)
    certificates = add_keys(instance)
    instance.occlum("key", "install", "--attestation").check()
    private = instance.image / "shields/keys/etc"
    (private / "policy").write_text(POLICY)
    (private / "slow.key").write_bytes(encoded(KEYS["p256"]))
    (private / "narrow.key").write_bytes(encoded(KEYS["p256"]))
    (private / "weak.key").write_bytes(encoded(rsa.generate_private_key(65537, 1024)))
    (private / "junk.key").write_text("not a key")
    with started(instance.build()) as service:
        service.certificates = certificates
        yield service
