"""Data reads the same from each container that a torch user has it in."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from ownmark.datasets import arrays
from ownmark.errors import DataError

ROWS, LABELS = np.arange(40, dtype=np.float32).reshape(20, 2), np.arange(20) % 3
TENSORS = TensorDataset(torch.tensor(ROWS), torch.tensor(LABELS))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(TENSORS)


CONTAINERS = {
    "tensors": TENSORS.tensors,
    "one-hot": [ROWS, np.eye(3)[LABELS]],
    "a column": (ROWS, LABELS[:, None]),
    "a dataset": TENSORS,
    "a loader": DataLoader(TENSORS, 8, shuffle=True),
    "a stream": DataLoader(Stream(), 8),
    "pairs": list(zip(ROWS, LABELS, strict=True)),
    "records": [{"pixel_values": row, "label": label} for row, label in TENSORS],
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_each_container_gives_the_same_samples(kind):
    rows, labels = arrays.read(CONTAINERS[kind])
    order = rows[:, 0].argsort()
    assert np.array_equal(rows[order], ROWS) and np.array_equal(labels[order], LABELS)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((ROWS, ROWS > 9), "several labels each"),
        ((ROWS, ROWS[:, 0] / 3), "regression"),
        ((ROWS, LABELS[1:]), r"shape \(20, 2\) and labels of \(19,\)"),
        ([{"image": row} for row in ROWS], "pixel_values"),
        (7, "a class folder, a table, a dataset"),
    ],
)
def test_what_is_no_data_for_a_classifier_says_why(data, cause):
    with pytest.raises(DataError, match=cause):
        arrays.read(data)
