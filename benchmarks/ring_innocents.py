"""Try to get an innocent photo, owner or recipient accused; and to frame a recipient."""

import numpy as np
from harness import DATA, describe_machine, fresh_vault, report
from ring_harness import Agency, photos_of_512, pixels_of

from ownmark.media.brightness import Grey
from ownmark.schemes.ring import reading
from ownmark.significance import score_bound
from ownmark.verifiers.images.targets import load_targets


def tally(title, findings):
    verdicts = [finding.verdict for finding in findings]
    counts = {str(verdict): verdicts.count(verdict) for verdict in dict.fromkeys(verdicts)}
    bounds = [finding.log10_p for finding in findings]
    report(
        title, **counts, past_one_in_100=sum(p <= -2 for p in bounds), lowest_log10_p=min(bounds)
    )


def main():
    agency, stranger = Agency("ring-innocents"), fresh_vault("ring-stranger")
    unmarked = sorted((DATA / "photos" / "bsds500").iterdir())
    tally("unmarked photos", [agency.find(pixels_of(path)) for path in unmarked])

    home = agency.vault._home
    (target,) = load_targets(home.key(), home.ledger())
    photos, theirs, forged, bounds = list(photos_of_512()), [], [], []
    for (name, source), (_, other) in zip(photos, photos[1:] + photos[:1], strict=True):
        file = agency.saved(f"{name}.png", source)
        (copy,) = stranger.mark(file, "buyer", out=stranger.path / "{file}")
        marked = pixels_of((ours := agency.mark(file)).output)
        theirs.append(agency.find(pixels_of(copy.output)))
        moved = other + (marked.astype(float) - source)
        forged.append(agency.find(np.rint(moved).clip(0, 255).astype(np.uint8)))
        scores = next(reading.readings(Grey.of(marked), target.template)).chips.test
        copies, bits = target.rosters["ring"].copies(np.arange(len(target.rosters["ring"])))
        bounds += list(score_bound(bits[[each != ours.copy for each in copies]], scores))
    tally("copies under another key", theirs)
    tally("a mark moved whole onto another photo", forged)
    report(
        "other recipients, uncorrected",
        tests=len(bounds),
        rate_at_1_in_100=np.mean(np.array(bounds) <= -2),
    )


if __name__ == "__main__":
    describe_machine()
    main()
