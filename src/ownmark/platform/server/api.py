"""The HTTP API and the page, under /ownmark."""

import asyncio
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, FastAPI, Form, HTTPException, Query, Request, UploadFile
from fastapi import Path as InPath
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from ownmark.errors import OwnmarkError, StoreError
from ownmark.media import urls
from ownmark.platform import recipients
from ownmark.platform.home import Home
from ownmark.platform.server import guards
from ownmark.platform.server.forms import (
    FindingRow,
    Job,
    MarkForm,
    Problem,
    Status,
    VerifyForm,
    VersionRow,
)
from ownmark.platform.server.jobs import BusyError, Entry, Jobs
from ownmark.platform.server.records import Records
from ownmark.platform.server.runner import ARCHIVE, COPIES, INPUTS
from ownmark.registry import folders, models
from ownmark.registry.gate import Decision

T = TypeVar("T")

Id = Annotated[str, InPath(pattern="^[0-9a-f]{32}$")]
Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the job to end.")]
Search = Annotated[str, Query(max_length=200, description="Words that each row must hold.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Exact = Annotated[str | None, Query(max_length=200)]

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": meaning}
    for status, meaning in {
        400: "The body cannot be parsed.",
        401: "The token is missing or wrong.",
        404: "There is no such thing.",
        413: "The upload is too large.",
        422: "The request cannot be met, for the reason given.",
        429: "Too many jobs are waiting.",
        503: "MLflow cannot be reached.",
    }.items()
}
_STARTED: dict[int | str, dict[str, Any]] = {202: {"model": Job, "description": "It is not done."}}
_ANY_FILE: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}


def create(home: Home, jobs: Jobs, token: str) -> FastAPI:
    app = FastAPI(title="Ownmark", version=version("ownmark"), docs_url=None, redoc_url=None)
    bearer = Depends(HTTPBearer(auto_error=False))  # for the description. The guard checks it
    checks = [bearer, Depends(_refuse_unread_input)]
    for router in (_job_routes(jobs), _record_routes(home)):
        app.include_router(router, prefix="/api", dependencies=checks, responses=_PROBLEMS)
    app.add_middleware(guards.Guard, token=token)

    @app.post("/hook", include_in_schema=False)
    async def hook(request: Request) -> Response:
        """Its body is never believed. It only wakes the worker."""
        if not guards.hook_is_signed(
            guards.hook_secret(token), request.headers, await request.body()
        ):
            raise HTTPException(401, "The webhook's signature does not hold, or is stale.")
        (home.path / folders.WAKE_FILE).touch()
        return Response(status_code=204)

    page = Path(__file__).with_name("page")
    app.mount("/page", StaticFiles(directory=page))
    app.get("/", include_in_schema=False)(lambda: FileResponse(page / "index.html"))

    @app.exception_handler(OwnmarkError)
    def refused(_: Request, error: OwnmarkError) -> Response:
        return _problem(503 if isinstance(error, StoreError) else 422, str(error))

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> Response:
        """Without the input, which may be a password."""
        first = error.errors()[0]
        return _problem(422, f"{first['loc'][-1]}: {first['msg']}.")

    return app


def _job_routes(jobs: Jobs) -> APIRouter:
    router = APIRouter(tags=["jobs"])

    async def answer(entry: Entry, wait: float, response: Response) -> Job:
        with suppress(TimeoutError):
            await asyncio.wait_for(entry.finished.wait(), wait)
        response.status_code = 200 if entry.ended else 202
        return entry.job

    async def submit(kind: str, form: MarkForm | VerifyForm, extra: str, **options: Any) -> Entry:
        if (form.file is None) == (not form.uri):
            raise HTTPException(422, "Give either a file or a uri.")
        remote = kind == "verify" and urls.is_endpoint(form.uri or "")
        if form.uri and not (remote or form.uri.startswith(models.PREFIX)):
            raise HTTPException(422, "uri is not a registry URI, such as models:/NAME/1.")
        try:
            entry = jobs.new(kind)
        except BusyError:
            raise HTTPException(429, "Too many jobs are waiting.", {"Retry-After": "5"}) from None
        source = await run_in_threadpool(_keep, form.file, entry.folder, "")
        options[extra] = await run_in_threadpool(_keep, getattr(form, extra), entry.folder, INPUTS)
        password = form.password.get_secret_value() if form.password else None
        stated = {"source": source or form.uri, "name": form.name or None, "scheme": form.scheme}
        jobs.submit(entry, stated | {"password": password} | options)
        return entry

    @router.post("/verify", responses=_STARTED)
    async def verify(
        form: Annotated[VerifyForm, Form(media_type="multipart/form-data")],
        response: Response,
        wait: Wait = 0,
    ) -> Job:
        """Find out whose copy a suspect derives from."""
        options = {"alpha": form.alpha, "blind": form.blind, "evidence": form.evidence}
        return await answer(await submit("verify", form, "original", **options), wait, response)

    @router.post("/mark", responses=_STARTED)
    async def mark(
        form: Annotated[MarkForm, Form(media_type="multipart/form-data")],
        request: Request,
        response: Response,
        wait: Wait = 0,
    ) -> Job:
        """Make a traceable copy for each recipient."""
        to = [recipients.one_recipient(each) for each in form.to]
        if any(each.startswith("@") for each in to):  # elsewhere, a file to read
            raise HTTPException(422, "A recipient's name cannot start with @.")
        given = await request.form()
        if "to_list" in given and ("to" in given or not form.to_list):
            raise HTTPException(422, "Give the recipients either in `to` or in `to_list`.")
        lines = [" ".join(line.split()) for line in (form.to_list or "").splitlines()]
        if twice := _repeated(filter(None, lines) if lines else to):
            raise HTTPException(
                422,
                f"{twice} is listed twice. Two people need two names, or their copies cannot be "
                "told apart. Add something to one of them, or delete it.",
            )
        options = {"to_list": form.to_list, "from_copy": form.from_copy}
        entry = await submit("mark", form, "data", to=to, message=form.message or None, **options)
        return await answer(entry, wait, response)

    @router.get("/jobs/{id}", responses=_STARTED)
    async def job(id: Id, response: Response, wait: Wait = 0) -> Job:
        return await answer(_found(jobs.get(id)), wait, response)

    @router.get("/jobs/{id}/files/{name:path}", response_class=FileResponse, responses=_ANY_FILE)
    def job_file(id: Id, name: str) -> Response:
        entry = _found(jobs.get(id))
        return _download(entry.folder / _found(name if name in entry.job.files else None))

    return router


