"""What the HTTP API takes and gives. Its OpenAPI description is made from these."""

from typing import Annotated, Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, Field, SecretStr

Name = Annotated[str, Field(max_length=200)]
Scheme = Literal["trigger", "wm-class", "ring", "rdwt", "font"]


class _Source(BaseModel, extra="forbid"):
    file: UploadFile | None = Field(default=None, description="An upload. Give this or `uri`.")
    uri: str | None = Field(default=None, max_length=2000, description="Such as models:/cxr/1.")
    name: Name | None = None
    scheme: Scheme | None = None
    password: SecretStr | None = Field(
        default=None, description="Of an encrypted PDF. It is not kept."
    )


class VerifyForm(_Source):
    """`uri` may also be an endpoint on a host that the policy lists."""

    alpha: float = Field(default=1e-9, gt=0, lt=1)
    original: UploadFile | None = Field(default=None, description="The unmarked image.")
    blind: bool = False
    evidence: bool = Field(
        default=False, description="On a match, write a bundle. It discloses patterns."
    )


class MarkForm(_Source):
    """A model is marked only from the registry, under a name that the policy trusts."""

    to: list[Name] = Field(default=["public"], min_length=1, max_length=900)
    to_list: str | None = Field(
        default=None, description="In place of `to`: a pasted list, read as a file of recipients."
    )
    from_copy: bool = Field(default=False, description="Mark a copy on purpose. It is recorded.")
    message: str | None = Field(default=None, max_length=100)
    data: UploadFile | None = Field(
        default=None, description="A zip of class folders. Default: the policy's."
    )


class Progress(BaseModel):
    label: str = ""
    done: int = 0
    total: int = 0


class Job(BaseModel):
    id: str
    kind: Literal["mark", "verify"]
    state: Literal["queued", "running", "done", "failed"] = "queued"
    progress: Progress = Progress()
    notes: list[str] = []
    results: list[dict[str, Any]] = Field(default=[], description="The lines that --json prints.")
    headline: str | None = None
    files: list[str] = Field(default=[], description="To download from /jobs/{id}/files/{name}.")
    reason: str | None = Field(default=None, description="Why it failed.")


class FindingRow(BaseModel):
    run_id: str
    time: int = Field(description="Milliseconds since 1970.")
    suspect: str
    verdict: str
    recipient: str
    name: str
    log10_p: float | None
    mlflow: str
    evidence: bool


class VersionRow(BaseModel):
    name: str
    version: str
    time: int
    aliases: list[str]
    stage: str
    state: Literal["pass", "refused", "unproven"]
    reason: str
    verdict: str | None
    run_id: str | None
    marked: str | None
    mlflow: str


class Status(BaseModel):
    owner: str | None = Field(description="The key's fingerprint, once there is one.")
    mlflow: str


class Problem(BaseModel):
    detail: str
