"""`occlum copy-bom`: the original Occlum's bills of materials, each mistake located, and no write outside the root."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest
from support import OCCLUM, run

SAMPLE = Path(__file__).parent / "samples/original-style.yaml"
PLAIN = "targets:\n  - target: /bin\n    copy:\n      - files: [é]\n"


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def listing(directory):
    """Each file's text and each link's target."""
    return {
        str(path.relative_to(directory)): f"-> {path.readlink()}" if path.is_symlink() else path.read_text()
        for path in directory.rglob("*")
        if path.is_symlink() or not path.is_dir()
    }


def target(body, directory="/"):
    return f"targets: [{{target: {directory}, {body}}}]"


@pytest.fixture
def copy(tmp_path):
    def copy_bom(bill, *options, env=None):
        (tmp_path / "bom.yaml").write_bytes(bill.encode() if isinstance(bill, str) else bill)
        return run(OCCLUM, "copy-bom", "-f", "bom.yaml", "--root", "image", *options, cwd=tmp_path, env=env)

    return copy_bom


@pytest.fixture
def image(tmp_path):
    return tmp_path / "image"


def test_the_originals_way_of_filling_an_image_works(app, probe, tmp_path):
    shutil.rmtree(app.image)
    shutil.copy(probe, tmp_path)
    write(tmp_path, {"conf/app.conf": "level=1\n", "site/index.html": "hi", "site/.git/HEAD": "", "site/a.o": ""})
    options = ["-f", SAMPLE, "--root", "image", "--include-dir", "/nowhere/etc/template"]
    run(OCCLUM.with_name("copy_bom"), *options, cwd=app.directory, env={"SITE": "site"}).check()
    assert {"dev", "host", "opt", "proc", "root", "tmp", "var"} <= {path.name for path in app.image.iterdir()}
    assert listing(app.image / "srv") == {"site/index.html": "hi"}
    assert app.build().run("/bin/alias", "get", "/etc/renamed.conf").stdout == "level=1\n"
    assert app.run("/bin/probe", "get", "/etc/passwd").stdout.startswith("root:")


@pytest.mark.parametrize(
    "bill",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "  # a comment\n"),
        PLAIN.replace("[é]", "['é',]"),
        f"---\n{PLAIN}---\n",
        f"excludes: &same [é]\n{PLAIN.replace('[é]', '*same')}",
        '{"targets": [{"target": "bin/", "mkdirs": null, "copy": [{"files": [{"name": "é"}]}]}]}',
    ],
)
def test_forms_that_mean_the_same(copy, image, tmp_path, bill):
    write(tmp_path, {"é": "text"})
    copy(bill).check()
    assert listing(image) == {"bin/é": "text"}


def test_names_that_look_like_numbers_stay_as_written(copy, image):
    copy(target("mkdirs: [1.10, 007, no, true]")).check()
    assert {path.name for path in image.iterdir()} == {"1.10", "007", "no", "true"}


@pytest.mark.parametrize(
    ("bill", "message"),
    [
        ("# nothing\n", "1:1: the file is empty"),
        ("- a\n", "1:1: the file must be an object"),
        ("targets:\n\t- target: /\n", "2:2: tab"),
        (PLAIN.replace("target: ", "target:\u00a0"), "(line 2 has U+00A0, which is not a plain space)"),
        ("targets:\n- target: /\n  mkdirs:\n  - bin,\n", '4:5: "bin," has a comma'),
        (target("mkdirs: [“bin”]"), "a curly quote"),
        ("# é\ntargets: [a\n", "3:1: while parsing a flow sequence"),
        ("# é\ntarget: []\n", '2:1: unknown key "target"; did you mean "targets"?'),
        (target("createlink: []"), 'did you mean "createlinks"?'),
        (target("copy: [{files: [{name: a, renmae: b}]}]"), 'did you mean "rename"?'),
        ("targets: []\ntargets: []\n", '2:1: "targets" appears twice'),
        ("targets: []\n---\ntargets: []\n", "2:1: a second document"),
        ("targets: !include other.yaml", "a tag means nothing here"),
        ("targets: [{mkdirs: [a]}]", 'targets[0] needs the key "target"'),
        (target("mkdirs: bin"), "1:31: targets[0].mkdirs must be a list"),
        (target("copy: [{}]"), 'needs "files", "dirs" or "from"'),
        (target("copy: [{files: [{name: a, hash: 12}]}]"), "must be a SHA-256 digest"),
        (target("copy: [{dirs: ['${NOT_SET}/']}]"), "uses $NOT_SET, which is not set"),
        (target("mkdirs: [a]", "/.."), "must be a path that stays in the root"),
        (target("mkdirs: [../../a]", "/bin"), "must be a path that stays in the root"),
        (target("createlinks: [{src: a, linkname: ../a}]"), "must be a path that stays in the root"),
        (target("copy: [{files: [{name: bom.yaml, rename: ../a}]}]"), "must be a path that stays in the root"),
        (target("createlinks: [{src: a, linkname: .}]"), "would replace the root"),
        ("includes: [java.yaml]", "1:12: includes[0] is java.yaml, which is not beside this file"),
        ("excludes: ['[a']", "is not a pattern"),
        pytest.param("- " * 100_000, "nested too deeply", id="nesting"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "more than 200000 values",
            id="aliases",
        ),
    ],
)
def test_mistakes(copy, refused, tmp_path, bill, message):
    refused(copy(bill), 1, "bom.yaml:", message)
    assert os.listdir(tmp_path) == ["bom.yaml"]


def test_an_endless_file_is_refused(refused, image):
    refused(run(OCCLUM, "copy-bom", "-f", "/dev/zero", "--root", image), 1, "larger than 4 MiB")


def test_every_bad_source_is_reported_and_nothing_changes(copy, image, tmp_path):
    write(tmp_path, {"a": "new", "b": "b", "d/f": "", "full": "", "image/a": "old", "image/full/kept": "kept"})
    os.mkfifo(tmp_path / "fifo")
    result = copy(target(f"copy: [{{files: [a, gone, d, fifo, full, {{name: b, hash: {'0' * 64}}}]}}]"))
    *reports, summary = result.stderr.splitlines()
    reasons = ["cannot read gone", "under dirs", "FIFO", "never replaced", hashlib.sha256(b"b").hexdigest().upper()]
    assert all("bom.yaml:1:" in line and reason in line for line, reason in zip(reports, reasons, strict=True))
    assert (result.returncode, summary) == (1, "occlum: nothing was copied, because of 5 mistakes")
    assert listing(image) == {"a": "old", "full/kept": "kept"}


def test_a_failed_write_changes_nothing(image, tmp_path):
    bill = target("copy: [{files: [a, big]}]")
    write(tmp_path, {"a": "new", "big": "x" * 100_000, "image/a": "old!", "image/big": "old", "bom.yaml": bill})
    limited = 'trap "" XFSZ; ulimit -f 8; exec "$0" copy-bom -f bom.yaml --root image'
    assert "cannot copy big to image/big" in run("sh", "-c", limited, OCCLUM, cwd=tmp_path).stderr
    assert listing(image) == {"a": "old!", "big": "old"}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("dirs: [src/d]", {"d/f": "f"}),
        ("dirs: [src/d/]", {"f": "f"}),
        ("from: src, dirs: [d], files: [g]", {"d/f": "f", "g": "g"}),
        ("from: src", {"d/f": "f", "g": "g"}),
        ("files: [{name: src/g, rename: sub/h}]", {"sub/h": "g"}),
        ("files: ['$SOURCE/g', '${SOURCE}/${UNSET:-d}/f']", {"f": "f", "g": "g"}),
    ],
)
def test_what_a_copy_takes(copy, image, tmp_path, entry, expected):
    write(tmp_path, {"src/d/f": "f", "src/g": "g"})
    copy(target(f"copy: [{{{entry}}}]", "/opt/app"), env={"SOURCE": "src"}).check()
    assert listing(image / "opt/app") == expected


def test_sources_start_at_the_roots_parent(tmp_path):
    write(tmp_path, {"a": "wrong", "app/a": "right", "bom.yaml": target("copy: [{files: [a]}]")})
    run(OCCLUM, "copy-bom", "--file", "bom.yaml", "--root", "app/image/", cwd=tmp_path).check()
    assert listing(tmp_path / "app/image") == {"a": "right"}


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("x", {"d/a.o", "d/sub/b.o"}),
        ("x/", {"d/a.o", "d/sub/b.o", "d/sub/x"}),
        ("*.o", {"d/x/f", "d/sub/x"}),
        ("sub/*", {"d/a.o", "d/x/f"}),
        ("/d/*.o", {"d/sub/b.o", "d/x/f", "d/sub/x"}),
    ],
)
def test_excludes(copy, image, tmp_path, pattern, left):
    write(tmp_path, dict.fromkeys(["d/a.o", "d/sub/b.o", "d/x/f", "d/sub/x"], ""))
    copy(f"excludes: ['{pattern}']\n" + target("copy: [{dirs: [d]}]")).check()
    assert set(listing(image)) == left


def test_links_that_leave_a_directory_are_followed_and_the_others_kept(copy, image, tmp_path):
    write(tmp_path, {"d/f": "f", "outside": "out"})
    for name, destination in {"near": "f", "up": "../outside", "absolute": tmp_path / "outside"}.items():
        (tmp_path / "d" / name).symlink_to(destination)
    copy(target("copy: [{from: d}]")).check()
    assert listing(image) == {"f": "f", "near": "-> f", "up": "out", "absolute": "out"}
    (tmp_path / "d/loop").symlink_to(tmp_path / "d")
    assert "leads back" in copy(target("copy: [{from: d}]")).stderr


def test_the_root_is_not_copied_into_itself(copy, image):
    for _ in range(2):
        copy(target("copy: [{from: .}]")).check()
    assert set(listing(image)) == {"bom.yaml"}


def test_no_link_leads_a_write_out_of_the_root(copy, image, tmp_path):
    outside = tmp_path / "outside"
    write(tmp_path, {"f": "newer", "outside/f": "old", "image/hard/other": "", "image/soft/other": ""})
    (image / "absolute").symlink_to(outside)
    (image / "relative").symlink_to("../outside")
    (image / "soft/f").symlink_to(outside / "f")
    (image / "hard/f").hardlink_to(outside / "f")
    targets = [f"{{target: {name}, copy: [{{files: [f]}}]}}" for name in ("absolute", "relative", "soft", "hard")]
    targets.append(f"{{target: /, createlinks: [{{src: {outside}, linkname: made}}]}}")
    targets.append("{target: /, copy: [{files: [{name: f, rename: made/g}]}]}")
    copy(f"targets: [{', '.join(targets)}]").check()
    assert listing(outside) == {"f": "old"}
    written = {name for name, text in listing(image).items() if text == "newer"}
    as_the_enclave_sees_it = outside.relative_to("/")
    assert written == {f"{as_the_enclave_sees_it}/f", f"{as_the_enclave_sees_it}/g", "outside/f", "soft/f", "hard/f"}


def test_a_loop_of_links_in_the_root_is_refused(copy, image):
    image.mkdir()
    (image / "loop").symlink_to("loop")
    assert "a loop of symbolic links" in copy(target("mkdirs: [loop/a]")).stderr


def test_includes(copy, image, tmp_path):
    def making(name, includes=""):
        return f"includes: [{includes}]\n" + target(f"mkdirs: [{name}]")

    write(tmp_path, {"near.yaml": making("near", "bom.yaml"), "more/near.yaml": making("hidden")})
    write(tmp_path, {"more/base.yaml": making("own-base", "beside.yaml"), "more/beside.yaml": making("beside")})
    copy(making("top", "near.yaml, base.yaml"), "--include-dir", "missing", "--include-dir", "more").check()
    assert set(os.listdir(image)) == {"top", "near", "own-base", "beside"}


def test_the_built_in_base_replaces_no_file(copy, image, tmp_path):
    write(tmp_path, {"hosts": "copied", "image/etc/passwd": "there"})
    copy("includes: [base.yaml]\n" + target("copy: [{files: [hosts]}]", "/etc")).check()
    groups = "root:x:0:\nnogroup:x:65534:\n"
    assert listing(image) == {"etc/hosts": "copied", "etc/passwd": "there", "etc/group": groups}


def test_modes_and_times_are_kept_and_only_changes_are_copied(copy, image, tmp_path):
    write(tmp_path, {"a": "a", "b": "b"})
    (tmp_path / "a").chmod(0o550)
    os.utime(tmp_path / "a", (1000, 1000))
    bill = target("copy: [{files: [a, b]}], createlinks: [{src: a, linkname: c}]")
    assert "Copied 3 files" in copy(bill).stderr
    assert ((image / "a").stat().st_mode & 0o777, (image / "a").stat().st_mtime) == (0o550, 1000)
    assert "up to date" in copy(bill).stderr
    write(tmp_path, {"b": "changed"})
    assert "Copied 1 file " in copy(bill).stderr
    assert listing(image) == {"a": "a", "b": "changed", "c": "-> a"}


def test_a_dry_run_lists_the_changes_and_makes_none(copy, image, tmp_path):
    write(tmp_path, {"a b": ""})
    bill = target("copy: [{files: [a b]}], createlinks: [{src: /x, linkname: c}]", "/bin")
    listed = copy(bill, "--dry-run").check().stdout
    assert listed == "mkdir image/bin\ncopy 'image/bin/a b' <- 'a b'\nlink image/bin/c -> /x\n"
    assert not image.exists()


def test_a_link_that_leads_nowhere_stays_a_link(copy, image, tmp_path):
    write(tmp_path, {"d/f": "f"})
    (tmp_path / "d/sh").symlink_to("/only/in/the/image")
    assert "d/sh leads to nothing" in copy(target("copy: [{from: d}]")).check().stderr
    assert listing(image) == {"f": "f", "sh": "-> /only/in/the/image"}


@pytest.mark.parametrize("sources", ["one/, two/", "two/, one/"])
def test_a_clash_names_its_sources(copy, image, tmp_path, sources):
    write(tmp_path, {"one/x": "file", "two/x/inner": "in a directory"})
    message = copy(target(f"copy: [{{dirs: [{sources}]}}]")).stderr
    assert "a copy of one/x" in message and "a directory" in message and "rename or exclude" in message
    assert not image.exists()
