"""`ownmark serve`: MLflow, the gate, the worker and the API, as one real server."""

import io
import os
import shutil
import signal
import socket
import zipfile
from pathlib import Path

import httpx
import mlflow
import nets
import numpy as np
import pdfs
import pictures
import programs
import psutil
import pytest
from mlflow.exceptions import MlflowException
from programs import until
from uploads import tags, upload

import ownmark
from ownmark.datasets.synthetic import minutes
from ownmark.platform.server import guards


@pytest.fixture(scope="module")
def client(served):
    client = mlflow.MlflowClient(served.url, served.url)
    client.create_experiment("uploads")
    return client


@pytest.fixture
def policy(served):
    yield (served.home / "policy.toml").write_text
    (served.home / "policy.toml").unlink(missing_ok=True)


def test_a_model_is_registered_from_an_experiment_that_predates_the_server(client):
    run = client.create_run("0").info
    client.log_text(run.run_id, "flavors: {}", "model/MLmodel")
    client.create_registered_model("old-hand")
    version = client.create_model_version("old-hand", f"{run.artifact_uri}/model", run.run_id)
    assert version.source == f"{run.artifact_uri}/model"
    with pytest.raises(MlflowException, match="source"):
        client.create_model_version("old-hand", f"{run.artifact_uri}/../../../key", run.run_id)


def recipients(job):
    return [match["recipient"] for match in job["results"][0]["matches"]]


def test_it_is_mlflow_at_the_root(served):
    assert "<title>MLflow" in httpx.get(served.url).text
    assert httpx.get(f"{served.url}/ownmark", follow_redirects=True).text.count("Ownmark") > 1
    assert (served.home / "token").stat().st_mode & 0o077 == 0
    assert served.token not in served.home.with_name("vault-serve.log").read_text()


def test_an_upload_is_checked_and_a_promotion_waits_for_that(served, client, lab, tmp_path):
    leak = upload(client, "found", lab.b.output)
    assert leak.source.startswith("mlflow-artifacts:")
    with pytest.raises(MlflowException, match=r"PERMISSION_DENIED.*issued to clinic-b"):
        client.set_registered_model_alias("found", "champion", leak.version)
    assert tags(client, leak)["ownmark.recipient"] == "clinic-b"
    nets.export(lab.source, tmp_path / "rival.onnx")
    rival = upload(client, "rival", tmp_path / "rival.onnx")
    client.set_registered_model_alias("rival", "champion", rival.version)

    states = {row["name"]: row for row in served.api.get("versions").json()}
    assert (states["found"]["state"], states["rival"]["aliases"]) == ("refused", ["champion"])
    assert (
        served.api.get("gate", params={"uri": "models:/rival@champion"}).json()["state"] == "pass"
    )
    assert recipients(served.job("verify", uri="models:/found/1")) == ["clinic-b"]
    assert ownmark.Vault.open(served.home).verify("models:/found/1").verdict == "match"
    page = {"path": "report.html", "run_uuid": tags(client, leak)["ownmark.finding"]}
    assert "clinic-b" in httpx.get(f"{served.url}/get-artifact", params=page).text


def test_a_listed_model_is_marked_on_upload_once_though_the_worker_is_killed(
    served, client, lab, digit_folder, policy, tmp_path
):
    (served.home / "clinics.csv").write_text("name\nnorth\nsouth\n")
    policy(
        f'trust = ["net"]\n[[mark]]\nmodel = "net"\ndata = "{digit_folder}"\nto = ["@clinics.csv"]'
    )
    trained = ownmark.Vault.open(served.home).train(
        "net", data=digit_folder, arch="paper", size=16, epochs=8
    )

    def registered(name):
        return client.search_model_versions(f"name = '{name}'")

    until(lambda: registered("net-north"), 240)
    children = psutil.Process(served.process.pid).children()
    next(each for each in children if each.cmdline()[-1] == "worker").kill()
    assert until(lambda: tags(client, registered("net")[0]).get("ownmark.marked"), 240) == "done"
    assert trained.output == "models:/net/1"
    for name in ("net-north", "net-south"):
        (version,) = registered(name)
        client.set_registered_model_alias(name, "production", version.version)
        assert tags(client, version)["ownmark.recipient"] == name[4:]


