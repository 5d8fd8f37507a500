"""Which builds are production enclaves, and what the host may choose about what they run."""

import json
import re
import signal

import pytest
from support.service import started

PRODUCTION = {"metadata": {"debuggable": False}}
GREET = {"program": "/bin/probe", "arguments": ["arguments", "two words"]}


def test_a_build_for_hardware_is_production_unless_something_says_otherwise(app):
    def kind(*options, **metadata):
        app.configure({"metadata": metadata, "command": GREET})
        return re.search(r"Built a (\w+) enclave", app.occlum("build", *options).check().stderr)[1]

    assert kind("--sgx-mode=HW") == kind("--sgx-mode=SIM", debuggable=False) == "production"
    assert kind("--sgx-mode=SIM") == kind("--sgx-mode=HW", debuggable=True) == "debug"
    assert kind("--sgx-mode=HW", "--debug") == kind("--debug", debuggable=False) == "debug"


@pytest.mark.parametrize("settings", [{}, {"entry_points": ["/"]}, {"entry_points": ["//."]}])
def test_a_build_that_cannot_tell_what_may_run_gives_the_lines_to_add(app, refused, settings):
    app.configure({"metadata": {}, **settings})
    result = app.occlum("build", "--sgx-mode=HW")
    refused(result, 1, '"entry_points": ["/bin/probe"]', "--debug")
    app.configure(json.loads("{" + re.search(r'"command": \{.*?\}', result.stderr)[0] + "}"))
    printed = app.occlum("build", "--sgx-mode=HW").check().stderr
    assert "The host may run `/bin/probe`, and set TERM\n" in printed
    assert "accept_host [], reach_host [53]" in printed


def test_a_production_enclave_runs_only_its_command(app, refused):
    app.configure({**PRODUCTION, "command": GREET, "entry_points": ["/"]})
    assert app.build().run().stdout == "/bin/probe\0arguments\0two words\0"
    assert app.run("/bin/probe", "arguments", "two words").returncode == 0
    for arguments in [], ["arguments"], ["arguments", "two", "words"], ["arguments", "two words", ""], ["get", "diary"]:
        refused(app.run("/bin/probe", *arguments), 126, "entry_points", "command")


def test_the_host_adds_arguments_only_where_that_is_granted(app, refused):
    app.configure({**PRODUCTION, "command": {**GREET, "allow_arguments": True}})
    assert app.build().run("/bin/probe", "arguments", "two words", "more").stdout.endswith("two words\0more\0")
    for arguments in ["arguments"], ["get", "two words"]:
        refused(app.run("/bin/probe", *arguments), 126, "entry_points")


def test_exec_is_held_to_the_same_command(app, refused):
    app.configure(
        {**PRODUCTION, "command": {"program": "/bin/probe", "arguments": ["user"], "user": 7}, "allow_exec": True}
    )
    with started(app.build()) as service:
        assert service.exec("/bin/probe", "user").stdout == "7:7 / / confined\n"
        refused(service.exec("/bin/probe", "get", "diary"), 126, "entry_points")


def test_a_run_needs_a_program_or_a_command(app, refused):
    refused(app.run(), 125, '"command"', "occlum run /bin/hello")


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, "0:0 /root /root root"),
        ({"directory": "/etc"}, "0:0 /etc /root root"),
        ({"user": "nobody"}, "65534:65534 / / confined"),
        ({"user": "www"}, "33:34,50 /srv /srv confined"),
        ({"user": "33:nogroup", "directory": "/tmp"}, "33:65534,50 /tmp /srv confined"),
    ],
)
def test_the_command_has_its_user_and_directory(app, more, expected):
    (app.image / "srv").mkdir()
    for name, line in ("passwd", "www:x:33:34::/srv:/bin/sh"), ("group", "staff:x:50:root,www"):
        with (app.image / "etc" / name).open("a") as file:
            print(line, file=file)
    app.configure({"command": {"program": "/bin/probe", "arguments": ["user"], **more}})
    assert app.build().run().check().stdout == f"{expected}\n"


def test_a_command_that_cannot_be_is_explained(app, refused):
    app.configure({"command": {"program": "/bin/prob"}})
    refused(app.occlum("build"), 1, "there is no image/bin/prob")
    app.configure({"command": {**GREET, "user": "www"}})
    refused(app.occlum("build"), 1, '"www"', "image/etc/passwd")
    app.configure({"command": {**GREET, "directory": "/srv"}})
    refused(app.build().run(), 125, "cannot enter /srv", "command.directory")


def test_a_production_enclave_starts_nothing_that_the_host_has_written(app, refused):
    script = app.directory / "shared/script"
    script.parent.mkdir()
    script.write_text("#!/bin/probe arguments\n")
    script.chmod(0o755)
    (app.image / "bin/link").symlink_to("/host/script")
    app.configure(
        {"mount": [{"target": "/host", "type": "hostfs", "source": "shared"}], "entry_points": ["/bin", "/host"]}
    )
    app.build().run("/bin/link").check()
    app.discard_volume()
    app.configure(PRODUCTION)
    refused(app.occlum("build"), 1, "/host lies in a hostfs mount")
    app.configure({"entry_points": ["/bin"]})
    refused(app.build().run("/bin/link"), 125, "no program from a hostfs mount")


def test_the_host_cannot_feign_the_programs_timer(app, start):
    app.configure({**PRODUCTION, "command": ["/bin/probe", "exit-on-signal"]})
    app.build()
    process = start()
    process.send_signal(signal.SIGALRM)
    assert process.wait(10) == -signal.SIGALRM
