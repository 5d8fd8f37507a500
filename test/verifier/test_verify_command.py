"""occlum-verify as its users see it: exit statuses, messages, --json and --sign."""

import json
import os
import pty
import re
import resource
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from occlum_verifier.verdicts import Verdicts
from support import OCCLUM_VERIFY, ROOT, run
from verifier.binaries import HERE, LABEL, UD2, Elf, link, program_with, sign
from verifier.elf_cases import with_note

SAMPLE = HERE / "sample/hello"
SAMPLE_KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))


def write_key(path, key, encryption=None):
    encryption = encryption or serialization.NoEncryption()
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption))
    return path


def check_signature(signed, key):
    """Returns the file before the trailer. Ed25519 is deterministic, so there is only one right trailer."""
    file = signed[: int.from_bytes(signed[-16:-8], "little")]
    assert signed == sign(file, key)
    return file


def one_line(result, status):
    assert (result.returncode, result.stdout) == (status, "")
    (line,) = result.stderr.splitlines()
    return line


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.delenv("OCCLUM_VERIFY_CACHE", raising=False)


@pytest.fixture
def key(tmp_path):
    return write_key(tmp_path / "key.pem", SAMPLE_KEY)


@pytest.fixture
def good(tmp_path):
    (tmp_path / "good").write_bytes(Elf().to_bytes())
    return tmp_path / "good"


@pytest.fixture
def bad(tmp_path):
    source = (HERE / "sample/hello.s").read_text().replace("%gs:greeting_pointer(%eip)", "8(%rbx)")
    (tmp_path / "bad.s").write_text(source)
    return link(tmp_path / "bad.s", tmp_path / "bad")


def test_committed_sample_is_accepted_and_its_signature_is_reproduced(key, tmp_path):
    (tmp_path / "hello").write_bytes(check_signature(SAMPLE.read_bytes(), SAMPLE_KEY))
    assert run(OCCLUM_VERIFY, SAMPLE).check().stdout == f"{SAMPLE}: accepted\n"
    run(OCCLUM_VERIFY, "--sign", key, tmp_path / "hello").check()
    assert (tmp_path / "hello").read_bytes() == SAMPLE.read_bytes()


def test_rejection_names_stage_rule_address_symbol_and_instruction(bad):
    symbols = run("llvm-nm-22", bad).check().stdout.splitlines()
    address = next(int(line.split()[0], 16) for line in symbols if line.endswith(" greet")) + 18
    line = one_line(run(OCCLUM_VERIFY, bad), 1)
    expected = f"stage 4 (memory accesses), rule unguarded-access at {address:#x} <greet+0x12>: `mov 0x08(%rbx), %rsi`"
    assert expected in line

    report = json.loads(run(OCCLUM_VERIFY, "--json", bad).stdout)
    assert report == {
        "file": str(bad),
        "verdict": "rejected",
        "message": line.removeprefix(f"{bad}: "),
        "guards": "window",
        "signed": False,
        "rejection": {
            "stage": 4,
            "rule": "unguarded-access",
            "address": address,
            "symbol": "greet+0x12",
            "instruction": "mov 0x08(%rbx), %rsi",
            "detail": line.rpartition("`: ")[2],
        },
    }


def test_symbol_cannot_carry_escape_sequences(bad):
    bad.write_bytes(bad.read_bytes().replace(b"greet\0", b"g\x1b[\nt\0"))
    assert "<g?[?t+0x12>" in one_line(run(OCCLUM_VERIFY, bad), 1)


@pytest.mark.parametrize("flags", [[], ["-static"], ["-static-pie"], ["-shared"]], ids=str)
def test_ordinary_binary_is_told_how_to_rebuild(flags, tmp_path):
    run("gcc", *flags, "-x", "c", "-", "-o", tmp_path / "plain", stdin="int main(void) { return 0; }").check()
    line = one_line(run(OCCLUM_VERIFY, tmp_path / "plain"), 1)
    assert "rule not-occlum" in line
    assert "rebuild it from source with occlum-gcc" in line


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("#!/bin/sh\n"), "not an ELF file"),
        (lambda path: path.write_bytes(SAMPLE.read_bytes()[:4200]), "truncated"),
    ],
)
def test_unreadable_file_gets_one_line(make, message, tmp_path):
    make(tmp_path / "input")
    assert message in one_line(run(OCCLUM_VERIFY, tmp_path / "input"), 2)


def test_every_file_is_judged_and_the_worst_sets_the_status(good, bad, tmp_path):
    assert run(OCCLUM_VERIFY, bad, good).returncode == 1
    assert run(OCCLUM_VERIFY, "--quiet", good, good).check().stdout == ""
    result = run(OCCLUM_VERIFY, tmp_path / "absent", "--json", bad, good)
    assert result.returncode == 2
    assert [json.loads(line)["verdict"] for line in result.stdout.splitlines()] == [
        "unreadable",
        "rejected",
        "accepted",
    ]


