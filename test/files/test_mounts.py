"""The mounts of Occlum.json: their limits, and that hostfs neither lets a SIP out nor lets the host's lies in."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from support import OCCLUM, run

MOUNTS = [
    {"target": "/scratch/small", "type": "tmpfs", "options": {"size": "1MB"}},
    {"target": "/scratch/huge", "type": "tmpfs", "options": {"size": "100GB"}},
    {"target": "/host", "type": "hostfs", "source": "shared é"},
    {"target": "/frozen", "type": "hostfs", "source": "shared é", "options": {"read_only": True}},
]


@pytest.fixture(scope="module")
def operate(make_operator):
    return make_operator(mount=MOUNTS, resource_limits={"user_space_max_size": "48MB"})


@pytest.fixture(autouse=True)
def shared(operate):
    """The host's side of /host, empty."""
    directory = operate.instance.directory / "shared é"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    return directory


def test_a_tmpfs_holds_no_more_than_its_size(operate):
    results = operate("cd /scratch/small", "fill a 2048", "verify a", "write b x", "rm a", "fill b 1024")
    assert results == ["", "ENOSPC", "1024", "ENOSPC", "", ""]


def test_files_in_memory_cannot_exhaust_the_instance(operate):
    results = operate("cd /scratch/huge", "fill a 100000", "spawn rm a", "fill a 8192", "verify a", "fill-names .")
    assert results == ["", "ENOSPC", "", "", "", "8192", "ENOSPC"]


def test_nested_directories_cannot_exhaust_the_instance(operate):
    assert operate("descend d", "spawn stat /tmp") == ["ENOSPC", "41777 0:0 2", ""]
    operate.instance.discard_volume()


@pytest.mark.parametrize("directory", ["/root", "/scratch/huge", "/host"])
def test_an_allocation_that_cannot_fit_takes_nothing(operate, directory):
    results = operate(f"cd {directory}", f"allocate a {1 << 60}", "verify a", "rm a")
    assert results == ["", "ENOSPC", "0", ""]


def test_a_mount_moves_with_the_directory_above_it(operate):
    results = operate("cd /scratch/small", "mv /scratch /moved", "readlink /proc/self/cwd", "ls ..", "rm ../small")
    assert results == ["", "", "/moved/small", "huge small", "EBUSY"]


def test_each_side_sees_the_others_changes_at_once(operate, shared):
    (shared / "a").write_text("first")
    then = ("cat a", "cat b", "stat dir", "ls .")
    with operate.paused_after("cd /host", "cat a", "write b inside", "mkdir dir", then=then) as process:
        assert (shared / "b").read_text() == "inside"
        (shared / "b").replace(shared / "a")
        (shared / "dir").rmdir()
        (shared / "dir").write_text("")
        (shared / "dir").chmod(0o600)
        output, _ = process.communicate("\n", timeout=60)
    assert operate.results(output) == ["", "inside", "ENOENT", "100600 0:0 1", "a dir"]


def test_a_read_only_mount_refuses_every_change(operate, shared):
    (shared / "a").write_text("text")
    changes = ["write a x", "write b x", "rm a", "mv a b", "ln a b", "mkdir b", "chmod a 0", "chown a 1", "symlink a b"]
    assert operate("cd /frozen", *changes, "cat a") == ["", *["EROFS"] * len(changes), "text"]
    assert [file.name for file in shared.iterdir()] == ["a"]


def test_no_path_leads_out_of_the_directory(operate, shared):
    secret = shared.parent / "secret"
    secret.write_text("secret")
    secret.chmod(0o600)
    (shared / "absolute").symlink_to(secret)
    (shared / "relative").symlink_to("../secret")
    (shared / "up").symlink_to("..")
    attempts = ["cat absolute", "cat relative", "cat up/secret", "cat ../secret", "chmod relative 777", "rm up/secret"]
    attempts += ["write relative mine", "readlink absolute", "readlink relative"]
    expected = ["ENOENT" if attempt == "cat ../secret" else "EACCES" for attempt in attempts]
    assert operate("cd /host", *attempts, "chown absolute 0") == ["", *expected, ""]
    assert (secret.read_text(), stat.S_IMODE(secret.stat().st_mode)) == ("secret", 0o600)


