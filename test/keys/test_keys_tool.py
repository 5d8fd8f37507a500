"""occlum-key, inside the enclave."""

import functools
import ipaddress
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL, PIPE

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_public_key
from handshakes import ECDSA_SHA256, FAILED, KEYS, OK, TOOL, add_keys, encoded, sign, tls13
from support import OCCLUM, Instance, third_party


@pytest.fixture
def tool(enclave):
    return functools.partial(enclave.exec, TOOL)


def refusal(result, status=1):
    assert (result.returncode, result.stdout) == (status, "")
    [line] = result.stderr.splitlines()
    return line


def public_key(tool, name):
    return load_pem_public_key(tool("public", name).check().stdout_bytes)


@pytest.mark.parametrize("kind", KEYS)
def test_a_key_that_is_made_inside_gets_a_request(tool, kind):
    name = f"made-{kind}"
    tool("generate", name, "--type", kind).check()
    request = x509.load_pem_x509_csr(tool("csr", name, "example.org", "*.example.org", "::1").check().stdout_bytes)
    assert request.is_signature_valid and request.public_key() == public_key(tool, name)
    assert request.subject.rfc4514_string() == "CN=example.org"
    [names] = request.extensions
    assert [name.value for name in names.value] == ["example.org", "*.example.org", ipaddress.ip_address("::1")]
    assert [name, kind, "generated", "1", "0"] in [line.split() for line in tool("list").check().stdout.splitlines()]


def test_a_host_too_long_for_a_subject_is_still_requested(tool):
    request = x509.load_pem_x509_csr(tool("csr", "p256", "a" * 63 + ".example").check().stdout_bytes)
    assert request.is_signature_valid and not list(request.subject) and request.extensions[0].critical


def test_no_key_is_replaced_or_hidden(tool):
    tool("generate", "once").check()
    first = public_key(tool, "once")
    for name, options in ("once", []), ("once", ["--ephemeral"]), ("p256", []):
        assert "never replaced" in refusal(tool("generate", name, *options))
    assert "is not a private key" in refusal(tool("generate", "junk"))
    assert tool("generate", "once", "--if-missing").check().stderr == ""
    assert (public_key(tool, "once"), public_key(tool, "p256")) == (first, KEYS["p256"].public_key())


def test_of_callers_that_race_for_a_name_one_wins(tool):
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda _: tool("generate", "raced", "--type", "rsa2048").returncode, range(6))
    assert sorted(results) == [0, 1, 1, 1, 1, 1]


def test_the_policy_names_the_hosts_of_a_key(tool):
    tool("csr", "narrow", "WWW.example.org", "192.0.2.1").check()
    for host in "example.org", "www.example.org.evil.example", "*.example.org":
        assert f"not for {host}" in refusal(tool("csr", "narrow", "www.example.org", host))


def test_only_a_key_that_was_never_in_a_file_is_attested(tool):
    certificate = x509.load_pem_x509_certificate(tool("certificate", "fresh", "example.org").check().stdout_bytes)
    assert certificate.public_key() == public_key(tool, "fresh")
    assert certificate.extensions.get_extension_for_oid(x509.ObjectIdentifier("2.23.133.5.4.9"))
    tool("generate", "stored").check()
    for name in "stored", "p256":
        assert "only an ephemeral key is attested" in refusal(tool("certificate", name))


def test_the_handle_is_the_one_that_the_host_writes(enclave, tool):
    assert tool("handle", "p256").check().stdout == (enclave.instance.image / "etc/occlum-keys/p256.pem").read_text()


