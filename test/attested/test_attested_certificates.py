"""`occlum quote` on certificates in files, whose quotes are signed under a test's own root."""

import base64
import hashlib
import json
import ssl
import textwrap

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from forgery import (
    DAY,
    DICE,
    GRAMINE,
    MRENCLAVE,
    MRSIGNER,
    OCCLUM_GRPC,
    attested,
    cbor,
    certificate,
    evidence,
    key_claim,
    new_key,
    public_der,
    report,
    simulated_quote,
    tagged,
    with_report,
)
from support import OCCLUM, run

KEY, THIEF = new_key(), new_key()
CLAIMS = cbor(key_claim(KEY))


@pytest.fixture(scope="module")
def quote(quoting_enclave):
    return quoting_enclave.quote


@pytest.fixture(scope="module")
def sound(quote):
    return attested(KEY, quote)


def test_a_sound_certificate_passes_and_is_described(verify, policy, sound):
    result = verify("-", *policy, "--json", stdin=sound).check()
    pin = "sha256//" + base64.b64encode(hashlib.sha256(public_der(KEY)).digest()).decode()
    expected = {"mrenclave": MRENCLAVE.hex(), "format": "dice", "key_pin": pin, "status": "UpToDate"}
    assert json.loads(result.stdout).items() >= expected.items()
    assert result.stderr == ""


def with_evidence(value, key=KEY):
    return certificate(key, {DICE: value})


SOUND = {
    "P-384": lambda quote: attested(ec.generate_private_key(ec.SECP384R1()), quote),
    "Ed25519": lambda quote: attested(ed25519.Ed25519PrivateKey.generate(), quote),
    "RSA": lambda quote: attested(rsa.generate_private_key(65537, 2048), quote),
    "SHA-384": lambda quote: with_evidence(evidence(quote, key_claim(KEY, 7, "sha384"))),
    "SHA-512": lambda quote: with_evidence(evidence(quote, key_claim(KEY, 8, "sha512"))),
    "more claims": lambda quote: with_evidence(evidence(quote, ("nonce", b"1", *key_claim(KEY), "list", [1, [2]]))),
    "Gramine's old extension": lambda quote: certificate(KEY, {GRAMINE: quote(report(public_der(KEY)))}),
    "Occlum's old extension": lambda quote: certificate(KEY, {OCCLUM_GRPC: quote(report(public_der(KEY)))}),
}


@pytest.mark.parametrize("case", SOUND)
def test_what_the_format_allows_passes(verify, policy, quote, case):
    verify("-", *policy, stdin=SOUND[case](quote)).check()


def twice(quote):
    """The builder refuses to repeat an extension, so the second gets its OID afterwards."""
    value = evidence(quote, key_claim(KEY))
    der = certificate(KEY, {DICE: value, "2.23.133.5.4.10": value})
    return der.replace(bytes.fromhex("060667810505040A"), bytes.fromhex("0606678105050409"))


def with_other_report(quote):
    """A real signature, under a report that is over the thief's key."""
    real, claims = quote(report(CLAIMS)), cbor(key_claim(THIEF))
    return with_evidence(tagged(with_report(real, report(claims)), claims), THIEF)


def dated(quote, start, end):
    return certificate(KEY, {DICE: evidence(quote, key_claim(KEY))}, start=start, end=end)


