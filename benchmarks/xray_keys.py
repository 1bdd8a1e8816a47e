"""Under five new keys: what a mark costs the X-ray model, and whether it outlives a thief."""

import mlflow.pytorch
import torch
from harness import KEYS, XRAYS, clock, describe_machine, fresh_vault, named, report, report_means
from xray_train import HOME

from ownmark import Vault
from ownmark.classifiers.networks import resnet18
from ownmark.datasets import attacks, folders
from ownmark.media.inputs import InputSpec

SPEC = InputSpec(layout="nchw", height=112, width=112, channels=1)


def source():
    """As a live module, since a thief's BatchNorm cannot update in an exported graph."""
    uri = Vault.open(HOME).tracking_uri
    saved = mlflow.MlflowClient(uri, uri).get_model_version_download_uri("cxr", "1")
    network = resnet18()
    network.load_state_dict(mlflow.pytorch.load_model(saved).state_dict())
    return network.eval()


def mirrored(network):
    return torch.no_grad()(lambda batch: network(torch.tensor(batch).flip(-1)))


def main():
    network, qualities = source(), []
    thiefs_images = folders.load(folders.ClassFolder.open(XRAYS).train, SPEC.size)
    for number in range(KEYS):
        vault = fresh_vault(f"xray-key-{number}")
        with clock() as elapsed:
            (copy,) = vault.mark(network, "clinic", name="cxr", data=XRAYS, out=vault.path / "c.pt")
        qualities.append(copy.quality)
        report(f"key {number}", **copy.quality, seconds=elapsed())
        findings = {"mirrored": vault.verify(mirrored(copy.model))}
        attacks.fine_tune(copy.model, thiefs_images, SPEC, epochs=5, lr=1e-4)
        findings["fine-tuned"] = vault.verify(copy.model)
        findings["fine-tuned and mirrored"] = vault.verify(mirrored(copy.model))
        for attack, found in findings.items():
            report(
                f"  {attack}", named=named(found), hits=found.scores["hits"], log10_p=found.log10_p
            )
    report_means(qualities)


if __name__ == "__main__":
    describe_machine()
    main()
