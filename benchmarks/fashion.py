"""What a mark costs a small CNN on Fashion-MNIST, under five new keys.

With --tuning, the last fifth of the training images stands in for the test images.
"""

import sys

import numpy as np
import torch
from harness import DATA, KEYS, WORK, clock, describe_machine, fresh_vault, report, report_means
from theft_labs import as_folder, cnn

from ownmark.classifiers.fitting import fit, seeded
from ownmark.datasets.samples import Samples, held_out_mask


def fashion():
    with np.load(DATA / "small-sets" / "fashion-mnist-6000.npz") as arrays:
        return [
            Samples(arrays[f"x_{part}"][..., None], arrays[f"y_{part}"].astype(np.int64))
            for part in ("train", "test")
        ]


def trained_on(samples):
    with seeded(0):
        model = cnn(channels=1)
        pixels, labels = torch.tensor(samples.values), torch.tensor(samples.labels)
        list(fit(model, pixels, labels, epochs=12, lr=3e-3))
    return model


def main(tuning):
    train, test = fashion()
    if tuning:
        held = held_out_mask(train.labels)
        train, test = train[~held], train[held]
    data = as_folder(WORK / f"fashion-{len(train)}", train=train, test=test)
    model, qualities = trained_on(train), []
    for number in range(KEYS):
        vault = fresh_vault(f"fashion-key-{number}")
        with clock() as elapsed:
            (copy,) = vault.mark(model, "clinic", data=data, out=vault.path / "copy.onnx")
        qualities.append(copy.quality)
        report(f"key {number}", **copy.quality, seconds=elapsed())
    report_means(qualities)


if __name__ == "__main__":
    describe_machine()
    main(tuning="--tuning" in sys.argv)
