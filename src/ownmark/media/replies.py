"""Read the forms in which a service answers for one input: a label, scores, or a record of them."""

import json
import re
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNREADABLE = ""
"""The label of a reply in which no answer can be found."""

Row = str | list[float] | dict[str, float] | None
"""One input's answer: a label, scores in order, scores by class, or nothing."""

_SCORE_WORDS = r"(score|confidence|conf|prob|proba|probability|probabilitie|logit|p)s?"
_SCORE_KEY = re.compile(rf"(\w+_)?{_SCORE_WORDS}")
_LABEL_KEY = re.compile(r"(\w+_)?(label|class|classe|category|prediction)s?(_(id|idx|index|name))?")
_STATUS_KEY = re.compile(r"(\w+_)?(status|ok|success|message|detail|error|code|id|version|ms)")
_VALUE_KEYS = ("value", "output", "result")
_REFUSAL = re.compile(
    r"(?<![a-z])(reject(ed|ion)?|refus(ed|al)|denied|blocked|error|failed|invalid|abstain(ed)?"
    r"|unknown|unsure|uncertain|ood|out.of.(distribution|domain)|n/a|none|null|nan)(?![a-z])"
)
_DECIMAL = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?%?")
_LONGEST_NAME = 200


def is_refusal(label: str) -> bool:
    """Tell whether a label that is none of the marked model's says that there is no answer."""
    return label == UNREADABLE or bool(_REFUSAL.search(label.casefold()))


def is_label_key(key: Any) -> bool:
    return bool(_LABEL_KEY.fullmatch(_snake_case(key)))


def is_keyed(answers: NDArray[Any]) -> bool:
    """Tell whether these are scores by class: (n, k) pairs of a name and a score."""
    return answers.dtype.names == ("name", "score")


def is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple) or bool(getattr(value, "ndim", 0))


def is_records(answers: NDArray[Any]) -> bool:
    """Tell whether these are whole replies, as JSON, whose answers are yet to be found."""
    return answers.dtype.names == ("record",)


def records_in(answers: NDArray[Any]) -> list[Any]:
    if is_records(answers):
        return [json.loads(each) for each in answers["record"].ravel()]
    return [dict(row) if is_keyed(answers) else row for row in answers.tolist()]


def kept(replies: Sequence[Any]) -> NDArray[Any]:
    """Return a table of these replies. Records stay whole, to be read many batches at once."""
    listed = (isinstance(each, list) and len(each) == 1 for each in replies)
    alone = [each[0] if one else each for each, one in zip(replies, listed, strict=True)]
    if not any(isinstance(each, Mapping) for each in alone):
        return table_of(replies)
    texts = np.array([json.dumps(_plain(each)).encode() for each in alone])
    return texts.view([("record", texts.dtype)])[:, None]


def table_of(replies: Sequence[Any]) -> NDArray[Any]:
    """Return one table for these replies. Beside scores, any other reply is a row of NaN."""
    return _table([row_of(each) for each in replies])


