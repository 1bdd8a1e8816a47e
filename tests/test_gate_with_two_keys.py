"""Two vaults whose workers and gates share one MLflow."""

import shutil

import mlflow
import nets
import pictures
import pytest
from uploads import TABLE, tags, upload

from ownmark import Vault
from ownmark.keys import Key
from ownmark.platform.home import Home
from ownmark.platform.worker import Worker
from ownmark.registry.attestations import TAG, Attestation
from ownmark.registry.other_keys import UNRELATED_FILE


@pytest.fixture
def client(spare):
    return mlflow.MlflowClient(spare.tracking_uri, spare.tracking_uri)


@pytest.fixture
def second(spare, tmp_path):
    """A colleague's new vault, which has marked one photo."""
    (home := tmp_path / "second").mkdir()
    (home / "key").write_text(bytes(range(1, 33)).hex())
    (home / "policy.toml").write_text('[gate]\nwait = 0\nallow_unchecked = ["*"]')
    shutil.copy(home / "policy.toml", spare.path)
    vault = Vault.open(home, tracking_uri=spare.tracking_uri)
    vault.mark(pictures.save(tmp_path / "a.png", pictures.photo(1)), "acme", out=tmp_path / "b.png")
    return vault


def look(vault):
    Worker(Home(vault.path, vault.tracking_uri, None)).look()


def key_of(vault):
    return Key(bytes.fromhex((vault.path / "key").read_text()))


def declare_unrelated(vault, other):
    (vault.path / UNRELATED_FILE).write_text(key_of(other).public.fingerprint)


@pytest.mark.parametrize("second_is_sooner", [False, True])
def test_a_second_key_neither_passes_a_leak_nor_overwrites_its_finding(
    lab, spare, second, client, second_is_sooner
):
    leak = upload(client, "found", lab.a.output)
    upload(client, "disguised", lab.a.output, TABLE)
    if second_is_sooner:
        look(second)
    look(spare)
    before = tags(client, leak)
    run = client.get_run(before["ownmark.finding"])
    look(second)
    assert {second.gate(f"models:/{name}/1").state for name in ("found", "disguised")} == {
        "unproven"
    }
    assert key_of(spare).public.fingerprint in second.gate("models:/found/1").reason

    after = tags(client, leak)
    assert after.items() >= before.items() and after["ownmark.recipient"] == "clinic-a"
    assert client.get_run(run.info.run_id).to_dictionary() == run.to_dictionary()
    assert after[f"ownmark.{key_of(second).public.fingerprint}.verdict"] == "inconclusive"
    assert spare.gate("models:/found/1").state == "refused"


def test_an_unrelated_model_promotes_once_the_other_key_is_declared_unrelated(
    lab, spare, second, client, tmp_path
):
    nets.export(lab.source, tmp_path / "rival.onnx")
    (
        upload(client, "rival", tmp_path / "rival.onnx"),
        upload(client, "digits-clinic-a", lab.a.output),
    )
    look(spare)
    assert spare.gate("models:/digits-clinic-a/1").state == "pass"
    assert spare.gate("models:/rival/1").state == "unproven"
    declare_unrelated(spare, second)
    decision = spare.gate("models:/rival/1")
    assert (decision.state, decision.verdict) == ("pass", "no-match")


def test_an_attestation_in_the_plain_tag_stays_with_the_key_that_made_it(
    lab, spare, second, client
):
    leak = upload(client, "found", lab.a.output)
    declare_unrelated(second, spare)
    look(second)
    own = f"ownmark.{key_of(second).public.fingerprint}.attestation"
    client.set_model_version_tag("found", 1, TAG, signed := tags(client, leak)[own])
    client.delete_model_version_tag("found", 1, own)

    look(spare), look(second)
    version = client.get_model_version("found", 1)
    assert version.tags[TAG] == signed and own not in version.tags
    assert Attestation.of(version, key_of(spare).public).verdict == "match"
    (second.path / UNRELATED_FILE).unlink()
    assert second.gate("models:/found/1").state == "unproven"
