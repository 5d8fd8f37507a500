"""OpenSSL's own command, unmodified, with a handle file in place of a key."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from handshakes import KEYS, VERSIONS, add_keys, counters, encoded, fetch, spawn, tls13
from support import ROOT, Instance, third_party
from support.servers import LOOPBACK, free_port
from support.tools import ENCLAVE

OPENSSL = "/usr/bin/openssl"


def handle(name):
    return f"/etc/occlum-keys/{name}.pem"


def identity(name):
    return "-cert", f"/etc/{name}.crt", "-key", handle(name)


def start_server(enclave, name, connections, *options):
    port = free_port()
    options = "-accept", f"{LOOPBACK}:{port}", "-naccept", str(connections), "-www", *options
    server = spawn(enclave, OPENSSL, "s_server", *identity(name), *options)
    assert any(line.startswith("ACCEPT") for line in server.stdout)
    return port


@pytest.mark.parametrize("name", KEYS)
def test_a_server_signs_through_the_shield(enclave, name):
    before, _ = counters(enclave.exec)[name]
    port = start_server(enclave, name, len(VERSIONS))
    for version in VERSIONS:
        assert f"Protocol  : {version.name.replace('_', '.')}" in fetch(port, enclave.certificates[name], version)
    assert counters(enclave.exec)[name][0] == before + len(VERSIONS)


def test_rsa_signs_with_the_older_padding_and_decrypts_nothing(enclave):
    port, certificate = start_server(enclave, "rsa2048", 2, "-sigalgs", "RSA+SHA384"), enclave.certificates["rsa2048"]
    with pytest.raises(ssl.SSLError, match="ALERT"):
        fetch(port, certificate, ssl.TLSVersion.TLSv1_2, "kRSA")
    assert "Cipher is ECDHE-RSA" in fetch(port, certificate, ssl.TLSVersion.TLSv1_2)


@pytest.mark.parametrize("name", ["p256", "ed25519", "rsa2048"])
@pytest.mark.parametrize("version", VERSIONS, ids=lambda version: version.name)
def test_a_client_signs_through_the_shield(enclave, tmp_path, name, version):
    (tmp_path / "server.pem").write_bytes(enclave.certificates["p384"].encode() + encoded(KEYS["p384"]))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=enclave.certificates[name])
    context.load_cert_chain(tmp_path / "server.pem")
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, version
    with socket.create_server((LOOPBACK, 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        address = f"{LOOPBACK}:{listener.getsockname()[1]}"
        client = pool.submit(enclave.exec, OPENSSL, "s_client", "-quiet", "-connect", address, *identity(name))
        with context.wrap_socket(listener.accept()[0], server_side=True) as secure:
            assert ssl.DER_cert_to_PEM_cert(secure.getpeercert(True)) == enclave.certificates[name]
            secure.unwrap().close()
        client.result().check()


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["pkey", "-in"], "the private key stays in the keys shield"),
        (["dgst", "-sign"], "signs only TLS handshakes"),
        (["req", "-new", "-subj", "/CN=x", "-key"], "use `occlum-key csr`"),
        (["pkeyutl", "-sign", "-inkey"], "operation not supported"),
        (["pkeyutl", "-decrypt", "-inkey"], "operation not supported"),
    ],
    ids=["export", "file", "request", "raw", "decrypt"],
)
def test_nothing_else_can_be_done_with_the_key(enclave, command, reason):
    result = enclave.exec(OPENSSL, *command, handle("rsa2048"), stdin="text")
    assert (result.returncode, result.stdout) == (1, "")
    assert reason in result.stderr


def test_public_halves_and_ordinary_keys_work_as_ever(enclave):
    key = KEYS["p256"]
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    assert enclave.exec(OPENSSL, "pkey", "-pubout", "-in", handle("p256")).check().stdout == public
    assert enclave.exec(OPENSSL, "pkey", stdin=encoded(key)).check().stdout_bytes == encoded(key)


def test_the_key_of_another_certificate_is_noticed(enclave):
    result = enclave.exec(
        OPENSSL, "s_server", "-cert", "/etc/p256.crt", "-key", handle("p384"), "-accept", "127.0.0.1:0"
    )
    assert result.returncode == 1 and "key values mismatch" in result.stderr


def test_a_static_program_needs_no_configuration(cc, tmp_path):
    flags = ["-std=gnu23", f"-I{third_party('openssl')}/usr/include", f"-L{ENCLAVE.with_name('keys')}"]
    flags += ["-locclum-keys", "-Wl,-u,occlum_keys", ROOT / "build/shields/libcrypto.a"]
    instance = Instance.new(tmp_path / "app", [cc(Path(__file__).with_name("linked.c"), *flags)])
    add_keys(instance, ["p256"])
    signature = instance.build().run("/bin/linked", handle("p256"), stdin=tls13("server")).check().stdout_bytes
    KEYS["p256"].public_key().verify(signature, tls13("server"), ec.ECDSA(hashes.SHA256()))
