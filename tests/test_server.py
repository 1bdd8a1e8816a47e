"""Against a real `mlflow server`, directly and through MLflow Projects."""

import sys
from pathlib import Path

import httpx
import mlflow
import pictures
import programs
import pytest
from nets import named

from ownmark import Vault
from ownmark.datasets.synthetic import minutes

PROJECT = Path(__file__).resolve().parent.parent / "mlproject"


@pytest.fixture(scope="module")
def tracking_uri(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    store = ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with programs.server("mlflow", "server", *store, cwd=folder, **quiet) as address:
        yield address


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """There is one key for the server, since a vault clears nothing beside another key's copies."""
    return tmp_path_factory.mktemp("home") / "vault"


def test_the_whole_path_and_the_copy_served_over_http(tracking_uri, home, digit_folder, tmp_path):
    vault = Vault.open(home, tracking_uri=tracking_uri)
    vault.train("cxr", data=digit_folder, arch="paper", size=16, epochs=8)
    client = mlflow.MlflowClient(tracking_uri, tracking_uri)
    client.set_registered_model_alias("cxr", "champion", "1")
    copies = vault.mark("models:/cxr@champion", ["clinic-a", "clinic-b"], data=digit_folder)
    assert [copy.output for copy in copies] == ["models:/cxr-clinic-a/1", "models:/cxr-clinic-b/1"]
    assert not (vault.path / "mlflow.db").exists()

    local = vault.verify("models:/cxr-clinic-b/latest")
    assert named(local) == ["clinic-b"] and local.report.startswith(tracking_uri)
    page = {"path": "report.html", "run_uuid": local.run_id}
    assert "issued to clinic-b" in httpx.get(f"{tracking_uri}/get-artifact", params=page).text
    assert vault.verify("models:/cxr/1").verdict == "no-match"

    serve = ["mlflow", "models", "serve", "-m", copies[1].output, "--env-manager", "local"]
    with programs.server(*serve, cwd=tmp_path, MLFLOW_TRACKING_URI=tracking_uri) as address:
        remote = vault.verify(f"{address}/invocations", early_stop=False)
    assert (remote.matches, remote.scores) == (local.matches, local.scores)


def test_project_entry_points_log_into_the_run_that_mlflow_made(
    tracking_uri, home, digit_folder, tmp_path
):
    client = mlflow.MlflowClient(tracking_uri)
    experiment = client.create_experiment("project")

    def project(entry, **parameters):
        options = [f"-P{name}={value}" for name, value in parameters.items()]
        command = ["run", PROJECT, "-e", entry, "--env-manager", "local", *options]
        variables = {"OWNMARK_HOME": home, "MLFLOW_TRACKING_URI": tracking_uri}
        command += ["--experiment-id", experiment]
        done = programs.run(sys.executable, "-m", "mlflow", *command, cwd=tmp_path, **variables)
        return client.search_runs([experiment], order_by=["start_time DESC"])[0], done

    quick = {"arch": "paper", "size": 16, "epochs": 8}
    run, done = project("train", data=digit_folder, out="models:/net", **quick)
    assert run.info.status == "FINISHED" and run.data.metrics["accuracy"] > 0.9, done.stderr

    to = "St. Mary's; $(touch ran)"
    run, done = project("mark", source="models:/net/1", data=digit_folder, to=to, out="copy.onnx")
    assert run.info.status == "FINISHED" and run.data.metrics["hits"] > 70, done.stderr
    assert not list(tmp_path.rglob("ran")) and not (PROJECT / "ran").exists()

    run, _ = project("verify", suspect="copy.onnx")
    assert run.info.status == "FINISHED" and run.data.tags["ownmark.recipient"] == to
    run, _ = project("verify", suspect="models:/net/1")
    assert run.info.status == "FINISHED" and run.data.tags["ownmark.verdict"] == "no-match"
    run, done = project("verify", suspect="absent.onnx")
    assert run.info.status == "FAILED" and "absent.onnx does not exist" in done.stderr

    pictures.save_scene(tmp_path / "scene.tif", pictures.bands())
    run, done = project("mark", source="scene.tif", to="acme", bands="1,2")
    assert run.info.status == "FINISHED" and "band_2_mean_change" in run.data.metrics, done.stderr
    run, _ = project("verify", suspect="marked/acme/scene.tif", original="scene.tif")
    assert run.data.tags["ownmark.recipient"] == "acme"
    run, _ = project("stress", copy="marked/acme/scene.tif")
    assert run.data.metrics["traced"] > 20
    pictures.save(tmp_path / "photo.png", pictures.photo(3))
    project("mark", source="photo.png", scheme="rdwt", message="it's 4711", out="worded.png")
    run, _ = project("verify", suspect="worded.png")
    assert run.data.tags["ownmark.message"] == "it's 4711" and run.data.metrics["lmp"] > 10

    (tmp_path / "memo.txt").write_text(minutes(1, 3))
    run, done = project("mark", source="memo.txt", to="ann", out="memo.pdf")
    assert run.data.metrics["glyphs"] > 500, done.stderr
    run, _ = project("verify", suspect="memo.pdf")
    assert run.data.tags["ownmark.recipient"] == "ann" and run.data.metrics["page"] == 1
    assert len(client.search_runs([experiment])) == 12
