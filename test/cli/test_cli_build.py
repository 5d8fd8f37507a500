"""`occlum build`: what it verifies, what it leaves alone, and when it does nothing."""

import os
import re
import shutil
import stat

import pexpect
import pytest
from support import OCCLUM, OCCLUM_VERIFY, Instance, run


def products(instance):
    return [(instance.directory / "build" / name).read_bytes() for name in ("image", "config", "signature")]


@pytest.fixture
def no_verifier():
    return {"OCCLUM_VERIFY": "/bin/false"}


def test_it_says_which_mode_it_picked_and_why(app):
    printed = app.occlum("build", env={"SGX_MODE": ""}).check().stderr
    assert ("for hardware" if os.path.exists("/dev/sgx_enclave") else "for simulation") in printed
    assert "/dev/sgx_enclave" in printed


def test_the_users_program_is_not_changed(app, probe):
    assert (app.image / "bin/probe").read_bytes() == probe.read_bytes()
    assert app.run("/bin/probe", "get", "/bin/probe").stdout_bytes.endswith(b"OCCLSIG2")


def test_every_rejected_program_is_reported_at_once(app, probe, bad_program):
    shutil.copy(bad_program, app.image / "bin/bad")
    shutil.copy(bad_program, app.image / "lib/same again")
    shutil.copy(probe, app.image / "bin/truncated")
    os.truncate(app.image / "bin/truncated", 100)
    before = products(app)
    result = app.occlum("build")
    assert result.returncode == 1
    *reports, summary = result.stderr.splitlines()
    assert [line.split(": ")[1] for line in reports] == [
        "image/bin/bad",
        "image/bin/truncated",
        "'image/lib/same again'",
    ]
    assert "rejected 3 programs" in summary
    assert "occlum-gcc" in summary
    assert products(app) == before


def test_a_program_of_abi_1_is_told_to_rebuild(app, probe):
    note = b"Occlum\0\0" + bytes([2, 0, 0, 0, 1, 0, 0, 0])
    (app.image / "bin/probe").write_bytes(probe.read_bytes().replace(note, note.replace(b"\2", b"\1")))
    result = app.occlum("build")
    assert result.returncode == 1
    assert re.search("image/bin/probe: .* an older toolchain, for ABI version 1 .* rebuild it", result.stderr)


def test_an_elf_file_that_nobody_may_execute_is_data(app, refused):
    shutil.copyfile("/bin/true", app.image / "bin/data")
    app.build()
    assert app.run("/bin/probe", "get", "/bin/data").stdout_bytes == (app.image / "bin/data").read_bytes()
    refused(app.run("/bin/data"), 126, "/bin/data", "chmod +x")


def test_an_unchanged_program_is_not_verified_twice(app, no_verifier):
    shutil.copy(app.image / "bin/probe", app.image / "bin/twin")
    (app.image / "etc/note").write_text("new")
    app.occlum("build", env=no_verifier).check()
    assert app.run("/bin/twin", "get", "/etc/note").stdout == "new"


@pytest.mark.parametrize("cause", ["contents", "key", "force"])
def test_a_program_is_verified_again(app, no_verifier, refused, cause):
    if cause == "contents":
        with (app.image / "bin/probe").open("ab") as program:
            program.write(b"\0")
    if cause == "key":
        run("openssl", "genpkey", "-algorithm=ed25519", "-out", app.directory / "keys/verifier.pem").check()
    options = ["--force"] if cause == "force" else []
    refused(app.occlum("build", *options, env=no_verifier), 1, "the verifier stopped early")
    app.build(*options)
    assert app.run("/bin/probe", "exit", "3").returncode == 3


@pytest.mark.parametrize("offset", [1000, -24])
def test_a_damaged_signed_copy_is_made_again(app, offset):
    [copy] = (app.directory / "build/signed").iterdir()
    contents = bytearray(copy.read_bytes())
    contents[offset] ^= 3
    copy.write_bytes(contents)
    (app.image / "etc/note").write_text("new")
    assert "(0 unchanged)" in app.occlum("build").check().stderr
    assert app.run("/bin/probe", "exit", "3").returncode == 3


