"""A host that asks a production enclave for users and variables that its settings do not grant."""

import shutil

import pytest
from support import ROOT, Instance, run
from support.service import started
from support.tools import TEST_HOST

pytestmark = pytest.mark.simulator_only

HONEST = ["--user", "nobody", "-e", "APP_MODE=1", "/bin/probe"]
FORGERIES = {
    "other-user": "allow_users",
    "other-group": "allow_users",
    "more-groups": "allow_users",
    "other-home": "allow_users",
    "other-variable": "env.untrusted",
    "zero-in-name": "env.untrusted",
    "no-value": "env.untrusted",
    "long-name": "env.untrusted",
}


@pytest.fixture(scope="module")
def prepared(cc, make_instance):
    return make_instance(
        cc(ROOT / "test/cli/probe.c"),
        metadata={"debuggable": False},
        resource_limits={"num_of_cpus": 1},
        entry_points=["/bin/probe"],
        allow_exec=True,
        allow_users=["nobody"],
        env={"default": ["PATH=/bin"], "untrusted": ["APP_*"]},
    )


@pytest.fixture
def instance(prepared, tmp_path):
    return Instance(shutil.copytree(prepared.directory, tmp_path / "app"))


def launch(instance, tactic, action):
    return run(TEST_HOST, "run", *HONEST, action, cwd=instance.directory, env={"OCCLUM_TEST_HOST": f"launch/{tactic}"})


@pytest.mark.parametrize(("tactic", "setting"), FORGERIES.items())
def test_a_forged_launch_or_order_starts_nothing(instance, tactic, setting):
    results = [launch(instance, tactic, "user")]
    with started(instance, env={"OCCLUM_TEST_HOST": f"orders/{tactic}"}, occlum=TEST_HOST) as service:
        # The tactic changes only the second command.
        before, forged, after = (service.exec(*HONEST, "user") for _ in range(3))
    assert before.stdout.startswith("65534:65534 / ")
    assert after.stdout == before.stdout
    for result in *results, forged:
        assert (result.returncode, result.stdout) == (125, "")
        assert setting in result.stderr
        assert len(result.stderr) < 1000


def test_a_value_cannot_hold_a_second_variable(instance):
    assert launch(instance, "zero-in-value", "environment").check().stdout == "PATH=/bin\0APP_MODE=1\0"
