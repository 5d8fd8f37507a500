"""`occlum import`. umoci is the oracle for layers, and skopeo writes the formats."""

import gzip
import json
import random
import tarfile

import pytest
from images import INDEX, Layout, directory, entry, hard_link, image, link, tar
from support import OCCLUM, Instance, run
from support.trees import snapshot
from support.users import home_directory, run_as_user

# What an import adds, as a container engine would.
ADDED = {"dev", "proc", "sys", "tmp", "root", "etc", "etc/passwd", "etc/group", "etc/hosts"}


@pytest.fixture
def new(tmp_path):
    return Instance.new(tmp_path / "Zoë's app")


def imported(instance, layout, *options):
    return instance.occlum("import", *options, "-", stdin=layout.archive())


def files(instance):
    return {name: what for name, what in snapshot(instance.image).items() if name not in ADDED}


def test_an_image_runs_with_its_command_user_directory_and_environment(new, probe):
    base = tar(
        entry("usr/bin/probe", probe.read_bytes(), mode=0o755),
        link("bin", "usr/bin"),
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nweb:x:1000:1001::/home/web:/bin/sh\n"),
        entry("etc/resolv.conf", b"nameserver 127.0.0.9\n"),
        directory("home/web", uid=1000, gid=1001, mode=0o700),
        entry("home/web/a b\\é", b"mine", uid=1000, gid=1001, mode=0o600),
        entry("home/web/root's", b"secret", mode=0o600),
    )
    process = {
        "Entrypoint": ["probe"],
        "Cmd": ["user"],
        "User": "web",
        "WorkingDir": "/srv/app",
        "Volumes": {"/data": {}},
    }
    new.settings.write_text('// Mine.\n{"env": {"default": ["OWN=1", "A=old"]}, "process": {} /* too */}')
    printed = imported(new, image(base, Env=["PATH=/opt:/bin", 'A="é" $x'], **process)).check().stderr
    assert "starts /bin/probe user" in printed
    assert all(comment in new.settings.read_text() for comment in ("// Mine.", "/* too */"))
    assert new.build("--debug").run().check().stdout == "1000:1001 /srv/app /home/web confined\n"
    variables = new.run("/bin/probe", "environment").stdout.split("\0")
    assert {"PATH=/opt:/bin", 'A="é" $x', "OWN=1", "OCCLUM=yes"} <= set(variables)

    def as_web(*arguments):
        return new.run("/bin/probe", *arguments, options=["--user", "web"])

    assert as_web("get", "a b\\é").stdout == "mine"
    as_web("put", "new").check()
    assert "Permission denied" in as_web("get", "root's").stderr
    assert "Permission denied" in as_web("put", "/data/new").stderr
    assert as_web("get", "/etc/resolv.conf").check().stdout == ""


def random_layers(seed):
    """Entries over a few names, so that they often replace and hide each other."""
    pick = random.Random(seed)

    def entries(parent, depth):
        if parent and pick.random() < 0.2:
            yield entry(f"{parent}.wh..wh..opq")
        for name in pick.sample("abcd", pick.randint(1, 3)):
            match pick.choice(["file", "link", "whiteout", *["directory"] * (3 - depth)]):
                case "file":
                    yield entry(parent + name, pick.randbytes(pick.randrange(900)), mode=pick.choice([0o644, 0o751]))
                    if pick.random() < 0.3:
                        yield hard_link(f"{parent}{name}2", parent + name)
                case "link":
                    yield link(parent + name, pick.choice(["/a", "../b", "c"]))
                case "whiteout":
                    yield entry(f"{parent}.wh.{name}")
                case _:
                    yield directory(parent + name, mode=pick.choice([0o755, 0o700]))
                    yield from entries(f"{parent}{name}/", depth + 1)

    return [tar(*entries("", 0)) for _ in range(5)]


def test_layers_give_what_umoci_unpacks(new, tmp_path):
    for seed in range(12):
        layout = image(*random_layers(seed)).write(tmp_path / f"layout{seed}")
        run("umoci", "raw", "unpack", "--rootless", "--image", f"{layout}:latest", tmp_path / f"root{seed}").check()
        new.occlum("import", "--replace", layout).check()
        assert files(new) == snapshot(tmp_path / f"root{seed}"), seed


