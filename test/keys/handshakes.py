"""The messages that TLS signs, written from its specifications, and the keys and clients that the tests use."""

import datetime
import ipaddress
import socket
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from support.servers import LOOPBACK

OK, BAD_ARGUMENT, NO_KEY, EXISTS, NOT_A_HANDSHAKE, FORBIDDEN, TOO_FAST, FAILED = range(8)
ECDSA_SHA256, RSA_PKCS1_SHA256, RSA_PSS_SHA256, ED25519 = 0x0403, 0x0401, 0x0804, 0x0807
VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]
TOOL = "/usr/bin/occlum-key"

KEYS = {
    "p256": ec.generate_private_key(ec.SECP256R1()),
    "p384": ec.generate_private_key(ec.SECP384R1()),
    "p521": ec.generate_private_key(ec.SECP521R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate(),
    "rsa2048": rsa.generate_private_key(65537, 2048),
}


def tls13(role, digest_size=32):
    return b" " * 64 + f"TLS 1.3, {role} CertificateVerify\0".encode() + b"h" * digest_size


def tls12_server(group=29, point=b"p" * 32):
    return b"c" * 32 + b"s" * 32 + bytes([3, 0, group, len(point)]) + point


def tls12_client(types=(1, 2, 11, 12, 13, 14, 11, 16), size=8):
    bodies = [b"" if kind == 14 else b"b" * size for kind in types]
    return b"".join(bytes([kind]) + len(body).to_bytes(3) + body for kind, body in zip(types, bodies, strict=True))


HANDSHAKES = {
    "server-1.2": tls12_server(),
    "server-1.3": tls13("server"),
    "client-1.2": tls12_client(),
    "client-1.3": tls13("client", 48),
}


def encoded(key, encoding=Encoding.PEM, form=PrivateFormat.PKCS8, encryption=None):
    return key.private_bytes(encoding, form, encryption or NoEncryption())


def certificate_of(key, signer=None):
    """For the loopback address, in PEM. `key` is a public one if there is a `signer`."""
    signer, key = (signer, key) if signer else (key, key.public_key())
    name, now = x509.Name.from_rfc4514_string("CN=localhost"), datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key, 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
    digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return builder.add_extension(names, False).sign(signer, digest).public_bytes(Encoding.PEM).decode()


def fetch(port, certificate, version, ciphers="DEFAULT"):
    """The answer of a server that proves, in a full handshake, that it has the certificate's key."""
    context = ssl.create_default_context(cadata=certificate)
    context.minimum_version = context.maximum_version = version
    context.set_ciphers(ciphers)
    with (
        socket.create_connection((LOOPBACK, port), 30) as connection,
        context.wrap_socket(connection, server_hostname=LOOPBACK) as secure,
    ):
        secure.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return secure.makefile().read()


def add_keys(instance, names=KEYS):
    """Imports these keys, and puts NAME.crt in /etc for each. Returns the certificates."""
    certificates = {name: certificate_of(KEYS[name]) for name in names}
    for name, certificate in certificates.items():
        instance.occlum("key", "import", "-", "--name", name, stdin=encoded(KEYS[name])).check()
        (instance.image / f"etc/{name}.crt").write_text(certificate)
    return certificates


def sign(runner, *calls, arguments=()):
    """The status and the reply for each key, scheme and message. `runner` starts a program in the enclave."""
    lines = "".join(f"{name} {scheme} {message.hex()}\n" for name, scheme, message in calls)
    printed = runner("/bin/sign", *arguments, stdin=lines).check().stdout.splitlines()
    return [(int(status), bytes.fromhex(reply)) for status, _, reply in (line.partition(" ") for line in printed)]


def spawn(enclave, *command):
    """Starts a server in a running enclave that has BusyBox."""
    return enclave.spawn("/bin/busybox", "sh", "-c", 'echo ready; exec "$@"', "sh", *command)


def counters(runner):
    """The signatures and the refusals of each key."""
    rows = [line.split() for line in runner(TOOL, "list").check().stdout.splitlines()[1:]]
    return {row[0]: (int(row[3]), int(row[4])) for row in rows if row[1] != "unusable:"}
