"""The field that holds a model's answer is found by its values, whatever its name."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from nets import named
from test_model_answers import check_read, examined

from ownmark.media.classifier import softmax
from ownmark.verifiers.models import pairings

SERIAL = count()


def kind(chances):
    return f"kind {chances.argmax()}"


REPLIES = {
    "status": lambda p: {"status": kind(p), "confidence": p.max()},
    "status, in its own words": lambda p: {"status": f"J{p.argmax()}", "confidence": p.max()},
    "a number named as an id": lambda p: {"species_id": p.argmax(), "confidence": p.max()},
    "id and score": lambda p: {"id": p.argmax(), "score": p.max()},
    "a count of classes": lambda p: {"num_classes": len(p), "label": kind(p)},
    "a fixed label": lambda p: {"label": "kind 0", "message": kind(p)},
    "nested": lambda p: {"ok": True, "data": {"code": kind(p), "confidence": p.max()}},
    "alone in a list": lambda p: [{"status": kind(p), "confidence": p.max()}],
    "with a request id": lambda p: {"id": next(SERIAL), "status": kind(p), "score": p.max()},
    "name and number": lambda p: {"id": p.argmax(), "message": kind(p), "score": p.max()},
    "a number and each score": lambda p: {
        "predict": p.argmax(),
        **{f"p{n}": s for n, s in enumerate(p)},
    },
    "names with values": lambda p: [{"name": f"kind {n}", "value": s} for n, s in enumerate(p)],
    "scores as text": lambda p: [{"label": n, "score": f"{s:.3f}"} for n, s in enumerate(p)],
    "a confidence, then a number": lambda p: [p.max(), p.argmax()],
    "a percentage, then a number": lambda p: [round(100 * p.max()), p.argmax()],
    "losses": lambda p: (-np.log(p)).tolist(),
    "distances by class": lambda p: {f"kind {n}": 9 - s for n, s in enumerate(p)},
    "distances and a spare output": lambda p: [0.0, *(9 - p)],
}


@pytest.mark.parametrize(("classes", "remote"), [(2, False), (2, True), (4, False), (4, True)])
@pytest.mark.parametrize("reply", REPLIES)
def test_the_answer_is_found_in_any_field(reply, classes, remote):
    check_read(classes, lambda logits: [REPLIES[reply](each) for each in softmax(logits)], remote)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_answer_is_found_in_any_column_or_output(classes):
    def columns(logits):
        return {"confidence": 100 * softmax(logits).max(1), "status": logits.argmax(1)}

    check_read(classes, columns)
    check_read(classes, lambda logits: pd.DataFrame(columns(logits)))
    check_read(classes, lambda logits: tuple(columns(logits).values()))


def test_a_probability_is_read_beside_a_label_that_never_changes():
    check_read(2, lambda logits: [{"label": "kind 1", "score": p[1]} for p in softmax(logits)])


def test_the_lowest_of_many_scores_may_win():
    check_read(40, lambda logits: -logits)


def test_replies_with_a_varying_field_that_was_not_read_are_never_cleared():
    def form(logits):
        return [{"label": int(z[0] * 1000 % 2), "status": f"J{z.argmax()}"} for z in logits]

    finding = examined(2, form)
    assert finding.verdict == "inconclusive" and "'status'" in finding.reason


def test_a_field_that_begins_to_vary_late_is_read():
    def late():
        seen = count()
        return lambda logits: [
            {"status": kind(p) if next(seen) > 20 else "kind 0", "confidence": p.max()}
            for p in softmax(logits)
        ]

    assert named(examined(2, late(), remote=True)) == ["bob"]


@pytest.mark.parametrize("outputs", [3, 8])
def test_letting_the_lowest_score_win_is_counted_in_the_bound(outputs):
    random = np.random.default_rng(0)
    labels, given = random.integers(3, size=(2000, 64)), random.normal(size=(64, outputs))
    paired = pairings.of_scores(given, given[:, :3].argmax(1), labels, 3, 256)
    bounds = np.min([each.bounds(3, 64) for each in paired], 0) + np.log10(pairings.PAIRINGS)
    assert (bounds <= -2).mean() <= 0.01
