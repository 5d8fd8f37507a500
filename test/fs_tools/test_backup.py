"""`occlum backup` and `occlum restore`."""

import gzip
import os
import random
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from support import OCCLUM, Instance, run

SAMPLES = Path(__file__).parent / "samples"
MIB = 1 << 20

# Rewrites 8 files in turn for ever, each with the number of its round. `check` says how many files there are, and fails
# unless they are whole and from one moment.
CHURN = r"""
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static long words[1 << 16];
static char name[] = "0";

int main(int argc, char **argv) {
  for (long round = 0; argc == 1; round++) {
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
      words[i] = round;
    int file = open("new", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    name[0] = '0' + round % 8;
    if (write(file, words, sizeof words) != sizeof words || rename("new", name) || (round % 3 == 0 && fsync(file)))
      return perror("churn"), 1;
    close(file);
    if (round == 8)
      dprintf(1, "ready\n");
  }
  long first = -1ul >> 1, last = 0;
  for (; name[0] < '8'; name[0]++) {
    if (read(open(name, O_RDONLY), words, sizeof words) != sizeof words)
      return perror(name), 1;
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
      if (words[i] != words[0])
        return puts("torn"), 1;
    first = words[0] < first ? words[0] : first;
    last = words[0] > last ? words[0] : last;
  }
  printf("%ld\n", last - first + 1);
}
"""


def put(instance, name, data):
    (instance.directory / "source").write_bytes(data)
    instance.occlum("fs", "import", "source", f"/root/{name}").check()


def get(instance, name, *options):
    return instance.occlum("fs", *options, "export", f"/root/{name}", "-").check().stdout_bytes


def deploy(instance, directory):
    """The instance as an unpacked package, which has no key."""
    instance.occlum("package", directory / "deployed").check()
    run("tar", "xf", "deployed.tar.gz", cwd=directory).check()
    return Instance(directory / "deployed")


def test_a_backup_is_compact_secret_and_comes_back(instance, tmp_path):
    backup = tmp_path / "Zoë's backup"
    put(instance, "secret-name", b"secret text")
    put(instance, "gone", os.urandom(3 * MIB))
    put(instance, "gone", b"")
    instance.occlum("backup", backup).check()
    assert backup.stat().st_size < MIB < instance.volume.stat().st_size
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert b"secret" not in backup.read_bytes()

    put(instance, "secret-name", b"later")
    later = instance.volume.read_bytes()
    assert "run/volume.replaced" in instance.occlum("restore", backup).check().stderr
    assert get(instance, "secret-name") == b"secret text"
    assert (instance.directory / "run/volume.replaced").read_bytes() == later
    instance.occlum("fs", "check").check()


def test_a_backup_needs_only_the_key_to_come_back(instance, tmp_path):
    put(instance, "a", b"text")
    instance.occlum("backup", tmp_path / "backup").check()
    other = Instance.new(tmp_path / "other")
    shutil.copy(instance.image_key, other.image_key)
    other.occlum("restore", tmp_path / "backup").check()
    assert get(other.build(), "a") == b"text"


@pytest.mark.parametrize("has_key", [True, False])
def test_a_backup_of_a_running_enclave_is_of_one_moment(cc, tmp_path, has_key):
    source = Instance.new(tmp_path / "app", [cc(CHURN, name="churn")]).build()
    instance, key = (source if has_key else deploy(source, tmp_path)), ["--image-key", source.image_key]
    backups = [tmp_path / f"backup-{number}" for number in range(6)]
    with subprocess.Popen(
        [OCCLUM, "run", *key, "/bin/churn"], cwd=instance.directory, stdout=subprocess.PIPE
    ) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            for backup in backups:
                instance.occlum("backup", backup).check()
            assert "in use" in instance.occlum("restore", backups[0]).stderr
            assert server.poll() is None
        finally:
            server.kill()
    for backup in backups:
        instance.occlum("restore", backup).check()
        assert instance.run("/bin/churn", "check", options=key).check().stdout == "8\n"
        instance.occlum("fs", *key, "check").check()


def test_a_damaged_backup_is_refused_and_changes_nothing(instance, tmp_path):
    backup, generator = tmp_path / "backup", random.Random(1)
    put(instance, "a", os.urandom(MIB))
    instance.occlum("backup", backup).check()
    good, volume = backup.read_bytes(), instance.volume.read_bytes()
    places = [0, *generator.sample(range(len(good)), 4), *range(len(good) - 64, len(good), 8)]
    flipped = [good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :] for place in places]
    for damaged in [b"", good[:-1], good[4096:], volume, *flipped]:
        backup.write_bytes(damaged)
        result = instance.occlum("restore", backup)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert instance.volume.read_bytes() == volume
    assert os.listdir(instance.volume.parent) == ["volume"]


def test_a_backup_under_another_key_is_refused_with_the_way_out(instance, tmp_path):
    other = Instance.new(tmp_path / "other").build()
    put(other, "a", b"text")
    other.occlum("backup", tmp_path / "backup").check()
    assert "another key" in instance.occlum("restore", tmp_path / "backup").stderr
    assert not instance.volume.exists() or instance.volume.stat().st_size == 0
    instance.occlum("restore", "--image-key", other.image_key, tmp_path / "backup").check()
    instance.occlum("rekey", "--from", other.image_key).check()
    assert get(instance, "a") == b"text"


def test_a_backup_replaces_only_another_backup(instance, tmp_path):
    put(instance, "a", b"text")
    for _ in range(2):
        instance.occlum("backup", tmp_path / "backup").check()
    for path in instance.volume, instance.image_key, instance.image:
        assert "is not a backup" in instance.occlum("backup", path).stderr
    assert get(instance, "a") == b"text"


def test_a_backup_that_does_not_fit_leaves_the_last_one(instance, tmp_path):
    backup = tmp_path / "backups/backup"
    backup.parent.mkdir()
    instance.occlum("backup", backup).check()
    before = backup.read_bytes()
    put(instance, "a", os.urandom(4 * MIB))
    assert run("prlimit", f"--fsize={2 * MIB}", OCCLUM, "backup", backup, cwd=instance.directory).returncode != 0
    assert [path.read_bytes() for path in backup.parent.iterdir()] == [before]


def test_the_samples_of_a_backup_and_of_a_log_open(instance, tmp_path):
    key = ["--image-key", SAMPLES / "image.key"]
    instance.build(*key)
    for name in "v1.backup", "v1-with-log.backup":
        (tmp_path / name).write_bytes(gzip.decompress((SAMPLES / f"{name}.gz").read_bytes()))
        instance.occlum("restore", *key, tmp_path / name).check()
        assert instance.log.exists() == ("log" in name)
        assert get(instance, "directory/diary", *key) == b"dear diary"
        assert get(instance, "pattern", *key) == b"".join(word.to_bytes(8, "little") for word in range(1024))
        assert instance.occlum("fs", *key, "export", "/root/removed", "-").returncode == 1
        instance.occlum("fs", *key, "check").check()