def test_a_missing_verifier_is_named(app, refused):
    refused(app.occlum("build", "--force", env={"OCCLUM_VERIFY": "/no/verifier"}), 1, "/no/verifier", "make")


def test_a_program_signed_with_another_key_is_signed_again(app):
    run("openssl", "genpkey", "-algorithm=ed25519", "-out", app.directory / "other.pem").check()
    run(OCCLUM_VERIFY, "--sign", app.directory / "other.pem", app.image / "bin/probe").check()
    assert app.build().run("/bin/probe", "exit", "3").returncode == 3


def test_a_long_build_shows_progress_and_the_next_reads_none_of_its_files(app):
    size = 32 << 20
    (app.image / "etc/big").write_bytes(bytes(size))
    env = {**os.environ, "TERM": "xterm"}
    with pexpect.spawn(str(OCCLUM), ["build", "--force"], cwd=app.directory, env=env, timeout=120) as terminal:
        for stage in ("Verifying [", "Encrypting [", "Built a debug enclave"):
            terminal.expect_exact(stage)
        terminal.expect(pexpect.EOF)
    # A shell's counts include those of the children that it has waited for.
    counts = run("sh", "-c", '"$0" build && cat /proc/$$/io', OCCLUM, cwd=app.directory).check().stdout
    assert 0 < int(re.search(r"rchar: (\d+)", counts)[1]) < size / 2


def test_nothing_is_encrypted_again_if_no_file_changed(app):
    app.build()
    (app.image / "bin/probe").chmod((app.image / "bin/probe").stat().st_mode)
    app.configure({"env": {"default": ["A=1"]}})
    before = (app.directory / "build/image").stat()
    assert "The image is up to date" in app.occlum("build").check().stderr
    after = (app.directory / "build/image").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("name", ["image", "config", "manifest"])
def test_a_damaged_product_is_replaced(app, name):
    expected = products(app.build())
    os.truncate(app.directory / "build" / name, 20)
    assert app.run("/bin/probe", "exit", "0").returncode == 125
    assert products(app.build()) == expected


def test_the_same_inputs_give_the_same_bytes_anywhere(app, probe, tmp_path):
    other = Instance.new(tmp_path / "elsewhere", [probe])
    shutil.copy(app.image_key, other.image_key)
    for instance in app, other:
        instance.occlum("build", env={"SOURCE_DATE_EPOCH": "1"}).check()
    assert products(other) == products(app)


def test_the_volume_is_left_alone(app):
    app.run("/bin/probe", "put", "diary", stdin="dear diary").check()
    before = app.volume.read_bytes(), app.volume.stat().st_mtime_ns
    (app.image / "etc/note").write_text("new")
    shutil.rmtree(app.directory / "build")
    app.build()
    assert (app.volume.read_bytes(), app.volume.stat().st_mtime_ns) == before
    assert app.run("/bin/probe", "get", "diary").stdout == "dear diary"


def test_a_running_enclave_keeps_its_image_through_a_build(app, start):
    process = start("/bin/probe", "exit-on-signal")
    (app.image / "etc/note").write_text("new")
    app.build()
    process.terminate()
    assert process.wait(10) == 15


@pytest.mark.parametrize("name", ["two words", "-rf", "naïve", "line\nbreak", "$(reboot)", os.fsdecode(b"\xff\xfe")])
def test_any_name_will_do(app, name):
    (app.image / "bin/probe").rename(app.image / "bin" / name)
    assert app.build("--force").run(f"/bin/{name}", "exit", "3").returncode == 3


def test_a_special_file_is_refused(app, refused):
    os.mkfifo(app.image / "etc/fifo")
    refused(app.occlum("build"), 1, "image/etc/fifo", "remove it")


def test_keys_are_private(app):
    app.run("/bin/probe", "exit", "0").check()
    for name in ("keys/verifier.pem", "keys/image.key", "run/simulated-cpu.key"):
        assert stat.S_IMODE((app.directory / name).stat().st_mode) == 0o600, name
