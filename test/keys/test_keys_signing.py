"""What the keys shield signs for a caller that has been taken over, and what it refuses."""

import random
import re
import struct
import time
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from handshakes import (
    BAD_ARGUMENT,
    ECDSA_SHA256,
    ED25519,
    FAILED,
    FORBIDDEN,
    HANDSHAKES,
    KEYS,
    NO_KEY,
    NOT_A_HANDSHAKE,
    OK,
    RSA_PKCS1_SHA256,
    RSA_PSS_SHA256,
    TOO_FAST,
    counters,
    sign,
    tls12_client,
    tls12_server,
    tls13,
)
from support import ROOT, run
from support.service import wait_until

MAX_MESSAGE = 256 << 10


def statuses(enclave, *calls):
    return [status for status, _ in sign(enclave.exec, *calls)]


def with_p256(messages):
    return [("p256", ECDSA_SHA256, message) for message in messages]


def test_each_scheme_gives_a_signature_that_verifies(enclave):
    cases = [("ed25519", ED25519, ())]
    for step, digest in enumerate([hashes.SHA256(), hashes.SHA384(), hashes.SHA512()]):
        cases += [(name, ECDSA_SHA256 + 256 * step, (ec.ECDSA(digest),)) for name in ("p256", "p384", "p521")]
        cases += [("rsa2048", RSA_PKCS1_SHA256 + 256 * step, (padding.PKCS1v15(), digest))]
        cases += [("rsa2048", RSA_PSS_SHA256 + step, (padding.PSS(padding.MGF1(digest), digest.digest_size), digest))]
    replies = sign(enclave.exec, *((name, scheme, tls12_server()) for name, scheme, _ in cases))
    for (name, _, how), (status, signature) in zip(cases, replies, strict=True):
        assert status == OK
        KEYS[name].public_key().verify(signature, tls12_server(), *how)


def test_every_form_of_handshake_is_signed(enclave):
    messages = [*HANDSHAKES.values(), tls12_server(23, b"\4" + b"p" * 64), tls12_server(30, b"p" * 56)]
    messages += [tls12_client((1, 2, 11, 22, 13, 14, 11, 16)), tls12_client(size=37000)]
    assert statuses(enclave, *with_p256(messages)) == [OK] * len(messages)


def test_anything_else_is_refused_and_counted(enclave):
    finite_field = b"r" * 64 + b"\1\0" + b"p" * 256 + b"\0\1\2\1\0" + b"y" * 256
    messages = [b"", b"d" * 32, b"eyJhbGciOiJFUzI1NiJ9.e30", finite_field, b" " * (MAX_MESSAGE + 1)]
    messages += [tls13("server", 64), tls13("signer"), b" " * 64 + b"TLS, server delegated credentials\0" + b"h" * 32]
    messages += [tls12_server(1), tls12_server(23), tls12_server(23, b"\2" + b"p" * 64)]
    messages += [tls12_client((1, 2, 11, 12, 14, 16)), tls12_client((2, 1, 11, 12, 13, 14, 11, 16))]
    messages += [tls12_client(size=37450)]
    messages += [changed for whole in HANDSHAKES.values() for changed in (whole[1:], whole[:-1], whole + b"\0")]
    signatures, refusals = counters(enclave.exec)["p256"]
    assert statuses(enclave, *with_p256([*messages, tls13("server")])) == [NOT_A_HANDSHAKE] * len(messages) + [OK]
    assert counters(enclave.exec)["p256"] == (signatures + 1, refusals + len(messages))


def test_a_changed_byte_matters_only_where_the_form_is_fixed(enclave):
    bodies = {at for run_ in re.finditer(b"b+", tls12_client()) for at in range(*run_.span())}
    free = {"server-1.2": {*range(64), *range(68, 100)}, "client-1.2": bodies}
    for name, whole in HANDSHAKES.items():
        changed = [whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :] for at in range(len(whole))]
        signed = {at for at, status in enumerate(statuses(enclave, *with_p256(changed))) if status == OK}
        assert signed == free.get(name, set(range(98, len(whole)))), name


def test_a_request_in_the_guise_of_a_handshake_is_refused(enclave):
    def element(tag, *parts):
        return bytes([tag, sum(map(len, parts))]) + b"".join(parts)

    public = KEYS["ed25519"].public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    # The fixed bytes of the handshake hide in the value of an attribute.
    attribute = element(0x30, b"\6\3\x2a\3\4", element(0x31, element(4, b"\3\0\x1d\x20" + b"p" * 32)))
    body = element(0x30, b"\2\1\0", b"\x30\0", public, element(0xA0, attribute))
    rest = b"\x30\5\6\3\x2b\x65\x70" + element(3, b"\0", KEYS["ed25519"].sign(body))
    assert x509.load_der_x509_csr(b"\x30\x81" + bytes([len(body + rest)]) + body + rest).is_signature_valid
    twin = b"\x32" + body[1:]
    assert statuses(enclave, ("ed25519", ED25519, body), ("ed25519", ED25519, twin)) == [NOT_A_HANDSHAKE, OK]


