"""A model that takes its time holds up no other check, promotion or job."""

from contextlib import closing

import mlflow
import nets
import programs
import psutil
import pytest
from programs import until
from uploads import tags, upload

from ownmark.platform.home import Home
from ownmark.platform.worker import Worker, check_pool


@pytest.fixture
def slow(tmp_path):
    """Its code leaves a file named by its process, and then never answers."""
    (folder := tmp_path / "slow").mkdir()
    (folder / "MLmodel").write_text("flavors: {python_function: {loader_module: net, code: .}}")
    (folder / "net.py").write_text(
        f"import os, time\nopen(f'{tmp_path}/{{os.getpid()}}.pid', 'w').close()\ntime.sleep(3600)"
    )
    return folder


def sleepers(slow):
    started = (int(each.stem) for each in slow.parent.glob("*.pid"))
    return [each for each in started if psutil.pid_exists(each)]


def test_checks_promotions_and_jobs_pass_slow_ones(lab, spare, slow, tmp_path):
    (spare.path / "policy.toml").write_text('trust = ["slow"]\n[gate]\nwait = 90')
    nets.export(lab.source, tmp_path / "good.onnx")
    with programs.serving(spare.path) as served:
        client = mlflow.MlflowClient(served.url, served.url)
        stuck = upload(client, "slow", folder=slow)
        for _ in range(2):
            served.api.post("verify", data={"uri": "models:/slow/1"})
        until(lambda: len(sleepers(slow)) == 3, 240)

        good = upload(client, "good", tmp_path / "good.onnx")
        until(lambda: "ownmark.attestation" in tags(client, good), 240)
        client.set_registered_model_alias("good", "champion", good.version)
        assert served.job("verify", lab.a.output)["results"][0]["verdict"] == "match"
        assert len(sleepers(slow)) == 3 and "ownmark.verdict" not in tags(client, stuck)

        client.delete_registered_model("slow")
        until(lambda: len(sleepers(slow)) == 2)


def test_a_check_that_runs_out_of_time_is_inconclusive_once(spare, slow):
    (spare.path / "policy.toml").write_text('trust = ["slow"]')
    home = Home(spare.path, None, None)
    client, worker = home.store.client, Worker(home)
    version = upload(client, "slow", folder=slow)
    with closing(check_pool(home, seconds=1)) as pool:
        until(lambda: worker.look(pool=pool) or "ownmark.attestation" in tags(client, version), 240)
    decision = spare.gate("models:/slow/1")
    assert decision.state == "unproven" and "stopped at the limit" in decision.reason
    assert not sleepers(slow)
