"""`--user` and `-e`: anything in a debug enclave, and in production what the settings grant."""

import pytest
from support.service import started

PRODUCTION = {
    "metadata": {"debuggable": False},
    "entry_points": ["/bin/probe"],
    "allow_exec": True,
    "env": {"default": ["HOME=/root", "APP_MODE=safe"], "untrusted": ["APP_*"]},
}


@pytest.fixture
def app(app):
    (app.image / "srv").mkdir()
    for name, line in ("passwd", "www:x:33:34::/srv:/bin/sh\nlost:x:35:35::/gone:/bin/sh"), ("group", "staff:x:50:www"):
        with (app.image / "etc" / name).open("a") as file:
            print(line, file=file)
    return app


def test_a_debug_enclave_takes_any_user_and_variable(app, refused):
    with started(app.build()) as service:
        for user, expected in [
            ("www", "33:34,50 /srv /srv confined"),
            ("33:nogroup", "33:65534,50 /srv /srv confined"),
            ("lost", "35:35 / /gone confined"),
            ("7", "7:7 / / confined"),
        ]:
            assert service.exec("--user", user, "/bin/probe", "user").check().stdout == f"{expected}\n"
        assert service.exec("/bin/probe", "user").stdout == "0:0 /root /root root\n"
        refused(service.exec("-u", "wwww", "/bin/probe", "user"), 125, '"wwww"', "image/etc/passwd")

        options = ["-e", "A=1", "-eA=two words=é", "--env", "PATH=", "-e", "TERM=chosen", "-e", "OWN", "-e", "UNSET"]
        printed = service.exec(*options, "/bin/probe", "environment", env={"OWN": "$x", "TERM": "offered"}).stdout
        expected = ["OCCLUM=yes", "HOME=/root", "A=two words=é", "OWN=$x", "PATH=", "TERM=chosen", ""]
        assert printed.split("\0") == expected
        refused(service.exec("-e", "=1", "/bin/probe"), 125, "NAME=value")
        assert service.exec("/bin/probe", "arguments", "-e", "--user").stdout == "/bin/probe\0arguments\0-e\0--user\0"
    assert (
        app.run("/bin/probe", "user", options=["-u", "www", "-e", "HOME=/tmp"]).stdout
        == "33:34,50 /srv /tmp confined\n"
    )


def test_production_grants_no_user_by_default(app, refused):
    app.configure(PRODUCTION)
    for user in "root", "0", "www":
        refused(app.build().run("/bin/probe", "user", options=["--user", user]), 125, "allow_users")


def test_production_takes_only_what_is_granted(app, refused):
    app.configure({**PRODUCTION, "allow_users": ["www", 7]})
    assert "with any arguments, also as www or 7, side by side" in app.occlum("build").check().stderr
    with started(app) as service:
        for user in "www", "33", "33:34":
            assert service.exec("-u", user, "/bin/probe", "user").stdout == "33:34,50 /srv /srv confined\n"
        for user in "nobody", "www:root", "33:0":
            refused(service.exec("-u", user, "/bin/probe", "user"), 125, user, "allow_users")
        assert "APP_MODE=fast" in service.exec("-e", "APP_MODE=fast", "/bin/probe", "environment").stdout.split("\0")
        refused(service.exec("-e", "LD_PRELOAD=/tmp/it", "/bin/probe", "user"), 125, "LD_PRELOAD;", "env.untrusted")


def test_no_grant_changes_the_user_of_the_command(app, refused):
    command = {"program": "/bin/probe", "arguments": ["user"], "user": "www"}
    app.configure({**PRODUCTION, "command": command, "entry_points": [], "allow_users": ["root"]})
    refused(app.build().run(options=["--user", "root"]), 125, "only as its own user")


def test_a_grant_must_name_a_user_of_the_image(app, refused):
    app.configure({"allow_users": ["ww"]})
    refused(app.occlum("build"), 1, "allow_users", '"ww"', "image/etc/passwd")
