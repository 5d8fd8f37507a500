"""OpenSSL, unchanged and with its assembly, in the LibOS."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import pytest
from support import OCCLUM, OCCLUM_VERIFY, Instance, compile_c, run, third_party
from support.instance import VERDICTS

HERE = Path(__file__).parent

pytestmark = pytest.mark.large


def with_openssl(directory, programs=(), settings=None):
    instance = Instance.new(directory, programs, settings)
    shutil.copytree(third_party("openssl"), instance.image, symlinks=True, dirs_exist_ok=True)
    return instance.build()


@pytest.fixture(scope="module")
def instance(tmp_path_factory):
    return with_openssl(tmp_path_factory.mktemp("openssl") / "instance")


def test_the_legacy_provider_loads(instance):
    md4 = ["/usr/bin/openssl", "dgst", "-md4", "-r"]
    assert instance.run(*md4, stdin="abc").returncode == 1
    # From RFC 1320.
    assert instance.run(*md4, "-provider", "legacy", stdin="abc").check().stdout.startswith("a448017aaf21d8525fc10ae87")


def test_it_picks_the_assembly_that_the_cpu_allows(instance):
    printed = instance.run("/usr/bin/openssl", "info", "-cpusettings").check().stdout
    leaf_7 = int(re.search(r"ia32cap=0x\w+:(0x\w+)", printed)[1], 16)
    flags = Path("/proc/cpuinfo").read_text().split()
    bits = {"avx2": 5, "avx512f": 16, "adx": 19, "sha_ni": 29}
    assert {name for name, bit in bits.items() if leaf_7 >> bit & 1} == (bits.keys() & flags) - {"avx512f"}
    data = os.urandom(100_001)
    digest = instance.run("/usr/bin/openssl", "dgst", "-sha256", "-r", stdin=data).check().stdout.split()[0]
    assert digest == hashlib.sha256(data).hexdigest()


def is_elf(path):
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def test_its_own_suite(tmp_path):
    if run("unshare", "--net", "--pid", "--fork", "--mount-proc", "true").returncode != 0:
        pytest.skip("the suite needs namespaces of its own")
    tree = tmp_path / "tree"
    shutil.copytree(third_party("openssl-tests"), tree, symlinks=True, ignore=shutil.ignore_patterns("*.[oad]"))
    settings = {"mount": [{"target": str(tree), "type": "hostfs", "source": str(tree)}]}
    instance = with_openssl(tmp_path / "instance", [compile_c(HERE / "enter.c", tmp_path / "enter")], settings)

    programs = [path for path in tree.rglob("*") if path.is_file() and os.access(path, os.X_OK) and is_elf(path)]
    sign = [OCCLUM_VERIFY, "--quiet", "--sign", instance.directory / "keys/verifier.pem"]
    run(*sign, *programs, env={"OCCLUM_VERIFY_CACHE": str(VERDICTS)}, timeout=3600).check()

    # This test wants the C library's messages to be those of the host's Perl, which has glibc's.
    suite = [HERE / "run-openssl-suite", OCCLUM, instance.directory, tree, "-test_errstr"]
    printed = run(*suite, timeout=7200).check().stdout
    print(printed)
    assert "Result: PASS" in printed
    assert len(re.findall(r"\.t \.+ ok$", printed, re.MULTILINE)) > 200