@pytest.mark.parametrize("name", [b"a b'c\"$(d)", "café".encode(), b"not-utf8-\xff", b"n" * 255])
def test_any_file_name_works(name, good, key):
    path = good.rename(good.parent / os.fsdecode(name))
    assert run(OCCLUM_VERIFY, "--sign", key, path).check().stdout_bytes == bytes(path) + b": accepted and signed\n"
    assert json.loads(run(OCCLUM_VERIFY, "--json", path).stdout)["file"] == str(path)


def test_signing_keeps_mode_and_links_and_replaces_the_old_signature(good, key, tmp_path):
    original = good.read_bytes()
    good.chmod(0o551)
    (tmp_path / "link").symlink_to(good)
    other = Ed25519PrivateKey.generate()
    run(OCCLUM_VERIFY, "--sign", write_key(tmp_path / "other.pem", other), good).check()
    assert check_signature(good.read_bytes(), other) == original

    assert json.loads(run(OCCLUM_VERIFY, "--json", "--sign", key, tmp_path / "link").check().stdout)["signed"]
    assert check_signature(good.read_bytes(), SAMPLE_KEY) == original
    assert good.stat().st_mode & 0o7777 == 0o551
    assert (tmp_path / "link").is_symlink()
    assert sorted(os.listdir(tmp_path)) == ["good", "key.pem", "link", "other.pem"]


def test_rejected_file_is_not_signed_even_if_it_was_before(key, tmp_path):
    edited = SAMPLE.read_bytes().replace(bytes.fromhex("65ff242510000100"), bytes.fromhex("0f05909090909090"))
    (tmp_path / "edited").write_bytes(edited)
    assert "`syscall`" in one_line(run(OCCLUM_VERIFY, "--sign", key, tmp_path / "edited"), 1)
    assert (tmp_path / "edited").read_bytes() == edited


def test_only_the_keys_own_signature_spares_a_file_the_stages(bad, key):
    """The file breaks a rule, so the verdict shows whether the stages ran."""
    file = bad.read_bytes()
    signed = sign(file, SAMPLE_KEY)
    bad.write_bytes(signed)
    assert run(OCCLUM_VERIFY, "--sign", key, bad).check().stdout == f"{bad}: unchanged since it was signed\n"
    assert run(OCCLUM_VERIFY, "--sign", key, "--force", bad).returncode == 1
    assert run(OCCLUM_VERIFY, bad).returncode == 1

    forgeries = {
        "other-key": sign(file, Ed25519PrivateKey.generate()),
        "older-rules": sign(file, SAMPLE_KEY, rules=1),
        "unknown-kind": sign(file, SAMPLE_KEY, guard_kind=9),
        "longer": file + b"\0" + signed[len(file) :],
        "edited": file[:-1] + b"\1" + signed[len(file) :],
        "edited-with-its-hash": sign(file[:-1] + b"\1", SAMPLE_KEY)[:-88] + signed[-88:],
        "kind-edited": signed[:-24] + b"\2" + signed[-23:],
        "length-edited": signed[:-16] + b"\xff" * 8 + signed[-8:],
    }
    for name, contents in forgeries.items():
        bad.with_name(name).write_bytes(contents)
    result = run(OCCLUM_VERIFY, "--sign", key, "--json", *forgeries, cwd=bad.parent)
    assert [json.loads(line)["verdict"] for line in result.stdout.splitlines()] == ["rejected"] * len(forgeries)


@pytest.mark.parametrize("size", [16383, 16384, 16385, 3 * 16384])
def test_each_piece_of_the_file_has_its_hash(size, good, key):
    file = good.read_bytes().ljust(size, b"\x5a")
    good.write_bytes(file)
    run(OCCLUM_VERIFY, "--sign", key, good).check()
    assert check_signature(good.read_bytes(), SAMPLE_KEY) == file


@pytest.mark.parametrize(
    "old",
    [with_note(1, 1).to_bytes(), Elf().to_bytes() + bytes(72) + b"OCCLSIG1"],
    ids=["note", "signature"],
)
def test_file_of_abi_1_is_told_to_rebuild(old, good, key):
    good.write_bytes(old)
    line = one_line(run(OCCLUM_VERIFY, "--sign", key, good), 1)
    assert all(phrase in line for phrase in ("rule abi-note", "an older", "ABI version 1", "rebuild it"))
    assert good.read_bytes() == old


