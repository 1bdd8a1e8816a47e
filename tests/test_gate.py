"""The worker and the gate, in a real registry on each database. Every way round is refused."""

import base64
import json
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import mlflow
import nets
import programs
import pytest
import uploads
from mlflow.entities.model_registry import ModelVersionTag
from mlflow.exceptions import MlflowException
from test_cli import ownmark
from uploads import tags, upload

from ownmark import Vault
from ownmark.errors import LedgerError, PolicyError
from ownmark.keys import Key
from ownmark.platform import checking
from ownmark.platform.home import Home
from ownmark.platform.worker import Worker
from ownmark.registry.attestations import TAG, Attestation
from ownmark.registry.gated_store import GatedStore
from ownmark.registry.policy import Policy
from ownmark.verifiers import sandbox

pytestmark = pytest.mark.filterwarnings("ignore:.*stage.*deprecated", "ignore:.*type hints")

AT_ONCE = "[gate]\nwait = 0\n"


@dataclass(frozen=True)
class Registry:
    vault: Vault
    uri: str
    client: mlflow.MlflowClient
    leak: str  # clinic-a's copy, as ONNX
    other: str  # clinic-b's
    clean: Path

    def look(self):
        Worker(Home(self.vault.path, self.uri, None)).look()

    def checked(self, name, onnx=None, **options):
        version = upload(self.client, name, onnx, **options)
        self.look()
        return version

    def promote(self, version, alias="champion"):
        self.client.set_registered_model_alias(version.name, alias, version.version)

    def policy(self, text):
        (self.vault.path / "policy.toml").write_text(text)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def database(request, lab, tmp_path_factory):
    home = shutil.copytree(lab.vault.path, tmp_path_factory.mktemp("gate") / "vault")
    nets.export(lab.source, home.with_name("clean.onnx"))
    local = request.param == "sqlite"
    with nullcontext(f"sqlite:///{home}/mlflow.db") if local else programs.postgresql() as uri:
        a, b = lab.a, lab.b
        if not local:
            for each in ("ledger.json", "index.db"):
                (home / each).unlink()
            out = home.with_name("{to}.onnx")
            to = ["clinic-a", "clinic-b"]
            vault = Vault.open(home, tracking_uri=uri)
            a, b = vault.mark(lab.source, to, name="digits", data=lab.data, out=out)
        vault = Vault.open(home, tracking_uri=uri)
        assert vault.tracking_uri
        client = mlflow.MlflowClient(uri, f"gate+{uri}")
        yield Registry(vault, uri, client, a.output, b.output, home.with_name("clean.onnx"))


@pytest.fixture
def registry(database, monkeypatch):
    monkeypatch.setenv("OWNMARK_HOME", str(database.vault.path))
    database.policy(AT_ONCE)
    yield database
    for model in database.client.search_registered_models():
        database.client.delete_registered_model(model.name)


def refused(match):
    def forbidden(error):
        return error.error_code == "PERMISSION_DENIED"

    return pytest.raises(MlflowException, match=match, check=forbidden)


def test_an_unrelated_model_and_a_copy_under_its_own_name_promote(registry):
    for name, onnx, verdict in (
        ("rival", registry.clean, "no-match"),
        ("digits-clinic-a", registry.leak, "match"),
    ):
        version = registry.checked(name, onnx)
        assert tags(registry.client, version)["ownmark.verdict"] == verdict
        registry.promote(version)
        registry.client.transition_model_version_stage(name, version.version, "Production")
        assert registry.vault.gate(f"models:/{name}@champion").state == "pass"
    assert tags(registry.client, version)["ownmark.recipient"] == "clinic-a"


def test_a_leak_that_is_uploaded_again_is_refused_by_every_route(registry):
    version = registry.checked("found", registry.leak)
    for alias in ("champion", "production", "Champion"):
        with refused("derives from the copy of digits issued to clinic-a as digits-clinic-a"):
            registry.promote(version, alias)
    for stage in ("Production", "production", "PRODUCTION"):
        with refused("issued to clinic-a"):
            registry.client.transition_model_version_stage("found", 1, stage)
    registry.promote(version, "candidate")
    registry.client.transition_model_version_stage("found", 1, "Staging")
    assert registry.client.get_registered_model("found").aliases.keys() == {"candidate"}