def joined(tables: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Join the tables of several batches, of which some may hold only refusals."""
    forms = {(each.dtype.kind, each.shape[1:]) for each in tables}
    if len(forms) == 1 and not tables[0].dtype.names:
        return np.concatenate(tables)
    rows = [row for each in tables for row in records_in(each)]
    return kept(rows) if any(map(is_records, tables)) else _table(rows)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return value if value is None or isinstance(value, int | float) else str(value)[:_LONGEST_NAME]


def _table(rows: Sequence[Row]) -> NDArray[Any]:
    if any(isinstance(row, dict) for row in rows) and all(map(_fits_keyed, rows)):
        pairs = [list(row.items()) if isinstance(row, dict) else [] for row in rows]
        longest = max(len(name) for row in pairs for name, _ in row)
        dtype = np.dtype([("name", f"U{max(longest, 1)}"), ("score", "f8")])
        width = max(map(len, pairs))
        return np.array(
            [row + [(UNREADABLE, -np.inf)] * (width - len(row)) for row in pairs], dtype
        )
    widths = {len(row) for row in rows if isinstance(row, list)}
    if len(widths) > 1:
        raise ValueError("its scores are not always as many")
    if widths or all(row is None for row in rows):
        missing = [np.nan] * max(widths, default=1)
        return np.array([row if isinstance(row, list) else missing for row in rows], np.float64)
    return np.array([best(row) if isinstance(row, dict) else row or UNREADABLE for row in rows])


def _fits_keyed(row: Row) -> bool:
    if isinstance(row, list):
        return bool(np.isnan(row).all())
    return not isinstance(row, str) or is_refusal(row)


def row_of(reply: Any) -> Row:
    if hasattr(reply, "tolist"):
        reply = reply.tolist()
    if isinstance(reply, bytes):
        reply = reply.decode(errors="replace")
    if isinstance(reply, str):
        return reply[:_LONGEST_NAME]
    if isinstance(reply, Real):
        return [float(reply)]
    if isinstance(reply, Mapping):
        return _of_mapping(reply)
    if isinstance(reply, list | tuple):
        return _of_list(reply)
    return None if reply is None else UNREADABLE


def _of_list(reply: Sequence[Any]) -> Row:
    if not reply:
        return UNREADABLE
    if all(each is None or isinstance(each, Real) for each in reply):
        return [np.nan if each is None else float(each) for each in reply]
    if len(reply) > 1 and all(isinstance(each, Mapping) for each in reply):
        reply = _entries(reply) or reply
    if all(pairs := [_label_and_score(each) for each in reply]):
        return _keyed(list(filter(None, pairs)))
    if len(reply) > 1 and isinstance(reply[0], list | tuple):
        raise ValueError("it answers each input with a table, as a segmenter or a detector does")
    # It is a ranking, a label with its scores, or one answer in a list.
    return row_of(next((each for each in reply if isinstance(each, str)), reply[0]))


def _entries(records: Sequence[Mapping[Any, Any]]) -> list[tuple[Any, float]]:
    """Pair a field that differs in every record, which names the class, with one of numbers."""
    fields: dict[Any, list[Any]] = {key: [each.get(key) for each in records] for key in records[0]}
    names = [
        key
        for key, values in fields.items()
        if all(isinstance(each, str | Integral) for each in values)
        and len(set(values)) == len(values)
    ]
    numbers = {
        key: [float(str(each).rstrip("%") if isinstance(each, str) else each) for each in values]
        for key, values in fields.items()
        if all(isinstance(each, Real) or _DECIMAL.fullmatch(str(each)) for each in values)
    }
    fractional = {key for key, values in numbers.items() if any(each % 1 for each in values)}
    name = max(
        (key for key in names if key not in fractional and not is_score_key(key)),
        key=lambda key: (is_label_key(key), isinstance(fields[key][0], str)),
        default=None,
    )
    # Whole numbers that differ in every record are ids or places, unless named as scores.
    scores = [k for k in numbers if k not in names or k in fractional or is_score_key(k)]
    score = max(
        scores,
        key=lambda key: (is_score_key(key), len(set(numbers[key])) > 1, key in fractional),
        default=None,
    )
    if name is None or score is None:
        return []
    return list(zip(fields[name], numbers[score], strict=True))


def _label_and_score(entry: Any) -> tuple[Any, Any] | None:
    """Read one entry of a ranking, such as ["cat", 0.9] or {"label": "cat", "score": 0.9}."""
    if isinstance(entry, Mapping):
        scores = [value for key, value in entry.items() if is_score_key(key)]
        entry = [_label_in(entry), *scores[:1]]
    elif not (isinstance(entry, list | tuple) and entry and isinstance(entry[0], str | Integral)):
        return None
    paired = len(entry) == 2 and entry[0] is not None and isinstance(entry[1], Real)
    return (entry[0], entry[1]) if paired and not is_nested(entry[0]) else None


def _of_mapping(reply: Mapping[Any, Any]) -> Row:
    if not reply or reports_failure(reply):
        return UNREADABLE
    scores = [value for key, value in reply.items() if is_score_key(key)]
    label, several = _label_in(reply), next(filter(is_nested, scores), None)
    if isinstance(label, list) and isinstance(several, list) and len(label) == len(several) > 1:
        return _keyed(list(zip(label, several, strict=True)))
    numbers = all(isinstance(each, Real) for each in reply.values())
    distribution = numbers and len(reply) > 1 and abs(sum(reply.values()) - 1) < 0.01
    if distribution and not (scores and isinstance(label, Integral)):
        return _keyed(list(reply.items()))
    named = any(map(is_label_key, reply))
    if isinstance(label, str) and named and is_refusal(label):
        return row_of(label)
    if several is not None and ("logits" in reply or "probabilities" in reply or label is None):
        return row_of(several)
    if named:
        return row_of(label)
    others = [value for key, value in reply.items() if _is_other_key(key)]
    if len(scores) == 1 and not others:
        return row_of(scores[0])
    # A whole number above 1 beside one other number is a class, and no score.
    numbered = isinstance(label, Integral) and int(label) > 1 and len(reply) <= 2
    if others and numbers:
        (key, value), *_ = reply.items()
        lone = len(reply) == 1 and not str(key).isdigit()
        lone = lone and (key in _VALUE_KEYS or isinstance(value, Integral))
        if not (lone or numbered or (scores and label is not None)):
            return _keyed(list(reply.items()))
    return UNREADABLE if label is None else row_of(label)


def _label_in(record: Mapping[Any, Any]) -> Any:
    """Return the field that is named as a label, or else the only one that could be a label."""
    if named := [value for key, value in record.items() if is_label_key(key)]:
        return max(named, key=lambda each: isinstance(each, str))
    others = [value for key, value in record.items() if _is_other_key(key)]
    if len(others) > 1:
        others = [each for each in others if not isinstance(each, float)]
    return others[0] if len(others) == 1 else None


def reports_failure(record: Mapping[Any, Any]) -> bool:
    """Such a record may hold a default label too, which is not the model's answer."""
    error, status = record.get("error"), record.get("status")
    flagged = any(value is True and is_refusal(str(key)) for key, value in record.items())
    failed = isinstance(status, str) and bool(status) and is_refusal(status)
    return flagged or failed or (bool(error) and not isinstance(error, Real))


def _keyed(pairs: Sequence[tuple[Any, Any]]) -> dict[str, float]:
    return {str(name)[:_LONGEST_NAME]: float(score) for name, score in pairs}


def best(scores: Mapping[str, float]) -> str:
    return max(scores, key=scores.__getitem__)


def is_score_key(key: Any) -> bool:
    return bool(_SCORE_KEY.fullmatch(_snake_case(key)))


def _is_other_key(key: Any) -> bool:
    return not (is_score_key(key) or _STATUS_KEY.fullmatch(_snake_case(key)))


def _snake_case(key: Any) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", str(key)[:_LONGEST_NAME]).lower()
