"""The user's terminal works for a program under `occlum run` or `exec` as for a native one.

An outer shell plays the user's.
"""

import contextlib
import os
import shlex
import signal
import termios
import time

import pexpect
import pytest

PROMPT = "outer> "
OPTIONS = {"encoding": "utf-8", "timeout": 20}


def spawn(probe, action):
    program, *arguments = probe.prefix
    return pexpect.spawn(program, [*arguments, action], cwd=probe.directory, **OPTIONS)


@contextlib.contextmanager
def from_shell(probe, action, redirections="", before=""):
    environment = {**os.environ, "PS1": PROMPT, "TERM": "dumb", "HISTFILE": os.devnull}
    with pexpect.spawn("bash", ["--norc", "--noediting"], cwd=probe.directory, env=environment, **OPTIONS) as shell:
        shell.expect_exact(PROMPT)
        shell.sendline(f"{before}{shlex.join([*probe.prefix, action])} {redirections}")
        yield shell


def expect_status(shell, status):
    shell.expect_exact(PROMPT)
    shell.sendline("echo status $?")
    shell.expect_exact(f"status {status}\r\n")


def test_keys_and_resizing_send_signals(probe):
    with spawn(probe, "report_signals") as terminal:
        terminal.expect_exact("ready")
        for key, number in (("c", signal.SIGINT), ("\\", signal.SIGQUIT), ("z", signal.SIGTSTP)):
            terminal.sendcontrol(key)
            terminal.expect_exact(f"signal {number:d}\r\n")
        terminal.setwinsize(50, 132)
        terminal.expect_exact(f"signal {signal.SIGWINCH:d}\r\n")
        terminal.kill(signal.SIGKILL)


def test_dev_tty_works_when_every_stream_is_redirected(probe):
    with from_shell(probe, "converse", "</dev/null &>/dev/null") as shell:
        shell.expect_exact("ready")
        shell.sendline("answer")
        expect_status(shell, 0)


def test_ctrl_z_suspends_a_plain_program(probe):
    with from_shell(probe, "converse") as shell:
        shell.expect_exact("ready")
        for _ in range(2):
            shell.sendcontrol("z")
            shell.expect_exact("Stopped")
            expect_status(shell, 128 + signal.SIGTSTP)
            shell.sendline("fg")
            shell.expect(r"fg\r\n.*converse.*\r\n")
            time.sleep(0.3)
        shell.sendline("answer")
        expect_status(shell, 0)


def test_a_program_can_suspend_itself(probe):
    with from_shell(probe, "stop_itself") as shell:
        shell.expect_exact("Stopped")
        shell.sendline("fg")
        shell.expect_exact("continued")


def test_without_a_shell_nothing_is_suspended(probe):
    with spawn(probe, "stop_itself") as terminal:
        terminal.expect_exact("continued")


def test_reading_in_the_background_stops_the_command(probe):
    with from_shell(probe, "copy", "& wait $!") as shell:
        expect_status(shell, 128 + signal.SIGTTIN)
        shell.sendline("fg")
        shell.expect(r"fg\r\n.*copy.*\r\n")
        shell.sendline("twice")
        shell.expect_exact("twice\r\ntwice\r\n")
        shell.sendeof()
        expect_status(shell, 0)


@pytest.mark.parametrize("probe", ["linux", "libos", "libos-exits"], indirect=True)
def test_writing_in_the_background_stops_the_command_if_the_user_wants(probe):
    with from_shell(probe, "prompt", "</dev/null & wait $!", before="stty tostop; ") as shell:
        expect_status(shell, 128 + signal.SIGTTOU)
        shell.sendline("fg")
        shell.expect(r"fg\r\n.*prompt.*\r\nprompt\r\n")
        expect_status(shell, 0)


def test_raw_mode_and_its_timing(probe):
    with spawn(probe, "raw") as terminal:
        terminal.expect_exact("ready\n")
        for keys in ("\x03\x1a", "\r"):
            terminal.send(keys)
        terminal.expect_exact("more\n")
        assert terminal.before == ""
        terminal.send("ab")
        time.sleep(0.6)
        terminal.send("c")
        terminal.expect_exact("got them")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGABRT])
def test_settings_are_restored(enclave, number):
    if number == signal.SIGABRT and "exec" in enclave.prefix:
        pytest.skip("a client has no LibOS that could abort it")
    master, slave = os.openpty()
    with open(master), open(slave):
        before = termios.tcgetattr(slave)
        with enclave.start("raw", stdin=slave) as process:
            assert process.stderr.readline() == b"ready\n"
            assert termios.tcgetattr(slave) != before
            process.send_signal(number)
            assert process.wait(20) == -number
        assert termios.tcgetattr(slave) == before


def test_another_commands_settings_are_left_alone(probe):
    master, slave = os.openpty()
    with open(master), open(slave), probe.start("prompt", stdin=slave) as process:
        assert process.stderr.readline() == b"prompt\n"
        pagers = termios.tcgetattr(slave)
        pagers[3] &= ~termios.ECHO
        termios.tcsetattr(slave, termios.TCSANOW, pagers)
        os.write(master, b"\x04")
        assert process.wait(20) == 0
        assert termios.tcgetattr(slave) == pagers


def test_a_program_cannot_type_on_the_users_terminal(enclave):
    with from_shell(enclave, "type_on_terminal") as shell:
        expect_status(shell, 0)


def test_a_second_ctrl_c_ends_a_program_that_ignores_it(enclave):
    with spawn(enclave, "ignore_interrupts") as terminal:
        terminal.expect_exact("ready")
        terminal.sendintr()
        assert terminal.expect([pexpect.TIMEOUT, pexpect.EOF], timeout=1.5) == 0
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
    assert terminal.signalstatus == signal.SIGINT


def test_a_second_ctrl_c_ends_a_shells_job_and_not_the_shell(enclave):
    with spawn(enclave, "run_stubborn_job") as terminal:
        terminal.expect_exact("ready")
        for _ in range(2):
            terminal.sendintr()
            time.sleep(0.2)
        terminal.expect_exact("prompt")
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


def test_a_prompt_survives_any_number_of_ctrl_c(probe):
    with spawn(probe, "prompt") as terminal:
        terminal.expect_exact("prompt")
        terminal.delaybeforesend = None
        for pause in [0.001] * 30 + [0.3] * 3:
            terminal.sendintr()
            time.sleep(pause)
        assert terminal.expect([pexpect.TIMEOUT, pexpect.EOF], timeout=1.5) == 0
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
