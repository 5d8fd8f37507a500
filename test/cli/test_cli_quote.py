"""`occlum quote`, on the real quotes that come with dcap-qvl's source."""

import json
from pathlib import Path

import pytest
from support import OCCLUM, ROOT, mock_aesm, run

STATUS = "ConfigurationAndSWHardeningNeeded"
WHILE_VALID = "--at", "2025-07-01"


@pytest.fixture(scope="module")
def samples():
    command = "cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=x86_64-unknown-linux-gnu"
    packages = json.loads(run(*command, cwd=ROOT, timeout=300).check().stdout)["packages"]
    [manifest] = (package["manifest_path"] for package in packages if package["name"] == "dcap-qvl")
    return Path(manifest).with_name("sample")


@pytest.fixture(scope="module")
def real(samples):
    return (samples / "sgx_quote").read_bytes()


@pytest.fixture(scope="module")
def verify(samples, real):
    def verify_quote(*options, quote=real, collateral=samples / "sgx_quote_collateral.json"):
        return run(OCCLUM, "quote", "verify", "-", "--collateral", collateral, *options, stdin=quote)

    return verify_quote


def test_show_prints_a_real_quotes_fields(samples, real):
    shown = json.loads(run(OCCLUM, "quote", "show", "--json", samples / "sgx_quote").check().stdout)
    assert (shown["kind"], shown["debuggable"], shown["fmspc"]) == ("dcap", False, "00A067110000")
    assert (shown["mrenclave"], shown["mrsigner"]) == (real[112:144].hex(), real[176:208].hex())
    assert bytes.fromhex(shown["report_data"]).rstrip(b"\0") == b"Hello, world!"
    assert f"mrenclave    {shown['mrenclave']}\n" in run(OCCLUM, "quote", "show", "-", stdin=real.hex() + "\r\n").stdout


def test_a_real_quote_verifies_while_its_collateral_is_valid(verify, real, refused):
    accepted = "--allow-status", STATUS, "--mrenclave", real[112:144].hex(), "--report-data", b"Hello, world!".hex()
    verified = verify(*WHILE_VALID, *accepted, "--json").check()
    assert verified.stderr == ""
    assert json.loads(verified.stdout)["advisories"] == ["INTEL-SA-00289", "INTEL-SA-00615"]

    refused(verify(*accepted), 1, "out of date", "--at")
    refused(verify("--at", "2025-06-01T00:00:00Z", *accepted), 1, "does not verify")
    refused(verify(*WHILE_VALID), 1, "INTEL-SA-00615", f"--allow-status {STATUS}")
    refused(verify(*WHILE_VALID, "--allow-status", "OutOfDate"), 1, STATUS)
    refused(verify(*WHILE_VALID, "--allow-status", STATUS), 1, "--mrenclave or --mrsigner")


def test_each_expectation_is_checked(verify, real, refused):
    signer = "--mrsigner", real[176:208].hex()
    trusting = *WHILE_VALID, "--allow-status", STATUS
    verify(*trusting, *signer, "--product-id", "0", "--min-version", "0").check()
    for options, field in [
        (["--mrenclave", "00" * 32], "mrenclave"),
        (["--mrsigner", "00" * 32], "mrsigner"),
        ([*signer, "--product-id", "1"], "product_id"),
        ([*signer, "--min-version", "1"], "version"),
        (["--report-data", b"Hello".hex()], "report_data"),
    ]:
        refused(verify(*trusting, *options), 1, f"its {field} is")


@pytest.mark.parametrize(
    "offset",
    [8, 96, 112, 368, 436, 500, 700, 950],
    ids=["header", "debug", "mrenclave", "data", "signature", "key", "qe", "its_signature"],
)
def test_an_altered_quote_is_refused(verify, real, refused, offset):
    altered = real[:offset] + bytes([real[offset] ^ 2]) + real[offset + 1 :]
    refused(verify(*WHILE_VALID, "--allow-status", STATUS, "--allow-debug", quote=altered), 1, "does not verify")


def test_altered_or_foreign_collateral_is_refused(verify, samples, tmp_path, refused):
    flattering = tmp_path / "collateral.json"
    flattering.write_text((samples / "sgx_quote_collateral.json").read_text().replace(STATUS, "UpToDate"))
    for collateral in flattering, samples / "tdx_quote_collateral.json":
        refused(verify(*WHILE_VALID, collateral=collateral), 1, "does not verify")
    refused(verify(collateral=samples / "sgx_quote"), 1, "is not collateral")
    refused(run(OCCLUM, "quote", "verify", samples / "sgx_quote"), 1, "00A067110000", "--collateral")


def test_what_is_not_an_sgx_quote_is_refused(samples, real, refused):
    for quote, problem in (b"", "too short"), (real[:-1], "cut short"), ((samples / "tdx_quote").read_bytes(), "TDX"):
        refused(run(OCCLUM, "quote", "show", "-", stdin=quote), 1, "not an SGX quote", problem)
    refused(run(OCCLUM, "quote", "show", "/dev/zero"), 1, "more than 1 MiB")


@pytest.mark.simulator_only
def test_a_simulated_quote_never_passes(app, verify, real, refused):
    simulated = app.run("/bin/probe", "get", "/dev/attestation/quote").check().stdout_bytes
    lenient = *WHILE_VALID, "--allow-status", STATUS, "--allow-debug"
    refused(verify(*lenient, quote=simulated), 1, "simulated")
    refused(verify(*lenient, quote=real[:48] + simulated[48:]), 1, "malformed")
    refused(verify(*lenient, quote=real[:48] + simulated[48:432] + real[432:]), 1, "does not verify")


def test_the_key_that_aesm_is_asked_for_is_that_of_intels_quoting_enclave(samples):
    identity = json.loads(json.loads((samples / "sgx_quote_collateral.json").read_text())["qe_identity"])
    assert (bytes.fromhex(identity["mrsigner"]), identity["isvprodid"]) == (mock_aesm.INTEL_SIGNER, 1)
