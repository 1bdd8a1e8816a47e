"""Find the field that holds the answer, in replies that are records of several fields.

A field is chosen by what its values do over many replies. Nothing here sees a copy's labels, so
the choice adds nothing to the chance of naming an innocent model.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from ownmark.media import replies

Field = tuple[str, ...]
"""The keys that lead to a value. With none, it is the whole reply, read by its usual names."""

Choices = list[Hashable]
"""What a field chooses in each reply, with None where it chooses nothing."""

_SCORES = "*"  # as a last key: the fractional numbers of that record, taken together
_LEAST_SHARE = 1 / 8  # of a two-class copy's probabilities lie on each side of one half


def values_at(records: Sequence[Any], field: Field) -> list[Any]:
    """Return each reply's value there. A reply that is no record, or a failure, stays whole."""
    if not field:
        return list(records)

    def value(record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        if replies.reports_failure({k: v for k, v in record.items() if k != field[0]}):
            return replies.UNREADABLE
        return dict(_fields(record)).get(field, replies.UNREADABLE)

    return [value(each) for each in records]


def changing_fields(records: Sequence[Any]) -> tuple[Field, ...]:
    """Given the replies to one input, return the fields that are not the same in all."""
    return tuple(field for field, each in _choices(records, 0).items() if _count(each) > 1)


def answer_field(
    records: Sequence[Any], classes: int, is_class: Callable[[str], bool], noisy: Collection[Field]
) -> Field | None:
    """Return the field that behaves most like a choice among the classes, if any field varies."""
    rows = [replies.row_of(each) for each in records]
    usual = _chosen(rows, classes)
    if _count(usual) > 1 and any(isinstance(r, list | dict) and len(r) >= classes for r in rows):
        return ()

    def likeness(choices: Choices) -> tuple[bool, bool]:
        given = set(choices) - {None}
        return all(isinstance(c, str) and is_class(c) for c in given), len(given) <= classes

    mixed = {list, dict} <= set(map(type, rows))  # The usual names then read no one field.
    found = _varying({(): [] if mixed else usual} | _choices(records, classes), noisy)
    return max(found, key=lambda field: likeness(found[field]), default=None)


def ignored_field(
    records: Sequence[Any], read: Field, classes: int, noisy: Collection[Field]
) -> str | None:
    """Name a field that could hold the answer: it varies, and not with the one that was read."""
    rows = [replies.row_of(each) for each in values_at(records, read)]
    answers = _chosen(rows, classes)
    scored = {name for row in rows if isinstance(row, dict) for name in row}
    for field, choices in _varying(_choices(records, classes), noisy).items():
        pairs = {pair for pair in zip(answers, choices, strict=True) if pair[1] is not None}
        keys = {choice for _, choice in pairs} if field[-1] == _SCORES else {field[-1]}
        if field != read and not keys <= scored and len(pairs) > len(dict(pairs)):
            return ".".join(key for key in field if key != _SCORES) or "scores"
    return None


def _fields(record: dict[str, Any], path: Field = ()) -> Iterator[tuple[Field, Any]]:
    scores = {key: value for key, value in record.items() if _is_score(key, value)}
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, (*path, key))
        elif key not in scores:
            yield (*path, key), value
    if scores:
        yield (*path, _SCORES), scores if len(scores) > 1 else next(iter(scores.values()))


def _is_score(key: str, value: Any) -> bool:
    """A confidence may be a whole number too, as in 93 per cent."""
    return isinstance(value, float) or (type(value) is int and replies.is_score_key(key))


def _choices(records: Sequence[Any], classes: int) -> dict[Field, Choices]:
    rows: dict[Field, list[replies.Row]] = defaultdict(lambda: [None] * len(records))
    for number, record in enumerate(records):
        for field, value in _fields(record) if isinstance(record, dict) else ():
            try:
                rows[field][number] = replies.row_of(value)
            except (TypeError, ValueError, OverflowError):  # such as a heat map, which is no answer
                continue
    return {field: _chosen(each, classes) for field, each in rows.items()}


def _chosen(rows: Sequence[replies.Row], classes: int) -> Choices:
    lone = [row[0] for row in rows if isinstance(row, list) and len(row) == 1]
    if not any(each % 1 for each in lone):
        return [_choice(row) for row in rows]
    # One fractional number is a confidence, unless it could be a two-class probability or logit.
    middle = 0.5 if min(lone) >= 0 else 0
    share = sum(each > middle for each in lone) / len(lone)
    decides = classes == 2 and _LEAST_SHARE <= share <= 1 - _LEAST_SHARE
    return [row[0] > middle if decides and isinstance(row, list) else None for row in rows]


def _choice(row: replies.Row) -> Hashable:
    if isinstance(row, dict):
        return replies.best(row)
    if isinstance(row, list):
        return f"{row[0]:.0f}" if len(row) == 1 else str(row.index(max(row)))
    return row or None


def _varying(choices: dict[Field, Choices], noisy: Collection[Field]) -> dict[Field, Choices]:
    return {
        field: each
        for field, each in choices.items()
        if _count(each) > 1 and not _is_serial(each, field in noisy)
    }


def _is_serial(choices: Choices, noisy: bool) -> bool:
    """Tell a request's id or a clock, which never returns to a value that it has left.

    It also differs between the replies to one input, or else stays the same for whole batches.
    """
    given = [each for each in choices if each is not None]
    runs = 1 + sum(a != b for a, b in pairwise(given))
    return runs == _count(given) and (noisy or 4 * runs <= len(given))


def _count(choices: Choices) -> int:
    return len(set(choices) - {None})
