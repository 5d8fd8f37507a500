"""Occlum.json: each setting takes effect, the forms that people write are read, and each mistake is located."""

import json
import shutil
from pathlib import Path

import pytest
from support import OCCLUM, run

SAMPLES = Path(__file__).parent / "samples"
PLAIN = '{\n"process": {"default_stack_size": 1048576},\n"env": {"default": ["A=é"]}\n}\n'


def config_from(app, contents):
    app.settings.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return (app.build("--debug").directory / "build/config").read_bytes()


def environment(app, **host):
    return set(app.run("/bin/probe", "environment", env=host).check().stdout.split("\0")[:-1])


def test_the_template_holds_the_defaults(app, tmp_path):
    run(OCCLUM, "new", tmp_path / "new").check()
    template = (tmp_path / "new/Occlum.json").read_text()
    assert "debuggable" not in template and "entry_points" not in template
    assert config_from(app, template) == config_from(app, "{}")


@pytest.mark.parametrize(
    "contents",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", " // a comment\n", 1).replace(":", ": /* another */"),
        PLAIN.replace("]}\n", ",],},\n"),
        PLAIN.replace('{"default": ["A=é"]}', '["A=é"]'),
        *(PLAIN.replace("1048576", size) for size in ('"1MB"', '"1 MiB"', '"1024 kb"', '"1M"', '"1048576"')),
    ],
)
def test_forms_that_mean_the_same(app, contents):
    assert config_from(app, "{}") != config_from(app, PLAIN) == config_from(app, contents)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: the file is empty"),
        ("[]", "1:1: the file must be an object"),
        ('{\n  "env": {}\n  "mount": []\n}', "2:12: expected comma"),
        ('{\n  "env": {"default": ["A=1]}\n}', "2:23: unterminated string"),
        ("```json\n{}\n```", "1:1: '`' is not JSON"),
        ("{“env”: {}}", "1:2: this is a curly quote"),
        ('{"entry_point": []}', '1:2: unknown key "entry_point"; did you mean "entry_points"?'),
        ('{"resource_limits": {"max_threads": 4}}', 'did you mean "max_num_of_threads"?'),
        ('{"colour": 1}', "the keys here are metadata, resource_limits, "),
        ('{"env": {}, "env": {}}', '1:13: "env" appears twice'),
        ('{"resource_limits": {"num_of_cpus": 0}}', "1:37: resource_limits.num_of_cpus must be a whole number from 1"),
        ('{"resource_limits": {"num_of_cpus": 1.5}}', "not 1.5"),
        ('{"resource_limits": {"user_space_max_size": "lots"}}', 'must be a size such as "32MB"'),
        ('{"resource_limits": {"user_space_max_size": "1,5 GB"}}', 'must be a size such as "32MB"'),
        ('{"resource_limits": {"user_space_max_size": 512}}', "must be at least 16"),
        ('{"process": {"default_stack_size": "1GB"}}', "must be at most 256"),
        ('{"entry_points": "/bin"}', "must be a list"),
        ('{"entry_points": []}', "nothing could run"),
        ('{"entry_points": ["/bin", "bin"]}', 'entry_points[1] must be a path that starts with "/"'),
        ('{"env": {"default": ["A"]}}', 'must be of the form "NAME=value"'),
        ('{"env": {"default": ["A=1", "A=2"]}}', "sets A again"),
        ('{"env": {"default": ["A=\\u0000"]}}', "NUL"),
        ('{"env": {"untrusted": ["A=1"]}}', "must be a variable's name alone"),
        ('{"mount": [{"target": "/a", "type": "tempfs"}]}', 'did you mean "tmpfs"?'),
        ('{"mount": [{"target": "/a", "type": "hostfs"}]}', 'mount[0] needs the key "source"'),
        ('{"mount": [{"target": "/", "type": "tmpfs"}]}', "must be a directory below the root"),
        ('{"mount": [{"target": "/a", "type": "tmpfs"}, {"target": "/a/", "type": "tmpfs"}]}', "like an earlier one"),
        ('{"feature": {"enable_emdd": true}}', 'did you mean "enable_edmm"?'),
        ('{"metadata": {"family_id": {"hihg": "0x0"}}}', 'did you mean "high"?'),
        ('{"mount": [{"target": "/", "type": "unionfs", "options": {"layers": [{"sorce": ""}]}}]}', '"source"?'),
        ('{"mount": [{"target": "/usr/data", "type": "sefs"}]}', "lies in /usr, which is read-only"),
        ('{"mount": [{"target": "/tmp", "type": "sefs"}]}', "lies in /tmp, which is not on the volume"),
        ('{"process": {"default_stack_size": "32KB"}}', "must be at least 64"),
        ('{"env": {"untrusted": ["*"]}}', 'as in "APP_*"'),
        ('{"env": {"untrusted": ["*_LEVEL"]}}', 'as in "APP_*"'),
        ('{"command": "/bin/probe exit 0"}', 'must be an object such as {"program"'),
        ('{"command": {"program": "probe"}}', 'command.program must be a path that starts with "/"'),
        ('{"command": {"program": "/bin/probe", "arguments": [1]}}', "command.arguments[0] must be a string"),
        ('{"command": []}', "needs a program"),
        ('{"network": {"loopback": {"reach_host": [0]}}}', "reach_host[0] must be a whole number from 1 to 65535"),
        ('{"network": {"loopback": {"accept_host": 80}}}', 'must be a list of ports, such as [6379], or "all"'),
        ('{"metadata": {"enable_kss": true}}', "key separation"),
        ('{"mount": [{"target": "/a", "type": "sefs", "options": {"MAC": "00-11"}}]}', "MAC cannot be checked"),
        ('{"mount": [{"target": "/a", "type": "sefs", "options": {"autokey_policy": 1}}]}', "metadata.sealing"),
        *(
            (f'{{"mount": [{{"target": "/a", "type": "hostfs", "source": ".", "options": {{"{key}": true}}}}]}}', key)
            for key in ("integrity_only", "temporary")
        ),
        ('{"image_only": ["/usr/local"]}', "must be a directory in the root"),
    ],
)
def test_mistakes(app, refused, text, message):
    app.settings.write_text(text)
    refused(app.occlum("build"), 1, "Occlum.json:", message)
    refused(app.run("/bin/probe"), 125, "Occlum.json:", message)


