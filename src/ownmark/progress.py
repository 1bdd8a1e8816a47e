"""Progress reports, which stay silent unless the caller asks to see them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar

T = TypeVar("T")


class Display(Protocol):
    def track(self, steps: Sequence[T], label: str) -> Iterator[T]: ...

    def note(self, text: str) -> None: ...


_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def track(steps: Sequence[T], label: str) -> Iterator[T]:
    display = _display.get()
    return display.track(steps, label) if display else iter(steps)


def note(text: str) -> None:
    if display := _display.get():
        display.note(text)