def test_no_client_is_sent_to_a_path_on_the_server(served, client, lab):
    assert client.create_run("0").info.artifact_uri.startswith("mlflow-artifacts:/0/")
    (ledger,) = client.search_experiments(filter_string="name LIKE 'ownmark-ledger-%'")
    assert ledger.artifact_location.startswith("mlflow-artifacts:/")
    vault = ownmark.Vault.open(served.home, tracking_uri=served.url)
    assert nets.named(vault.verify(lab.a.output)) == ["clinic-a"]


def test_every_call_needs_the_token(served):
    described = httpx.get(f"{served.url}/ownmark/openapi.json").json()["paths"]
    assert len(described) > 10
    for path, methods in described.items():
        url = f"{served.url}/ownmark{path.replace('{id}', '0' * 32)}"
        for headers in ({}, {"Authorization": "Bearer guess"}, {"Authorization": served.token}):
            assert httpx.request(next(iter(methods)), url, headers=headers).status_code == 401


def test_mark_download_verify_and_audit(served, tmp_path):
    (tmp_path / "plan.txt").write_text(minutes(9, 3))
    job = served.job("mark", tmp_path / "plan.txt", to=["Zo\u00eb Li", "<b>"])
    assert job["files"][0] == "copies.zip" and job["headline"] == "2 copies made."
    with zipfile.ZipFile(
        io.BytesIO(served.api.get(f"jobs/{job['id']}/files/copies.zip").content)
    ) as archive:
        (tmp_path / "copy.pdf").write_bytes(archive.read("Zo\u00eb Li/plan.pdf"))
    assert served.api.get("copies", params={"q": "zo\u00cb plan"}).json()[0]["source"] == "plan.txt"
    assert not served.api.get("copies", params={"to": "nobody"}).json()

    leak = pictures.save(tmp_path / "leak.png", pdfs.drawn(tmp_path / "copy.pdf")[100:300])
    job = served.job("verify", leak, evidence="true")
    finding = job["results"][0]
    assert recipients(job) == ["Zo\u00eb Li"] and finding["suspect"] == "leak.png"
    assert str(served.home) not in str(job) and not list(served.home.glob("jobs/*/leak.png"))
    assert served.api.get(f"findings/{finding['run_id']}").json()["matches"] == finding["matches"]
    assert "Where it is on page 1" in served.api.get(finding["report"]).text
    (tmp_path / "case.zip").write_bytes(served.api.get(finding["evidence"]["path"]).content)
    assert ownmark.audit(
        tmp_path / "case.zip", owner=served.api.get("status").json()["owner"]
    ).valid
    assert served.api.get("findings", params={"q": "leak.png match"}).json()[0]["evidence"]


def test_the_api_takes_a_version_by_its_own_name(served, client, lab, tmp_path):
    nets.export(lab.source, tmp_path / "good.onnx")
    upload(client, "good", tmp_path / "good.onnx")
    client.set_registered_model_alias("good", "best", 1)
    leak = upload(client, "good@best?", lab.a.output)
    assert recipients(served.job("verify", uri="models:/good@best?/1")) == ["clinic-a"]
    until(lambda: "ownmark.attestation" in tags(client, leak))
    decision = served.api.get("gate", params={"name": leak.name, "version": 1}).json()
    assert decision["state"] == "refused"


def test_no_input_is_dropped_without_a_word(served, studio):
    picture = ("a.png", studio.source.read_bytes())
    for call, files, fields, why in (
        ("verify", ["file"] * 3, {}, "file is given 3 times"),
        ("mark", ["file"] * 2, {}, "file is given 2 times"),
        ("verify", ["file", "original", "original"], {}, "original is given 2 times"),
        ("mark", ["file"], {"message": ["a", "b"]}, "message is given 2 times"),
        ("mark?to=ann", ["file"], {}, "no query parameter to"),
        ("mark", ["file"], {"to": ["Jo Li", " Jo Li"]}, "Jo Li is listed twice"),
        ("mark", ["file"], {"to": "ann", "to_list": "bob"}, "either in `to` or"),
        ("mark", ["file"], {"to_list": ""}, "either in `to` or"),
        ("mark", ["file"], {"to": "Jo <j@x.org>, Bo <b@x.org>"}, "several recipients"),
        ("mark", ["file"], {"to": ""}, "is no recipient"),
    ):
        answer = served.api.post(call, files=[(each, picture) for each in files], data=fields)
        assert answer.status_code == 422 and why in answer.text, answer.text
    assert "`password` was not used" in served.job("mark", studio.source, password="x")["notes"][0]
    assert "several" in served.job("mark", studio.source, to_list="Jo Li, Bo Ng")["reason"]
    assert "start with @" in served.job("mark", studio.source, to_list="ann\n@../../key")["reason"]