def test_the_list_explains_keys_that_cannot_be_used(tool):
    lines = {line.split()[0]: line for line in tool("list").check().stdout.splitlines()}
    assert "2048 to 8192 bits" in lines["weak"] and "is not a private key" in lines["junk"]


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        ([], 2, "a command is missing"),
        (["export", "p256"], 2, "no command 'export'"),
        (["generate"], 2, "needs a key's name"),
        (["generate", "a", "b"], 2, "does not take 'b'"),
        (["generate", "a", "--days", "3"], 2, "does not take --days"),
        (["generate", "a", "--force"], 2, "no option '--force'"),
        (["generate", "a", "--type"], 2, "--type needs a value"),
        (["certificate", "a", "--days", "1y"], 2, "a number of days"),
        (["csr", "p256", "a b"], 2, "is not one host"),
        (["generate", "a", "--type", "rsa1024"], 1, "rsa2048, rsa3072 or rsa4096"),
        (["generate", "../a"], 1, "a key's name has"),
        (["csr", "absent", "example.org"], 1, "there is no key absent; use `occlum key import`"),
        (["csr", "p256"], 1, "needs a host"),
        (["csr", "p256", "example.org,URI:x"], 1, "neither an IP address nor a host's name"),
        (["csr", "p256", *["example.org"] * 101], 1, "at most 100 hosts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_line(tool, arguments, status, phrase):
    assert phrase in refusal(tool(*arguments), status)


def test_a_generated_key_outlives_the_enclave_and_an_ephemeral_one_does_not(tmp_path):
    instance = Instance.new(tmp_path / "app")
    instance.occlum("key", "install").check()
    tool = functools.partial(instance.build().run, TOOL)
    tool("generate", "kept").check()
    tool("generate", "gone", "--ephemeral").check()
    assert public_key(tool, "kept") == public_key(tool, "kept")
    assert "there is no key gone" in refusal(tool("public", "gone"))
    assert "occlum key install --attestation" in refusal(tool("certificate", "gone"))


def test_a_provisioned_key_is_used_and_never_attested(tmp_path):
    script = "occlum-key public site && ! occlum-key certificate site && [ ! -e /run/secrets/site.key ]"
    settings = {"secrets": ["keys/site.key"], "command": ["/bin/busybox", "sh", "-c", script]}
    instance = Instance.new(tmp_path / "app", [third_party("busybox")])
    instance.occlum("key", "install", "--attestation").check()
    instance.configure(settings)
    mrenclave = instance.build("--sgx-mode=SIM").occlum("print", "mrenclave").check().stdout.strip()
    (tmp_path / "site.der").write_bytes(encoded(KEYS["rsa2048"], Encoding.DER))
    command = [OCCLUM, "run", "--await-key", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=instance.directory, stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as enclave:
        try:
            address = re.search(r"provision (\S+)`", enclave.stderr.readline().decode())[1]
            options = "--mrenclave", mrenclave, "--allow-simulated", "--secret", "keys/site.key=../site.der"
            instance.occlum("provision", address, *options).check()
            public, errors = enclave.communicate(timeout=60)
        finally:
            enclave.kill()
    assert enclave.returncode == 0 and b"only an ephemeral key" in errors
    assert load_pem_public_key(public) == KEYS["rsa2048"].public_key()


@pytest.mark.slow
def test_a_mistake_in_the_policy_stops_every_call(tmp_path, signer):
    instance = Instance.new(tmp_path / "app", [signer])
    add_keys(instance, ["p256"])

    def with_policy(text):
        (instance.image / "shields/keys/etc/policy").write_text(text)
        return sign(instance.build().run, ("p256", ECDSA_SHA256, tls13("server")))[0]

    mistakes = {
        "signatures_per_minute = 5": "signatures_per_minute is no setting",
        "[other]\nsignatures_per_second = 1,000": "takes a number from 1 to 1000000",
        "handshakes = server": "takes server-1.2",
        "manager = root": "takes a user's number",
        "\nhosts example.org": "policy:2: write `setting = value`",
    }
    for text, phrase in mistakes.items():
        status, reason = with_policy(text)
        assert status == FAILED and phrase in reason.decode()
    for manager, phrase in ("none", "nobody may manage keys"), ("33", "only the user 33"):
        assert with_policy(f"manager = {manager}")[0] == OK
        assert phrase in refusal(instance.run(TOOL, "list"))