def test_a_whiteout_spares_its_own_layer(new):
    lower = tar(
        entry("a/old"), entry("a/sub/old"), entry("b/old"), entry("c"), entry("usr/lib/old"), link("lib", "usr/lib")
    )
    upper = [entry("a/sub/new"), entry("a/.wh..wh..opq"), entry("b/new"), entry(".wh.b"), entry("lib/.wh.old")]
    special = entry("c", type=tarfile.CHRTYPE)
    assert "1 device" in imported(new, image(lower, tar(*upper, special))).check().stderr
    assert set(files(new)) == {"a", "a/sub", "a/sub/new", "b", "b/new", "lib", "usr", "usr/lib"}


def test_every_format_gives_the_same_files(new, tmp_path):
    layers = random_layers(99)
    layout = image(*layers, layers[1]).write(tmp_path / "layout")
    new.occlum("import", layout).check()
    expected = files(new)
    for transport, *options in ["docker-archive"], ["oci-archive"], ["oci-archive", "--dest-compress-format=zstd"]:
        archive = tmp_path / f"{transport}{len(options)}.tar"
        source = f"docker-archive:{tmp_path}/docker-archive0.tar" if options else f"oci:{layout}"
        run("skopeo", "--insecure-policy", "copy", *options, source, f"{transport}:{archive}:app:1").check()
        assert not options or b"\x28\xb5\x2f\xfd" in archive.read_bytes()
        new.occlum("import", "--replace", "--tag", "app:1", archive).check()
        assert files(new) == expected
        new.occlum("import", "--replace", "-", stdin=gzip.compress(archive.read_bytes())).check()
        assert files(new) == expected


def test_the_tag_and_the_platform_choose_among_images(new, refused):
    layout = Layout()
    builds = [
        {**layout.manifest([tar(entry(name))], architecture=name), "platform": {"os": "linux", "architecture": name}}
        for name in ("arm64", "amd64")
    ]
    layout.add(layout.blob(INDEX, {"manifests": builds}), "both")
    layout.add(layout.manifest([], architecture="arm64"), "arm")
    refused(imported(new, layout), 1, "several images", "--tag one of both, arm")
    refused(imported(new, layout, "--tag", "new"), 1, "no image called new", "both, arm")
    refused(imported(new, layout, "--tag", "arm"), 1, "is for linux/arm64")
    assert "It has no command" in imported(new, layout, "--tag", "both").check().stderr
    assert set(files(new)) == {"amd64"}


def test_the_users_files_go_only_when_that_is_asked(new, refused):
    (new.image / "etc/hosts").write_text("mine")
    refused(imported(new, image(tar(entry("a")))), 1, "image/etc/hosts", "--replace")
    imported(new, image(tar(entry("a"))), "--replace").check()
    assert "localhost" in (new.image / "etc/hosts").read_text()


def test_a_change_to_any_blob_is_refused_and_changes_nothing(new, refused):
    before = snapshot(new.directory)
    layers = [tar(entry("a", b"one")), tar(entry("b", b"two"))]
    for index in range(4):
        layout = image(*layers)
        name = [name for name in layout.files if name.startswith("blobs")][index]
        layout.files[name] += b" "
        refused(imported(new, layout), 1, "does not match its digest")
        del layout.files[name]
        refused(imported(new, layout), 1, "it lacks blobs/sha256/")
    layout = Layout()
    layout.add(layout.manifest(layers, compress=lambda layer: layer.replace(b"two", b"owt")))
    refused(imported(new, layout), 1, "layer 2", "does not match its digest")
    assert snapshot(new.directory) == before


def test_what_is_no_image_is_named(new, refused, tmp_path):
    refused(new.occlum("import", "redis:7"), 1, "no such file", "docker save")
    refused(new.occlum("import", tmp_path), 1, "neither index.json nor manifest.json")
    refused(new.occlum("import", "-", stdin=tar(entry("bin/sh"))), 1, "plain root file system")
    refused(new.occlum("import", "-", stdin="\x1b[2J text\n" * 100), 1, "not a tar archive")
    refused(new.occlum("import", "-", stdin=image(tar(entry("a", random.randbytes(9000)))).archive()[:6000]), 1, "cut")
    index = json.dumps({"manifests": [{"digest": "sha256:../../../Occlum.json"}]}).encode()
    refused(new.occlum("import", "-", stdin=tar(entry("index.json", index))), 1, "not a SHA-256 digest")