@pytest.mark.parametrize(
    ("target", "rest"),
    [
        ("/root/secret", ""),
        ("../../root/secret", ""),
        ("/host/../root/secret", ""),
        ("/hostile/secret", ""),
        ("/proc/self/cwd/secret", ""),
        ("/root/../host/sub/public", ""),
        ("top/../root/secret", ""),
        ("/", "/root/secret"),
        ("../..", "/root/secret"),
    ],
)
def test_a_planted_link_leads_to_no_secret(operate, shared, target, rest):
    (shared / "sub").mkdir()
    (shared / "sub/public").write_text("public")
    (shared / "sub/top").symlink_to("..")
    (shared / "sub/link").symlink_to(target)
    path = f"/host/sub/link{rest}"
    attempts = [f"cat {path}", f"write {path} lost", "readlink /host/sub/link", "cat /host/sub/top/../root/secret"]
    assert operate("write secret kept", *attempts, "cat secret") == ["", *["EACCES"] * len(attempts), "kept"]


def test_links_that_stay_in_the_mount_work(operate, shared):
    (shared / "sub").mkdir()
    (shared / "file").write_text("text")
    for target in ("../file", "./../file", "/host/file"):
        operations = [f"symlink {target} /host/sub/link", "cat /host/sub/link", "readlink /host/sub/link"]
        assert operate(*operations, "rm /host/sub/link") == ["", "text", target, ""]
    assert operate("symlink /host/file /tmp/link", "cat /tmp/link") == ["", "text"]


def test_a_planted_link_does_not_enter_a_mount_inside_its_own(make_operator, tmp_path):
    (tmp_path / "link").symlink_to("inner/secret")
    operate = make_operator(mount=[{**MOUNTS[2], "source": str(tmp_path)}, {"target": "/host/inner", "type": "tmpfs"}])
    attempts = ["cat /host/link", "write /host/link lost", "readlink /host/link"]
    assert operate("write /host/inner/secret kept", *attempts) == ["", *["EACCES"] * len(attempts)]


OWN_NAMES = ["keys", "run", "build", "image", "Occlum.json"]


@pytest.fixture(scope="module")
def exposed(make_operator):
    """An instance that mounts its own directory, the one above it, and one that a test may put anywhere."""
    sources = {"/self": ".", "/above": "..", "/any": "any"}
    operate = make_operator(mount=[{"target": at, "type": "hostfs", "source": it} for at, it in sources.items()])
    (operate.instance.directory / "any").symlink_to("/")
    return operate


@pytest.mark.parametrize("way", ["/self", "/above/{name}", "/any{path}"])
def test_the_instances_own_files_are_neither_shown_nor_changed(exposed, way):
    directory = exposed.instance.directory
    enter = "cd " + way.format(name=directory.name, path=directory.resolve())
    assert not set(exposed(enter, "ls .")[1].split()) & set(OWN_NAMES)
    for name in OWN_NAMES:
        unseen = [f"stat {name}", f"rm {name}", f"mv {name} taken", f"chmod {name} 0", f"ln {name} taken"]
        refused = [f"write {name} x", f"mkdir {name}", f"mv mine {name}", f"ln mine {name}", f"symlink mine {name}"]
        results = exposed(enter, "write mine x", *unseen, *refused)
        assert results == ["", "", *["ENOENT"] * len(unseen), *["EACCES"] * len(refused)]


def test_the_way_to_the_instance_and_its_mounts_cannot_be_changed(exposed):
    name = exposed.instance.directory.name
    assert exposed(f"mv /above/{name} /above/moved", "rm /self/any") == ["EBUSY", "EBUSY"]


def test_no_process_memory_is_shown(exposed):
    assert exposed("stat /any/proc/self/mem", f"stat /any/proc/{os.getpid()}") == ["ENOENT", "ENOENT"]


def test_other_names_of_the_instances_files_are_hidden_too(exposed):
    instance = exposed.instance
    links = instance.directory / "links"
    links.mkdir()
    (links / "ordinary").write_text("shown")
    (links / "twin").hardlink_to(links / "ordinary")
    names = ["keys/enclave.pem", "image/etc/hosts", "build/config", "Occlum.json"]
    with exposed.paused_after(
        "cd /self/links", "ls .", then=["ls .", *(f"cat {n}" for n in range(4)), "write 0 x"]
    ) as process:
        for number, name in enumerate(names):
            (links / str(number)).hardlink_to(instance.directory / name)
        output, _ = process.communicate("\n", timeout=60)
    assert exposed.results(output) == ["", "ordinary twin", *["ENOENT"] * len(names), "EACCES"]


def test_a_key_that_the_build_was_given_is_hidden(make_operator):
    operate = make_operator(mount=[{**MOUNTS[2], "source": "."}])
    (operate.instance.directory / "private").mkdir()
    shutil.copy(operate.instance.signing_key, operate.instance.directory / "private/sign.pem")
    operate.instance.build("--sign-key", "private/sign.pem")
    results = operate("cd /host", "ls private", "cat private/sign.pem", "mv private moved")
    assert results == ["", "", "ENOENT", "EBUSY"]