def test_another_encoding_is_refused(app, refused):
    app.settings.write_bytes(PLAIN.encode("latin-1"))
    refused(app.occlum("build"), 1, "Occlum.json:3:", "UTF-8")


def test_endless_nesting_is_refused(app, refused):
    app.settings.write_text("[" * 100_000)
    refused(app.occlum("build"), 1, "Occlum.json:1:")


def test_settings_too_large_to_measure_are_refused(app, refused):
    app.configure({"env": {"default": ["A=" + "x" * 70_000]}})
    refused(app.occlum("build"), 1, "the limit is 64")


def test_a_file_in_the_original_occlums_form_works_and_is_noted_once(app):
    shutil.copy(SAMPLES / "original-style.json", app.settings)
    [note] = [line for line in app.occlum("build").check().stderr.splitlines() if "no effect" in line]
    assert all(name in note for name in ("resource_limits.user_space_size", "mount[0] (unionfs)"))
    assert "no effect" not in app.occlum("build").check().stderr
    (app.directory / "note").write_text("plain")
    assert app.run("/bin/probe", "get", "/host/note").stdout == "plain"
    config = json.loads(app.occlum("print", "config").check().stdout)
    assert (config["memory_limit"], config["max_threads"]) == (16 << 30, 4096)


def test_the_originals_encrypted_mounts_keep_their_meaning(app):
    kept = {"target": "/data", "type": "ext2", "options": {"disk_size": "10GB"}}
    temporary = {"target": "/scratch", "type": "sefs", "source": "./run/scratch", "options": {"temporary": True}}
    app.configure({"mount": [kept, temporary], "feature": {"io_uring": 1}, "metadata": {"disable_log": True}})
    printed = app.occlum("build").check().stderr
    for phrase in ("feature.io_uring", "metadata.disable_log", "/data is on the volume", "directory image/data"):
        assert printed.count(phrase) == 1
    (app.image / "data").mkdir()
    app.build()
    for directory in ("/data", "/scratch"):
        app.run("/bin/probe", "put", f"{directory}/note", stdin="kept").check()
    assert app.run("/bin/probe", "get", "/data/note").stdout == "kept"
    assert "No such file" in app.run("/bin/probe", "get", "/scratch/note").stderr


