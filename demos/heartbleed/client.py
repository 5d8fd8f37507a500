"""The client of the demo's server, which it reaches only on the loopback. It knows nothing but the certificate."""

import argparse
import contextlib
import socket
import ssl
import sys
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

PAYLOAD = b"bird"
CLAIMED = 64 << 20


def ask(context: ssl.SSLContext, port: int, claimed: int) -> bytes:
    """Sends the payload on a new connection, and returns all that comes back, even if the server dies meanwhile."""
    answer = bytearray()
    with (
        socket.create_connection(("127.0.0.1", port), timeout=60) as stream,
        context.wrap_socket(stream, server_hostname="localhost") as connection,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(claimed.to_bytes(4, "big"))
        connection.sendall(PAYLOAD)
        with contextlib.suppress(ConnectionResetError, ssl.SSLEOFError):
            while piece := connection.recv(1 << 16):
                answer += piece
    return bytes(answer)


def recover_key(memory: bytes, public: rsa.RSAPublicNumbers) -> rsa.RSAPrivateKey | None:
    """Looks for a factor of the modulus, which OpenSSL keeps in aligned little-endian words."""
    size = public.n.bit_length() // 16
    for start in range(0, len(memory) - size + 1, 8):
        p = int.from_bytes(memory[start : start + size], "little")
        if p > 1 and p % 2 and public.n % p == 0:
            q = public.n // p
            d = pow(public.e, -1, (p - 1) * (q - 1))
            return rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public).private_key()
    return None


def shake_hands(context: ssl.SSLContext, port: int, count: int) -> None:
    for number in range(count):
        context.maximum_version = ssl.TLSVersion.TLSv1_2 if number % 2 else ssl.TLSVersion.TLSv1_3
        if ask(context, port, len(PAYLOAD)) != PAYLOAD:
            sys.exit("client: the server did not echo the payload")
    print(f"{count:,} full handshakes, with TLS 1.3 and 1.2 in turn.")


def over_read(context: ssl.SSLContext, port: int, certificate: Path, output: Path) -> None:
    public = x509.load_pem_x509_certificate(certificate.read_bytes()).public_key()
    if not isinstance(public, rsa.RSAPublicKey):
        sys.exit(f"client: {certificate} is not for an RSA key")
    memory = ask(context, port, CLAIMED)
    if len(memory) <= len(PAYLOAD):
        sys.exit("client: the server read nothing past the payload")
    print(f"Sent {len(PAYLOAD)} bytes, and got {len(memory):,} back.")
    if key := recover_key(memory, public.public_numbers()):
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        output.write_bytes(key.private_bytes(*form))
    print(f"A factor of the modulus is among them. The key is in {output}." if key else "No factor is among them.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("certificate", type=Path)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--handshakes", type=int, metavar="COUNT", help="make honest requests")
    task.add_argument("--over-read", type=Path, metavar="FILE", help="claim too long a payload, and save the key")
    arguments = parser.parse_args()
    context = ssl.create_default_context(cafile=arguments.certificate)
    if arguments.over_read:
        over_read(context, arguments.port, arguments.certificate, arguments.over_read)
    else:
        shake_hands(context, arguments.port, arguments.handshakes)


if __name__ == "__main__":
    main()
