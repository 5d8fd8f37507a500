"""/dev/attestation: in simulation, and through the hardware back end with a mock of AESM."""

import json
import struct

import pytest
from support import OCCLUM, ROOT, run
from support.tools import TEST_HOST

DATA = bytes(range(64))
METADATA = {"debuggable": False, "product_id": 7, "version_number": 5}


@pytest.fixture(scope="module")
def attest(cc):
    return cc(ROOT / "test/cli/attest.c", "-I", ROOT / "test/support")


@pytest.fixture(scope="module")
def simulated(make_instance, attest, probe):
    return make_instance(attest, probe, metadata=METADATA, entry_points=["/bin"]).build("--sgx-mode=SIM")


@pytest.fixture(scope="module")
def hardware(make_instance, attest, probe):
    return make_instance(attest, probe, metadata=METADATA, entry_points=["/bin"]).build("--sgx-mode=HW")


@pytest.fixture
def on_stand_in(hardware, aesm):
    return lambda *command: run(TEST_HOST, "run", *command, cwd=hardware.directory, stdin=DATA, env=aesm.env)


@pytest.mark.parametrize("checks", ["files", "isolation"])
def test_in_simulation(simulated, checks):
    simulated.run("/bin/attest", checks).check()


def test_a_simulated_quote_has_the_builds_identity_and_says_what_it_is(simulated):
    assert simulated.run("/bin/probe", "get", "/dev/attestation/attestation_type").stdout == "simulated"
    quote = simulated.run("/bin/attest", "quote", stdin=DATA).check().stdout_bytes
    shown = json.loads(run(OCCLUM, "quote", "show", "--json", "-", stdin=quote).check().stdout)
    registers = {name: simulated.occlum("print", name).stdout.strip() for name in ("mrenclave", "mrsigner")}
    expected = {"kind": "simulated", "product_id": 7, "version": 5, "debuggable": False, "report_data": DATA.hex()}
    assert shown.items() >= {**registers, **expected}.items()


def test_a_quote_from_aesm_verifies_only_under_its_own_root(hardware, on_stand_in, quoting_enclave, refused):
    assert on_stand_in("/bin/probe", "get", "/dev/attestation/attestation_type").stdout == "dcap"
    quote = on_stand_in("/bin/attest", "quote").check().stdout_bytes
    assert len(quote) == 436 + struct.unpack_from("<I", quote, 432)[0]
    expected = "--mrenclave", hardware.occlum("print", "mrenclave").stdout, "--report-data", DATA.hex()
    verified = run(OCCLUM, "quote", "verify", "-", *quoting_enclave.trust, *expected, stdin=quote).check()
    assert "UpToDate" in verified.stdout
    under_intel = run(OCCLUM, "quote", "verify", "-", "--collateral", quoting_enclave.collateral, stdin=quote)
    refused(under_intel, 1, "does not verify")


MISHAPS = {
    "an error": ("error", 30, "fails with error 30; install"),
    "silence": ("garble", lambda _: b"", "does not answer"),
    "half a response": ("garble", lambda response: response[:100], "does not answer"),
    "a huge response": ("garble", lambda response: b"\xff" * 4 + response[4:], "too long"),
    "noise": ("garble", lambda response: response[:4] + b"\xff" * (len(response) - 4), "malformed"),
    "a quote past its end": ("quote", lambda report: bytes(48) + report[:384] + b"\xff" * 4, "malformed"),
    "another report's quote": ("quote", lambda report: bytes(48) + report[:383] + b"\xff" + bytes(4), ""),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_sip_gets_an_error_from_an_aesm_that_gives(on_stand_in, aesm, mishap):
    attribute, value, explanation = MISHAPS[mishap]
    setattr(aesm, attribute, value)
    result = on_stand_in("/bin/probe", "get", "/dev/attestation/quote")
    assert (result.returncode, result.stdout) == (1, "")
    assert "I/O error" in result.stderr
    assert explanation in result.stderr


def test_without_aesm_there_are_reports_and_no_quotes(on_stand_in, aesm, tmp_path):
    aesm.env = {"OCCLUM_AESM_SOCKET": str(tmp_path / "absent")}
    assert len(on_stand_in("/bin/probe", "get", "/dev/attestation/report").check().stdout_bytes) == 432
    assert "start aesmd" in on_stand_in("/bin/probe", "get", "/dev/attestation/quote").stderr
