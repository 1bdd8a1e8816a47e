"""Progress reports, which stay silent unless the caller asks to see them, and cancellation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event
from typing import Protocol, TypeVar

T = TypeVar("T")


class Display(Protocol):
    def track(self, steps: Sequence[T], label: str) -> Iterator[T]: ...

    def note(self, text: str) -> None: ...


_display: ContextVar[Display | None] = ContextVar("display", default=None)
_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def track(steps: Sequence[T], label: str) -> Iterator[T]:
    display = _display.get()
    for step in display.track(steps, label) if display else steps:
        check_cancelled()
        yield step


def cancel_on(event: Event) -> None:
    """Ctrl-C reaches only the main thread. Once `event` is set, this one stops at its next step."""
    _cancelled.set(event)


def check_cancelled() -> None:
    if (event := _cancelled.get()) and event.is_set():
        raise KeyboardInterrupt


def note(text: str) -> None:
    if display := _display.get():
        display.note(text)
