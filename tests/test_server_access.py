"""Who can read what on `ownmark serve`."""

import shutil
from functools import partial

import httpx
import mlflow
import pictures
import programs
import pytest

from ownmark import IncompleteError, Vault
from ownmark.registry.folders import owner_of

API = "/api/2.0/mlflow"
GRANT = "/api/3.0/mlflow/users/permissions/grant"
BOB = ("bob", "a-long-password")


@pytest.fixture(scope="module")
def home(lab, tmp_path_factory):
    """It has a registered copy, and the open settings of a vault that was served elsewhere."""
    home = shutil.copytree(lab.vault.path, tmp_path_factory.mktemp("login") / "vault")
    Vault.open(home).mark(lab.source, "clinic-a", name="digits", data=lab.data)
    (home / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:////gone/auth.db\n"
        "admin_username = admin\nauth_cache_ttl_seconds = 30\n"
    )
    return home


def test_a_user_reads_only_what_was_granted_and_a_new_token_revokes_the_old(home, lab):
    direct = mlflow.MlflowClient(*[Vault.open(home).tracking_uri] * 2)
    version = direct.get_model_version("digits-clinic-a", 1)
    run = direct.get_run(version.run_id).info
    logged = direct.create_logged_model(run.experiment_id, "kept")
    (home.parent / "MLmodel").write_text("flavors: {}")
    direct.log_model_artifact(logged.model_id, str(home.parent / "MLmodel"))
    path = version.source.partition("/artifacts/")[2]
    by_name = "/model-versions/get-artifact?name=digits-clinic-a&version=1&path=MLmodel"
    by_path = f"/api/2.0/mlflow-artifacts/artifacts/{path}/MLmodel"
    routes = [
        by_name,
        by_path,
        f"/api/2.0/mlflow-artifacts/artifacts?path={path}",
        f"/get-artifact?run_uuid={run.run_id}&path={path.partition('/artifacts/')[2]}/MLmodel",
        f"{API}/artifacts/list?run_id={run.run_id}",
        f"{API}/runs/get?run_id={run.run_id}",
        f"{API}/model-versions/get-download-uri?name=digits-clinic-a&version=1",
        f"/ajax-api/2.0/mlflow/logged-models/{logged.model_id}/artifacts/files"
        "?artifact_file_path=MLmodel",
    ]

    with programs.serving(home, "--login") as served, httpx.Client(base_url=served.url) as http:
        admin, http.timeout = ("admin", served.token), 120

        def post(call, user, **body):
            return http.post(call, json=body, auth=user)

        assert post(f"{API}/users/create", admin, username=BOB[0], password=BOB[1]).is_success
        for route in routes:
            assert [http.get(route, auth=u).status_code for u in (admin, BOB)] == [200, 403], route
        assert "digits" not in http.get(f"{API}/model-versions/search", auth=BOB).text

        own = post(f"{API}/experiments/create", BOB, name="bobs").json()["experiment_id"]
        own_run = post(f"{API}/runs/create", BOB, experiment_id=own).json()["run"]["info"]["run_id"]
        assert post(f"{API}/registered-models/create", BOB, name="mine").is_success
        for source in (f"mlflow-artifacts:/{path}", version.source, "models:/digits-clinic-a/1"):
            for run_id in ({}, {"run_id": own_run}, {"run_id": run.run_id}):
                made = post(
                    f"{API}/model-versions/create", BOB, name="mine", source=source, **run_id
                )
                assert made.is_client_error
        tag = {"name": "mine", "key": "ownmark.maker"}
        untag = partial(http.request, "DELETE", f"{API}/registered-models/delete-tag", json=tag)
        assert untag(auth=BOB).status_code == 403
        assert post(f"{API}/registered-models/set-tag", BOB, **tag, value="").status_code == 403
        with pytest.raises(IncompleteError, match="made by the user bob"):
            Vault.open(home).mark(lab.source, "b", name="digits", data=lab.data, out="models:/mine")
        assert not direct.search_model_versions("name = 'mine'") and untag(auth=admin).is_success
        reserved = f"ownmark-ledger-{'0' * 32}"
        assert post(f"{API}/experiments/create", BOB, name=reserved).status_code == 403
        renamed = post(f"{API}/experiments/update", BOB, experiment_id=own, new_name=reserved)
        assert renamed.status_code == 403

        for kind, name, route in (
            ("registered_model", "digits-clinic-a", by_name),
            ("experiment", run.experiment_id, by_path),
        ):
            assert http.get(route, auth=BOB).status_code == 403
            grant = {"resource_type": kind, "resource_id": name, "permission": "READ"}
            assert post(GRANT, admin, username="bob", **grant).is_success
            assert http.get(route, auth=BOB).status_code == 200

    (home / "token").unlink()
    with programs.serving(home, "--login") as served:
        users = (admin, ("admin", served.token), BOB)
        answers = [httpx.get(served.url + by_name, auth=each, timeout=120) for each in users]
        assert [each.status_code for each in answers] == [401, 200, 200]
        old = {"Authorization": f"Bearer {admin[1]}"}
        assert served.api.get("copies", headers=old).status_code == 401


def test_pictures_of_a_suspect_need_the_token_even_in_a_report_logged_with_them(studio, tmp_path):
    vault = studio.vault
    client = mlflow.MlflowClient(vault.tracking_uri)
    run_id = vault.verify(studio.copies["acme"].output).run_id
    (vault.path / "reports" / f"{run_id}.html").unlink(missing_ok=True)
    earlier = (
        '<h1>acme</h1><figure><div><img src="data:image/png;base64,AAAA" alt="The suspect"></div>\n'
        '</figure><figure><div><svg role="img">\n<image href="data:image/png;base64,AAAA"/></svg>'
        f"</div></figure><footer>owner's key {owner_of(vault.path).fingerprint}"
    )
    for name in ("report.html", "reports/7.html"):
        client.log_text(run_id, earlier, name)

    with programs.serving(vault.path) as served:
        leak = pictures.save(tmp_path / "leak.png", studio.pixels("bolt"))
        fresh = served.job("verify", leak)["results"][0]["run_id"]
        for run, name, recipient in (
            (run_id, "report.html", "acme"),
            (run_id, "reports/7.html", "acme"),
            (fresh, "report.html", "bolt"),
        ):
            asked = {"run_uuid": run, "path": name}
            public = httpx.get(f"{served.url}/get-artifact", params=asked, timeout=120).text
            assert recipient in public and "data:image" not in public
            private = served.api.get(f"findings/{run}").json()["owner_report"]
            assert "data:image" in served.api.get(private).text
    assert (vault.path / "reports" / f"{run_id}-7.html").read_text() == earlier