HOSTILE = {
    "moved to another key": (lambda quote: with_evidence(evidence(quote, key_claim(KEY)), THIEF), "another key"),
    "moved, in Gramine's extension": (
        lambda quote: certificate(THIEF, {GRAMINE: quote(report(public_der(KEY)))}),
        "another key",
    ),
    "moved, in Occlum's extension": (
        lambda quote: certificate(THIEF, {OCCLUM_GRPC: quote(report(public_der(KEY)))}),
        "another key",
    ),
    "changed claims": (
        lambda quote: with_evidence(tagged(quote(report(CLAIMS)), cbor(key_claim(THIEF))), THIEF),
        "claims are not those",
    ),
    "changed claims and report": (with_other_report, "does not verify"),
    "no claim of a key": (lambda quote: with_evidence(evidence(quote, ("nonce", b"1"))), "vouches for no key"),
    "two claims of a key": (
        lambda quote: with_evidence(evidence(quote, key_claim(THIEF) + key_claim(KEY))),
        "pubkey-hash twice",
    ),
    "an empty digest": (lambda quote: with_evidence(evidence(quote, ("pubkey-hash", cbor([1, b""])))), "another key"),
    "a weak digest": (lambda quote: with_evidence(evidence(quote, key_claim(KEY, 6))), "algorithm 6"),
    "a local report": (lambda _: with_evidence(tagged(report(CLAIMS), CLAIMS, tag=60002)), "tag 60002"),
    "a third item": (lambda quote: with_evidence(tagged(quote(report(CLAIMS)), CLAIMS, b"")), "not a pair"),
    "an extension twice": (twice, f"{DICE} twice"),
    "a truncated extension": (lambda quote: with_evidence(evidence(quote, key_claim(KEY))[:-1]), "malformed"),
    "an empty extension": (lambda _: with_evidence(b""), "malformed"),
    "bytes after the evidence": (lambda quote: with_evidence(evidence(quote, key_claim(KEY)) + b"\0"), "left over"),
    "a truncated quote": (lambda quote: attested(KEY, lambda report: quote(report)[:-1]), "not an SGX quote"),
    "bad evidence beside a good old quote": (
        lambda quote: certificate(KEY, {GRAMINE: quote(report(public_der(KEY))), DICE: b"\0"}),
        "malformed",
    ),
    "no quote": (lambda _: certificate(KEY, {}), "carries no quote"),
    "a truncated certificate": (lambda quote: attested(KEY, quote)[:-1], "cut short"),
    "signed by another key": (
        lambda quote: certificate(KEY, {DICE: evidence(quote, key_claim(KEY))}, signer=THIEF),
        "not signed by its own key",
    ),
    "a key of another kind": (lambda quote: attested(ec.generate_private_key(ec.SECP521R1()), quote), "P-256 or P-384"),
    "expired": (lambda quote: dated(quote, -2 * DAY, -DAY), "expired at"),
    "not valid yet": (lambda quote: dated(quote, DAY, 2 * DAY), "not valid before"),
    "another enclave": (lambda quote: attested(KEY, quote, mrenclave=bytes(32)), "its mrenclave is 0000"),
    "a debug enclave": (lambda quote: attested(KEY, quote, debug=True), "--allow-debug"),
    "simulated": (lambda _: attested(KEY, simulated_quote), "is simulated"),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_certificate_is_refused_and_not_saved(verify, policy, quote, refused, tmp_path, case):
    make, cause = HOSTILE[case]
    refused(verify("-", *policy, "--save", tmp_path / "saved", stdin=make(quote)), 1, cause)
    assert not (tmp_path / "saved").exists()


def test_the_identity_must_be_named_and_must_match(verify, quoting_enclave, sound, refused):
    def check(*options):
        return verify("-", *quoting_enclave.trust, *options, stdin=sound)

    signer = "--mrsigner", MRSIGNER.hex()
    check(*signer, "--product-id=7", "--min-version=5").check()
    refused(check(), 1, "--mrenclave or --mrsigner")
    refused(check("--mrsigner", MRENCLAVE.hex()), 1, "its mrsigner is")
    refused(check(*signer, "--product-id=8"), 1, "its product_id is 7")
    refused(check(*signer, "--min-version=6"), 1, "its version is 5")
    under_intel = verify("-", "--collateral", quoting_enclave.collateral, *signer, stdin=sound)
    refused(under_intel, 1, "does not verify")


def test_each_allowance_allows_only_its_own_case(verify, policy, quote, sound, refused):
    simulated = attested(KEY, simulated_quote)
    rehearsal = "--allow-simulated", "--mrenclave", MRENCLAVE.hex()
    verify("-", *policy, "--allow-debug", stdin=attested(KEY, quote, debug=True)).check()
    refused(verify("-", *policy, "--allow-debug", stdin=simulated), 1, "is simulated")
    assert "warning: the quote is simulated" in verify("-", *rehearsal, stdin=simulated).check().stderr
    refused(verify("-", *rehearsal, stdin=sound), 1, "--collateral")
    refused(verify("-", "--allow-simulated", "--mrenclave", "00" * 32, stdin=simulated), 1, "its mrenclave is")
    refused(verify("-", "--allow-simulated", stdin=simulated), 1, "--mrenclave or --mrsigner")


KEY_PEM = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
SAVED = {
    "as it is": lambda pem: pem,
    "by Notepad": lambda pem: "\ufeff" + pem.replace("\n", "\r\n"),
    "by PowerShell": lambda pem: pem.replace("\n", "\r\n").encode("utf-16"),
    "from a YAML file": lambda pem: textwrap.indent(pem, "    "),
    "on one line": lambda pem: pem.replace("\n", " "),
    "from s_client": lambda pem: f"CONNECTED(00000003)\n---\nServer certificate\n{pem}subject=CN = Test\n---\n",
    "after its key": lambda pem: KEY_PEM + pem,
    "before its chain": lambda pem: pem + ssl.DER_cert_to_PEM_cert(certificate(THIEF, {})),
    "in hexadecimal": lambda pem: ssl.PEM_cert_to_DER_cert(pem).hex(" "),
}


@pytest.mark.parametrize("way", SAVED)
def test_it_reads_a_certificate_that_was_saved(verify, policy, sound, tmp_path, way):
    pem = ssl.DER_cert_to_PEM_cert(sound)
    verify("-", *policy, "--save", tmp_path / "saved", stdin=SAVED[way](pem)).check()
    assert (tmp_path / "saved").read_text() == pem


def test_a_wrong_file_is_explained(verify, policy, sound, quote, refused, tmp_path):
    pem = ssl.DER_cert_to_PEM_cert(sound)
    refused(verify("-", *policy, stdin=KEY_PEM), 1, "PRIVATE KEY", "give the certificate")
    refused(verify("-", *policy, stdin=pem[:500]), 1, "cut short")
    refused(verify("-", *policy, stdin=pem.replace("MII", "M?I", 1)), 1, "damaged")
    refused(verify("-", *policy, "--save", tmp_path / "saved", stdin=quote(report(b""))), 1, "no certificate to save")


def test_the_quote_can_be_taken_out(quote):
    inner = quote(report(CLAIMS))
    extracted = run(OCCLUM, "quote", "extract", "-", stdin=with_evidence(tagged(inner, CLAIMS))).check()
    assert extracted.stdout_bytes == inner
