"""From end to end: the keys shield makes a certificate, a server in the enclave serves it, and clients check it."""

import contextlib
import hashlib
import json
import shutil
import socket
import ssl
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from forgery import DICE, GRAMINE, OCCLUM_GRPC, attested, new_key, with_report
from support import Instance, run, third_party
from support.servers import LOOPBACK, free_port
from support.service import started, wait_until
from support.tools import ATTESTED, TEST_HOST

TOOL = "/usr/bin/occlum-key"
TYPES = "p256", "p384", "ed25519", "rsa2048"


def with_openssl(instance):
    shutil.copytree(third_party("openssl"), instance.image, symlinks=True, dirs_exist_ok=True)
    return instance


@pytest.fixture(scope="module")
def instance(tmp_path_factory):
    made = with_openssl(Instance.new(tmp_path_factory.mktemp("attested") / "app", [third_party("busybox")]))
    made.occlum("key", "install", "--attestation", *(f"--name={name}" for name in TYPES)).check()
    return made.build("--sgx-mode=SIM")


@pytest.fixture(scope="module")
def simulated(instance, tmp_path_factory):
    with started(
        Instance(shutil.copytree(instance.directory, tmp_path_factory.mktemp("sim") / "app", True))
    ) as service:
        yield service


@pytest.fixture
def on_stand_in(instance, aesm, tmp_path):
    """An enclave whose quotes are signed, by the mock of AESM."""
    hardware = Instance(shutil.copytree(instance.directory, tmp_path / "app", symlinks=True)).build("--sgx-mode=HW")
    with started(hardware, env=aesm.env, occlum=TEST_HOST) as service:
        yield service


def identity(service):
    return "--mrenclave", service.instance.occlum("print", "mrenclave").check().stdout.strip()


def listens(port):
    with contextlib.suppress(ConnectionRefusedError), socket.create_connection((LOOPBACK, port)):
        return True


def start_server(service, kind):
    """Gives the port. The key has the name of its type."""
    port = free_port()
    script = """"$0" certificate "$1" --type "$1" localhost >"/tmp/$1.crt" && echo ready &&
        exec /usr/bin/openssl s_server -quiet -www -cert "/tmp/$1.crt" -key "/etc/occlum-keys/$1.pem" -accept "$2" """
    service.spawn("/bin/busybox", "sh", "-c", script, TOOL, kind, f"{LOOPBACK}:{port}")
    wait_until(lambda: listens(port))
    return port


@pytest.mark.parametrize("kind", TYPES)
def test_a_simulated_server_passes_only_when_asked(simulated, verify, client, refused, kind):
    address, expected = f"{LOOPBACK}:{start_server(simulated, kind)}", identity(simulated)
    refused(verify("--connect", address, *expected), 1, "is simulated")
    verify("--connect", address, *expected, "--allow-simulated").check()
    assert "is simulated" in run(client, address, *expected).stderr
    assert run(client, address, *expected, "--allow-simulated").check().stdout.endswith("debuggable=1 simulated=1\n")


def test_a_server_with_a_signed_quote(on_stand_in, verify, client, quoting_enclave, refused, tmp_path):
    port, saved = start_server(on_stand_in, "p256"), tmp_path / "site.pem"
    address, options = f"{LOOPBACK}:{port}", [*identity(on_stand_in), *quoting_enclave.trust]
    refused(verify("--connect", address, *options), 1, "debug enclave")
    options.append("--allow-debug")
    fields = json.loads(verify("--connect", address, *options, "--save", saved, "--json").check().stdout)
    assert (fields["kind"], fields["format"], fields["status"]) == ("dcap", "dice", "UpToDate")
    assert run(client, address, *options).check().stdout.endswith("debuggable=1 simulated=0\n")

    curl = "curl", "--silent", "--noproxy", "*", f"https://localhost:{port}/"
    assert "s_server" in run(*curl, "--cacert", saved).check().stdout
    assert "s_server" in run(*curl, "--insecure", "--pinnedpubkey", fields["key_pin"]).check().stdout


