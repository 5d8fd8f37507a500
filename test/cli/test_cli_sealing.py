"""Which enclaves open a volume. Each rule is tried on the build, which foresees it, and on the enclave itself."""

import hashlib
import shutil

import pytest
from support import Instance, run
from support.tools import TEST_HOST

PRODUCTION = {"debuggable": False, "product_id": 7, "version_number": 5}
# In a root block: the sealing key's slot, the version in its seal, and the digest that tells a torn write.
SLOT, SEALED_VERSION, DIGEST = slice(24, 169), 59, 4064
# The seal's note that the root is pinned, and where the other slot can keep the image key.
PINNED, KEPT_KEY = 79, slice(170, 234)


def build(app, *options, **metadata):
    app.configure({"metadata": {**PRODUCTION, **metadata}, "entry_points": ["/bin"]})
    return app.occlum("build", *options)


def build_behind_its_back(app, *options, **metadata):
    """Builds as on another machine, where the volume is not there to be looked at."""
    aside = app.volume.rename(app.directory / "aside")
    build(app, *options, **metadata).check()
    aside.rename(app.volume)


def write(app, *options, env=None):
    app.run("/bin/probe", "put", "diary", stdin="dear diary", options=options, env=env).check()


def read(app, *options, env=None):
    return app.run("/bin/probe", "get", "diary", options=options, env=env)


def roots(app):
    volume = app.volume.read_bytes()
    return [bytearray(volume[at : at + 4096]) for at in range(0, 4 * 4096, 4096)]


def forge_seal(app, offset, value):
    """Changes what the volume says of its sealer, as the host can."""
    with app.volume.open("r+b") as volume:
        for root in roots(app):
            root[offset : offset + len(value)] = value
            volume.write(root[:DIGEST] + hashlib.sha256(root[:DIGEST]).digest())


@pytest.fixture
def sealed(app):
    """A production instance with some data."""
    build(app).check()
    write(app)
    return app


@pytest.fixture(scope="module")
def other_signer(tmp_path_factory):
    other = Instance.new(tmp_path_factory.mktemp("signer") / "app")
    other.signing_key.unlink()
    return other.build().signing_key


def test_an_upgrade_opens_older_data_and_leaves_no_root_for_the_old_version(sealed, refused):
    old_slots = {bytes(root[SLOT]) for root in roots(sealed)}
    (sealed.image / "etc/note").write_text("new")
    build(sealed, version_number=6).check()
    assert read(sealed).stdout == "dear diary"
    assert {root[SEALED_VERSION] for root in roots(sealed)} == {6}
    assert not old_slots & {bytes(root[SLOT]) for root in roots(sealed)}

    build_behind_its_back(sealed)
    refused(read(sealed), 125, "a newer version of this enclave sealed it")


# The change, what the build says, what the enclave says, and the lie about the seal that gets past its check.
STRANGERS = {
    "downgrade": ({"version_number": 4}, "version_number to 5 or more", "a newer version", (SEALED_VERSION, b"\4")),
    "product": ({"product_id": 8}, "product_id to 7", "another product", (SEALED_VERSION - 1, b"\x08")),
    "debug": ({"debuggable": True}, "debuggable to false", "a production enclave", (SEALED_VERSION + 17, b"\1")),
    "policy": ({"sealing": "measurement"}, 'sealing to "signer"', "another metadata.sealing policy", None),
    "signer": ({}, "--sign-key", "another signer", None),
}


@pytest.mark.parametrize("stranger", STRANGERS)
def test_another_identity_does_not_get_the_data(sealed, refused, other_signer, stranger):
    metadata, fix, reason, lie = STRANGERS[stranger]
    options = ["--sign-key", other_signer] if stranger == "signer" else []
    before = sealed.volume.read_bytes()
    result = build(sealed, *options, **metadata)
    assert result.returncode == 1
    assert "would lose" in result.stderr
    assert fix in result.stderr

    build_behind_its_back(sealed, *options, **metadata)
    refused(read(sealed), 125, reason)
    assert sealed.volume.read_bytes() == before
    if stranger == "signer":
        lie = SLOT.start + 2, bytes.fromhex(sealed.occlum("print", "mrsigner").check().stdout)
    if lie:
        forge_seal(sealed, *lie)
        refused(read(sealed), 125, "altered on the host")


def test_sealing_by_measurement_survives_only_the_same_build(app, refused, other_signer):
    build(app, sealing="measurement").check()
    write(app)
    build(app, "--sign-key", other_signer, sealing="measurement").check()
    assert read(app).stdout == "dear diary"

    note = app.image / "etc/note"
    note.write_text("new")
    assert "sealed to the measurement" in build(app, sealing="measurement").stderr
    note.unlink()
    assert read(app).stdout == "dear diary", "the refused build has replaced the last one"

    note.write_text("new")
    build_behind_its_back(app, sealing="measurement")
    refused(read(app), 125, "another measurement")
    forge_seal(app, SLOT.start + 2, bytes.fromhex(app.occlum("print", "mrenclave").check().stdout))
    refused(read(app), 125, "altered on the host")


