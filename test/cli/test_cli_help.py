"""The help of every command, and completion in real shells."""

import re
import shlex

import pexpect
import pytest
from support import OCCLUM, run


def commands(*parent):
    """Yields each command below `parent` that has none below itself, with its help."""
    text = run(OCCLUM, *parent, "--help").check().stdout
    section = re.search(r"^Commands:\n(.*?)\n\n", text, re.DOTALL | re.MULTILINE)
    if not section:
        yield parent, text
        return
    for name in re.findall(r"^  (\S+)", section[1], re.MULTILINE):
        if name != "help":
            yield from commands(*parent, name)


def test_every_command_has_an_example_of_itself():
    helps = dict(commands())
    assert {("build",), ("package",), ("fs", "export"), ("quote", "verify")} <= set(helps)
    examples = {" ".join(name): text.partition("Example")[2] for name, text in helps.items()}
    assert [name for name, text in examples.items() if f"occlum {name}" not in text] == []


@pytest.mark.parametrize("command", [OCCLUM, OCCLUM.with_name("copy_bom"), OCCLUM.with_name("occlum-verify")])
def test_each_program_has_an_example(command):
    assert command.name in run(command, "--help").check().stdout.partition("Example")[2]


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        ("bash --norc", "source <({occlum} completions bash)"),
        ("zsh -f", "autoload -U compinit; compinit -u -D; source <({occlum} completions zsh)"),
        ("fish --no-config", "{occlum} completions fish | source"),
    ],
    ids=["bash", "zsh", "fish"],
)
def test_tab_completes_commands_options_and_files(tmp_path, shell, setup):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/occlum").write_text('#!/bin/sh\necho "got[$*]"\n')
    (tmp_path / "bin/occlum").chmod(0o755)
    (tmp_path / "owner.key").touch()
    env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:/usr/bin:/bin", "TERM": "xterm"}
    with pexpect.spawn(shell, cwd=tmp_path, env=env, encoding="utf-8", dimensions=(24, 300)) as terminal:
        terminal.sendline(setup.format(occlum=shlex.quote(str(OCCLUM))) + "; occlum ready")
        terminal.expect_exact("got[ready]")
        terminal.sendline("occlum bui\t--sgx-m\tSI\t--image-k\town\t")
        terminal.expect(r"got\[(.*?)\]")
        assert terminal.match[1].replace("=", " ") == "build --sgx-mode SIM --image-key owner.key"