def test_the_certificate_has_each_format_byte_for_byte(simulated):
    names = "*.example.org", "192.0.2.1", "2001:db8::1"
    made = x509.load_pem_x509_certificate(
        simulated.exec(TOOL, "certificate", "a", "--days=3", *names).check().stdout_bytes
    )
    made.verify_directly_issued_by(made)
    assert abs(made.not_valid_after_utc - made.not_valid_before_utc - timedelta(days=4)) < timedelta(minutes=1)
    listed = made.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert [name.value for name in listed] == [names[0], *map(ip_address, names[1:])]

    def over(quote):
        assert len(quote) == 436 and quote[400:432] == bytes(32)
        return quote[368:400]

    values = {each.oid.dotted_string: each.value.public_bytes() for each in made.extensions if not each.critical}
    key = hashlib.sha256(made.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    claims = b"\xa1\x6bpubkey-hash" + bytes.fromhex("5824 82 01 5820") + key
    quote = values[DICE][7:443]
    assert values[DICE] == bytes.fromhex("D9EA60 82 5901B4") + quote + bytes.fromhex("5833") + claims
    assert (over(quote), over(values[GRAMINE]), over(values[OCCLUM_GRPC])) == (
        hashlib.sha256(claims).digest(),
        key,
        key,
    )


def test_certificates_that_are_made_at_once_each_get_their_own_quote(simulated, verify):
    script = 'for n in 1 2 3 4 5 6 7 8; do "$0" certificate "k$n" >"/tmp/k$n" & done; wait; /bin/busybox cat /tmp/k?'
    made = x509.load_pem_x509_certificates(
        simulated.exec("/bin/busybox", "sh", "-c", script, TOOL).check().stdout_bytes
    )
    assert len(made) == 8
    expected = identity(simulated)
    for each in made:
        verify("-", "--allow-simulated", *expected, stdin=each.public_bytes(Encoding.DER)).check()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *((["b", name], "neither an IP address") for name in ("a..b", "1.2.3.999", "zoë.org", "a.*.org", "a" * 64)),
        (["b", "--days=36501"], "36500 days"),
        (["c", "--type=p521"], "P-256 or P-384"),
    ],
)
def test_a_certificate_that_cannot_be_made_is_explained(simulated, arguments, cause):
    result = simulated.exec(TOOL, "certificate", *arguments)
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr


def test_no_ordinary_program_can_attest_a_key_of_its_own(simulated):
    result = simulated.exec("/bin/busybox", "cat", "/dev/attestation/quote")
    assert (result.returncode, result.stdout) == (1, "") and "can't open" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["guarded", "translated"])
def test_the_library_inside_an_enclave(cc, client, serve, quoting_enclave, policy, tmp_path, kind):
    if kind == "guarded":
        usr = third_party("openssl") / "usr"
        paths = f"-I{ATTESTED}/include", f"-L{ATTESTED}/guarded", f"-I{usr}/include", f"-L{usr}/lib"
        program = cc(Path(__file__).with_name("client.c"), *paths, "-locclum-attested", "-lssl", "-lcrypto")
        inside = with_openssl(Instance.new(tmp_path / "app", [program]))
    else:
        inside = Instance.new(tmp_path / "app", [client]).add_libraries_of(client)
        shutil.copy(ATTESTED / "lib/libocclum-attested.so", inside.image / "lib/x86_64-linux-gnu")
    for path in quoting_enclave.collateral, quoting_enclave.root:
        shutil.copy(path, inside.image)
    options = [f"/{option.name}" if isinstance(option, Path) else option for option in policy]
    inside.build()

    key = new_key()
    for version in ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3:
        passed = inside.run("/bin/client", serve(attested(key, quoting_enclave.quote), key, version), *options).check()
        assert passed.stdout.endswith("debuggable=0 simulated=0\n")
    forged = attested(key, lambda report: with_report(quoting_enclave.quote(bytes(384)), report))
    failed = inside.run("/bin/client", serve(forged, key), *options)
    assert failed.returncode == 1 and "does not verify" in failed.stderr
