"""What copies cost with and without the scores layer: layer_costs.py cifar|xray, after thefts.

Each is measured on the test set and on the thief's images, neither of which the owner trained on.
"""

import sys
from statistics import mean

from harness import KEYS, describe_machine, report
from theft_labs import LABS

from ownmark.classifiers.calibration import calibration_error
from ownmark.media.classifier import probabilities
from ownmark.media.models import live

lab = LABS[sys.argv[1]]
source = live.adapted(lab.network(), "source")
copies = [live.adapted(each, "copy") for key in range(KEYS) for each in lab.copies(key).values()]


def measured(model, samples):
    chances = probabilities(model.classifier().answer(lab.spec.encode(samples.values)))
    right = chances.argmax(1) == samples.labels
    return 100 * right.mean(), calibration_error(chances, samples.labels)


def costs(title):
    for part, samples in zip(("the thief's images", "the test set"), lab.parts[1:], strict=True):
        accuracy, error = measured(source, samples)
        accuracies, errors = zip(*(measured(each, samples) for each in copies), strict=True)
        added = mean(errors) - error
        report(f"{title}, {part}", drop=accuracy - mean(accuracies), calibration_change=added)


describe_machine()
costs(f"{len(copies)} copies")
head = source.layers(lab.spec.blank)[-1].name
for copy in copies:
    copy.assign(source.weights([head]))
costs("with the source's last layer")
