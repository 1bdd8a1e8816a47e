"""Try to get an innocent X-ray model accused. Run xray_trace, xray_keys and paper first."""

import numpy as np
import torch
from harness import KEYS, WORK, XRAYS, describe_machine, named, report
from torch import nn
from xray_keys import SPEC, source
from xray_train import HOME, LAB

from ownmark import Vault
from ownmark.classifiers import networks
from ownmark.classifiers.fitting import fit, seeded
from ownmark.datasets import folders

INDEPENDENT = 50
RESNETS = 5


def independent_models():
    """Each is trained from its own seed on the owner's images. The ResNets start as ours did."""
    folder = folders.ClassFolder.open(XRAYS)
    samples = {side: folders.load(folder.train, (side, side, 1)) for side in (32, 56)}
    for seed in range(1, INDEPENDENT + 1):
        side, epochs = (56, 1) if seed <= RESNETS else (32, 3)
        with seeded(seed):
            if seed <= RESNETS:
                model = networks.pretrained_resnet18(2, 1)
            else:
                model = networks.paper_cnn(2, 1, side)
            pixels, labels = map(torch.tensor, (samples[side].pixels, samples[side].labels))
            *_, (_, accuracy) = fit(model, pixels, labels, epochs=epochs, lr=1e-3)
        yield nn.Sequential(nn.AdaptiveAvgPool2d(side), model), accuracy


def tally(title, vault, suspects):
    findings = [vault.verify(suspect) for suspect in suspects]
    report(
        title,
        tested=len(findings),
        accused=sum(len(named(finding)) for finding in findings),
        no_match=sum(finding.verdict == "no-match" for finding in findings),
        lowest_log10_p=min(finding.log10_p for finding in findings),
    )


def main():
    vault = Vault.open(HOME)
    tally("the unmarked source", vault, [source()])
    tally("constant models", vault, [lambda x, c=c: np.full(len(x), c) for c in (0, 1)])
    models, accuracies = zip(*independent_models(), strict=True)
    report("their training accuracy", lowest=min(accuracies), highest=max(accuracies))
    tally("independent models", vault, models)
    strangers = [WORK / f"paper-key-{number}" / "copy.onnx" for number in range(KEYS)]
    tally("strangers' 'WM' models", vault, strangers)
    tally("the same, against a 'WM' ledger", Vault.open(strangers[0].parent), strangers[1:])

    def copy_under(number):
        model = networks.resnet18(channels=SPEC.channels)
        model.load_state_dict(torch.load(WORK / f"xray-key-{number}" / "c.pt"))
        return model

    tally("copies of our source under other keys", vault, map(copy_under, range(KEYS)))
    for recipient in ("clinic-a", "clinic-b"):
        report(recipient, named=named(vault.verify(LAB / "dist" / f"{recipient}.onnx")))


if __name__ == "__main__":
    describe_machine()
    main()
