"""Redis's own suite gives the same results against Redis in the LibOS as against the same source on Linux."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import OCCLUM, Instance, run, third_party

RUNNER = Path(__file__).parent / "run-redis-suite"


def verdicts(log):
    """Counts each pair of a verdict and a test's name, since names recur."""
    text = log.read_text(errors="replace")
    assert "The End" in text, text[-3000:]
    assert "[TIMEOUT]" not in text, text[-3000:]
    return Counter(re.findall(r"^\[(ok|err|exception)\]: (.*?)(?: \(\d+ ms\))?$", text, re.MULTILINE))


@pytest.mark.slow
def test_redis_suite(tmp_path):
    if run("unshare", "--net", "--pid", "--fork", "--mount-proc", "true").returncode != 0:
        pytest.skip("the suite needs namespaces of its own")
    native = third_party("redis-server", native=True)
    data = tmp_path / "libos/data"
    mounts = [{"target": str(data), "type": "hostfs", "source": str(data)}]
    instance = Instance.new(data.parent, [third_party("redis-server")], {"mount": mounts}).build()

    def suite(directory, *command):
        log = directory / "suite.log"
        (directory / "data").mkdir(parents=True)
        run(RUNNER, f"{native}-tree", directory / "data", log, *command, cwd=directory, timeout=3600).check()
        return verdicts(log)

    with ThreadPoolExecutor() as pool:
        on_linux = pool.submit(suite, tmp_path / "linux", native)
        in_libos = suite(instance.directory, OCCLUM, "run", "/bin/redis-server")
    assert [name for verdict, name in in_libos if verdict != "ok"] == []
    assert in_libos == on_linux.result()
    print(f"{in_libos.total()} tests")
    assert in_libos.total() > 1500
