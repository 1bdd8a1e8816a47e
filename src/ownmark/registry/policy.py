"""policy.toml: what the gate guards, what is marked on upload, and what the server may touch."""

import json
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from ownmark.errors import PolicyError, cause

FILE = "policy.toml"
_MAX_BYTES = 1 << 20
_STAGES = ("none", "staging", "production", "archived")


class _Table(BaseModel, frozen=True, extra="forbid", strict=True):
    pass


class GateRules(_Table, frozen=True):
    aliases: list[str] = ["champion", "production"]
    stages: list[str] = ["Production"]
    require_mark: list[str] = []
    allow_unchecked: list[str] = []
    wait: float = Field(default=20, ge=0, le=90)  # seconds. An MLflow client gives up after 120

    @field_validator("stages")
    @classmethod
    def _known(cls, stages: list[str]) -> list[str]:
        if unknown := [each for each in stages if each.lower() not in _STAGES]:
            raise ValueError(f"MLflow has no stage {unknown[0]}")
        return stages

    def guards_alias(self, alias: str) -> bool:
        return alias.strip().casefold() in map(str.casefold, self.aliases)

    def guards_stage(self, stage: str) -> bool:
        return stage.strip().casefold() in map(str.casefold, self.stages)


class Marking(_Table, frozen=True):
    model: str
    data: str
    target: str | None = None
    to: list[str] = Field(min_length=1)
    scheme: Literal["trigger", "wm-class"] = "trigger"
    max_drop: float = Field(default=2, ge=0, le=100)


class Policy(_Table, frozen=True):
    trust: list[str] = []
    hosts: list[str] = []
    gate: GateRules = GateRules()
    mark: list[Marking] = []

    @model_validator(mode="after")
    def _marks_only_the_trusted(self) -> Self:
        if stray := [each.model for each in self.mark if not self.trusts(each.model)]:
            raise ValueError(
                f"marking {stray[0]} runs its code beside the key. If only your own people can "
                f"upload it, add this first line: trust = [{json.dumps(stray[0])}]"
            )
        return self

    @classmethod
    def of(cls, home: Path) -> Self:
        """The defaults, where there is no file. It is read anew for each decision."""
        path = home / FILE
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
            if len(content) > _MAX_BYTES:
                raise PolicyError(f"{path} is past the limit of 1 MiB.")
            return cls.model_validate(tomllib.loads(content.decode("utf-8-sig")))
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise PolicyError(f"{path} is mistyped: {_explained(error.errors()[0])}.") from error
        except (OSError, ValueError, RecursionError) as error:
            raise PolicyError(f"{path} cannot be read as UTF-8 TOML: {cause(error)}.") from error

    def trusts(self, name: str) -> bool:
        return matches(name, self.trust)

    def marking_of(self, name: str) -> Marking | None:
        return next((each for each in self.mark if each.model == name), None)

    def check_host(self, url: str) -> None:
        import httpx

        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise PolicyError("That is not a valid URL.") from error
        port = address.port or (443 if address.scheme == "https" else 80)
        host = f"[{address.host}]" if ":" in address.host else address.host
        if not {host, f"{host}:{port}"} & {each.lower() for each in self.hosts}:
            line = f"hosts = [{json.dumps(f'{host}:{port}')}]"
            raise PolicyError(f"The policy does not list that host. To allow it, add: {line}")


def matches(name: str, patterns: Iterable[str]) -> bool:
    """A name itself, or a pattern with * and ?."""
    return any(name == each or fnmatchcase(name, each.replace("[", "[[]")) for each in patterns)


def _explained(fault: Any) -> str:
    *tables, key = fault["loc"] or ("",)
    place = ".".join(str(each) for each in fault["loc"] if isinstance(each, str))
    if fault["type"] == "extra_forbidden":
        if tables and key in Policy.model_fields:
            return f"{key} belongs at the top, before any [table]"
        known = [*Policy.model_fields, *GateRules.model_fields, *Marking.model_fields]
        near = get_close_matches(key, known, 1)
        hint = f" (did you mean {near[0]}?)" if near and near[0] != key else " there"
        return f"there is no setting {place}{hint}"
    message = str(fault["msg"]).removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