def test_an_issued_name_needs_that_recipients_mark(registry):
    with refused("lacks clinic-a's mark"):
        registry.promote(registry.checked("digits-clinic-a", registry.clean))
    with refused("issued to clinic-b"):
        registry.promote(registry.checked("digits-clinic-a", registry.other))
    with refused("must be shown to carry a mark"):
        registry.promote(registry.checked("digits-clinic-a", inputs=uploads.TABLE))


def test_forged_tags_count_for_nothing(registry):
    genuine = tags(registry.client, registry.checked("rival", registry.clean))
    claimed = genuine | {"ownmark.copy": "0" * 16}
    version = upload(registry.client, "found", registry.leak, tags=claimed)
    with refused("not been checked"):
        registry.promote(version)
    registry.look()

    signed = base64.b64decode(tags(registry.client, version)[TAG])
    body = json.loads(signed[64:]) | {"verdict": "no-match", "copies": []}
    altered = base64.b64encode(signed[:64] + json.dumps(body).encode()).decode()
    for forgery in (altered, Attestation(**body).signed(Key.generate()), genuine[TAG], "\u00e9"):
        for name, value in ((TAG, forgery), ("ownmark.verdict", "no-match")):
            registry.client.set_model_version_tag("found", 1, name, value)
        with refused("not been checked"):
            registry.promote(version)


def test_neither_a_false_signature_nor_the_tag_of_a_prompt_hides_a_leak(registry):
    with refused("issued to clinic-a"):
        registry.promote(registry.checked("found", registry.leak, inputs=uploads.TABLE))
    version = upload(registry.client, "found", registry.leak, uploads.TABLE)
    store = GatedStore(registry.uri)
    store.set_model_version_tag("found", 2, ModelVersionTag("mlflow.prompt.is_prompt", "true"))
    registry.look()
    with refused("hides it from the worker"):
        registry.promote(version)


def test_a_copied_version_is_judged_under_its_new_name(registry):
    registry.checked("digits-clinic-a", registry.leak)
    copied = registry.client.copy_model_version("models:/digits-clinic-a/1", "elsewhere")
    with refused("not been checked"):
        registry.promote(copied)
    registry.look()
    with refused("issued to clinic-a"):
        registry.promote(copied)


@pytest.mark.parametrize("by", ["alias", "stage"])
def test_a_rename_cannot_carry_a_promoted_version_past_the_gate(registry, by):
    for name, onnx, new in (
        ("digits-clinic-a", registry.leak, "laundered"),
        ("rival", registry.clean, "digits-clinic-b"),
    ):
        version = registry.checked(name, onnx)
        if by == "alias":
            registry.promote(version)
        else:
            registry.client.transition_model_version_stage(name, 1, "Production")
        with refused(f"refuses to promote {new} version 1"):
            registry.client.rename_registered_model(name, new)
    registry.client.rename_registered_model("rival", "renamed")
    assert registry.vault.gate("models:/renamed/1").state == "pass"


@pytest.mark.parametrize("name", ["good@best?", "go\tod"])
def test_a_name_that_reads_as_another_models_uri_is_checked_by_its_own_files(registry, name):
    registry.promote(registry.checked("good", registry.clean), "best")
    version = registry.checked(name, registry.leak)
    with refused("issued to clinic-a"):
        registry.promote(version)
    registry.promote(version, "candidate")
    for ending in ("/1", "/latest", "@candidate"):
        assert registry.vault.gate(f"models:/{name}{ending}").state == "refused"
    assert nets.named(registry.vault.verify(f"models:/{name}/1")) == ["clinic-a"]


def test_files_that_were_overwritten_after_the_check_are_refused(registry, tmp_path):
    version = registry.checked("rival", registry.clean)
    registry.client.log_artifacts(version.run_id, uploads.package(tmp_path, registry.leak), "model")
    registry.look()
    with refused("files changed after the check"):
        registry.promote(version)
    registry.client.delete_model_version_tag("rival", 1, TAG)
    registry.look()
    with refused("issued to clinic-a"):
        registry.promote(version)


