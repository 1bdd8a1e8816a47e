"""Turn scores that come with their classes' names into plain columns, or into labels."""

from collections.abc import Sequence

import numpy as np

from ownmark.media.classifier import Answers
from ownmark.media.replies import UNREADABLE
from ownmark.schemes.trigger.votes import Teller


def columns_for(probe: Answers, classes: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names to read as columns, or none where a reply lists only its best classes."""
    scores = {name: score for name, score in probe[0].tolist() if name != UNREADABLE}
    teller = Teller(classes)
    ours = {teller.class_of(name): name for name in scores}
    if all(number in ours for number in range(len(classes))):
        return tuple(ours[number] for number in range(len(classes)))
    values = np.array(list(scores.values()))
    ranked = bool((np.diff(values) <= 0).all())
    complete = len(scores) == len(classes) and abs(values.sum() - 1) < 0.01
    return tuple(scores) if len(scores) >= len(classes) and (complete or not ranked) else ()


def as_columns(answers: Answers, columns: Sequence[str]) -> Answers:
    """A class that a reply leaves out is below all others. One that lists none of them is NaN."""
    table = np.array(
        [[row.get(name, -np.inf) for name in columns] for row in map(dict, answers.tolist())]
    )
    return np.where(np.isneginf(table).all(1, keepdims=True), np.nan, table)


def as_labels(answers: Answers, classes: int) -> Answers:
    """Return each reply's best class. With two classes, a lone low score speaks for the other."""
    best = answers[np.arange(len(answers)), answers["score"].argmax(1)]
    lone = classes == 2 and answers.shape[1] == 1
    return np.array(
        [
            UNREADABLE if not score > -np.inf else f"not {name}" if lone and score < 0.5 else name
            for name, score in best.tolist()
        ]
    )
