"""The signature trailer that docs/internals/abi.md describes, by which the loader knows that a file was accepted."""

import hashlib
import struct
from typing import TYPE_CHECKING

from .elf import REBUILD
from .errors import Rejection, Rule, Unusable

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

# Raise this whenever a rule gets stricter, so that loaders refuse what the older rules let through.
RULES_VERSION = 2
# The file is hashed in pieces of this size, so that the loader need read only those that a program touches.
CHUNK_SIZE = 16_384

_HASH_SIZE, _SIGNATURE_SIZE = 32, 64
_CLAIMS = struct.Struct("<IIQ8s")  # guard kind, version of the rules, the file's length, magic
_MAGIC, _OLD_MAGIC = b"OCCLSIG2", b"OCCLSIG1"
_MAX_KEY_SIZE = 1 << 16
_MAKE_KEY = "make one with: openssl genpkey -algorithm ed25519 -out KEY"


def trailer_size(file_size: int) -> int:
    return -(-file_size // CHUNK_SIZE) * _HASH_SIZE + _SIGNATURE_SIZE + _CLAIMS.size


def strip_trailer(contents: bytes) -> bytes:
    if contents.endswith(_OLD_MAGIC):
        raise Rejection(Rule.ABI_NOTE, f"built and signed by an older release, for ABI version 1; {REBUILD}")
    if len(contents) >= _CLAIMS.size:
        _, _, length, magic = _CLAIMS.unpack(contents[-_CLAIMS.size :])
        if magic == _MAGIC and length + trailer_size(length) == len(contents):
            return contents[:length]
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
    hashes, claims = _hash_chunks(file), _CLAIMS.pack(guard_kind, RULES_VERSION, len(file), _MAGIC)
    return hashes + key.sign(_message(claims, hashes)) + claims


def signed_kind(contents: bytes, key: "Ed25519PrivateKey") -> int | None:
    """The guard kind, if `contents` bears this key's signature under the present rules, and every hash is right."""
    from cryptography.exceptions import InvalidSignature

    file = strip_trailer(contents)
    if len(file) == len(contents):
        return None
    signature_start = -_CLAIMS.size - _SIGNATURE_SIZE
    hashes, claims = contents[len(file) : signature_start], contents[-_CLAIMS.size :]
    try:
        key.public_key().verify(contents[signature_start : -_CLAIMS.size], _message(claims, hashes))
    except InvalidSignature:
        return None
    guard_kind, rules_version, _, _ = _CLAIMS.unpack(claims)
    return int(guard_kind) if rules_version == RULES_VERSION and hashes == _hash_chunks(file) else None


def _hash_chunks(file: bytes) -> bytes:
    view = memoryview(file)
    return b"".join(_sha256(view[start : start + CHUNK_SIZE]) for start in range(0, len(file), CHUNK_SIZE))


def _message(claims: bytes, hashes: bytes) -> bytes:
    return claims + _sha256(hashes)


def _sha256(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()
