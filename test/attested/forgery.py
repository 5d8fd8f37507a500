"""Builds certificates of attested TLS, sound or not, from the specification and with none of the product's code."""

import hashlib
import ssl
import struct
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

DICE, GRAMINE, OCCLUM_GRPC = "2.23.133.5.4.9", "0.6.9.42.840.113741.1337.6", "1.2.840.113741.1"
MRENCLAVE, MRSIGNER, PRODUCT_ID, VERSION = b"E" * 32, b"S" * 32, 7, 5
DAY = timedelta(days=1)


def head(major, number):
    return bytes([major << 5 | number]) if number < 24 else bytes([major << 5 | 25]) + number.to_bytes(2)


def cbor(value):
    """A tuple is a map, as its keys and values in turn, so that it can have a key twice."""
    match value:
        case int():
            return head(0, value)
        case bytes():
            return head(2, len(value)) + value
        case str():
            return head(3, len(value)) + value.encode()
        case list():
            return head(4, len(value)) + b"".join(map(cbor, value))
    return head(5, len(value) // 2) + b"".join(map(cbor, value))


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def public_der(key):
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def key_claim(key, algorithm=1, name="sha256"):
    return "pubkey-hash", cbor([algorithm, hashlib.new(name, public_der(key)).digest()])


def report(over, *, debug=False, mrenclave=MRENCLAVE):
    fields = 7 if debug else 5, mrenclave, MRSIGNER, PRODUCT_ID, VERSION, hashlib.sha256(over).digest()
    return struct.pack("<48xQ8x32s32x32s96xHH60x64s", *fields)


def simulated_quote(report):
    return struct.pack("<HH8x16s20x384sI", 3, 2, b"OCCLUM SIMULATED", report, 0)


def with_report(quote, report):
    """The quote keeps its signature."""
    return quote[:48] + report + quote[432:]


def tagged(*items, tag=60000):
    return head(6, tag) + cbor(list(items))


def evidence(quote, claims, **identity):
    """`quote` turns a report into a quote."""
    serialised = cbor(claims)
    return tagged(quote(report(serialised, **identity)), serialised)


def certificate(key, extensions, *, signer=None, start=-DAY, end=DAY):
    """Gives DER. `extensions` maps OIDs to values."""
    name, now = x509.Name.from_rfc4514_string("CN=Test"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now + start, now + end)
    for oid, value in extensions.items():
        builder = builder.add_extension(x509.UnrecognizedExtension(x509.ObjectIdentifier(oid), value), critical=False)
    signed = builder.sign(signer or key, None if isinstance(key, ed25519.Ed25519PrivateKey) else SHA256())
    return signed.public_bytes(Encoding.DER)


def attested(key, quote, **identity):
    return certificate(key, {DICE: evidence(quote, key_claim(key), **identity)})


def private_der(key):
    return key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())


def save(path, certificate, key):
    """Writes both as PEM. The key is an object, or DER."""
    key_pem = ssl.DER_cert_to_PEM_cert(key if isinstance(key, bytes) else private_der(key))
    path.write_text(ssl.DER_cert_to_PEM_cert(certificate) + key_pem.replace("CERTIFICATE", "PRIVATE KEY"))
    return path
