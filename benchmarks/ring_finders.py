"""What each way of finding the ring finds alone, and what they find together."""

from collections import Counter, defaultdict

import numpy as np
from harness import clock, describe_machine, report
from ring_harness import photos_of_512

from ownmark.datasets import edits
from ownmark.keys import Key
from ownmark.media.brightness import Grey
from ownmark.media.photos.photo import Photo
from ownmark.schemes.ring import ellipse, reading, search, views
from ownmark.schemes.ring.photos import PhotoMarker
from ownmark.schemes.ring.template import Pattern, Template
from ownmark.significance import score_bound

FINDERS = {
    "log-polar": search.by_rotation_and_scale,
    "peaks": search.by_peaks,
    "axes": search.by_width_and_height,
    "U-Net": ellipse.by_ellipse,
}
TURN, WARP, SQUEEZE = (
    [[0.8, 0.45], [-0.45, 0.8]],
    [[1.1, 0.3], [-0.1, 0.85]],
    [[1.4, 0.2], [0, 0.6]],
)
CASES = {
    "turned and scaled": lambda p: edits.affine(p, TURN),
    "the same, JPEG 50, half the area": lambda p: edits.jpeg(
        edits.crop(edits.affine(p, TURN), 0.5), 50
    ),
    "affine": lambda p: edits.affine(p, WARP),
    "affine, JPEG 50, half the area": lambda p: edits.jpeg(
        edits.crop(edits.affine(p, WARP), 0.5), 50
    ),
    "narrowed, JPEG 50, a third of the area": lambda p: edits.jpeg(
        edits.crop(edits.affine(p, [[0.75, 0], [0, 1]]), 0.33), 50
    ),
    "squeezed 2.4 to 1": lambda p: edits.affine(p, SQUEEZE),
    "perspective of 2%": lambda p: edits.perspective(p, 0.02),
}
NEEDED = -9 - np.log10(1000 * reading.ALIGNMENTS)


def main():
    found, seconds = defaultdict(Counter), Counter()
    for _, source in photos_of_512():
        key = Key.generate()
        template = Template.draw(key)
        pattern = Pattern(template, template.test_bits(key), bytes(5))
        marked = PhotoMarker(Photo(source)).marked(pattern)
        for case, edit in CASES.items():
            view, traced = next(views.searched(Grey.of(edit(marked)))), {}
            for name, finder in FINDERS.items():
                with clock() as elapsed:
                    readings = reading.realigned(view, template, [finder])
                    bounds = (score_bound(pattern.test_bits, r.chips.test) for r in readings)
                    traced[name] = any(bound <= NEEDED for bound in bounds)
                seconds[name] += elapsed()
            without = traced["log-polar"] or traced["peaks"] or traced["axes"]
            found[case].update(
                traced | {"without U-Net": without, "all": any(traced.values()), "of": 1}
            )
    for case, counts in found.items():
        report(case, **{name: int(count) for name, count in counts.items()})
    report("seconds in all", **seconds)


if __name__ == "__main__":
    describe_machine()
    main()
