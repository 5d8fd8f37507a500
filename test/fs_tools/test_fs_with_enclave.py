"""The enclave and the tools share one volume."""

import random
import subprocess
import time

import pytest
from support import OCCLUM, Instance

# `log append` adds numbered records for ever, and prints each number once it is synced. `log` counts and checks them.
LOG = r"""
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// A read that meets a bad block returns the good bytes before it, and the next one fails.
static ssize_t read_record(int file, char *record, const char *expected, size_t size) {
  size_t done = 0;
  for (ssize_t got; done < size && (got = read(file, record + done, size - done)) != 0; done += got) {
    if (got < 0)
      return -1;
    if (memcmp(record + done, expected + done, got) != 0)
      return size + 1;
  }
  return done;
}

int main(int argc, char **argv) {
  static char record[10000], expected[sizeof record];
  int file = open("/root/log", O_RDWR | O_CREAT, 0600), count = 0;
  for (ssize_t got; (got = read_record(file, record, memset(expected, count, sizeof record), sizeof record)); count++) {
    if (got < 0)
      return perror("log"), 1;
    if (got != sizeof record)
      return puts("wrong data"), 2;
  }
  printf("%d\n", count);
  while (argc > 1) {
    if (write(file, memset(record, count, sizeof record), sizeof record) != sizeof record || fsync(file) != 0)
      return perror("log"), 1;
    printf("%d\n", ++count);
    fflush(stdout);
  }
}
"""


@pytest.fixture(scope="module")
def program(cc):
    return cc(LOG, name="log")


@pytest.fixture
def instance(program, tmp_path):
    return Instance.new(tmp_path / "app", [program]).build()


def records(count):
    return b"".join(bytes([index % 256]) * 10000 for index in range(count))


def import_records(instance, count):
    (instance.directory / "log").write_bytes(records(count))
    instance.occlum("fs", "import", "log", "/root").check()


def test_a_killed_enclave_keeps_all_that_it_synced(instance):
    rng = random.Random(1)
    for _ in range(10):
        command = [OCCLUM, "run", "/bin/log", "append"]
        with subprocess.Popen(command, cwd=instance.directory, stdout=subprocess.PIPE) as enclave:
            first = int(enclave.stdout.readline())
            time.sleep(rng.uniform(0, 0.1))
            enclave.kill()
            synced = max([first, *map(int, enclave.stdout)])
        instance.occlum("fs", "check").check()
        kept = instance.occlum("fs", "export", "/root/log", "-").check().stdout_bytes
        assert len(kept) // 10000 >= synced
        assert kept == records(len(kept) // 10000)


def test_a_flipped_block_is_an_io_error(instance):
    import_records(instance, 40)
    volume = bytearray(instance.volume.read_bytes())
    volume[50 * 4096] ^= 1
    instance.volume.write_bytes(volume)
    result = instance.run("/bin/log")
    assert result.returncode == 1
    assert "log: I/O error" in result.stderr


def test_data_survives_a_change_to_an_owners_key(instance, tmp_path):
    import_records(instance, 3)
    instance.run("/bin/log").check()
    key = ["--image-key", tmp_path / "key"]
    instance.occlum("gen-image-key", key[1]).check()
    instance.occlum("rekey", "--to", key[1]).check()
    assert instance.build(*key).run("/bin/log", options=key).check().stdout == "3\n"
    assert "wrong key" in instance.occlum("fs", "check").stderr
    # Bytes 24 and 169 of a root say whether the sealing key, and the image key, open it. The first has the owner's key
    # mixed in, which test_cli_sealing.py checks.
    volume = instance.volume.read_bytes()
    assert [(volume[root * 4096 + 24], volume[root * 4096 + 169]) for root in range(4)] == [(1, 1)] * 4


ATTRIBUTE = r"""
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

int main(int argc, char **argv) {
  char value[16] = "";
  if (argc > 1)
    return setxattr("/root", "user.note", argv[1], strlen(argv[1]), 0) != 0;
  return getxattr("/root", "user.note", value, sizeof value - 1) < 0 || puts(value) < 0;
}
"""


def test_a_backup_keeps_extended_attributes_and_an_export_says_that_it_does_not(cc, tmp_path):
    instance = Instance.new(tmp_path / "app", [cc(ATTRIBUTE, name="attribute")]).build()
    instance.run("/bin/attribute", "first").check()
    instance.occlum("backup", tmp_path / "saved").check()
    instance.run("/bin/attribute", "second").check()
    instance.occlum("restore", tmp_path / "saved").check()
    instance.occlum("fs", "check").check()
    assert instance.build().run("/bin/attribute").check().stdout == "first\n"
    exported = instance.occlum("fs", "export", "/root", tmp_path / "copy").check()
    assert "left out the extended attributes of" in exported.stderr
