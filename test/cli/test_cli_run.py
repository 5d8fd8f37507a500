"""`occlum run` behaves as a native command does, and explains each mistake in one line."""

import os
import random
import re
import shutil
import signal
import subprocess

import pexpect
import pytest
from support import OCCLUM


def test_every_exit_status_comes_through_in_silence(app):
    for status in range(256):
        result = app.run("/bin/probe", "exit", str(status))
        assert (result.returncode, result.stderr) == (status, "")


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGILL", "SIGABRT", "SIGKILL", "SIGSEGV", "SIGPIPE", "SIGRTMAX"])
def test_death_by_signal_comes_through(app, name):
    number = signal.Signals[name]
    assert app.run("/bin/probe", "raise", str(number.value)).returncode == -number


def test_arguments_stay_as_they_are(app):
    arguments = ["arguments", "--trace", "--help", "--", "", "two words", "$HOME", "é", os.fsdecode(b"\xff")]
    printed = app.run("/bin/probe", *arguments).check().stdout_bytes
    assert printed.split(b"\0")[:-1] == [b"/bin/probe", *map(os.fsencode, arguments)]


@pytest.mark.parametrize("first", ["--trace", "--help", "--"])
def test_what_follows_the_program_is_not_for_occlum(app, first):
    result = app.run("/bin/probe", first, "exit", "0")
    assert (result.returncode, result.stderr) == (2, "probe: unknown action\n")


def test_standard_streams_carry_any_bytes(app):
    data = random.Random(1).randbytes(3 << 20)
    assert app.run("/bin/probe", "cat", stdin=data).check().stdout_bytes == data


def test_a_closed_output_kills_with_sigpipe(app):
    command = [OCCLUM, "run", "/bin/probe", "get", "/dev/zero"]
    with subprocess.Popen(command, cwd=app.directory, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"\0"
        process.stdout.close()
        assert process.wait(10) == -signal.SIGPIPE


def test_root_is_the_first_directory_and_lasts_while_tmp_does_not(app):
    assert app.run("/bin/probe", "directory").stdout == "/root\n"
    app.run("/bin/probe", "put", "kept", stdin="data").check()
    app.run("/bin/probe", "put", "/tmp/lost", stdin="data").check()
    assert app.run("/bin/probe", "get", "/root/kept").stdout == "data"
    assert "No such file" in app.run("/bin/probe", "get", "/tmp/lost").stderr


def test_trace_and_stats_go_to_standard_error(app):
    result = app.run("/bin/probe", "get", "/etc/group", options=["--trace", "--stats"]).check()
    assert result.stdout == "root:x:0:\nnogroup:x:65534:\n"
    assert re.search(r'open\("/etc/group", .*\) += 3', result.stderr)
    figures = dict(re.findall(r"^occlum: ([a-z ]+): (\d+)", result.stderr, re.MULTILINE))
    assert all(int(figures[name]) > 0 for name in ("system calls", "exits", "peak memory"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGALRM])
def test_a_signal_to_occlum_reaches_the_program(start, number):
    for action, status in (("exit-on-signal", number), ("wait", -number)):
        process = start("/bin/probe", action)
        process.send_signal(number)
        assert process.wait(10) == status


def test_a_second_ctrl_c_gets_the_user_out(app):
    with pexpect.spawn(
        str(OCCLUM), ["run", "/bin/probe", "outlast-signals"], cwd=app.directory, timeout=10
    ) as terminal:
        terminal.expect("ready")
        terminal.sendintr()
        terminal.expect("caught 2")
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
    assert terminal.signalstatus == signal.SIGINT


def test_not_built(app, refused):
    shutil.rmtree(app.directory / "build")
    refused(app.run("/bin/probe"), 125, "not built", "occlum build")


def overwrite_keeping_size_and_time(path):
    before = path.stat()
    path.write_bytes(b"x" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda image: (image / "bin/new").touch(), "image/bin/new was added"),
        (lambda image: (image / "etc/hosts").unlink(), "image/etc/hosts was removed"),
        (lambda image: (image / "etc/hosts").write_text("longer" * 99), "image/etc/hosts has changed"),
        (lambda image: overwrite_keeping_size_and_time(image / "etc/hosts"), "image/etc/hosts has changed"),
        (lambda image: (image / "bin/probe").chmod(0o700), "image/bin/probe has changed"),
        (lambda image: (image.parent / "Occlum.json").write_text("{}"), "Occlum.json has changed"),
    ],
)
def test_changed_since_the_build(app, refused, change, phrase):
    change(app.build().image)
    refused(app.run("/bin/probe", "exit", "0"), 125, phrase, "occlum build")
    app.build().run("/bin/probe", "exit", "0").check()


def test_it_runs_without_the_plaintext_the_signing_keys_or_the_verifier(app):
    for name in ("image", "build/signed"):
        shutil.rmtree(app.directory / name)
    for name in ("build/manifest", "keys/enclave.pem", "keys/verifier.pem"):
        (app.directory / name).unlink()
    assert app.run("/bin/probe", "exit", "3", env={"OCCLUM_VERIFY": "/bin/false"}).returncode == 3


@pytest.mark.parametrize(
    ("program", "fix"),
    [
        ("/bin/porbe", "did you mean /bin/probe?"),
        ("probe", "did you mean /bin/probe?"),
        ("image/bin/probe", "did you mean /bin/probe?"),
        ("/bin/ls", "copy it to image/bin/ls and run `occlum build`"),
    ],
)
def test_no_such_program(app, refused, program, fix):
    refused(app.run(program), 127, program, fix)


def test_an_unverified_program_does_not_run(app, probe, refused):
    app.run("/bin/probe", "put", "smuggled", stdin=probe.read_bytes()).check()
    refused(app.run("/root/smuggled", "exit", "0"), 126, "/root/smuggled is not verified", "occlum build")


def test_volume_in_use(app, start, refused):
    start("/bin/probe", "wait")
    refused(app.run("/bin/probe", "exit", "0"), 125, "in use")