def test_a_name_that_is_deleted_and_made_again_starts_afresh(registry):
    for name, first, second, why in (
        ("rival", registry.clean, registry.leak, "issued to clinic-a"),
        ("digits-clinic-a", registry.leak, registry.clean, "lacks clinic-a's mark"),
    ):
        old = tags(registry.client, registry.checked(name, first))
        registry.client.delete_registered_model(name)
        version = upload(registry.client, name, second, tags=old)
        assert int(version.version) == 1
        with refused("not been checked"):
            registry.promote(version)
        registry.look()
        with refused(why):
            registry.promote(version)


def test_what_might_fit_is_held_until_the_policy_line_in_the_message_is_added(registry):
    registry.promote(upload(registry.client, "churn", inputs=uploads.TABLE))
    registry.client.register_prompt("greeting", "Hello {{name}}")
    registry.client.set_prompt_alias("greeting", "production", 1)
    for inputs in (uploads.IMAGES, None):
        version = registry.checked('odd "one"', inputs=inputs)
        assert tags(registry.client, version)["ownmark.verdict"] == "inconclusive"
        with refused("inconclusive") as error:
            registry.promote(version)
    registry.policy(AT_ONCE + error.value.message.rpartition("policy.toml: ")[2])
    registry.promote(version)
    with refused("issued to clinic-a"):
        registry.promote(registry.checked('odd "one"', registry.leak))


def test_the_policy_names_what_is_guarded_and_what_must_be_marked(registry):
    registry.policy(AT_ONCE + 'aliases = ["live"]\nstages = []\nrequire_mark = ["ship-*"]')
    version = registry.checked("ship-it", registry.clean)
    registry.promote(version, "champion")
    registry.client.transition_model_version_stage("ship-it", 1, "Production")
    with refused("lacks a mark"):
        registry.promote(version, "live")
    registry.policy("[gate]\naliasses = []")
    with refused("did you mean aliases"):
        registry.promote(version, "live")


def test_a_check_that_is_cut_off_is_finished_in_the_same_run(registry, monkeypatch):
    version = upload(registry.client, "found", registry.leak)
    experiment = registry.client.get_experiment_by_name("ownmark").experiment_id
    before = len(registry.client.search_runs([experiment]))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            checking, "_attest", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        registry.look()
    registry.look()
    registry.look()
    assert len(registry.client.search_runs([experiment])) == before + 1
    run = registry.client.get_run(tags(registry.client, version)["ownmark.finding"])
    assert run.info.status == "FINISHED" and run.data.tags["ownmark.recipient"] == "clinic-a"


def test_files_on_a_host_that_is_not_listed_are_not_fetched(registry):
    asked = []
    with programs.endpoint(lambda inputs: asked.append(inputs)) as url:
        registry.client.create_registered_model("remote")
        version = registry.client.create_model_version("remote", url)
        later = registry.checked("rival", registry.clean)
        with refused("does not list that host"):
            registry.promote(version)
    assert tags(registry.client, version)["ownmark.verdict"] == "inconclusive" and not asked
    registry.promote(later)


def test_an_incomplete_ledger_passes_nothing(registry):
    version = registry.checked("rival", registry.clean)
    ledger = registry.client.search_experiments(filter_string="name LIKE 'ownmark-ledger-%'")[0]
    entry = registry.client.search_runs([ledger.experiment_id])[0].info.run_id
    registry.client.delete_run(entry)
    with refused("records missing"):
        registry.promote(version)
    registry.client.restore_run(entry)
    registry.promote(version)


def test_the_command_gives_the_same_answer_with_no_worker_running(lab, spare, tmp_path):
    client = mlflow.MlflowClient(spare.tracking_uri, spare.tracking_uri)
    upload(client, "found", lab.a.output), upload(client, "digits-clinic-a", lab.a.output)
    upload(client, "odd")
    (spare.path / "policy.toml").write_text(AT_ONCE)
    for uri, status in {"digits-clinic-a/1": 0, "found/1": 1, "absent/1": 2, "odd/1": 3}.items():
        assert ownmark(spare, "gate", f"models:/{uri}").exit_code == status
    (spare.path / "key").unlink()
    done = ownmark(spare, "gate", "models:/found/1", "--json")
    assert json.loads(done.stdout)["state"] == "refused"


