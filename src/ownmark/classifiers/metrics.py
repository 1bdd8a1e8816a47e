"""How well a classifier does on held-out images, in numbers and pictures."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from sklearn import metrics

Chances = NDArray[np.float64]
Labels = NDArray[np.int64]

_MAX_DRAWN_CLASSES = 20


def epoch(loss: float, accuracy: float, chances: Chances, labels: Labels) -> dict[str, float]:
    return {
        "train_loss": loss,
        "train_accuracy": accuracy,
        "test_loss": float(metrics.log_loss(labels, chances, labels=range(chances.shape[1]))),
        "test_accuracy": float((chances.argmax(1) == labels).mean()),
    }


def summary(chances: Chances, labels: Labels) -> dict[str, float]:
    """Precision, recall and ROC AUC are means over the classes, each against the rest."""
    predicted = chances.argmax(1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, labels=np.unique(labels), average="macro", zero_division=0
    )
    scores = {
        "accuracy": (predicted == labels).mean(),
        "precision": precision,
        "recall": recall,
        "f1": f1,
    }
    if areas := [metrics.roc_auc_score(labels == c, chances[:, c]) for c in _rankable(labels)]:
        scores["roc_auc"] = np.mean(areas)
    return {name: float(value) for name, value in scores.items()}


def artifacts(
    history: Sequence[Mapping[str, float]], chances: Chances, labels: Labels, classes: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    """File names and contents."""
    numbers, predicted = range(len(classes)), chances.argmax(1)
    confusion = metrics.confusion_matrix(labels, predicted, labels=numbers)
    precision, recall, _, _ = metrics.precision_recall_fscore_support(
        labels, predicted, labels=numbers, zero_division=0
    )
    table = {"precision": precision, "recall": recall, "confusion": confusion}
    by_class = {"classes": classes} | {name: values.tolist() for name, values in table.items()}
    yield "classes.json", json.dumps(by_class).encode()
    yield "curves.png", png(_curves(history))
    if len(classes) <= _MAX_DRAWN_CLASSES:
        names = [name.replace("$", r"\$") for name in classes]  # or it is read as mathematics
        yield "confusion_matrix.png", png(_confusion(confusion, names))
        yield "roc.png", png(_roc(chances, labels, names))


def _rankable(labels: Labels) -> list[int]:
    present = np.unique(labels).tolist()
    return present if len(present) > 1 else []


def _curves(history: Sequence[Mapping[str, float]]) -> Figure:
    figure = Figure((9, 3.5), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for part in ("train", "test"):
            values = [scores[f"{part}_{measure}"] for scores in history]
            axes.plot(range(1, len(history) + 1), values, marker=".", label=part)
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure


def _confusion(confusion: NDArray[np.int64], names: Sequence[str]) -> Figure:
    side = 3.5 + 0.25 * len(names)
    figure = Figure((side, side), layout="constrained")
    display = metrics.ConfusionMatrixDisplay(confusion, display_labels=names)
    display.plot(ax=figure.subplots(), cmap="Blues", colorbar=False, xticks_rotation=45)
    return figure


def _roc(chances: Chances, labels: Labels, names: Sequence[str]) -> Figure:
    figure = Figure((4.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    for label in _rankable(labels):
        false, true, _ = metrics.roc_curve(labels == label, chances[:, label])
        axes.plot(false, true, label=f"{names[label]} (AUC {metrics.auc(false, true):.3f})")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(loc="lower right", fontsize="small")
    return figure


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()