def test_other_schemes_are_refused(enclave):
    # SHA-1, SHA-224, the schemes of other keys, and numbers that are none.
    calls = [("rsa2048", scheme, tls12_server()) for scheme in (0x0201, 0x0301, ECDSA_SHA256, ED25519, 0, -1)]
    calls += [("p256", RSA_PSS_SHA256, tls12_server()), ("rsa2048", RSA_PKCS1_SHA256, tls13("server"))]
    assert statuses(enclave, *calls) == [BAD_ARGUMENT] * len(calls)


def test_a_name_leads_only_to_a_key_that_is_fit_for_use(enclave):
    expected = {"../etc/p256": BAD_ARGUMENT, "/etc/p256": BAD_ARGUMENT, ".p256": BAD_ARGUMENT, "n" * 65: BAD_ARGUMENT}
    expected |= {"n" * 64: NO_KEY, "policy": NO_KEY, "weak": FAILED, "junk": FAILED}
    assert statuses(enclave, *((name, RSA_PSS_SHA256, tls13("server")) for name in expected)) == [*expected.values()]


def test_the_policy_narrows_the_handshakes_of_a_key(enclave):
    calls = [("narrow", ECDSA_SHA256, message) for message in HANDSHAKES.values()]
    assert statuses(enclave, *calls) == [FORBIDDEN, OK, OK, FORBIDDEN]


def test_the_rate_limit_holds_for_one_key_and_then_lets_go(enclave):
    slow, other = ("slow", ECDSA_SHA256, tls13("server")), ("p256", ECDSA_SHA256, tls13("server"))
    start = time.monotonic()
    first, *burst, last = statuses(enclave, *[slow] * 50, other)
    assert (first, last) == (OK, OK) and set(burst) <= {OK, TOO_FAST}
    assert burst.count(OK) <= time.monotonic() - start
    wait_until(lambda: statuses(enclave, slow) == [OK])


def test_a_worker_that_has_dropped_root_can_only_sign(enclave):
    replies = sign(enclave.exec, *with_p256([tls13("server")]), arguments=["worker"])
    assert [status for status, _ in replies] == [FORBIDDEN] * 4 + [OK]


@pytest.mark.slow
def test_mutated_calls_under_the_sanitizers(tmp_path):
    shields = ROOT / "shields"
    sources = [*shields.glob("keys/shield/*.c"), shields / "attested/certificate.c", shields / "keys/fuzz/calls.c"]
    flags = ["-std=gnu2x", "-D_GNU_SOURCE=", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += [f"-I{ROOT}/toolchain/shield/include", "-lcrypto", "-o", tmp_path / "replay"]
    run("gcc", Path(__file__).with_name("replay.c"), *sources, *flags, timeout=300).check()

    calls = [(0, 0, "rsa2048", "", b""), (2, 0, "new", "p256", b""), (5, 0, "", "", b"")]
    calls += [(function, 30, "p256", "*.example.org ::1 192.0.2.1", b"") for function in (3, 4)]
    for name, scheme in ("p256", ECDSA_SHA256), ("ed25519", ED25519), ("rsa2048", RSA_PSS_SHA256):
        calls += [(1, scheme, name, "", message) for message in (*HANDSHAKES.values(), b"0b0" + tls12_server()[3:])]
    seeds = [
        struct.pack("<BBHi", call[0], 0, 8192, call[1]) + f"{call[2]}\0{call[3]}\0".encode() + call[4] for call in calls
    ]
    chance, inputs = random.Random(1), []
    for _ in range(20000):
        mutant = bytearray(chance.choice(seeds))
        for _ in range(chance.randrange(3)):
            at, size = chance.randrange(len(mutant)), chance.choice([0, 1, 1, 1, 2, 300])
            mutant[at : at + chance.choice([size, size, 0, 4])] = chance.randbytes(size)
            mutant = mutant or bytearray(1)
        inputs.append(struct.pack("<H", len(mutant)) + mutant)
    printed = run(tmp_path / "replay", stdin=b"".join(inputs), cwd=tmp_path, timeout=300).check().stdout
    # Only the attested certificate needs an enclave.
    assert [int(count) > 0 for count in printed.split()] == [True, True, True, True, False, True]