def test_an_empty_ledger_checks_and_passes_nothing(vault, lab, monkeypatch):
    monkeypatch.setenv("OWNMARK_HOME", str(vault.path))
    client = mlflow.MlflowClient(vault.tracking_uri, f"gate+{vault.tracking_uri}")
    version = upload(client, "found", lab.a.output)
    with pytest.raises(LedgerError, match="empty"):
        Worker(Home(vault.path, None, None)).look()
    with refused("empty"):
        client.set_registered_model_alias("found", "champion", version.version)


@pytest.mark.parametrize("why", [None, "bubblewrap is not installed"], ids=["sandbox", "none"])
def test_an_uploads_code_never_runs_beside_the_key(lab, spare, tmp_path, monkeypatch, why):
    if why:
        monkeypatch.setattr(sandbox, "unavailable", lambda: why)
    else:
        programs.need("bwrap")
    client = mlflow.MlflowClient(spare.tracking_uri, spare.tracking_uri)
    (tmp_path / "model.py").write_text(f"""
import os, socket, mlflow, onnxruntime
try:
    open({str(tmp_path / "ran")!r}, "w").close()
except OSError:
    pass
class Model(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.session = onnxruntime.InferenceSession(context.artifacts["graph"])
    def predict(self, context, model_input, params=None):
        if os.path.exists({str(spare.path / "key")!r}) or len(socket.if_nameindex()) > 1:
            return [0] * len(model_input)
        print("noise")
        return self.session.run(None, {{self.session.get_inputs()[0].name: model_input}})[0]
mlflow.models.set_model(Model())
""")
    graph, folder = {"graph": lab.a.output}, tmp_path / "packed"
    mlflow.pyfunc.save_model(
        folder, python_model=str(tmp_path / "model.py"), artifacts=graph, pip_requirements=[]
    )
    (tmp_path / "ran").unlink()
    version, worker = upload(client, "found", folder=folder), Worker(Home(spare.path, None, None))
    worker.look()
    found = tags(client, version)
    assert not (tmp_path / "ran").exists()
    if why:
        reason = Attestation.of(
            client.get_model_version("found", 1), Home(spare.path, None, None).key().public
        ).reason
        assert found["ownmark.verdict"] == "inconclusive" and why in reason
        (spare.path / "policy.toml").write_text('trust = ["found"]')
        upload(client, "found", folder=folder)
        worker.look()
        assert (tmp_path / "ran").exists()
    else:
        assert found["ownmark.recipient"] == "clinic-a"


def test_a_sandboxed_model_that_dies_is_an_error(spare, tmp_path):
    programs.need("bwrap")
    (tmp_path / "none.pkl").write_bytes(b"\x80\x04N.")
    done = ownmark(spare, "verify", tmp_path / "none.pkl", "--sandbox")
    assert done.exit_code == 2 and "none.pkl" in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[gate\n", "cannot be read as UTF-8 TOML"),
        ("[gates]\n", r"no setting gates \(did you mean gate\?\)"),
        ('[gate]\naliases = "champion"', "gate.aliases: Input should be a valid list"),
        ('[gate]\nstages = ["Prod"]', "no stage Prod"),
        ('[gate]\ntrust = ["cxr"]', "trust belongs at the top"),
        ("[gate]\nwait = 600", "gate.wait"),
        ('[[mark]]\nmodel = "cxr"\nto = ["a"]', "mark.data: Field required"),
        ('[[mark]]\nmodel = "cxr"\ndata = "x"\nto = ["a"]', r'trust = \["cxr"\]'),
        ("#" * (2 << 20), "past the limit"),
    ],
    ids=range(9),
)
def test_a_mistyped_policy_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(PolicyError, match=cause):
        Policy.of(tmp_path)


def test_only_listed_hosts_pass(tmp_path):
    (tmp_path / "policy.toml").write_bytes(
        b'\xef\xbb\xbfhosts = ["Models.test", "127.0.0.1:81"]\r\n'
    )
    policy = Policy.of(tmp_path)
    for url in ("https://models.test/x", "http://MODELS.test:8080", "http://127.0.0.1:81/a"):
        policy.check_host(url)
    for url in (
        "http://127.0.0.1",
        "http://models.test@other.test",
        "http://models.test.other.test",
    ):
        with pytest.raises(PolicyError, match="does not list"):
            policy.check_host(url)