def test_a_copy_is_marked_only_on_purpose(served, tmp_path):
    first = served.job("mark", pictures.save(tmp_path / "dunes.png", pictures.photo(8)), to="ida")
    copy = tmp_path / "copy.png"
    copy.write_bytes(served.api.get(f"jobs/{first['id']}/files/{first['files'][0]}").content)
    assert not served.job("mark", copy, to="jon")["files"]
    assert served.job("mark", copy, to="jon", from_copy="true")["files"]


def test_long_work_is_a_job_with_progress(served, board):
    files, to = {"file": ("big.pdf", board.source.read_bytes())}, [f"r{n}" for n in range(300)]
    started = served.api.post("mark", files=files, data={"to": to})
    assert started.status_code == 202
    states = []
    while (
        answer := served.api.get(f"jobs/{started.json()['id']}", params={"wait": 0.05})
    ).status_code == 202:
        states.append(answer.json()["progress"])
    assert any(0 < each["done"] < each["total"] == 300 for each in states)
    assert len(answer.json()["results"]) == 300


def test_it_takes_no_path_on_the_server(served, lab, studio):
    key = str(served.home / "key")
    for uri in (key, f"file://{key}", "runs:/0/../key", lab.a.output):
        assert served.api.post("verify", data={"uri": uri}).status_code == 422
    picture = studio.source.read_bytes()
    listing = served.api.post("mark", files={"file": ("a.png", picture)}, data={"to": f" @{key}"})
    assert listing.status_code == 422 and "start with @" in listing.text
    assert "looks like a path" in served.job("mark", studio.source, to="../../key")["reason"]

    for name in ("../../key", key, "~root", "..", "models:\\net\\1"):
        answer = served.api.post("verify?wait=60", files={"file": (name, b"junk")}).json()
        assert answer["state"] == "failed" and str(served.home) not in answer["reason"]
    assert served.api.get(f"jobs/{answer['id']}/files/..%2F..%2Fkey").status_code == 404
    assert len((served.home / "key").read_text().strip()) == 64


def test_mlflow_cannot_be_led_into_the_vault(served, client):
    for location in (str(served.home), served.home.as_uri(), "."):
        with pytest.raises(MlflowException, match="cannot be a path on this server"):
            client.create_experiment("mine", location)
    direct = mlflow.MlflowClient(f"sqlite:///{served.home}/mlflow.db")
    run = direct.create_run(
        direct.create_experiment("linked", str(served.home.with_name("linked")))
    )
    Path(run.info.artifact_uri).parent.mkdir(parents=True)
    Path(run.info.artifact_uri).symlink_to(served.home)
    answer = httpx.get(
        f"{served.url}/get-artifact", params={"path": "key", "run_uuid": run.info.run_id}
    )
    assert (served.home / "key").read_text().strip() not in answer.text
    assert httpx.get(f"{served.url}/ajax-api/3.0/mlflow/assistant/config").status_code == 403


def test_it_queries_only_the_hosts_that_the_policy_lists(served, lab, policy):
    asked = []

    def respond(inputs):
        asked.append(inputs)
        return 200, nets.scores(lab.a.model, np.float32(inputs)).tolist()

    with programs.endpoint(respond) as url:
        job = served.job("verify", uri=url, name="digits")
        assert job["state"] == "failed" and not asked
        policy(job["reason"].rpartition("add: ")[2])
        assert recipients(served.job("verify", uri=url, name="digits")) == ["clinic-a"]


def test_an_uploaded_model_is_verified_but_never_loaded_to_be_marked(served, client, lab):
    assert recipients(served.job("verify", lab.a.output)) == ["clinic-a"]
    assert "register it in MLflow" in served.job("mark", lab.a.output)["reason"]
    upload(client, "theirs", lab.a.output)
    assert 'trust = ["theirs"]' in served.job("mark", uri="models:/theirs/1")["reason"]


