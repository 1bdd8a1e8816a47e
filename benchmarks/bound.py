"""How often an innocent suspect is accused, over 100,000 keys, beside what the rule promises.

Each key draws real labels. The suspect's votes are fixed, and are scored as `verify` scores
them: both label orders where there are two classes, and a look after every vote.
"""

import numpy as np
from harness import describe_machine, report

from ownmark.keys import Key
from ownmark.media.inputs import InputSpec
from ownmark.schemes.trigger.patterns import PatternSet
from ownmark.schemes.trigger.reading import orders
from ownmark.significance import Rule, running_bound, vote_bound

KEYS = 100_000
SPEC = InputSpec(layout="nchw", height=16, width=16, channels=1)


def main(classes):
    root = Key.generate()
    patterns = PatternSet.draw(root, SPEC, ("",) * classes, np.zeros((1, *SPEC.size)))
    labels = np.stack([patterns.labels(root.derive("copy", n)) for n in range(KEYS)])
    count, ways = labels.shape[1], orders(patterns.header)
    seen = np.arange(1, count + 1)
    running = running_bound(np.arange(count + 1)[:, None], seen, classes)
    suspects = {
        "constant": np.zeros(count, int),
        "biased": np.arange(count) % 5 == 0,
        "another copy": patterns.labels(root.derive("other")),
    }
    for name, votes in suspects.items():
        hits = [(each == votes).cumsum(1, np.int16) for each in (labels, 1 - labels)[:ways]]
        bounds = {
            "early stop": np.min([running[h, seen - 1].min(1) for h in hits], 0),
            "all votes": np.min([vote_bound(h[:, -1], count, classes) for h in hits], 0),
        }
        for test, bound in bounds.items():
            rules = (Rule(alpha, ways) for alpha in (1e-2, 1e-3))
            rates = {f"at {r.alpha:g}": r.accuses(r.corrected(bound)).mean() for r in rules}
            report(f"{classes} classes, {name}, {test}", **rates)


if __name__ == "__main__":
    describe_machine()
    main(2)
    main(10)
