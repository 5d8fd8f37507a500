"""A quoting enclave under a root certificate of its own, with the collateral that Intel would publish for it."""

import hashlib
import json
import struct
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

INTEL_VENDOR = bytes.fromhex("939A7233F79C4CA9940A0DB3957F0607")
SGX_EXTENSION = "1.2.840.113741.1.13.1"
FMSPC = bytes.fromhex("00AABBCC0000")
SIGNER = b"Q" * 32
ATTRIBUTES = bytes([0x11]) + bytes(15)
AUTHENTICATION_DATA = bytes(range(32))
START, END = (datetime.now(UTC) + timedelta(days=days) for days in (-1, 1))


def der(tag: int, *contents: bytes) -> bytes:
    body = b"".join(contents)
    return bytes([tag]) + (b"" if len(body) < 0x80 else b"\x81") + bytes([len(body)]) + body


def sgx_field(suffix: list[int], value: bytes) -> bytes:
    return der(0x30, der(0x06, bytes.fromhex("2A864886F84D010D01"), bytes(suffix)), value)


def platform_extension() -> x509.ExtensionType:
    versions = der(0x30, sgx_field([2, 17], der(0x02, b"\1")), sgx_field([2, 18], der(0x04, bytes(16))))
    values = der(0x04, bytes(16)), versions, der(0x04, bytes(2)), der(0x04, FMSPC), der(0x0A, b"\0")
    fields = (sgx_field([number], value) for number, value in enumerate(values, 1))
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(SGX_EXTENSION), der(0x30, *fields))


class Party:
    """A P-256 key with a certificate, which `issuer` signs, or else the key itself."""

    def __init__(self, name: str, issuer: "Party | None" = None, extension: x509.ExtensionType | None = None) -> None:
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name.from_rfc4514_string(f"CN={name}")
        signer = issuer or self
        builder = x509.CertificateBuilder(
            signer.name, self.name, self.key.public_key(), x509.random_serial_number(), START, END
        )
        builder = builder.add_extension(x509.BasicConstraints(name.endswith("CA"), None), critical=True)
        if extension:
            builder = builder.add_extension(extension, critical=False)
        self.certificate = builder.sign(signer.key, SHA256())
        self.chain: str = self.certificate.public_bytes(Encoding.PEM).decode() + (issuer.chain if issuer else "")

    def sign(self, message: bytes) -> bytes:
        return b"".join(
            half.to_bytes(32) for half in utils.decode_dss_signature(self.key.sign(message, ec.ECDSA(SHA256())))
        )

    def revocations(self) -> str:
        builder = x509.CertificateRevocationListBuilder(self.name, START, END).add_extension(x509.CRLNumber(1), False)
        return builder.sign(self.key, SHA256()).public_bytes(Encoding.DER).hex()


def statement(kind: str, version: int, tcb: Mapping[str, object], **fields: object) -> str:
    start, end = (f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in (START, END))
    levels = [{"tcb": tcb, "tcbDate": start, "tcbStatus": "UpToDate"}]
    dates = {"issueDate": start, "nextUpdate": end, "tcbEvaluationDataNumber": 1}
    return json.dumps({"id": kind, "version": version, **dates, **fields, "tcbLevels": levels})


class QuotingEnclave:
    def __init__(self, directory: Path) -> None:
        root = Party("Test Root CA")
        authority, publisher = Party("Test Processor CA", root), Party("Test TCB Signing", root)
        self.platform = Party("Test PCK Certificate", authority, platform_extension())
        self.attester = Party("Test Attestation Key")

        tcb = {"sgxtcbcomponents": [{"svn": 0}] * 16, "pcesvn": 1}
        masks = {"miscselect": "00" * 4, "miscselectMask": "FF" * 4, "attributesMask": "FF" * 16}
        statements = {
            "tcb_info": statement("SGX", 3, tcb, fmspc=FMSPC.hex(), pceId="0000", tcbType=0),
            "qe_identity": statement(
                "QE", 2, {"isvsvn": 1}, mrsigner=SIGNER.hex(), isvprodid=1, attributes=ATTRIBUTES.hex(), **masks
            ),
        }
        collateral = {
            "root_ca_crl": root.revocations(),
            "pck_crl": authority.revocations(),
            "pck_crl_issuer_chain": authority.chain,
        }
        for name, text in statements.items():
            signature = publisher.sign(text.encode()).hex()
            collateral |= {name: text, f"{name}_signature": signature, f"{name}_issuer_chain": publisher.chain}

        self.collateral, self.root = directory / "collateral.json", directory / "root.der"
        self.collateral.write_text(json.dumps(collateral))
        self.root.write_bytes(root.certificate.public_bytes(Encoding.DER))
        self.trust = "--collateral", self.collateral, "--root-certificate", self.root

    def quote(self, report: bytes) -> bytes:
        signed = struct.pack("<HHIHH16s20x384s", 3, 2, 0, 1, 1, INTEL_VENDOR, report)
        key = self.attester.key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)[1:]
        binding = hashlib.sha256(key + AUTHENTICATION_DATA).digest()
        own_report = struct.pack("<48x16s64x32s96xHH60x64s", ATTRIBUTES, SIGNER, 1, 1, binding)
        chain = self.platform.chain.encode()
        proof = self.attester.sign(signed) + key + own_report + self.platform.sign(own_report)
        proof += struct.pack("<H32sHI", 32, AUTHENTICATION_DATA, 5, len(chain)) + chain
        return signed + struct.pack("<I", len(proof)) + proof
