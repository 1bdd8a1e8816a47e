"""Photos that carry a message: their quality, what survives, and LMP against plain correlation."""

from collections import Counter, defaultdict

import cv2
import numpy as np
from harness import DATA, describe_machine, report
from ring_harness import Agency, photos_of_512, pixels_of

from ownmark.datasets import edits
from ownmark.media.brightness import Grey
from ownmark.registry.draws import drawing_key
from ownmark.schemes.rdwt import detector
from ownmark.schemes.rdwt.reading import detect
from ownmark.schemes.ring import reading, views
from ownmark.verifiers.images.targets import load_targets

MESSAGE = "© 2027 档案馆 #4"
MILD = ("none", "JPEG 90", "JPEG 75", "noise 5", "rotate 90", "mirror")
UNMOVED = ("none", "JPEG 75", "JPEG 30", "noise 10", "blur 1")
DETECTORS = {"LMP": detector.scores, "correlation": lambda magnitudes: magnitudes}


def compare_detectors(agency, copy, marked, strengths):
    home = agency.vault._home
    (target,) = load_targets(home.key(), home.ledger())
    _, (bits,) = target.draws("rdwt", copy.copy)
    for edit in UNMOVED:
        view = next(views.as_issued(Grey.of(edits.STANDARD[edit](marked))))
        aligned = reading.as_issued(view, target.template)
        for name, score in DETECTORS.items():
            found = detect(aligned, target.template, drawing_key(home.key(), "images"), score)
            agreed = found.test * bits
            strengths[edit][name].append(16 * agreed.mean() / agreed.std())


def main():
    agency, exact = Agency("rdwt-photos"), defaultdict(Counter)
    strengths = defaultdict(lambda: defaultdict(list))
    small = [agency.saved(f"{name}.png", pixels) for name, pixels in photos_of_512()]
    large = sorted((DATA / "photos" / "large").iterdir())
    for group, paths in {"512 px": small, "large": large}.items():
        psnrs = []
        for path in paths:
            copy = agency.mark(path, scheme="rdwt", message=MESSAGE)
            marked = pixels_of(copy.output)
            psnrs.append(cv2.PSNR(pixels_of(path), marked))
            for edit, apply in edits.STANDARD.items():
                message = agency.trace(f"{group}, traced", edit, copy, apply(marked)).message
                outcome = {MESSAGE: "exact", None: "none"}.get(message, "wrong")
                exact[f"{group}, the 20 edits"][outcome] += 1
                if edit in MILD:
                    exact[f"{group}, the 6 mild edits"][outcome] += 1
                if not message and (edit in MILD or group == "large"):
                    print(f"  no message from {path.name}, {edit}")
            if group == "512 px":
                compare_detectors(agency, copy, marked, strengths)
        report(f"{group}, quality", mean_psnr=np.mean(psnrs), lowest_psnr=min(psnrs))
    agency.summarise()
    for title, counts in exact.items():
        report(f"{title}, message", **counts)
    for edit, by_detector in strengths.items():
        report(
            f"median signal to noise, {edit}", **{k: np.median(v) for k, v in by_detector.items()}
        )


if __name__ == "__main__":
    describe_machine()
    main()