def test_an_upload_past_the_limit_is_refused_unread(served):
    address = httpx.URL(served.url)
    with socket.create_connection((address.host, address.port)) as connection:
        head = (
            f"POST /ownmark/api/verify HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {served.token}"
        )
        connection.sendall(
            f"{head}\r\nContent-Length: {guards.MAX_UPLOAD_BYTES + 1}\r\n\r\n".encode()
        )
        assert b" 413 " in connection.recv(999)
    endless = (bytes(1 << 16) for _ in range(17))
    assert httpx.post(f"{served.url}/ownmark/hook", content=endless).status_code == 413


def test_a_job_whose_process_dies_fails_and_the_next_one_runs(served, board):
    started = served.api.post("verify", files={"file": ("a.pdf", board.source.read_bytes())}).json()
    until(lambda: served.api.get(f"jobs/{started['id']}").json()["state"] != "queued")
    for child in psutil.Process(served.process.pid).children():
        if child.cmdline()[-1].endswith("runner"):
            child.kill()
    assert "crashed" in served.api.get(f"jobs/{started['id']}?wait=60").json()["reason"]
    assert recipients(served.job("verify", served.home.with_name("ann.pdf"))) == ["ann"]


def test_schemathesis_finds_no_fault(served, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_schema_conformance,ignored_auth"
    done = programs.run(
        *("schemathesis", "run", f"{served.url}/ownmark/openapi.json", "--checks", checks),
        *("--url", f"{served.url}/ownmark", "--header", f"Authorization: Bearer {served.token}"),
        *("--max-examples", 10, "--seed", 1, "--phases", "coverage,fuzzing"),
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_with_a_login_on_a_new_vault_and_then_stopped(tmp_path, how):
    login = ["--login"] * (how == signal.SIGINT)
    with programs.serving(tmp_path / "new", *login) as served:
        assert (
            served.api.get("status").json()["owner"] is None
            and served.api.get("copies").json() == []
        )
        search = f"{served.url}/api/2.0/mlflow/registered-models/search"
        assert httpx.get(search).status_code == (401 if login else 200)
        assert httpx.get(search, auth=("admin", served.token)).status_code == 200
        second = programs.run("ownmark", "serve", "--port", 0, OWNMARK_HOME=served.home)
        assert second.returncode == 2 and "Another ownmark serve" in second.stderr

        children = psutil.Process(served.process.pid).children(recursive=True)
        assert len(children) >= 2
        os.kill(served.process.pid, how)
        assert served.process.wait(30) == (0 if login else -how)
        until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 30)
    assert not (tmp_path / "new" / "key").exists()


def test_a_mistyped_policy_stops_it_before_it_starts(tmp_path):
    (tmp_path / "policy.toml").write_text("host = []")
    done = programs.run("ownmark", "serve", "--port", 0, OWNMARK_HOME=tmp_path)
    assert done.returncode == 2 and "did you mean hosts" in done.stderr


def test_beside_a_teams_own_server_with_its_webhook_and_only_the_public_key(lab, tmp_path):
    public, database = tmp_path / "public", f"sqlite:///{tmp_path}/team.db"
    public.mkdir()
    stores = ["--backend-store-uri", database, "--registry-store-uri", f"gate+{database}"]
    settings = {
        "OWNMARK_HOME": public,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_WEBHOOK_ALLOWED_SCHEMES": "http",
        "MLFLOW_WEBHOOK_ALLOW_PRIVATE_IPS": "true",
    }
    with programs.server("mlflow", "server", *stores, cwd=tmp_path, **settings) as url:
        vault = ownmark.Vault.open(tmp_path / "vault", tracking_uri=url)
        (copy,) = vault.mark(
            lab.source, "west", name="digits", data=lab.data, out=tmp_path / "w.onnx"
        )
        shutil.copy(vault.path / "owner.pub", public)
        with programs.serving(vault.path, MLFLOW_TRACKING_URI=url) as served:
            client, hook = mlflow.MlflowClient(url, url), f"{served.url}/ownmark/hook"
            secret = (vault.path / "webhook-secret").read_text()
            assert (
                httpx.post(hook, json={}).status_code == 401 and not (vault.path / "wake").exists()
            )
            client.create_webhook("ownmark", hook, ["model_version.created"], secret=secret)

            version = upload(client, "found", copy.output)
            with pytest.raises(MlflowException, match="issued to west"):
                client.set_registered_model_alias("found", "champion", version.version)
            until((vault.path / "wake").exists)
            assert served.api.get("versions").json()[0]["mlflow"].startswith(url)
