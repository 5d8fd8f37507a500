"""Searches a dump for any 16 bytes in a row of an RSA key's secrets."""

import argparse
import base64
import sys
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

RUN = 16


def big_endian(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8, "big")


def in_both_orders(name: str, number: int) -> dict[str, bytes]:
    return {f"{name}, big-endian": big_endian(number), f"{name}, little-endian": big_endian(number)[::-1]}


def secrets(pem: bytes, key: rsa.RSAPrivateNumbers) -> dict[str, bytes]:
    """The file's text counts from the private exponent on. What comes before that is public."""
    text = b"".join(line for line in pem.splitlines() if not line.startswith(b"-----"))
    forms = {"the PEM text": text[base64.b64decode(text).index(big_endian(key.d)) * 4 // 3 :]}
    for name in ("d", "p", "q", "dmp1", "dmq1", "iqmp"):
        forms |= in_both_orders(name, getattr(key, name))
    return forms


def found_in(memory: bytes, forms: dict[str, bytes]) -> list[str]:
    """The forms that have a run in memory. Any run covers 8 aligned bytes, so only those need looking up."""
    words = set(memoryview(memory)[: len(memory) // 8 * 8].cast("Q"))

    def has(run: bytes) -> bool:
        inner = (int.from_bytes(run[start : start + 8], sys.byteorder) for start in range(8))
        return any(word in words for word in inner) and run in memory

    return [name for name, form in forms.items() if any(has(form[at : at + RUN]) for at in range(len(form) - RUN + 1))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("key", type=Path)
    parser.add_argument("dump", type=Path)
    arguments = parser.parse_args()
    pem, memory = arguments.key.read_bytes(), arguments.dump.read_bytes()
    key = serialization.load_pem_private_key(pem, None)
    if not isinstance(key, rsa.RSAPrivateKey):
        parser.error(f"{arguments.key} is not an RSA key")
    numbers = key.private_numbers()
    if not found_in(memory, in_both_orders("n", numbers.public_numbers.n)):
        parser.error(f"{arguments.dump} lacks even the public modulus, so it is no dump of a server with this key")
    found = found_in(memory, secrets(pem, numbers))
    print(f"In {len(memory):,} bytes: the public modulus, and {'; '.join(found) or f'no {RUN} bytes of any secret'}.")


if __name__ == "__main__":
    main()
