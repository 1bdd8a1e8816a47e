"""How often an innocent suspect is accused, over 100,000 keys, beside what the rule promises.

Each key draws real labels. The suspect's votes are fixed, and are scored as `verify` scores
them: in both pairings, and with a look after every vote.
"""

import numpy as np
from harness import describe_machine, report

from ownmark.keys import Key
from ownmark.media.inputs import InputSpec
from ownmark.schemes.trigger.layers import Layers
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.schemes.trigger.reading import Reading
from ownmark.significance import Rule
from ownmark.verifiers.models.pairings import PAIRINGS
from ownmark.verifiers.models.targets import Target
from ownmark.verifiers.models.trials import VoteTrial, labels_of

KEYS = 100_000
SPEC = InputSpec(layout="nchw", height=16, width=16, channels=1)


def main(classes):
    root = Key.generate()
    patterns, _ = PatternSet.draw(root, SPEC, ("",) * classes, np.zeros((1, *SPEC.size)))
    target = Target(Layers(patterns), [], [root.derive("copy", n) for n in range(KEYS)], [])
    labels, count = labels_of(target, patterns), len(patterns.inputs)
    suspects = {
        "constant": np.zeros(count, int),
        "biased": (np.arange(count) % 5 == 0).astype(int),
        "another copy": patterns.labels(root.derive("other")),
    }
    for name, votes in suspects.items():
        reading = Reading(None, patterns, SPEC, None, votes)
        for test, sequential in (("early stop", True), ("all votes", False)):
            trials = (
                VoteTrial(target, "triggers", reading, x, sequential) for x in np.split(labels, 100)
            )
            bound = np.concatenate([each.history([count])[:, 0] for each in trials])
            rules = (Rule(alpha, PAIRINGS) for alpha in (1e-2, 1e-3))
            rates = {f"at {r.alpha:g}": r.accuses(r.corrected(bound)).mean() for r in rules}
            report(f"{classes} classes, {name}, {test}", **rates)


if __name__ == "__main__":
    describe_machine()
    main(2)
    main(10)
