"""The detector's closed forms against simulation, drawn to docs/pictures; and wrong messages."""

from collections import Counter

import numpy as np
from harness import DATA, ROOT, describe_machine, report
from matplotlib.figure import Figure
from ring_harness import photos_of_512, pixels_of
from scipy.stats import norm

from ownmark.datasets import edits
from ownmark.keys import Key
from ownmark.media.brightness import Grey
from ownmark.media.photos.photo import Photo
from ownmark.schemes.rdwt import detector, model, slots
from ownmark.schemes.rdwt.embedding import MessageMark
from ownmark.schemes.rdwt.payload import Payload
from ownmark.schemes.rdwt.reading import detect
from ownmark.schemes.ring import reading, views
from ownmark.schemes.ring.photos import PhotoMarker
from ownmark.schemes.ring.template import Template

PAIRS, TRIALS = 1024, 20_000
STRENGTHS = (0.03, 0.06, 0.1)


def closed_forms():
    """On a real photo's magnitudes, over the draw of the signs, marked with no pixels."""
    random = np.random.default_rng(0)
    magnitudes = np.abs(slots.transform(Grey.of(next(photos_of_512())[1]).values.astype("f4")))
    pairs = (magnitudes / model.fit_locally(magnitudes)).swapaxes(2, 3).reshape(-1, 2, 1)
    pairs = random.permutation(pairs)[:PAIRS]
    figure = Figure((10, 3.8), layout="constrained")
    laws, curves = figure.subplots(1, 2)
    for number, a1 in enumerate((0, *STRENGTHS)):
        draws = (random.choice([-1, 1], pairs.shape) for _ in range(TRIALS))
        seen = np.array([detector.statistic(detector.embed(pairs, a1, w), w) for w in draws])
        law = detector.marked_law(pairs, a1) if a1 else detector.unmarked_law(pairs)
        normal = norm(law.mean, law.variance**0.5)
        report(
            f"a1={a1}",
            mean=law.mean,
            simulated_mean=seen.mean(),
            standard_errors=(seen.mean() - law.mean) / (law.variance / TRIALS) ** 0.5,
            variance=law.variance,
            simulated_variance=seen.var(),
            its_standard_errors=(seen.var() / law.variance - 1) / (2 / TRIALS) ** 0.5,
        )
        colour, label = f"C{number}", f"a1 = {a1}" if a1 else "unmarked"
        _, edges, _ = laws.hist(seen, 60, density=True, color=colour, alpha=0.3)
        laws.plot(edges, normal.pdf(edges), color=colour, label=label)
        if not a1:
            null, null_seen = normal, seen
            continue
        thresholds = null.isf(np.geomspace(1e-3, 0.9, 12))
        false, true = ((each[:, None] > thresholds).mean(0) for each in (null_seen, seen))
        curves.semilogx(null.sf(thresholds), normal.sf(thresholds), color=colour, label=label)
        curves.semilogx(false, true, "o", color=colour)
        report("  ROC", largest_gap=np.abs(true - normal.sf(thresholds)).max())
    laws.set(xlabel="LMP statistic", title="Closed forms (lines) and simulation")
    curves.set(
        xlabel="false alarms", ylabel="detections", title="ROC: predicted (lines) and measured"
    )
    laws.legend()
    figure.savefig(ROOT / "docs" / "pictures" / "rdwt.png", dpi=80)


def wrong_messages():
    """A trial is one run of the decoder: on unmarked photos, and on copies near loss."""
    unmarked, damaged = Counter(), Counter()
    keys = [Key.generate() for _ in range(34)]
    templates = [Template.draw(key) for key in keys]

    def read(view, template, key):
        return detect(reading.as_issued(view, template), template, key).payload

    for path in sorted((DATA / "photos" / "bsds500").iterdir()):
        view = next(views.as_issued(Grey.of(pixels_of(path))))
        unmarked.update(
            "wrong" if read(view, *pair) else "none" for pair in zip(templates, keys, strict=True)
        )
    payload = Payload("0123456789abcdef", "order 4711")
    for (_, source), template, key in zip(photos_of_512(), templates, keys, strict=False):
        mark = MessageMark(template, template.test_bits(key), payload, key)
        marked = Grey.of(PhotoMarker(Photo(source)).marked(mark)).values
        for deviation in np.linspace(5, 25, 50):
            found = read(
                next(views.as_issued(Grey.of(edits.noise(marked, deviation)))), template, key
            )
            damaged[{payload: "exact", None: "none"}.get(found, "wrong")] += 1
    report("unmarked photos", **unmarked)
    report("damaged copies", **damaged)


if __name__ == "__main__":
    describe_machine()
    closed_forms()
    wrong_messages()
