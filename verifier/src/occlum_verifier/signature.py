"""The signature trailer that docs/internals/abi.md describes, by which the loader knows that a file was accepted."""

import struct
from typing import TYPE_CHECKING

from .errors import Unusable

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

# Raise this whenever a rule gets stricter, so that loaders refuse what the older rules let through.
RULES_VERSION = 1
TRAILER_SIZE = 80

_TAIL = struct.Struct("<II8s")  # guard kind, version of the rules, magic
_MAGIC = b"OCCLSIG1"
_MAX_KEY_SIZE = 1 << 16
_MAKE_KEY = "make one with: openssl genpkey -algorithm ed25519 -out KEY"


def strip_trailer(contents: bytes) -> bytes:
    if len(contents) >= TRAILER_SIZE and contents.endswith(_MAGIC):
        return contents[:-TRAILER_SIZE]
    return contents


def load_key(path: str) -> "Ed25519PrivateKey":
    # Importing these takes as long as verifying a small program, so only signing pays for it.
    try:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
    except ImportError as error:
        raise Unusable(f"cannot sign ({error}); on Debian 12, install python3-cryptography") from error

    try:
        with open(path, "rb") as stream:
            key = load_pem_private_key(stream.read(_MAX_KEY_SIZE), password=None)
    except OSError as error:
        raise Unusable(f"cannot read the key {path}: {error.strerror}") from error
    except TypeError as error:
        raise Unusable(f"the key {path} has a passphrase; remove it with: openssl pkey -in KEY -out NEW") from error
    except (ValueError, UnsupportedAlgorithm) as error:
        raise Unusable(f"{path} is not a private key in PKCS#8 PEM; {_MAKE_KEY}") from error
    if not isinstance(key, Ed25519PrivateKey):
        raise Unusable(f"{path} is not an Ed25519 key; {_MAKE_KEY}")
    return key


def make_trailer(file: bytes, guard_kind: int, key: "Ed25519PrivateKey") -> bytes:
    tail = _TAIL.pack(guard_kind, RULES_VERSION, _MAGIC)
    return key.sign(_message(file, tail)) + tail


def signed_kind(contents: bytes, key: "Ed25519PrivateKey") -> int | None:
    """The guard kind, if `contents` bears this key's signature under the present rules, as the loader checks it."""
    from cryptography.exceptions import InvalidSignature

    file = strip_trailer(contents)
    if len(file) == len(contents):
        return None
    signature, tail = contents[-TRAILER_SIZE : -_TAIL.size], contents[-_TAIL.size :]
    guard_kind, rules_version, _ = _TAIL.unpack(tail)
    try:
        key.public_key().verify(signature, _message(file, tail))
    except InvalidSignature:
        return None
    return int(guard_kind) if rules_version == RULES_VERSION else None


def _message(file: bytes, tail: bytes) -> bytes:
    import hashlib

    return tail + hashlib.sha256(file).digest()