@pytest.mark.parametrize("inside", ["keys", "image/etc"])
def test_a_mount_of_the_instances_own_files_is_refused(exposed, inside):
    link = exposed.instance.directory / "any"
    link.unlink()
    link.symlink_to(inside)
    result = exposed.instance.run("/bin/operate")
    link.unlink()
    link.symlink_to("/")
    assert result.returncode == 125 and "never shown the instance's own files" in result.stderr


@pytest.fixture(scope="module")
def hoarder(cc, make_instance):
    return make_instance(cc(Path(__file__).parent / "hoard_host_files.c"), mount=[{**MOUNTS[2], "source": "data"}])


@pytest.mark.parametrize("way", ["open", "map", "nest"])
def test_no_process_takes_all_of_the_hosts_descriptors(hoarder, way):
    shutil.rmtree(hoarder.directory / "data", ignore_errors=True)
    (hoarder.directory / "data").mkdir()
    run("prlimit", "--nofile=1024", OCCLUM, "run", "/bin/hoard_host_files", way, cwd=hoarder.directory).check()


def test_a_directory_that_the_host_moves_out_has_no_way_up(operate, shared):
    (shared / "dir").mkdir()
    with operate.paused_after("cd /host/dir", then=["cat ../Occlum.json"]) as process:
        (shared / "dir").rename(shared.parent / "escaped")
        output, _ = process.communicate("\n", timeout=60)
    assert operate.results(output) == ["", "ENOENT"]


def test_nothing_dangerous_is_made_on_the_host(operate, shared):
    results = operate("cd /host", "mknod device 20666", "mknod a 106755", "write b x", "chmod b 6755")
    assert results == ["", "EPERM", "", "", ""]
    assert {file.name: stat.S_IMODE(file.stat().st_mode) for file in shared.iterdir()} == {"a": 0o755, "b": 0o755}


@pytest.mark.skipif(os.geteuid() != 0, reason="making a device needs root")
def test_the_hosts_devices_cannot_be_opened(operate, shared):
    os.mknod(shared / "zero", stat.S_IFCHR | 0o666, os.makedev(1, 5))
    assert operate("cat /host/zero") == ["EACCES"]


def test_a_link_in_the_volume_cannot_redirect_a_mount(make_operator):
    operate = make_operator(mount=[{"target": "/a/b", "type": "tmpfs"}])
    assert operate("mv /a /moved", "symlink /root /a") == ["", ""]
    result = operate.instance.run("/bin/operate")
    assert result.returncode != 0
    assert "a tmpfs cannot be mounted at /a/b: part of the target is a file or a symbolic link" in result.stderr


def test_the_host_cannot_be_given_the_way_to_a_mount(make_operator):
    operate = make_operator(mount=[{**MOUNTS[2], "source": "."}, {"target": "/host/sub/tmp", "type": "tmpfs"}])
    assert "must lie directly in its top directory" in operate.instance.run("/bin/operate").stderr


@pytest.fixture(scope="module")
def lying_host(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "lying_host.so"
    run("gcc", "-shared", "-fPIC", Path(__file__).parent / "lying_host.c", "-o", library).check()
    return library


@pytest.mark.parametrize(
    ("lie", "operation"),
    [
        ("long-read", "cat victim"),
        ("bad-pointer", "cat victim"),
        ("long-write", "write victim text"),
        ("empty-write", "write victim text"),
        ("seek-back", "seek victim 2"),
        ("negative-size", "stat victim"),
        ("no-type", "stat victim"),
        ("long-second", "stat victim"),
        ("changing-type", "stat victim"),
        ("empty-target", "readlink victim-link"),
        ("slash-in-name", "ls victim-dir"),
        ("root-as-child", "ls victim-dir"),
        ("empty-name", "ls victim-dir"),
        ("negative-cookie", "ls victim-dir"),
    ],
)
def test_an_impossible_reply_gives_eio(operate, shared, lying_host, lie, operation):
    (shared / "honest").write_text("text")
    (shared / "victim").write_text("text")
    (shared / "victim-link").symlink_to("honest")
    (shared / "victim-dir").mkdir()
    operations = ("cd /host", operation, "cat honest")
    assert "EIO" not in operate(*operations)
    assert operate(*operations, env={"LD_PRELOAD": str(lying_host), "LIE": lie}) == ["", "EIO", "text"]
