"""The search of `make demo-heartbleed` finds what it claims to look for."""

import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support import ROOT, run

KEY = rsa.generate_private_key(65537, 2048)
NUMBERS = KEY.private_numbers()
PEM = KEY.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
MODULUS = NUMBERS.public_numbers.n.to_bytes(256, "little")


def search(tmp_path, dump):
    (tmp_path / "key").write_bytes(PEM)
    (tmp_path / "dump").write_bytes(dump)
    return run(sys.executable, ROOT / "demos/heartbleed/search.py", tmp_path / "key", tmp_path / "dump")


def test_16_bytes_are_found_at_any_alignment_and_15_are_not(tmp_path):
    def fenced(secret, start, length):
        """Between bytes that cannot make it longer, and at an offset of `start` from a word's."""
        before, after = (bytes([secret[index] ^ 1]) for index in (start - 1, start + length))
        return (before * start + secret[start : start + length] + after).ljust(32, b"\0")

    p, q = NUMBERS.p.to_bytes(128, "big"), NUMBERS.q.to_bytes(128, "little")
    d, iqmp = NUMBERS.d.to_bytes(256, "big"), NUMBERS.iqmp.to_bytes(128, "little")
    pieces = [fenced(p, 1, 16), fenced(q, 8, 16), fenced(iqmp, 7, 16), fenced(PEM.splitlines()[15], 3, 16)]
    printed = search(tmp_path, b"".join([MODULUS, *pieces, fenced(d, 5, 15)])).check().stdout
    assert printed.endswith("and the PEM text; p, big-endian; q, little-endian; iqmp, little-endian.\n")


@pytest.mark.parametrize(
    ("dump", "status"), [(MODULUS, 0), (b"", 2), (bytes(4096), 2)], ids=["public", "empty", "zeros"]
)
def test_only_a_dump_with_the_public_key_counts_as_clean(tmp_path, dump, status):
    result = search(tmp_path, dump)
    assert (result.returncode, "no 16 bytes" in result.stdout) == (status, status == 0)