def test_cache_holds_only_acceptances_and_spares_the_stages(good, bad, key, tmp_path):
    cache = tmp_path / "cache"
    env = {"OCCLUM_VERIFY_CACHE": str(cache)}
    assert run(OCCLUM_VERIFY, good, bad, bad, env=env).stderr.count("rejected") == 2
    (entry,) = cache.iterdir()
    assert cache.stat().st_mode & 0o777 == 0o700

    # The file breaks a rule, so the verdict shows whether the stages ran.
    Verdicts(str(cache)).add(bad.read_bytes())
    assert run(OCCLUM_VERIFY, "--force", bad, env=env).returncode == 1
    assert run(OCCLUM_VERIFY, bad).returncode == 1
    assert run(OCCLUM_VERIFY, bad, env=env).returncode == 0
    bad.write_bytes(bad.read_bytes() + b"\0")
    assert run(OCCLUM_VERIFY, bad, env=env).returncode == 1

    original = good.read_bytes()
    run(OCCLUM_VERIFY, "--sign", key, good, env=env).check()
    assert check_signature(good.read_bytes(), SAMPLE_KEY) == original
    assert entry.exists() and len(list(cache.iterdir())) == 2


def test_cache_of_another_verifier_is_not_used(bad, tmp_path):
    env = {"OCCLUM_VERIFY_CACHE": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path / "other")}
    Verdicts(env["OCCLUM_VERIFY_CACHE"]).add(bad.read_bytes())
    other = shutil.copytree(ROOT / "verifier/src/occlum_verifier", tmp_path / "other/occlum_verifier")
    assert run(OCCLUM_VERIFY, bad, env=env).returncode == 0
    with (other / "window/stack.py").open("a") as source:
        source.write("# changed\n")
    assert run(OCCLUM_VERIFY, bad, env=env).returncode == 1


@pytest.mark.parametrize("mode", [0o770, 0o1707])
def test_cache_that_others_can_write_is_refused(mode, good, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(mode)
    result = run(OCCLUM_VERIFY, good, env={"OCCLUM_VERIFY_CACHE": str(tmp_path / "cache")})
    assert "others can write to" in one_line(result, 2)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_cache_and_entries_of_another_user_are_not_used(bad, tmp_path):
    cache = tmp_path / "cache"
    Verdicts(str(cache)).add(bad.read_bytes())
    os.chown(*cache.iterdir(), 65534, 65534)
    assert run(OCCLUM_VERIFY, bad, env={"OCCLUM_VERIFY_CACHE": str(cache)}).returncode == 1
    os.chown(cache, 65534, 65534)
    assert "others can write to" in one_line(run(OCCLUM_VERIFY, bad, env={"OCCLUM_VERIFY_CACHE": str(cache)}), 2)


def test_failed_write_leaves_the_file_whole(good, key, tmp_path):
    original = good.read_bytes()
    result = subprocess.run(
        [OCCLUM_VERIFY, "--sign", key, good],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "cannot write the signed file: File too large" in result.stderr
    assert good.read_bytes() == original
    assert sorted(os.listdir(tmp_path)) == ["good", "key.pem"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "cannot read the key"),
        (lambda path: shutil.copy(SAMPLE, path), "not a private key in PKCS#8 PEM"),
        (lambda path: write_key(path, ec.generate_private_key(ec.SECP256R1())), "not an Ed25519 key"),
        (lambda path: write_key(path, SAMPLE_KEY, serialization.BestAvailableEncryption(b"word")), "has a passphrase"),
    ],
)
def test_bad_key_gets_one_line(make, message, good, tmp_path):
    make(tmp_path / "bad.pem")
    assert message in one_line(run(OCCLUM_VERIFY, "--sign", tmp_path / "bad.pem", good), 2)
    assert good.read_bytes() == Elf().to_bytes()


def test_oversized_file_is_refused_unread(good):
    os.truncate(good, 2**40)
    assert "rule file-size" in one_line(run(OCCLUM_VERIFY, good), 1)


@pytest.mark.parametrize("guards", ["window", "mpx"])
def test_long_work_shows_progress_only_on_a_terminal(guards, good):
    """Progress shows after 0.3 s, and the fastest machines verify a million instructions in about that."""
    good.write_bytes(program_with((LABEL + b"\x0f\x1f\x00" * 1000) * 2500 + UD2, guards=guards))
    controller, terminal = pty.openpty()
    with subprocess.Popen([OCCLUM_VERIFY, good], stdout=subprocess.DEVNULL, stderr=terminal) as process:
        # Once the verifier has gone, reading then fails instead of waiting for ever.
        os.close(terminal)
        shown = b""
        while not shown.endswith(b"\r\x1b[K"):
            shown += os.read(controller, 4096)
    os.close(controller)
    assert process.returncode == 0
    percentages = [int(number) for number in re.findall(rf"verifying {re.escape(str(good))}: (\d+)%", shown.decode())]
    assert percentages == sorted(percentages) and 85 < percentages[-1] <= 100
    assert run(OCCLUM_VERIFY, good).check().stderr == ""
