"""The enclave's measurement and signature, and what a production enclave refuses."""

import hashlib
import json
import os
import shutil
import struct
import tomllib
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding
from support import OCCLUM, ROOT, Instance, run
from support.tools import ENCLAVE, TEST_HOST

METADATA = {"product_id": 7, "version_number": 300, "debuggable": False}


def printed(app, item):
    return app.occlum("print", item).check().stdout.strip()


def signature(app):
    return (app.directory / "build/signature").read_bytes()


def load_key(path):
    return serialization.load_pem_private_key(path.read_bytes(), None, unsafe_skip_rsa_key_validation=True)


CHANGES = {
    "a file": lambda app: (app.image / "etc/hosts").write_text("changed"),
    "a setting": lambda app: app.configure({"entry_points": ["/bin"]}),
    "the verifier's key": lambda app: run(
        "openssl", "genpkey", "-algorithm=ed25519", "-out", app.directory / "keys/verifier.pem"
    ),
    "the image's key": lambda app: app.image_key.unlink(),
    "debuggable": lambda app: app.configure({"metadata": {"debuggable": False}, "entry_points": ["/bin"]}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_measurement_covers(app, change):
    before = printed(app, "mrenclave"), printed(app, "mrsigner")
    CHANGES[change](app)
    app.build()
    assert printed(app, "mrenclave") != before[0]
    assert printed(app, "mrsigner") == before[1]


def test_the_measurement_covers_the_libos_and_a_run_refuses_another(app, tmp_path, refused):
    moved = tmp_path / "installed/bin/occlum"
    enclave = tmp_path / "installed/lib/occlum/enclave"
    for original, copy in (OCCLUM, moved), (ENCLAVE, enclave):
        copy.parent.mkdir(parents=True)
        shutil.copy(original, copy)
    assert run(moved, "run", "/bin/probe", "exit", "3", cwd=app.directory).returncode == 3
    enclave.write_bytes(ENCLAVE.read_bytes().replace(b"gives no trace", b"gives no TRACE"))
    refused(run(moved, "run", "/bin/probe", "exit", "3", cwd=app.directory), 125, "LibOS", "run `occlum build`")


@pytest.mark.parametrize(
    ("name", "offset", "phrase"),
    [
        ("config", 25, "build/config has changed"),
        ("signature", 1026, "not a valid"),
        ("signature", 1100, "not a valid"),
    ],
    ids=["the verifier's key", "the version", "a quotient"],
)
def test_a_run_refuses_what_einit_would(app, refused, name, offset, phrase):
    path = app.directory / "build" / name
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 1
    path.write_bytes(contents)
    refused(app.run("/bin/probe", "exit", "0"), 125, phrase, "run `occlum build`")


def test_the_signature_has_the_manuals_fields(app):
    app.configure({"metadata": METADATA, "entry_points": ["/bin"]})
    sigstruct = signature(app.build())
    key = load_key(app.signing_key).public_key()
    modulus = key.public_numbers().n
    key.verify(sigstruct[516:900][::-1], sigstruct[:128] + sigstruct[900:1028], padding.PKCS1v15(), hashes.SHA256())
    value, q1, q2 = (int.from_bytes(sigstruct[at : at + 384], "little") for at in (516, 1040, 1424))
    assert (q1, q2) == (value**2 // modulus, (value**3 - q1 * value * modulus) // modulus)
    assert printed(app, "mrsigner") == hashlib.sha256(modulus.to_bytes(384, "little")).hexdigest()

    misc, misc_mask, flags, xfrm, masks, mrenclave, *versions = struct.unpack(
        "<II20xQQ16s32s32xHH", sigstruct[900:1028]
    )
    assert (misc, misc_mask, flags, xfrm, masks, versions) == (1, 0xFFFFFFFF, 4, 7, b"\xff" * 16, [7, 300])
    sgxs = app.occlum("print", "sgxs").check().stdout_bytes
    assert printed(app, "mrenclave") == mrenclave.hex() == hashlib.sha256(sgxs).hexdigest()


def test_a_key_is_made_on_first_use_and_the_measurement_does_not_depend_on_it(app):
    before = printed(app, "mrenclave"), printed(app, "mrsigner")
    shared = app.signing_key.rename(app.directory / "shared.pem")
    assert "keys/enclave.pem" in app.occlum("build").check().stderr
    assert "ok" in run("openssl", "rsa", "-check", "-noout", "-in", app.signing_key).check().stdout
    assert app.signing_key.stat().st_mode & 0o777 == 0o600
    assert printed(app, "mrenclave") == before[0]
    assert printed(app, "mrsigner") != before[1]

    older_format = run("openssl", "rsa", "-traditional", "-in", shared).check().stdout.replace("\n", "\r\n")
    app.occlum("build", "--sign-key", "/dev/stdin", stdin=older_format).check()
    assert printed(app, "mrsigner") == before[1]


def test_an_auditor_needs_only_the_configuration(app, tmp_path, refused):
    config = shutil.copy(app.directory / "build/config", tmp_path)
    measured = run(OCCLUM, "print", "mrenclave", "--config", config, cwd=tmp_path).check().stdout
    assert measured.strip() == signature(app)[960:992].hex()
    shown = json.loads(run(OCCLUM, "print", "config", "--config", config, cwd=tmp_path).check().stdout)
    assert (shown["entry_points"], list(shown["image_key"])) == (["/"], ["id"])
    refused(run(OCCLUM, "print", "config", "--config", app.settings), 1, "not a build/config")


def test_a_key_that_sgx_does_not_take_is_refused(app, tmp_path, refused):
    small, other_exponent = tmp_path / "small.pem", tmp_path / "65537.pem"
    run("openssl", "genrsa", "-3", "-out", small, "2048").check()
    run("openssl", "genrsa", "-out", other_exponent, "3072").check()
    problems = {
        small: "2048 bits",
        other_exponent: "exponent 3",
        app.directory / "keys/verifier.pem": "not an RSA private key",
        Path("/dev/zero"): "not an RSA private key",
        tmp_path / "absent": "No such file",
    }
    for key, problem in problems.items():
        refused(app.occlum("build", "--sign-key", key), 1, problem, "openssl genrsa -3 3072")


def test_the_mode_comes_from_the_option_or_the_environment_and_is_measured(app, refused):
    assert "for hardware: SGX_MODE" in app.occlum("build", env={"SGX_MODE": "HW"}).check().stderr
    for_hardware = printed(app, "mrenclave")
    built = app.occlum("build", "--sgx-mode", "sim", env={"SGX_MODE": "HW"}).check()
    assert "debug enclave for simulation: --sgx-mode" in built.stderr
    assert printed(app, "mrenclave") != for_hardware
    refused(app.occlum("build", env={"SGX_MODE": "HYPER"}), 1, "HW or SIM")


@pytest.mark.parametrize(
    ("metadata", "phrase"),
    [({"product_id": 65536}, "0 to 65535"), ({"version_number": -1}, "0 to 65535"), ({"sealing": "cpu"}, '"signer"')],
)
def test_impossible_metadata_is_refused(app, refused, metadata, phrase):
    app.configure({"metadata": metadata})
    refused(app.occlum("build"), 1, "Occlum.json:", phrase)


def test_a_production_enclave_gives_no_trace_and_no_counts(app, refused):
    app.configure({"metadata": METADATA, "entry_points": ["/bin"]})
    assert "production enclave" in app.occlum("build").check().stderr
    refused(app.run("/bin/probe", "exit", "0", options=["--trace"]), 125, "production", "drop --trace")
    stats = app.run("/bin/probe", "exit", "0", options=["--stats"]).check().stderr
    assert "exits" in stats
    assert "system calls" not in stats


def run_on_hostile_host(app, tactic, *command):
    return run(TEST_HOST, "run", *command, cwd=app.directory, env={"OCCLUM_TEST_HOST": f"launch/{tactic}"})


def test_the_enclave_takes_only_the_allowed_variables_and_programs_from_its_host(app, refused):
    environment = {"default": ["PATH=/bin"], "untrusted": ["TERM"]}
    app.configure({"metadata": METADATA, "env": environment, "entry_points": ["/bin/probe"]})
    shutil.copy(app.image / "bin/probe", app.image / "bin/probe2")
    app.build("--sgx-mode=SIM")
    assert run_on_hostile_host(app, "environment", "/bin/probe", "environment").stdout == "PATH=/bin\0TERM=dumb\0"
    for program in "/bin/probe2", "/bin/probe/../probe2":
        refused(app.run(program, "exit", "0"), 126, "entry_points")


@pytest.mark.parametrize("debuggable", [True, False])
def test_the_enclave_refuses_a_signature_that_contradicts_its_configuration(app, refused, debuggable):
    app.configure({"metadata": {"debuggable": debuggable}, "entry_points": ["/bin"]})
    app.build("--sgx-mode=SIM")
    for tactic in "debug", "attribute", "exinfo", "version":
        refused(run_on_hostile_host(app, tactic, "/bin/probe", "exit", "0"), 125, "does not match its configuration")


def test_the_enclave_image_names_no_directory_of_this_machine():
    image = ENCLAVE.read_bytes()
    for directory in ROOT, Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")):
        assert bytes(directory / "libos") not in image
        assert bytes(directory / "registry") not in image


@pytest.mark.slow
def test_the_enclave_image_is_the_same_from_another_checkout(tmp_path):
    checkout, cargo_home = tmp_path / 'Zoë\'s "other" checkout', tmp_path / "cargo"
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    for name in *(member.removesuffix("/*") for member in members), "scripts", ".cargo":
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("target", "corpus"))
    for name in "Cargo.toml", "Cargo.lock":
        shutil.copy(ROOT / name, checkout)
    cargo_home.symlink_to(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    env = {"CARGO_HOME": str(cargo_home), "CARGO_TARGET_DIR": "build/cargo"}
    run(checkout / "scripts/build-enclave", env=env, timeout=3000).check()
    images = checkout / "build/cargo/enclave/occlum-enclave", ENCLAVE
    assert len({hashlib.sha256(image.read_bytes()).digest() for image in images}) == 1


@pytest.fixture(scope="module")
def sgxs_tools():
    """The directory of Fortanix's tools, which are compiled on first use."""
    root = Path(os.environ.get("OCCLUM_CACHE", ROOT / ".cache")) / "sgxs-tools"
    if not (root / "bin/sgxs-sign").exists():
        tools = ["--bin=sgxs-sign", "--bin=sgxs-info"]
        run("cargo", "install", "sgxs-tools@0.10.0", "--debug", *tools, "--root", root, timeout=3000).check()
    return root / "bin"


@pytest.mark.slow
@pytest.mark.parametrize("debuggable", [True, False])
def test_sgxs_tools_compute_the_same_signature(probe, tmp_path, sgxs_tools, debuggable):
    settings = {"metadata": {**METADATA, "debuggable": debuggable}, "entry_points": ["/bin"]}
    app = Instance.new(tmp_path / "app", [probe], settings).build()
    sgxs, theirs = tmp_path / "enclave.sgxs", tmp_path / "enclave.sig"
    sgxs.write_bytes(app.occlum("print", "sgxs").check().stdout_bytes)
    fields = f"--attributes={6 if debuggable else 4}/0", "--xfrm=7/0", "--miscselect=1/0", "--date=19700101"
    signed = run(sgxs_tools / "sgxs-sign", "--key", app.signing_key, "-p7", "-v300", *fields, sgxs, theirs).check()
    assert printed(app, "mrenclave") in signed.stdout
    assert theirs.read_bytes() == signature(app)

    # Their parser finds a TCS for each virtual CPU, and the inspector's.
    assert run(sgxs_tools / "sgxs-info", "list-pages", sgxs).check().stdout.count("pagetype=1") == 8 + 1
