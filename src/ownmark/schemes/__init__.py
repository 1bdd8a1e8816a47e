"""Embedding and reading, one folder per scheme, with no MLflow and no command line."""

from ownmark.errors import UsageError

SCHEMES = {"trigger": "model", "wm-class": "model"}
"""Each scheme, and the kind of asset that it marks. The first of a kind is its default."""


def check_scheme(scheme: str | None) -> None:
    if scheme is not None and scheme not in SCHEMES:
        raise UsageError(f"There is no scheme {scheme!r}. Choose from {', '.join(SCHEMES)}.")
