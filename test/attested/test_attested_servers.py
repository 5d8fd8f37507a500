"""`occlum quote verify --connect` and the OpenSSL hook, against honest and hostile servers on Linux."""

import contextlib
import socket
import ssl
import subprocess
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from forgery import (
    DICE,
    MRENCLAVE,
    MRSIGNER,
    attested,
    certificate,
    evidence,
    key_claim,
    new_key,
    private_der,
    save,
    simulated_quote,
)
from support import run
from support.servers import LOOPBACK, free_port

each_version = pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
KEYS = {
    "P-256": new_key,
    "P-384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
}


@each_version
@pytest.mark.parametrize("kind", KEYS)
def test_a_server_that_holds_the_key_passes(verify, client, policy, serve, quoting_enclave, tmp_path, kind, version):
    key = KEYS[kind]()
    der = attested(key, quoting_enclave.quote)
    verify("--connect", serve(der, key, version), *policy, "--save", tmp_path / "saved").check()
    assert ssl.PEM_cert_to_DER_cert((tmp_path / "saved").read_text()) == der
    identity = f"mrenclave={MRENCLAVE.hex()} mrsigner={MRSIGNER.hex()} product_id=7 version=5 debuggable=0 simulated=0"
    assert run(client, serve(der, key, version), *policy).check().stdout == identity + "\n"


@each_version
def test_a_server_with_a_copy_of_the_certificate_fails(
    verify, client, policy, serve, quoting_enclave, refused, version
):
    key = new_key()
    der = attested(key, quoting_enclave.quote)
    # OpenSSL compares only the public half of a key with the certificate, so it serves with a wrong private half.
    secret, guess = (each.private_numbers().private_value.to_bytes(32) for each in (key, new_key()))
    wrong = private_der(key).replace(secret, guess)
    refused(verify("--connect", serve(der, wrong, version), *policy), 1, "does not hold the key")
    result = run(client, serve(der, wrong, version), *policy)
    assert result.returncode == 1 and "bad signature" in result.stderr


@pytest.mark.parametrize("cause", ["another key", "carries no quote", "its mrenclave is", "debug enclave", "simulated"])
def test_a_server_with_a_bad_certificate_fails(verify, client, policy, serve, quoting_enclave, refused, cause):
    key, quote = new_key(), quoting_enclave.quote
    der = {
        "another key": certificate(key, {DICE: evidence(quote, key_claim(new_key()))}),
        "carries no quote": certificate(key, {}),
        "its mrenclave is": attested(key, quote, mrenclave=bytes(32)),
        "debug enclave": attested(key, quote, debug=True),
        "simulated": attested(key, simulated_quote),
    }[cause]
    refused(verify("--connect", serve(der, key), *policy), 1, cause)
    result = run(client, serve(der, key), *policy)
    assert result.returncode == 1 and cause in result.stderr


def test_a_server_can_require_that_its_clients_are_enclaves(for_linux, policy, quoting_enclave, tmp_path):
    key = new_key()
    command = for_linux("server"), save(tmp_path / "server.pem", certificate(key, {}), key), *policy

    def meet(der):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if der:
            context.load_cert_chain(save(tmp_path / "client.pem", der, key))
        ours, theirs = socket.socketpair()
        with theirs:
            server = subprocess.Popen(command, stdin=theirs, stderr=subprocess.PIPE, text=True)
        with contextlib.suppress(OSError), context.wrap_socket(ours) as secure:
            secure.recv(1)
        return server.communicate(timeout=30)[1], server.returncode

    assert meet(attested(key, quoting_enclave.quote)) == ("", 0)
    for der, cause in (None, "did not return a certificate"), (attested(key, simulated_quote), "is simulated"):
        printed, status = meet(der)
        assert status == 1 and cause in printed


def drip(connection):
    """The start of a long record, and then its bytes, each too soon for a timeout of one read."""
    connection.sendall(bytes.fromhex("1603033000"))
    while True:
        connection.sendall(b"\0")
        time.sleep(0.05)


def plain_http(connection):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")


def test_what_is_no_tls_server_is_explained(verify, policy, listen, refused):
    refused(verify("--connect", f"{LOOPBACK}:{free_port()}", *policy), 1, "cannot connect")
    refused(verify("--connect", listen(plain_http), *policy), 1, "serves TLS")
    refused(verify("--connect", listen(lambda _: None), *policy), 1, "serves TLS")
    refused(verify("--connect", listen(drip), "--timeout=1", *policy), 1, "in time", "--timeout")


def test_the_ways_to_name_a_server(verify, policy, serve, quoting_enclave):
    key = new_key()
    der = attested(key, quoting_enclave.quote)
    verify("--connect", f"https://{serve(der, key)}/a:b?c", *policy).check()
    verify("--connect", serve(der, key).replace(LOOPBACK, "localhost"), *policy).check()
    for wrong in "", f"{LOOPBACK}:", f"{LOOPBACK}:65536", f"http://{LOOPBACK}:1", "[::1]:x":
        result = verify("--connect", wrong, *policy)
        assert result.returncode == 2 and "expected a server such as" in result.stderr
