"""`occlum key`, on the host."""

import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed448, rsa, x25519
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
    pkcs12,
)
from handshakes import KEYS, certificate_of, encoded
from support import Instance, run, third_party
from support.tools import ENCLAVE
from support.trees import snapshot

KEY, OLD = KEYS["p256"], PrivateFormat.TraditionalOpenSSL
PEM, CERTIFICATE, LOCK = encoded(KEY), certificate_of(KEY).encode(), BestAvailableEncryption(b"secret")
PARAMETERS = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"
VARIABLE = "OPENSSL_CONF=/etc/occlum-keys/openssl.cnf"


@pytest.fixture
def app(tmp_path):
    return Instance.new(tmp_path / "app")


def give(app, contents, *options, name="site.key"):
    (app.directory.parent / name).write_bytes(contents)
    return app.occlum("key", "import", f"../{name}", *options)


def imported(app, name="site"):
    return load_pem_private_key((app.image / f"shields/keys/etc/{name}.key").read_bytes(), None).public_key()


def add_openssl(app):
    shutil.copy(third_party("openssl") / "usr/lib/libcrypto.so.3", app.image / "lib")


def test_each_type_and_encoding_gives_the_same_key(app):
    for name, key in KEYS.items():
        for form in [PrivateFormat.PKCS8] if name == "ed25519" else [PrivateFormat.PKCS8, OLD]:
            for encoding in Encoding.PEM, Encoding.DER:
                give(app, encoded(key, encoding, form), "--name", name).check()
                assert imported(app, name) == key.public_key()


def test_files_as_people_have_them_are_read(app):
    text = PEM.decode()
    header, *body, footer = text.splitlines()
    forms = [text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16"), PEM.strip()]
    forms += [f"{header}\n{''.join(body)}\n{footer}".encode(), text.replace("\n", " \n  ").encode()]
    forms += [
        CERTIFICATE + PEM,
        b"Bag Attributes\n  friendlyName: caf\xe9\n" + PEM,
        PARAMETERS + encoded(KEY, form=OLD),
    ]
    for number, contents in enumerate(forms):
        give(app, contents, name=f"{number}.pem").check()
        assert imported(app, number) == KEY.public_key()


WRONG = {
    "holds a certificate, but not its key": [CERTIFICATE],
    "holds only a public key": [KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)],
    "is encrypted; pipe it in": [encoded(KEY, encryption=LOCK), encoded(KEY, form=OLD, encryption=LOCK)],
    "If it is encrypted": [encoded(KEY, Encoding.DER, encryption=LOCK), b"hello"],
    "is empty": [b""],
    "for PKCS#12": [pkcs12.serialize_key_and_certificates(b"", KEY, None, None, LOCK)],
    "is a key for SSH": [encoded(KEY, form=PrivateFormat.OpenSSH)],
    "several private keys": [PEM + encoded(KEYS["p384"])],
    "RSA key of 1024 bits": [encoded(rsa.generate_private_key(65537, 1024))],
    "another kind of key": [
        encoded(ec.generate_private_key(ec.SECP256K1())),
        encoded(ed448.Ed448PrivateKey.generate()),
        encoded(x25519.X25519PrivateKey.generate()),
    ],
    "cut short": [PEM[:100]],
    "damaged": [PEM[:40] + b"!" + PEM[41:], PEM[:40] + PEM[44:]],
    "larger than 64 KiB": [PEM + b"\n" * 65536],
}


def test_a_wrong_file_is_explained_and_changes_nothing(app, refused):
    before = snapshot(app.directory)
    for phrase, files in WRONG.items():
        for contents in files:
            refused(give(app, contents), 1, "../site.key", phrase)
    refused(app.occlum("key", "import", "absent"), 1, "cannot read absent")
    refused(give(app, PEM, name="my key.pem"), 1, "add --name")
    assert "no dot or hyphen first" in give(app, PEM, "--name", "../x").stderr
    assert snapshot(app.directory) == before


def test_a_key_is_private_and_replaced_only_when_asked(app, refused):
    assert "ssl_certificate_key /etc/occlum-keys/site.pem;" in give(app, PEM).check().stderr
    file = app.image / "shields/keys/etc/site.key"
    assert file.stat().st_mode & 0o777 == 0o600
    run("git", "init", cwd=app.directory).check()
    run("git", "check-ignore", file, cwd=app.directory).check()
    refused(app.occlum("key", "import", "image/etc/occlum-keys/site.pem"), 1, "is a handle file")
    refused(give(app, encoded(KEYS["p384"])), 1, "another key site", "--replace")
    assert imported(app) == KEY.public_key()
    give(app, encoded(KEYS["p384"]), "--replace").check()
    assert imported(app) == KEYS["p384"].public_key()


def test_a_key_that_programs_could_still_read_is_refused(app, refused):
    (app.image / "etc/both.pem").write_bytes(CERTIFICATE + encoded(KEY, form=OLD))
    refused(give(app, PEM), 1, "image/etc/both.pem holds this key")
    (app.image / "etc/both.pem").unlink()
    (app.image / "shields").symlink_to("/etc")
    refused(give(app, PEM), 1, "symbolic link")


def test_each_openssl_gets_its_provider(app):
    assert "has no libcrypto.so.3" in app.occlum("key", "install").check().stderr
    assert VARIABLE not in app.settings.read_text()
    add_openssl(app)
    app.add_libraries_of("/usr/bin/openssl")
    assert "note" not in app.occlum("key", "install").check().stderr
    for directory, kind in ("usr/lib", "guarded"), ("usr/lib/x86_64-linux-gnu", "glibc"):
        module = ENCLAVE.with_name("keys") / f"{kind}-provider.so"
        assert (app.image / directory / "ossl-modules/occlum.so").read_bytes() == module.read_bytes()
    assert VARIABLE in json.loads(app.settings.read_text())["env"]["default"]


def test_the_users_settings_and_files_stay(app):
    add_openssl(app)
    app.settings.write_text(
        '{\n  // Mine.\n  "shields": {"keys": {"callers": {"users": "all"}, "allow": ["files"]}}\n}'
    )
    app.occlum("key", "install", "--attestation", "--name", "a", "--name", "b").check()
    settings = json.loads(app.settings.read_text().replace("// Mine.", '"comment": 1,'))
    assert settings["shields"] == {"keys": {"callers": {"users": "all"}, "allow": ["files", "attestation"]}}
    assert settings["comment"] and {"HOME=/root", VARIABLE} < set(settings["env"]["default"])
    assert {path.name for path in (app.image / "etc/occlum-keys").iterdir()} == {"a.pem", "b.pem", "openssl.cnf"}

    for name in "shields/keys/etc/policy", "etc/occlum-keys/openssl.cnf":
        (app.image / name).write_text("# Mine.")
    app.settings.write_text(app.settings.read_text().replace(VARIABLE, "OPENSSL_CONF=/mine.cnf"))
    before = snapshot(app.directory)
    assert "OPENSSL_CONF stays /mine.cnf" in app.occlum("key", "install").check().stderr
    assert snapshot(app.directory) == before
