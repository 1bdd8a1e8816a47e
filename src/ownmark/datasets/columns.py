"""Work out which of a table's columns and rows a model takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ownmark import progress
from ownmark.datasets.stated import (
    listed,
)
from ownmark.errors import DataError, InputRejectedError
from ownmark.media.classifier import Classifier
from ownmark.media.inputs import (
    TableSpec,
    is_frame,
    rows_of,
)


def fitted(
    model: Classifier | None, inputs: Any
) -> tuple[TableSpec, NDArray[Any], NDArray[np.bool_]]:
    """The columns, every row, and which rows are usable."""
    spec, rows = _described(model, inputs)
    usable = _usable(model, spec, rows)
    if model:
        _check_text(model, spec, rows[usable])
    return spec, rows, usable


def _described(model: Classifier | None, inputs: Any) -> tuple[TableSpec, NDArray[Any]]:
    import pandas

    wanted = model and model.columns
    frame = pandas.DataFrame(inputs).rename(columns=str)
    if model and wanted and is_frame(inputs):
        spelt = {name.casefold(): name for name in wanted if name not in frame}
        frame = frame.rename(columns=lambda n: n if n in wanted else spelt.get(n.casefold(), n))
        if missing := [name for name in wanted if name not in frame]:
            raise DataError(f"The table lacks {listed(missing)}, which {model.name} takes.")
        frame = frame[list(wanted)]
    if model and model.shape and model.shape[-1] not in (None, frame.shape[1]):
        raise DataError(
            f"{model.name} takes {model.shape[-1]} columns, and the table has {frame.shape[1]} "
            f"beside its labels: {listed(list(frame))}."
        )
    rows = rows_of(frame.set_axis(wanted or range(frame.shape[1]), axis=1))
    names = rows.dtype.names or ()
    spec = TableSpec(
        layout="frame" if wanted else "matrix",
        columns=tuple((name, rows.dtype[name].str) for name in names),
        categorical=tuple(
            n for n, kind in zip(names, frame.dtypes, strict=True) if kind == "category"
        ),
    )
    if not (wanted or spec.numeric):
        column, held = next(p for p in zip(frame, spec.holds, strict=True) if p[1] != "numbers")
        raise DataError(f"The model takes numbers, and the table has {held} in {column!r}.")
    return spec, rows


def _usable(model: Classifier | None, spec: TableSpec, rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Every row if the model copes with empty cells, and otherwise the full ones."""
    cells = (rows[name] for name, _ in spec.columns)
    full = np.all(
        [each != "" if each.dtype.kind == "U" else np.isfinite(each) for each in cells], 0
    )
    try:
        if full.all() or (
            model and np.isfinite(model.answer(spec.encode(rows[~full]), 4096)).all()
        ):
            return np.ones(len(rows), bool)
    except InputRejectedError:
        pass
    if not full.any():
        raise DataError("Each row of the table has an empty cell, which the model does not take.")
    progress.note(
        f"Left out {(~full).sum():,} rows with empty cells, which the model does not take."
    )
    return np.asarray(full)


def _check_text(model: Classifier, spec: TableSpec, rows: NDArray[Any]) -> None:
    """One mistyped cell turns a column of numbers into text."""
    import pandas

    for name in (name for name, kind in spec.columns if np.dtype(kind).kind == "U"):
        odd = pandas.isna(pandas.to_numeric(rows[name], errors="coerce")) & (rows[name] != "")
        if 0 < odd.mean() < 0.5:
            try:
                model.answer(spec.encode(rows[odd][:1]))
            except InputRejectedError as error:
                raise DataError(
                    f"The column {name!r} holds {str(rows[name][odd][0])[:40]!r} among its "
                    f"numbers, which {model.name} does not take."
                ) from error
