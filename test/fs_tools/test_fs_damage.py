"""`occlum fs export` on a damaged volume: it saves all that authenticates, and says what it has not saved."""

import os
import random
import re
import shutil

import pytest
from support import Instance

BLOCK = 4096
LARGE = random.Random(1).randbytes(400 * BLOCK + 5)
# Empty files take no blocks, so most of the volume is nodes of the tree.
FILES = {f"{dir}/{number:0100}": b"" for dir in ("a", "b/inner") for number in range(60)}
FILES |= {f"{dir}/small-{number}": f"{dir} {number}".encode() for dir in ("a", "b/inner") for number in range(3)}


class Damaged:
    def __init__(self, directory, files):
        self.instance, self.out = Instance.new(directory / "app").build(), directory / "out"
        for name, contents in files.items():
            (directory / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / "tree" / name).write_bytes(contents)
        self.instance.occlum("fs", "import", directory / "tree", "/root").check()
        self.good = self.instance.volume.read_bytes()

    def used_blocks(self):
        return [n for n in range(len(self.good) // BLOCK) if any(self.good[n * BLOCK : (n + 1) * BLOCK])]

    def flip(self, block):
        volume = bytearray(self.good)
        volume[block * BLOCK + 100] ^= 1
        self.instance.volume.write_bytes(volume)

    def export(self):
        """The result, and the files that it has made."""
        shutil.rmtree(self.out, ignore_errors=True)
        result = self.instance.occlum("fs", "export", "/root/tree", self.out)
        files = (path for path in self.out.rglob("*") if path.is_file())
        return result, {str(path.relative_to(self.out)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return Damaged(tmp_path_factory.mktemp("large"), {"large": LARGE, "small": b"unharmed"})


def without_reported_losses(message):
    expected = bytearray(LARGE)
    for first, last in re.findall(r"(\d+) to (\d+)", "".join(re.findall("large whole: bytes (.*) are lost", message))):
        expected[int(first) : int(last) + 1] = bytes(int(last) + 1 - int(first))
    return expected


def test_a_bad_data_block_costs_only_that_block(large):
    large.flip(200)
    result, files = large.export()
    first, last = map(int, re.search(r"/root/tree/large whole: bytes (\d+) to (\d+) are lost", result.stderr).groups())
    assert (result.returncode, last + 1 - first) == (1, BLOCK)
    assert files == {"large": without_reported_losses(result.stderr), "small": b"unharmed"}
    piped = large.instance.occlum("fs", "export", "/root/tree/large", "-")
    assert (piped.returncode, piped.stdout_bytes) == (1, files["large"])


@pytest.mark.parametrize("source", ["/root/tree", "/root/tree/large"])
def test_a_damaged_file_replaces_no_earlier_copy(large, tmp_path, source):
    large.flip(200)
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/large").write_text("an earlier copy")
    result = large.instance.occlum("fs", "export", source, tmp_path / "tree" if "large" in source else tmp_path)
    assert (tmp_path / "tree/large").read_text() == "an earlier copy"
    assert (tmp_path / "tree/large.damaged").read_bytes() == without_reported_losses(result.stderr)


def test_a_tail_that_is_unused_may_be_cut_off(large):
    large.instance.volume.write_bytes(large.good[: (large.used_blocks()[-1] + 1) * BLOCK])
    result, files = large.export()
    assert (result.returncode, files) == (0, {"large": LARGE, "small": b"unharmed"})


def test_a_bad_node_of_a_large_file_costs_only_the_blocks_that_it_holds(large):
    sizes = set()
    for block in large.used_blocks()[-12:]:
        large.flip(block)
        result, files = large.export()
        if "large" in files:
            assert files["large"] == without_reported_losses(result.stderr)
            sizes.add(
                sum(files["large"][at : at + BLOCK] != LARGE[at : at + BLOCK] for at in range(0, len(LARGE), BLOCK))
            )
    assert any(1 < size < 200 for size in sizes), "no node was hit"


def test_no_bad_block_goes_unreported_or_costs_more_than_it_holds(tmp_path):
    damaged = Damaged(tmp_path, FILES)
    saved, rescued = [], False
    for block in damaged.used_blocks():
        damaged.flip(block)
        before = damaged.instance.volume.read_bytes()
        result, files = damaged.export()
        assert (result.returncode == 0) == (files == FILES) or "may be lost" in result.stderr, result
        assert result.returncode in (0, 1) and damaged.instance.volume.read_bytes() == before
        for name, contents in files.items():
            assert name.startswith("lost+found/") or contents == FILES[name] or f"{name} whole" in result.stderr
        saved.append(len(files))
        rescued |= os.path.isdir(damaged.out / "lost+found")
    # Only the tree's top node holds everything.
    assert sorted(saved)[1] >= len(FILES) // 2 and rescued
