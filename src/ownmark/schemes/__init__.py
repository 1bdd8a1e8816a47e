"""Embedding and reading, one folder per scheme, with no MLflow and no command line."""

from typing import Literal, NamedTuple

from ownmark.errors import UsageError

Kind = Literal["model", "image", "document"]


class Scheme(NamedTuple):
    kind: Kind
    format: int  # the version that is written, and the newest that can be read
    patterns: str  # the scheme whose patterns it uses
    message: bool = False  # whether it carries one


SCHEMES = {
    "trigger": Scheme("model", 1, "trigger"),
    "wm-class": Scheme("model", 1, "trigger"),
    "ring": Scheme("image", 1, "ring"),
    "rdwt": Scheme("image", 1, "ring", message=True),
    "font": Scheme("document", 1, "font"),
}
"""The first of a kind is its default."""


def check_scheme(scheme: str | None) -> None:
    if scheme is not None and scheme not in SCHEMES:
        raise UsageError(f"There is no scheme {scheme!r}. Choose from {', '.join(SCHEMES)}.")


def schemes_of(kind: Kind) -> list[str]:
    return [name for name, each in SCHEMES.items() if each.kind == kind]


def scheme_for(kind: Kind, scheme: str | None) -> str:
    fitting = schemes_of(kind)
    if scheme not in (None, *fitting):
        raise UsageError(f"--scheme {scheme} is not for {kind}s. Choose from {', '.join(fitting)}.")
    return scheme or fitting[0]