def test_a_variable_that_is_appended_to_the_template_replaces_its_value(app):
    app.configure({"env": {"default": [*json.loads(app.settings.read_text())["env"]["default"], "PATH=/opt"]}})
    assert environment(app.build(), TERM="dumb") == {"OCCLUM=yes", "HOME=/root", "PATH=/opt", "TERM=dumb"}


def test_the_host_sets_only_untrusted_variables(app):
    app.configure({"env": {"default": ["FIXED=1", "LEVEL=low"], "untrusted": ["LEVEL", "EXTRA"]}})
    assert environment(app.build()) == {"FIXED=1", "LEVEL=low"}
    assert environment(app, FIXED="2", LEVEL="high", EXTRA="a=b", OTHER="x") == {"FIXED=1", "LEVEL=high", "EXTRA=a=b"}


def test_a_star_stands_for_the_rest_of_a_variables_name(app):
    app.configure({"env": {"default": ["APP_A=1", "APP_B=1"], "untrusted": ["APP_*"]}})
    assert environment(app.build(), APP_A="2", APP_C="3", APP="4", MY_APP_D="5") == {"APP_A=2", "APP_B=1", "APP_C=3"}


@pytest.mark.parametrize("program", ["/bin/probe", "/bin/pro/../probe"])
def test_entry_points(app, refused, program):
    (app.image / "bin/pro").mkdir()
    shutil.copy(app.image / "bin/probe", app.image / "bin/pro/allowed")
    app.configure({"entry_points": ["/bin/pro"]})
    app.build().run("/bin/pro/allowed", "exit", "0").check()
    refused(app.run(program, "exit", "0"), 126, "entry_points")


def test_a_stack_that_is_raised_is_reported(app):
    app.configure({"process": {"default_stack_size": "64KB"}})
    assert "default_stack_size is raised to 128" in app.occlum("build").check().stderr


def test_stack_size_and_cpus(app):
    app.configure({"process": {"default_stack_size": "2MB"}, "resource_limits": {"num_of_cpus": 1}})
    assert app.build().run("/bin/probe", "limits").stdout == f"stack {2 << 20} cpus 1\n"


def test_thread_limit(app):
    app.configure({"resource_limits": {"max_num_of_threads": 5}})
    assert app.build().run("/bin/probe", "threads", "20").stdout == "5\n"


def test_memory_limit(app):
    app.run("/bin/probe", "memory", "100").check()
    app.configure({"resource_limits": {"user_space_max_size": "64MB"}})
    app.build().run("/bin/probe", "memory", "16").check()
    assert app.run("/bin/probe", "memory", "100").returncode in (1, -9)


def test_tmpfs_has_its_size(app):
    app.configure({"mount": [{"target": "/scratch", "type": "tmpfs", "options": {"size": "64KB"}}]})
    app.build().run("/bin/probe", "put", "/scratch/file", stdin=bytes(32 << 10)).check()
    assert "No space left" in app.run("/bin/probe", "put", "/scratch/file", stdin=bytes(128 << 10)).stderr


def test_hostfs(app, refused):
    shared = {"type": "hostfs", "source": "shared files"}
    app.configure({"mount": [{"target": "/rw", **shared}, {"target": "/ro", **shared, "options": {"read_only": True}}]})
    refused(app.build().run("/bin/probe", "exit", "0"), 125, "'shared files' is not a directory", "create it")
    (app.directory / "shared files").mkdir()
    app.run("/bin/probe", "put", "/rw/note", stdin="plain").check()
    assert (app.directory / "shared files/note").read_text() == "plain"
    assert app.run("/bin/probe", "get", "/ro/note").stdout == "plain"
    assert "Read-only" in app.run("/bin/probe", "put", "/ro/note").stderr


def test_image_only(app):
    assert "Read-only" in app.run("/bin/probe", "put", "/etc/hosts").stderr
    app.configure({"image_only": ["/bin"]})
    app.build().run("/bin/probe", "put", "/etc/hosts", stdin="mine").check()
    assert app.run("/bin/probe", "get", "/etc/hosts").stdout == "mine"