def _record_routes(home: Home) -> APIRouter:
    router, records = APIRouter(tags=["records"]), Records(home)

    @router.get("/status")
    async def status() -> Status:
        return Status(owner=records.owner(), mlflow=records.mlflow)

    @router.get("/copies")
    def copies(
        q: Search = "", to: Exact = None, name: Exact = None, limit: Limit = 100
    ) -> list[dict[str, Any]]:
        """Newest first."""
        return records.copies(q, limit, recipient=to, name=name)

    @router.get("/findings")
    def findings(q: Search = "", limit: Limit = 100) -> list[FindingRow]:
        """Newest first. A search covers the last 2,000."""
        return records.findings(q, limit)

    @router.get("/findings/{id}")
    def finding(id: Id) -> dict[str, Any]:
        return _found(records.finding(id))

    @router.get("/findings/{id}/report", response_class=HTMLResponse, responses=_as_json(_PROBLEMS))
    def report(id: Id) -> Response:
        """The owner's, which shows the suspect, where there is one."""
        private = home.report(id)
        content = private.read_bytes() if private.exists() else records.artifact(id, "report.html")
        return HTMLResponse(_found(content))

    @router.get("/findings/{id}/evidence", response_class=FileResponse, responses=_ANY_FILE)
    def evidence(id: Id) -> Response:
        """The bundle, if the suspect was verified with `evidence`."""
        return _download(_found(home.evidence(id) if home.evidence(id).exists() else None))

    @router.get("/versions")
    def model_versions(q: Search = "", limit: Limit = 100) -> list[VersionRow]:
        """Each model version's gate state as last checked, newest first."""
        return records.versions(q, limit)

    @router.get("/gate")
    def gate(
        uri: Annotated[str | None, Query(max_length=600)] = None,
        name: Annotated[str | None, Query(max_length=600)] = None,
        version: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
    ) -> Decision:
        """The gate's decision, with the files hashed now. Give `name` and `version`, or `uri`."""
        return records.decision(uri, name, version)

    return router


async def _refuse_unread_input(request: Request) -> None:
    """FastAPI would keep only the last of a repeated field, and pass over unknown parameters."""
    known = {each.alias for each in request.scope["route"].dependant.query_params}
    if unknown := sorted(request.query_params.keys() - known):
        where = " Send it as a field of the form." * (request.method == "POST")
        raise HTTPException(422, f"This call has no query parameter {unknown[0]}.{where}")
    fields = (await request.form()).multi_items() if request.method == "POST" else []
    names = [name for name, _ in (*request.query_params.multi_items(), *fields) if name != "to"]
    if twice := _repeated(names):
        raise HTTPException(
            422,
            f"{twice} is given {names.count(twice)} times. Make one call for each.",
        )


def _repeated(items: Iterable[str]) -> str | None:
    return next((item for item, count in Counter(items).items() if count > 1), None)


def _keep(upload: UploadFile | None, folder: Path, within: str) -> str | None:
    """Under its own name, less whatever could make that a path, a URI or one of a job's own."""
    if upload is None:
        return None
    name = PurePosixPath((upload.filename or "").replace("\\", "/")).name
    name = re.sub(r"[\x00-\x1f\x7f:]", "_", name).lstrip(".~ ")
    kept = name.encode(errors="replace")[-200:].decode(errors="ignore").lstrip(".~ ")
    kept = f"upload-{kept}" if kept.lower() in ("", INPUTS, COPIES, ARCHIVE) else kept
    (folder / within).mkdir(exist_ok=True)
    with (folder / within / kept).open("wb") as file:
        shutil.copyfileobj(upload.file, file, 1 << 20)
    return str(Path(within, kept))


def _found(thing: T | None) -> T:
    if thing is None:
        raise HTTPException(404, "There is no such thing, or it is no longer kept.")
    return thing


def _download(path: Path) -> Response:
    return FileResponse(path, media_type="application/octet-stream", filename=path.name)


def _problem(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


def _as_json(problems: dict[int | str, dict[str, Any]]) -> dict[int | str, dict[str, Any]]:
    """FastAPI would describe a route's errors as being of its answer's media type."""
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {
        status: {"description": p["description"], "content": content}
        for status, p in problems.items()
    }
