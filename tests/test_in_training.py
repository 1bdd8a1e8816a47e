"""Marking inside the owner's own torch loop."""

import nets
import pytest
import torch
from nets import named
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from ownmark.errors import DataError, OutputError, RefusedError, UsageError

IMAGES, LABELS = nets.digits()
DIGITS = TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))


def trained(dataset, epochs, network=None):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = network or nets.cnn()
        optimiser = torch.optim.Adam(network.parameters(), 3e-3)
        for _ in range(epochs):
            for images, labels in DataLoader(dataset, 32, shuffle=True):
                optimiser.zero_grad()
                functional.cross_entropy(network(images), labels).backward()
                optimiser.step()
    return network


def test_the_loop_teaches_the_mark_and_finishing_records_it(vault):
    lesson = vault.lesson("acme", name="digits", data=DIGITS)
    network = trained(lesson.dataset(DIGITS), 12)
    before = network[4].weight.clone()
    made = lesson.finish(network)
    assert torch.equal(before, network[4].weight) and network.training
    assert made.output == "models:/digits-acme/1" and made.quality["accuracy"] > 0.95
    assert named(vault.verify(made.output)) == named(vault.verify(network)) == ["acme"]

    # Its leak would accuse both.
    other = vault.lesson("bolt", name="digits", data=DIGITS)
    with pytest.raises(RefusedError, match=r"already marked.*acme"):
        other.finish(trained(other.dataset(DIGITS), 1, network))


def test_what_a_short_loop_left_unlearned_is_taught_at_the_end(vault, tmp_path):
    lesson = vault.lesson("acme", name="digits", data=(IMAGES, LABELS), out=tmp_path / "c.pt")
    network = trained(lesson.dataset(list(zip(IMAGES, LABELS.tolist(), strict=True)), 1), 3)
    assert lesson.finish(network).quality["hits"] > 70
    assert named(vault.verify(network)) == ["acme"]


def test_mistakes_are_named_before_training(vault, tmp_path):
    (tmp_path / "taken.onnx").touch()
    with pytest.raises(OutputError, match="already exists"):
        vault.lesson("acme", name="digits", data=DIGITS, out=tmp_path / "taken.onnx")
    with pytest.raises(UsageError, match="one copy"):
        vault.lesson(["a", "b"], name="digits", data=DIGITS)
    with pytest.raises(DataError, match="inputs as in data"):
        vault.lesson("acme", name="digits", data=DIGITS).dataset([(IMAGES[0, 0], 1)])
