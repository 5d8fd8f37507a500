"""PostgreSQL's regression suite gives the same results here as on Linux."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import Instance, run, third_party
from support.users import public_directory

pytestmark = pytest.mark.large

# It takes the root of the files, and prints the suite's verdicts and then its differences.
SCRIPT = """
set -e
pg=$1/usr/local/pgsql PATH=$1/bin
mkdir "$1/root/out"
[ "$(id -u)" != 0 ] || { chown nobody "$1/root/out" && as="setuidgid nobody"; }
cd "$1/root/out"
$as "$pg/regress/pg_regress" --temp-instance=cluster --no-locale --bindir="$pg/bin" --inputdir="$pg/regress" \\
    --dlpath="$pg/regress" --schedule="$pg/regress/parallel_schedule" || cat regression.diffs
"""


def fill(root, *, native):
    shutil.copytree(third_party("postgresql", native=native), root, symlinks=True, dirs_exist_ok=True)
    shutil.copytree(third_party("postgresql-tests", native=native), root / "usr/local/pgsql", dirs_exist_ok=True)
    for name in ("bin", "root"):
        (root / name).mkdir(exist_ok=True)
    shutil.copy(third_party("busybox", native=native), root / "bin")
    for link in (third_party("busybox-tree") / "busybox.links").read_text().split():
        (root / "bin" / Path(link).name).symlink_to("busybox")


def on_linux():
    with public_directory() as root:
        fill(root, native=True)
        return run(f"{root}/bin/sh", "-c", SCRIPT, "sh", root, timeout=3000).check().stdout


def in_libos(directory):
    instance = Instance.new(directory)
    fill(instance.image, native=False)
    instance.build()
    return instance.run("/bin/sh", "-c", SCRIPT, "sh", "", timeout=3000).check().stdout


def verdicts(printed):
    return dict(re.findall(r"^(?:test| {4}) (\S+) +\.\.\. (\S+)", printed, re.MULTILINE))


def test_regression_suite(tmp_path):
    with ThreadPoolExecutor() as pool:
        there, here = pool.submit(on_linux), pool.submit(in_libos, tmp_path / "app")
    assert list(verdicts(there.result()).values()).count("ok") > 200, there.result()
    assert verdicts(here.result()) == verdicts(there.result()), here.result()
    print(*re.findall(r"^ .* tests (?:passed|failed).*", here.result(), re.MULTILINE))