def escapes(outside):
    """Lists of layers, each with the words of its refusal if it is refused."""
    up = "../" * 30 + str(outside).lstrip("/")
    for way in str(outside), up:
        refusal = "`..`" if way == up else None
        yield [tar(entry(f"{way}/victim", b"x"))], refusal
        yield [tar(entry(f"{way}/.wh.victim"))], refusal
        yield [tar(hard_link("a", f"{way}/victim"))], refusal or "no file of the image"
        yield [tar(link("a", way), entry("a/victim", b"x"), entry("a/new"))], None
        yield [tar(link("a", way)), tar(entry("a/.wh.victim"), entry("a/.wh..wh..opq"))], None
        yield [tar(link("a", way), hard_link("b", "a/victim"))], "no file of the image"
        yield [tar(link("a", f"{way}/victim")), tar(entry("a", b"x", mode=0o777))], None
        yield [tar(link("a", way)), tar(directory("a", mode=0o777), entry("a/victim"))], None
        yield [tar(directory("a"), entry("a/victim"), link("a", way), directory("a/.", mode=0o777))], None
        yield [tar(*(link(name, way) for name in ("etc", "root", "tmp", "work")), entry("own", uid=1))], None
        yield (
            [tar(*(link(f"etc/{name}", f"{way}/victim") for name in ("hosts", "occlum-owners")), entry("a", uid=1))],
            None,
        )
    yield [tar(entry("a/.wh..."))], "whiteout of no file"
    yield [tar(link("a", "b"), link("b", "a"), entry("a/c"))], "loop"
    yield [tar(entry("a"), entry("a/b"))], "not a directory"
    yield [tar(entry("a" * 256))], "no file can have"
    yield [tar(entry("a/" * 3000 + "b"))], "more than 4095 bytes"
    yield [tar(entry("a", pax_headers={"comment": "x" * (2 << 20)}))], "more than 1 MiB"
    yield [entry("a", size=65 << 30)[0].tobuf()], "64.00 GiB"
    yield [tar(entry("a", uid=1 << 32))], "out of range"


def test_no_archive_reaches_outside_the_image(new, tmp_path, refused):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "victim").write_text("untouched")

    def surroundings():
        all_but = (f"{new.directory.name}/image", f"{new.directory.name}/Occlum.json")
        paths = {name: what for name, what in snapshot(tmp_path).items() if not name.startswith(all_but)}
        return paths, (outside / "victim").stat().st_nlink

    before = surroundings()
    # Each import also starts from the links that the last one has left.
    for number, (layers, refusal) in enumerate(escapes(outside)):
        result = imported(new, image(*layers, WorkingDir="/work/new"), "--replace")
        if refusal:
            refused(result, 1, refusal)
        else:
            result.check()
        assert surroundings() == before, number


def test_an_ordinary_user_can_import_and_gives_no_other_user_rights():
    layer = tar(
        directory("closed", mode=0),
        entry("closed/shadow", b"x", mode=0, uid=5),
        entry("su", mode=0o6755),
        directory("var/tmp", mode=0o1777),
    )
    with home_directory() as home:
        (home / "occlum").write_bytes(OCCLUM.read_bytes())
        (home / "occlum").chmod(0o755)
        (home / "image.tar").write_bytes(image(layer).archive())
        run_as_user("./occlum", "init", cwd=home).check()
        run_as_user("./occlum", "import", "image.tar", cwd=home).check()
        modes = {
            name: (home / "image" / name).stat().st_mode & 0o7777 for name in ("", "closed/shadow", "su", "var/tmp")
        }
        assert modes == {"": 0o700, "closed/shadow": 0o400, "su": 0o755, "var/tmp": 0o1777}
        assert (home / "image/etc/occlum-owners").read_text().splitlines()[1:] == ["5:0 /closed/shadow"]


def test_owners_can_be_written_by_hand(app, refused):
    (app.image / "srv/my data/root's").mkdir(parents=True)
    (app.image / "data").symlink_to("/srv/my data")
    owners = app.image / "etc/occlum-owners"
    owners.write_text("# Mine.\r\n\r\n  nobody\t/data/ \r\nroot:root /srv/my data/root's\r\n7 /gone", "utf-8-sig")
    assert "names /gone, which is not in image/" in app.occlum("build").check().stderr
    assert app.run("/bin/probe", "put", "/data/new", options=["-u", "nobody"]).returncode == 0
    assert app.run("/bin/probe", "put", "/data/root's/new", options=["-u", "nobody"]).returncode == 1
    for line, phrase in ("/data nobody", "a user and a path"), ("nobdy /data", '"nobdy"'):
        owners.write_text(f"\n{line}\n")
        refused(app.occlum("build"), 1, "image/etc/occlum-owners:2", phrase)