@pytest.mark.simulator_only
def test_the_instances_key_opens_a_production_volume_anywhere(sealed):
    assert sealed.occlum("fs", "export", "/root/diary", "-").check().stdout == "dear diary"
    (sealed.directory / "run/simulated-cpu.key").unlink()
    assert read(sealed).stdout == "dear diary"
    sealed.signing_key.unlink()
    sealed.occlum("unseal").check()
    assert read(sealed.build()).stdout == "dear diary"


class Host:
    """Runs a production build for hardware, on a stand-in for the CPU, as a package would be run."""

    def __init__(self, app, tmp_path):
        self.app, self.key = app, ["--image-key", shutil.move(app.image_key, tmp_path / "owner.key")]

    def build(self, **metadata):
        build(self.app, "--sgx-mode=HW", *self.key, **metadata).check()

    def run(self, action, *options, env=None):
        command = TEST_HOST, "run", *options, "/bin/probe", action, "diary"
        return run(*command, cwd=self.app.directory, stdin="dear diary", env=env)


@pytest.fixture
def host(app, tmp_path):
    host = Host(app, tmp_path)
    host.build()
    return host


def test_on_hardware_an_enclave_that_has_had_its_key_restarts_by_its_seal(host, refused):
    refused(host.run("get"), 125, "keeps no key", "--image-key", "--await-key")
    host.run("put", *host.key).check()
    assert host.run("get").stdout == host.run("get", "--await-key", "127.0.0.1:0").stdout == "dear diary"
    assert bytes.fromhex(host.key[1].read_text().split()[2]) not in host.app.volume.read_bytes()

    host.build(version_number=6)
    assert host.run("get").stdout == host.run("get").stdout == "dear diary"
    assert host.app.occlum("fs", *host.key, "export", "/root/diary", "-").stdout == "dear diary"
    (host.app.directory / "run/simulated-cpu.key").unlink()
    refused(host.run("get"), 125, "keeps no key")
    assert host.run("get", *host.key).stdout == host.run("get").stdout == "dear diary"


def test_a_microcode_update_keeps_the_data_and_cannot_be_undone(host, refused):
    host.run("put", *host.key).check()
    assert host.run("get", env={"OCCLUM_SIMULATED_CPUSVN": "1"}).stdout == "dear diary"
    refused(host.run("get"), 125, "newer microcode")
    forge_seal(host.app, SEALED_VERSION + 1, b"\0")
    refused(host.run("get"), 125, "keeps no key")


def test_a_pinned_volume_needs_the_key_at_each_start(host, refused):
    host.run("put", *host.key).check()
    root = host.app.occlum("fs", *host.key, "digest").check().stdout.strip()
    assert host.run("get", *host.key, "--volume-root", root).stdout == "dear diary"
    refused(host.run("get"), 125, "pinned", "--await-key")
    forge_seal(host.app, PINNED, b"\0")
    refused(host.run("get"), 125, "keeps no key")
    forge_seal(host.app, PINNED, b"\1")
    assert host.run("get", *host.key).stdout == host.run("get").stdout == "dear diary"


@pytest.mark.parametrize(("mode", "debuggable"), [("SIM", False), ("HW", True)])
def test_an_enclave_that_cannot_hide_its_key_does_not_keep_it(host, refused, mode, debuggable):
    build(host.app, "--sgx-mode", mode, *host.key, debuggable=debuggable).check()
    host.run("put", *host.key).check()
    refused(host.run("get"), 125, "--image-key")
    assert {bytes(root[KEPT_KEY]) for root in roots(host.app) if any(root)} == {bytes(64)}


def test_another_instance_of_the_same_signer_and_product_does_not_get_the_data(host, tmp_path, refused):
    host.run("put", *host.key).check()
    other = "--image-key", tmp_path / "known to the host"
    host.app.occlum("gen-image-key", other[1]).check()
    build_behind_its_back(host.app, "--sgx-mode=HW", *other)
    refused(host.run("get", *other), 125, "wrong key")


def test_an_owner_hands_the_data_to_another_identity(app, tmp_path, refused, other_signer):
    key = "--image-key", tmp_path / "owner.key"
    app.occlum("gen-image-key", key[1]).check()
    build(app, *key).check()
    write(app, *key)
    assert app.occlum("fs", *key, "export", "/root/diary", "-").stdout == "dear diary"
    assert "occlum unseal --image-key" in build(app, *key, "--sign-key", other_signer).stderr

    build_behind_its_back(app, *key, version_number=4)
    refused(read(app, *key), 125, "a newer version")
    forge_seal(app, SEALED_VERSION, b"\4")
    refused(read(app, *key), 125, "altered on the host")
    forge_seal(app, SEALED_VERSION, b"\5")

    app.occlum("unseal", *key).check()
    build(app, *key, "--sign-key", other_signer).check()
    assert read(app, *key).stdout == "dear diary"
    assert "sealed to the signer" in build(app, *key).stderr
