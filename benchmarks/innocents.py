"""Try to get an innocent model accused, by any layer: innocents.py cifar|xray, after thefts."""

import sys

import numpy as np
import torch
from harness import KEYS, describe_machine, named, report
from theft_labs import FOLDER, LABS

from ownmark import Vault
from ownmark.classifiers.fitting import fit, seeded

lab = LABS[sys.argv[1]]
INDEPENDENT, STEPS = 50, {"cifar": 24, "xray": 6}[lab.name]


def independent_models():
    """Each goes on from the source's own weights, briefly: as like a copy as an innocent can be."""
    own = lab.parts[0]
    for seed in range(1, INDEPENDENT + 1):
        chosen = own[np.random.default_rng(seed).permutation(len(own))[: 32 * STEPS]]
        network, pixels, labels = lab.network(), *map(torch.tensor, (chosen.values, chosen.labels))
        with seeded(seed):
            list(fit(network, pixels, labels, epochs=1, lr=lab.lr))
        yield network.to(memory_format=torch.channels_last)


def tally(title, suspects):
    vault = Vault.open(lab.home(0))
    findings = [vault.verify(each, data=FOLDER / f"{lab.name}-images") for each in suspects]
    report(
        title,
        tested=len(findings),
        accused=sum(len(named(finding)) for finding in findings),
        by_scores_too=sum("scores_nc" in finding.scores for finding in findings),
        no_match=sum(finding.verdict == "no-match" for finding in findings),
        lowest_log10_p=min(finding.log10_p for finding in findings),
    )


describe_machine()
tally("the unmarked source", [lab.network()])
tally("constant models", [lambda x, c=c: np.full(len(x), c) for c in (0, 1)])
tally("copies under other keys", [lab.copies(key)["a"] for key in range(1, KEYS)])
tally("independent models", independent_models())
