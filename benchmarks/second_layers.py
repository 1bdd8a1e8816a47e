"""Which design outlasts distillation, on CIFAR-10. Run theft_labs first.

Each rival trains all of the source on its images and on keyed triggers, and is then distilled into
another architecture on 2,000 images that the owner did not use. thefts.py has the score layer.
"""

import numpy as np
import torch
from harness import describe_machine, report
from theft_labs import LABS, other_cnn
from torch.nn import functional

from ownmark.classifiers.fitting import seeded, shifted
from ownmark.datasets.attacks import Thief
from ownmark.keys import Key
from ownmark.media.models.torch_models import TorchModel
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.significance import vote_bound

STEPS = 400
lab, key = LABS["cifar"], Key.generate()
own, thiefs, test = lab.parts
images, truth = torch.tensor(lab.spec.encode(own.values)), torch.tensor(own.labels)
patterns, _ = PatternSet.draw(key, lab.spec, ("",) * 10, own.values)
labels = torch.tensor(patterns.labels(key))
blobs, count = torch.tensor(lab.spec.encode(patterns.inputs)), len(labels)


def plain(network, clean, classes, triggers, wanted):
    logits = network(torch.cat([clean, triggers]))
    return functional.cross_entropy(logits, torch.cat([classes, wanted]))


def entangled(network, clean, classes, triggers, wanted):
    """Jia et al. (2021): a soft nearest neighbour loss mixes triggers in among real features."""
    features = network[:-1](torch.cat([clean, triggers]))
    marked = torch.arange(len(features)) >= len(clean)
    unit = functional.normalize(features)
    near = ((unit @ unit.T - 1) / 0.1).exp() * (1 - torch.eye(len(unit)))
    mixing = -((near * (marked[:, None] == marked)).sum(1) / near.sum(1)).log().mean()
    return (
        functional.cross_entropy(network[-1](features), torch.cat([classes, wanted])) - 0.5 * mixing
    )


def margin(network, clean, classes, triggers, wanted):
    """Kim et al. (2023): each trigger keeps its label all over a ball around it."""
    moved = triggers
    for _ in range(2):
        moved = moved.detach().requires_grad_()
        (slope,) = torch.autograd.grad(functional.cross_entropy(network(moved), wanted), moved)
        moved = moved + 2.5 / 255 * slope.sign()
    return plain(network, clean, classes, moved.detach(), wanted)


DESIGNS = {
    "entangled blobs": (entangled, blobs),
    "real images, with a margin": (margin, images[:: len(images) // count][:count]),
    "blends of two images": (plain, (images[:count] + images[-count:]) / 2),
}


def chosen(network, inputs):
    return TorchModel(network, "model").classifier().answer(inputs).argmax(1)


def accuracy(network):
    return 100 * float((chosen(network, lab.spec.encode(test.values)) == test.labels).mean())


describe_machine()
for name, (loss, triggers) in DESIGNS.items():
    with seeded(0):
        network = lab.network().train()
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, STEPS)
        for _ in range(STEPS):
            rows, picked = torch.randint(len(truth), (32,)), torch.randint(count, (12,))
            optimiser.zero_grad()
            loss(
                network, shifted(images[rows], 2), truth[rows], triggers[picked], labels[picked]
            ).backward()
            optimiser.step()
            schedule.step()
        student = TorchModel(other_cnn(3, 10, 32), "student")
    teacher = TorchModel(network.eval(), "teacher").classifier()
    student = Thief(lab.spec, thiefs).distilled(teacher, student, thiefs.values, 20, hard=False)
    hits = [
        int((chosen(each, triggers.numpy()) == labels.numpy()).sum())
        for each in (network, student.native)
    ]
    report(
        name,
        cost=accuracy(lab.network()) - accuracy(network),
        learned=hits[0],
        kept=hits[1],
        of=count,
        log10_p=float(vote_bound(np.array(hits[1]), count, 10)),
    )
